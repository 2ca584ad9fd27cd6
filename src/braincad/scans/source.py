"""Where a scan or mask lies on disk, and how to read it."""

from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from braincad.scans.scan import Mask, Scan


@dataclass(frozen=True)
class ScanSource:
    """All that is needed to read one scan. It holds no label, patient or mask."""

    files: tuple[Path, ...]

    @property
    def format(self) -> str:
        """The kind of file, as users name it."""
        return self.files[0].suffix.lstrip(".").upper()

    @property
    def recipe(self) -> str:
        """Whatever, besides the bytes of `files`, decides what `read` gives."""
        return ""

    def read(self) -> Scan:
        """Raises ScanError, naming the file, if it is no usable scan."""
        if ".nii" in self.files[0].suffixes:
            image = nibabel.Nifti1Image.from_filename(self.files[0])
            return Scan(image.get_fdata(dtype=np.float32)[np.newaxis], image.affine, in_mm=True)
        return Scan.from_picture(np.asarray(Image.open(self.files[0])))


@dataclass(frozen=True)
class MaskSource:
    """All that is needed to read one reference mask."""

    files: tuple[Path, ...]

    def read(self, scan: Scan) -> Mask:
        """The mask on the grid of `scan`. Raises ScanError if it cannot be put there."""
        return Mask(ScanSource(self.files).read().voxels[0] != 0, scan.affine)
