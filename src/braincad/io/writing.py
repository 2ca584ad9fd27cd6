"""Encode masks and maps as files that overlay their scans, and choose the files' names."""

import gzip
import io
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image

from braincad.io.dicom_seg import encode_seg
from braincad.io.labels import label_colour
from braincad.io.nifti import header_for
from braincad.io.scan import Grid, Mask
from braincad.io.source import ScanSource

_MAX_STEM_LENGTH = 200  # File systems allow 255 bytes, and a suffix is still to come.


def mask_suffix(mask: Mask) -> str:
    """Choose PNG for the mask of a 2D image, and NIfTI for a volume, even one a voxel thick."""
    return ".png" if mask.grid.is_picture and mask.grid.stored_axes is None else ".nii.gz"


def encode_mask(mask: Mask) -> tuple[str, bytes]:
    """Return the suffix and content of a mask file that overlays the scan's own file.

    A NIfTI file holds the labels. A PNG has 255 for lesion if the only label is 1, and otherwise
    the labels as the indices of a palette. The same mask gives the same bytes.
    """
    suffix = mask_suffix(mask)
    if suffix == ".nii.gz":
        return suffix, encode_values(mask.labels, mask.grid)
    labels, content = mask.labels[:, :, 0].T, io.BytesIO()
    if labels.max() <= 1:
        image = Image.fromarray(labels * 255)
    else:
        image = Image.fromarray(labels)
        colours = [(0, 0, 0), *map(label_colour, range(1, 256))]
        image.putpalette([level for colour in colours for level in colour])
    image.save(content, "PNG")
    return suffix, content.getvalue()


def seg_of(
    mask: Mask,
    source: ScanSource,
    *,
    method: str,
    prompted: bool = False,
    names: Mapping[int, str] | None = None,
) -> bytes | None:
    """Encode a mask as a DICOM SEG, to be saved as .dcm. Return None if its scan is not DICOM.

    The SEG refers to the scan's images, and **carries the patient's identity** from their headers.

    Parameters
    ----------
    mask
        A mask on the grid of the scan. Each label becomes the segment of that number.
    source
        Where the scan lies. Its headers are read again.
    method
        The name of the algorithm.
    prompted
        Whether a person had a hand in it, which makes it semi-automatic.
    names
        What to call each label. The default is "Label 1" and so on.

    Raises
    ------
    ScanError
        If the headers lack what a SEG needs in order to refer to them.
    """
    if source.format != "DICOM":
        return None
    return encode_seg(mask, source.grid_files, method=method, prompted=prompted, names=names or {})


def encode_values(values: np.ndarray, grid: Grid) -> bytes:
    """Encode an (x, y, z) array on `grid` as .nii.gz, with the axes and geometry of its file."""
    import nibabel

    image = nibabel.Nifti1Image(grid.to_stored(values), None, header_for(grid), dtype=values.dtype)
    return gzip.compress(image.to_bytes(), compresslevel=6, mtime=0)


def encode_volume(voxels: np.ndarray, affine: np.ndarray, *, in_mm: bool = True) -> bytes:
    """Encode a volume as .nii.gz, without a time stamp."""
    return encode_values(voxels, Grid(voxels.shape, affine, in_mm))


def file_stems(
    images: Sequence[str], stems: Sequence[str], earlier: Collection[str] = ()
) -> list[str]:
    """Give each scan a distinct stem for its output files, even where case is ignored.

    Scans that share one of `stems` are told apart by the last folders of their names in `images`,
    and failing that by a number. The stems of `earlier` files count as shared, and are avoided.
    """
    taken = Counter(map(str.casefold, earlier))
    shared = taken + Counter(map(str.casefold, stems))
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
