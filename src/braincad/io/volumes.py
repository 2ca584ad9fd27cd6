"""Volumes: NIfTI, Analyze and MGZ by nibabel, NRRD and MHA by SimpleITK."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from braincad.errors import ScanError
from braincad.io.formats import check_size, format_of, reading, shape_text
from braincad.io.scan import Scan

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def read_nibabel(path: Path) -> Scan:
    import nibabel

    path.stat()  # nibabel's own error for a missing file has no name in it to report
    image: Any = nibabel.load(path, mmap=False)
    shape = _three_axes(path, image.shape)
    if image.get_data_dtype().kind not in "iuf":
        raise ScanError(f"{path} holds colours or complex numbers. Save it as a grey volume.")
    voxels = image.get_fdata(dtype=np.float32, caching="unchanged").reshape(1, *shape)
    header = image.header
    if isinstance(header, nibabel.Nifti1Header):
        placed = bool(header["sform_code"] or header["qform_code"])
    else:
        placed = isinstance(image, nibabel.MGHImage)
    return Scan(voxels, np.asarray(image.affine, float), in_mm=True, placed=placed)


def read_itk(path: Path) -> Scan:
    import SimpleITK

    path.stat()
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if format_of(path) == "NRRD" else "MetaImageIO")
    reader.ReadImageInformation()
    size, axes = reader.GetSize(), reader.GetDimension()
    shape = _three_axes(path, (*size, *[1] * (3 - axes), reader.GetNumberOfComponents()))
    voxels = SimpleITK.GetArrayFromImage(reader.Execute()).astype(np.float32).T
    steps = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    affine, kept = np.eye(4), min(axes, 3)
    affine[:kept, :kept], affine[:kept, 3] = steps[:kept, :kept], reader.GetOrigin()[:kept]
    return Scan(voxels.reshape(1, *shape), LPS_TO_RAS @ affine, in_mm=True, placed=True)


def read_itk_picture(path: Path, reader: str) -> np.ndarray:
    """Samples of any depth, shaped (pages, rows, columns, channels)."""
    import SimpleITK

    image: Any = SimpleITK.ReadImage(path, imageIO=reader)
    shape = image.GetHeight(), image.GetWidth(), image.GetNumberOfComponentsPerPixel()
    return SimpleITK.GetArrayFromImage(image).reshape(-1, *shape)


def lacks_orientation(header: Path) -> bool:
    """Whether a .hdr file is plain Analyze, and not half of a NIfTI pair."""
    import nibabel

    try:
        with reading(header):
            return not nibabel.Nifti1Pair.path_maybe_image(header)[0]
    except ScanError:  # the cause is told when the scan is read
        return True


def _three_axes(path: Path, shape: Sequence[int]) -> tuple[int, ...]:
    if any(length != 1 for length in shape[3:]):
        found = shape_text([*shape[:3], *(length for length in shape[3:] if length != 1)])
        raise ScanError(
            f"{path} is 4D, with shape {found}: a time series, or several contrasts. "
            "Save each volume that you need as a file of its own."
        )
    check_size(path, shape)
    return (*shape, 1, 1)[:3]
