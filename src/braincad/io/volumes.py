"""Read volumes, orient them, and bring one onto the grid of another."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from braincad.errors import InputError, ScanError
from braincad.io.formats import check_size, reading, shape_text
from braincad.io.scan import SAME_AXES, Scan, StoredAxes

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

_ITK_DECODERS = {"NRRD": "NrrdImageIO", "MHA": "MetaImageIO"}  # nibabel reads the other formats.
# Where the columns, rows and normal of a sagittal, coronal and axial slice point on a screen.
_RADIOLOGICAL_VIEWS = ("PIL", "LIP", "LPS")


def read_volume(path: Path, format_name: str, channels: Sequence[int] = ()) -> Scan:
    """Read a file in one of the formats of `VOLUMES`, or those `channels` of its fourth axis."""
    path.stat()  # The decoders' own errors for a missing file have no name in them to report.
    if format_name in _ITK_DECODERS:
        return _read_itk(path, _ITK_DECODERS[format_name], channels)
    import nibabel

    return _nibabel_scan(nibabel.load(path, mmap=False), path, channels)


def read_shape(path: Path, format_name: str) -> tuple[int, ...]:
    """Read the shape in a header: three lengths, and then any further ones that exceed 1."""
    if format_name in _ITK_DECODERS:
        return _itk_shape(_itk_reader(path, _ITK_DECODERS[format_name]))
    import nibabel

    image: Any = nibabel.load(path)
    return _trimmed(image.shape)


def from_nibabel(image: Any, name: str) -> Scan:
    """Convert a nibabel image to the scan that its file would give.

    Saving rounds the affine and casts the values to the header's type, so an image that was made
    in memory is saved to memory and loaded again.
    """
    import nibabel

    if not nibabel.is_proxy(image.dataobj):
        _check_shape(name, _trimmed(image.shape), ())
        kind = type(image)
        files = kind.make_file_map({part: io.BytesIO() for part, _ in kind.files_types})
        # Saving changes an image's header and file names, so it is done on a shallow copy.
        kind(image.dataobj, image.affine, image.header).to_file_map(files)
        image = kind.from_file_map(files)
    return _nibabel_scan(image, name)


def _nibabel_scan(image: Any, name: Path | str, channels: Sequence[int] = ()) -> Scan:
    """Convert a nibabel image that was loaded from a file to a scan."""
    import nibabel

    shape = _trimmed(image.shape)
    _check_shape(name, shape, channels)
    if image.get_data_dtype().kind not in "iuf":
        raise ScanError(f"{name} holds colours or complex numbers. Save it as a grey volume.")
    voxels = _channels_first(
        image.get_fdata(dtype=np.float32, caching="unchanged"), shape, channels
    )
    header = image.header
    if isinstance(header, nibabel.Nifti1Header):
        placed = bool(header["sform_code"] or header["qform_code"])
    else:
        placed = isinstance(image, nibabel.MGHImage)
    return Scan(voxels, np.asarray(image.affine, float), in_mm=True, placed=placed)


def _itk_reader(path: Path, image_io: str) -> Any:
    """Read a header with the SimpleITK decoder named `image_io`."""
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(image_io)
    reader.ReadImageInformation()
    return reader


def _itk_shape(reader: Any) -> tuple[int, ...]:
    return _trimmed((*_trimmed(reader.GetSize()), reader.GetNumberOfComponents()))


def _read_itk(path: Path, image_io: str, channels: Sequence[int]) -> Scan:
    """Read a volume with the SimpleITK decoder named `image_io`."""
    import SimpleITK

    reader = _itk_reader(path, image_io)
    shape, axes = _itk_shape(reader), reader.GetDimension()
    _check_shape(path, shape, channels)
    values = SimpleITK.GetArrayFromImage(reader.Execute()).astype(np.float32).T
    if reader.GetNumberOfComponents() > 1:
        values = np.moveaxis(values, 0, -1)
    voxels = _channels_first(values, shape, channels)
    steps = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    kept = min(axes, 3)
    affine = np.eye(4)
    affine[:kept, :kept] = steps[:kept, :kept]
    affine[:kept, 3] = reader.GetOrigin()[:kept]
    return Scan(voxels, LPS_TO_RAS @ affine, in_mm=True, placed=True)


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


def _channels_first(
    values: np.ndarray, shape: Sequence[int], channels: Sequence[int]
) -> np.ndarray:
    """Arrange a file's values as (contrasts, x, y, z), keeping only `channels` if there are any."""
    if not channels:
        return values.reshape(1, *shape)
    return np.moveaxis(values.reshape(*shape[:3], -1), -1, 0)[list(channels)]


def lacks_orientation(header: Path) -> bool:
    """Tell whether a .hdr file is plain Analyze, and not half of a NIfTI pair."""
    import nibabel

    try:
        with reading(header):
            return not nibabel.Nifti1Pair.path_maybe_image(header)[0]
    except ScanError:  # The cause is reported when the scan is read.
        return True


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


def orient(scan: Scan, orientation: str | None) -> Scan:
    """Point a volume's axes as the code `orientation` says, if one is given.

    A volume that is a single voxel thick becomes the 2D image that a viewer shows. Either way,
    the scan remembers the axes of its file, so that masks can be read and written on them.
    """
    from nibabel import orientations

    stored_affine = scan.affine
    if orientation:
        affine = np.diag([0.0, 0, 0, 1])
        for axis, (target, sign) in enumerate(orientations.axcodes2ornt(orientation)):
            affine[int(target), axis] = sign * scan.spacing[axis]
        stored_axes = StoredAxes(stored_affine, SAME_AXES)
        scan = replace(scan, affine=affine, placed=False, stored_axes=stored_axes)
    if not np.isfinite(scan.affine).all() or np.linalg.matrix_rank(scan.affine[:3, :3]) < 3:
        raise ValueError("the affine in its header is degenerate")
    if 1 not in scan.shape:
        return scan
    axes = orientations.io_orientation(scan.affine)
    normal = int(axes[scan.shape.index(1), 0])
    view = orientations.axcodes2ornt(_RADIOLOGICAL_VIEWS[normal])
    to_view = orientations.ornt_transform(axes, view)
    return replace(
        scan,
        voxels=np.stack([orientations.apply_orientation(each, to_view) for each in scan.voxels]),
        affine=scan.affine @ orientations.inv_ornt_aff(to_view, scan.shape),
        stored_axes=StoredAxes(stored_affine, orientations.ornt_transform(view, axes)),
    )


def on_grid_of(fixed: Scan, moving: Scan, name: Path | str, *, order: int) -> np.ndarray:
    """Bring the voxels of `moving` onto the grid of `fixed`, by splines of the given `order`.

    Unless both say where they lie, voxels are matched by index and the shapes must be equal.
    """
    if not (moving.placed and fixed.placed):
        if moving.shape == fixed.shape:
            return moving.voxels
        raise ScanError(
            f"{name} has shape {shape_text(moving.shape)} and its scan {shape_text(fixed.shape)}, "
            "and without an affine in both there is no telling how they overlap. Save both on "
            "one grid."
        )
    with reading(name):
        to_moving = np.linalg.solve(moving.affine, fixed.affine)
        same_place = np.allclose(to_moving, np.eye(4), atol=1e-3)
        if moving.shape == fixed.shape and (same_place or _has_dummy_affine(moving, to_moving)):
            return moving.voxels
        from scipy import ndimage

        contrasts = [
            ndimage.affine_transform(
                contrast, to_moving, output_shape=fixed.shape, order=order, mode="grid-constant"
            )
            for contrast in moving.voxels
        ]
    voxels = np.stack(contrasts)
    if not voxels.any() and moving.voxels.any():
        raise ScanError(
            f"{name} lies wholly outside its scan, going by their affines. Check that the two "
            "belong together, and save both on one grid."
        )
    return voxels


def _has_dummy_affine(moving: Scan, to_moving: np.ndarray) -> bool:
    """Detect an array that a script saved with the identity affine, far from its scan."""
    shape = np.array(moving.shape)
    centre = (shape - 1) / 2
    shift = np.abs(to_moving[:3, :3] @ centre + to_moving[:3, 3] - centre)
    return np.array_equal(np.abs(moving.affine), np.eye(4)) and bool((shift > shape / 4).any())
