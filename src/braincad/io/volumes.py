"""Read volumes: NIfTI, Analyze and MGZ with nibabel, and NRRD and MHA with SimpleITK."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braincad.errors import InputError, ScanError
from braincad.io import nifti
from braincad.io.formats import check_size, shape_text
from braincad.io.scan import Scan, unit_scaling

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

_ITK_DECODERS = {"NRRD": "NrrdImageIO", "MHA": "MetaImageIO"}  # nibabel reads the other formats.
# ITK fills in defaults for the fields of NRRD and MHA that are absent, so the text is searched.
_SPACING_FIELD = re.compile(rb"(?im)^\s*(space ?directions|spacings|ElementS(pacing|ize))\s*[:=]")
_ORIENTATION_FIELD = re.compile(
    rb"(?im)^\s*(space ?directions|TransformMatrix|Rotation|Orientation)\s*[:=]"
)
_UNIT_FIELD = re.compile(rb'(?im)^space ?units: *"(m|cm|um|micron)s?"')  # Of NRRD.
_MM_PER_UNIT = {b"m": 1000.0, b"cm": 10.0, b"um": 0.001, b"micron": 0.001}
_MAX_HEADER_BYTES = 2**16
_MGH_GOOD_RAS_FLAG = slice(28, 30)  # The bytes that say whether an MGH header holds a geometry.


class Header(NamedTuple):
    """What a volume's file says before its voxels. `Scan` describes the fields."""

    shape: tuple[int, ...]  # Three lengths, and then any further ones that exceed 1.
    affine: np.ndarray
    in_mm: bool
    placed: bool
    nifti_fields: np.ndarray | None = None


def read_header(path: Path, format_name: str) -> Header:
    """Read the header of a file in one of the formats of `VOLUMES`."""
    return _open(path, format_name)[0]


def read_volume(path: Path, format_name: str, channels: Sequence[int] = ()) -> Scan:
    """Read a file in one of the formats of `VOLUMES`, or those `channels` of its fourth axis."""
    header, decoder = _open(path, format_name)
    _check_shape(path, header.shape, channels)
    values = _itk_values(decoder) if format_name in _ITK_DECODERS else _values(decoder, path)
    return _as_scan(values, header, channels)


def sample_slices(path: Path, format_name: str, count: int) -> Iterator[np.ndarray]:
    """Decode about `count` slices of a 3D file one by one, if its format allows that."""
    if format_name in _ITK_DECODERS or format_name == "MGZ":
        return
    import nibabel

    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)  # gzip then reads on.
    shape = _trimmed(image.shape)
    _check_shape(path, shape, ())
    # A reshaped proxy would open the file anew for each slice.
    values = image.dataobj if image.shape == shape else image.dataobj.reshape(shape)
    for z in range(0, shape[2], max(1, shape[2] // count)):
        yield values[:, :, z]


def from_nibabel(image: Any, name: str) -> Scan:
    """Convert a nibabel image to the scan that its file would give.

    Saving rounds the affine and casts the values to the header's type, so an image that was made
    in memory is saved to memory and loaded again.
    """
    import nibabel

    _check_shape(name, _trimmed(image.shape), ())
    if not nibabel.is_proxy(image.dataobj):
        kind = type(image)
        files = kind.make_file_map({part: io.BytesIO() for part, _ in kind.files_types})
        # Saving changes an image's header and file names, so it is done on a shallow copy.
        kind(image.dataobj, image.affine, image.header).to_file_map(files)
        image = kind.from_file_map(files)
    return _as_scan(_values(image, name), _nibabel_header(image), ())


def _open(path: Path, format_name: str) -> tuple[Header, Any]:
    """Read a file's header, and return it with the object that can decode its values."""
    path.stat()  # The decoders' own errors for a missing file have no name in them to report.
    if format_name in _ITK_DECODERS:
        return _open_with_itk(path, _ITK_DECODERS[format_name])
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    header = _nibabel_header(image)
    if 1 in image.header.get_zooms()[:3] and _has_default_spacing(image):
        header = header._replace(in_mm=False, placed=False)
    return header, image


def _nibabel_header(image: Any) -> Header:
    import nibabel

    header, shape, affine = image.header, _trimmed(image.shape), np.asarray(image.affine, float)
    if not isinstance(header, nibabel.Nifti1Header):
        return Header(shape, affine, in_mm=True, placed=isinstance(image, nibabel.MGHImage))
    placed = bool(header["sform_code"] or header["qform_code"])
    return Header(shape, nifti.to_mm(header) @ affine, True, placed, nifti.geometry_fields(header))


def _has_default_spacing(image: Any) -> bool:
    """Tell whether a file gives no voxel size, which nibabel replaces with 1 as it loads it."""
    import nibabel

    with image.file_map.get("header", image.file_map["image"]).get_prepare_fileobj("rb") as file:
        if isinstance(image, nibabel.MGHImage):
            return not any(file.read(_MGH_GOOD_RAS_FLAG.stop)[_MGH_GOOD_RAS_FLAG])
        header = image.header_class.from_fileobj(file, check=False)
    sizes = zip(header["pixdim"][1:4], image.shape, strict=False)
    return not header.get("sform_code") and any(not size and n > 1 for size, n in sizes)


def _values(image: Any, name: Path | str) -> np.ndarray:
    """Decode the values of a nibabel image."""
    if image.get_data_dtype().kind not in "iuf":
        raise ScanError(f"{name} holds colours or complex numbers. Save it as a grey volume.")
    return image.get_fdata(dtype=np.float32, caching="unchanged")


def _open_with_itk(path: Path, image_io: str) -> tuple[Header, Any]:
    """Read a header with the SimpleITK decoder named `image_io`."""
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(image_io)
    reader.ReadImageInformation()
    shape = _trimmed((*_trimmed(reader.GetSize()), reader.GetNumberOfComponents()))
    axes = reader.GetDimension()
    steps = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    kept = min(axes, 3)
    affine = np.eye(4)
    affine[:kept, :kept] = steps[:kept, :kept]
    affine[:kept, 3] = reader.GetOrigin()[:kept]
    with path.open("rb") as file:
        text = file.read(_MAX_HEADER_BYTES)
    in_mm = bool(_SPACING_FIELD.search(text))
    placed = in_mm and bool(_ORIENTATION_FIELD.search(text))
    if unit := _UNIT_FIELD.search(text):
        affine = unit_scaling(affine, _MM_PER_UNIT[unit[1].lower()]) @ affine
    return Header(shape, LPS_TO_RAS @ affine, in_mm, placed), reader


def _itk_values(reader: Any) -> np.ndarray:
    """Decode values with the components of a voxel, if it has several, along the last axis."""
    import SimpleITK

    values = SimpleITK.GetArrayFromImage(reader.Execute()).astype(np.float32).T
    return np.moveaxis(values, 0, -1) if reader.GetNumberOfComponents() > 1 else values


def _trimmed(shape: Sequence[int]) -> tuple[int, ...]:
    """Pad a shape to three axes, and drop any further axis of length 1."""
    return tuple(map(int, (*(*shape, 1, 1)[:3], *(length for length in shape[3:] if length != 1))))


def _check_shape(name: Path | str, shape: Sequence[int], channels: Sequence[int]) -> None:
    """Refuse a volume that is too large, lacks one of `channels`, or is 4D without any."""
    if len(shape) > 3 + bool(channels):
        raise ScanError(
            f"{name} is 4D, with shape {shape_text(shape)}: a time series, or several contrasts. "
            "Save each volume that you need as a file of its own, or name contrasts by their "
            "numbers in a table, as in scan.nii.gz?channels=0,1."
        )
    if max(channels, default=0) >= (*shape, 1)[3]:
        raise ScanError(
            f"{name} has shape {shape_text(shape)}, so it has no channel {max(channels)}. "
            "Channels lie along the fourth axis, and count from 0."
        )
    check_size(name, shape)


def _as_scan(values: np.ndarray, header: Header, channels: Sequence[int]) -> Scan:
    """Arrange a file's values as (contrasts, x, y, z), keeping only `channels` if there are any."""
    if channels:
        voxels = np.moveaxis(values.reshape(*header.shape[:3], -1), -1, 0)[list(channels)]
    else:
        voxels = values.reshape(1, *header.shape)
    return Scan(
        voxels, header.affine, header.in_mm, header.placed, nifti_fields=header.nifti_fields
    )


def check_orientation(code: str) -> str:
    """Return an orientation code such as "LAS" in capitals, or raise an InputError."""
    code = code.strip().upper()
    axes = sorted("LRPAIS".find(letter) // 2 for letter in code)
    if axes != [0, 1, 2]:
        raise InputError(
            f"The orientation {code!r} is not understood. Give three letters for where the "
            "file's axes point, one each of L or R, P or A, and I or S, such as LAS."
        )
    return code


def check_spacing(given: Sequence[float] | str) -> tuple[float, ...]:
    """Return two or three sizes in millimetres, from numbers or text, or raise an InputError."""
    try:
        sizes = tuple(map(float, given.split(",") if isinstance(given, str) else given))
    except (TypeError, ValueError):
        sizes = ()
    if len(sizes) not in (2, 3) or not all(0 < size < np.inf for size in sizes):
        raise InputError(
            f"The spacing {given!r} is not understood. Give a pixel's width and height in "
            "millimetres, and for a stack the step between slices, such as 1,1,5."
        )
    return sizes
