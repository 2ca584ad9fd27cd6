"""Encode masks and maps as files that overlay their scans, and choose the files' names."""

import gzip
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image

from braincad.io.nifti import header_for
from braincad.io.scan import Grid, Mask

_MAX_STEM_LENGTH = 200  # File systems allow 255 bytes, and a suffix is still to come.


def mask_suffix(mask: Mask) -> str:
    """Choose PNG for the mask of a 2D image, and NIfTI for a volume, even one a voxel thick."""
    return ".png" if mask.grid.is_picture and mask.grid.stored_axes is None else ".nii.gz"


def encode_mask(mask: Mask) -> tuple[str, bytes]:
    """Return the suffix and content of a mask file that overlays the scan's own file.

    A PNG has 255 for lesion, and a NIfTI file the labels. The same mask gives the same bytes.
    """
    suffix = mask_suffix(mask)
    if suffix == ".nii.gz":
        return suffix, encode_values(mask.labels, mask.grid)
    content = io.BytesIO()
    Image.fromarray(mask.voxels[:, :, 0].T.astype(np.uint8) * 255).save(content, "PNG")
    return suffix, content.getvalue()


def encode_values(values: np.ndarray, grid: Grid) -> bytes:
    """Encode an (x, y, z) array on `grid` as .nii.gz, with the axes and geometry of its file."""
    import nibabel

    image = nibabel.Nifti1Image(grid.to_stored(values), None, header_for(grid), dtype=values.dtype)
    return gzip.compress(image.to_bytes(), compresslevel=6, mtime=0)


def encode_volume(voxels: np.ndarray, affine: np.ndarray, *, in_mm: bool = True) -> bytes:
    """Encode a volume as .nii.gz, without a time stamp."""
    return encode_values(voxels, Grid(voxels.shape, affine, in_mm))


def file_stems(images: Sequence[str], stems: Sequence[str]) -> list[str]:
    """Give each scan a distinct stem for its output files, even where case is ignored.

    Scans that share one of `stems` are told apart by the last folders of their names in `images`,
    and failing that by a number.
    """
    shared = Counter(stem.casefold() for stem in stems)
    taken = Counter[str]()
    names = []
    for image, stem in zip(images, stems, strict=True):
        if shared[stem.casefold()] > 1:
            folders = re.findall(r"[\w-]+", str(PurePath(image).parent))
            stem = "_".join([*folders[-3:], stem])[-_MAX_STEM_LENGTH:]
        name = stem
        while taken[name.casefold()]:
            taken[stem.casefold()] += 1
            name = f"{stem}_{taken[stem.casefold()]}"
        taken[name.casefold()] += 1
        names.append(name)
    return names
