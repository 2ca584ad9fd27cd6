"""Find out what a file holds before it is taken for a scan. A damaged file is left to `read`."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from braincad.errors import ScanError
from braincad.io import dicom, pictures, tiff, volumes
from braincad.io.formats import FORMATS, VOLUMES, reading, split_name
from braincad.io.scan import Grid, Scan, is_placeholder
from braincad.io.source import ScanSource

_MAX_LABELS = 256  # FreeSurfer's largest parcellations have about 200.
_FEW_LABELS = 8  # With no more values than this, even a speckled image is no scan.
# Of neighbouring foreground voxels, noise leaves few equal in a scan, and most are in a label map.
_MIN_EQUAL_NEIGHBOURS = 0.6


class StatedGeometry(NamedTuple):
    """What a scan's own header says about its geometry, whatever the user declares."""

    is_volume: bool = False
    spacing: Literal["known", "missing", "default", "implausible"] = "known"
    assumed_axes: str | None = None  # Such as "LAS", if a volume does not say where they point.
    is_placeholder: bool = False  # Whether its affine is the identity.


_PICTURE = StatedGeometry(spacing="missing")
_STACK = StatedGeometry(is_volume=True, spacing="missing", assumed_axes="LPS")


def stated_geometry(source: ScanSource) -> StatedGeometry:
    """Find what is missing from the geometry of a scan's first contrast, without decoding it."""
    if image := source.image:
        if isinstance(image.content, Scan):
            return _geometry_of(image.content.grid, placed=image.content.placed)
        return _STACK._replace(assumed_axes="RAS") if image.is_volume else _PICTURE
    n_files = len(source.grid_files)
    if (format_name := source.format) not in ("DICOM", "TIFF", *VOLUMES.values()):
        return _STACK if n_files > 1 else _PICTURE
    try:
        with reading(source.files[0]):
            return _geometry_in(source.files[0], format_name, n_files)
    except ScanError:
        return StatedGeometry()


def _geometry_in(path: Path, format_name: str, n_files: int) -> StatedGeometry:
    """Read the geometry in the first of a scan's `n_files`."""
    if format_name in VOLUMES.values():
        header = volumes.read_header(path, format_name)
        grid = Grid(header.shape[:3], header.affine, header.in_mm, None, header.nifti_fields)
        return _geometry_of(grid, placed=header.placed)
    if format_name == "DICOM":
        frames = dicom.read_header(path)
        n_slices, in_mm = len(frames), frames[0].spacing is not None
        placed = frames[0].position is not None
    else:
        n_slices, spacing = tiff.read_header(path) if pictures.is_tiff(path) else (1, ())
        in_mm, placed = bool(spacing), False
    geometry = _STACK if n_slices * n_files > 1 else _PICTURE
    geometry = geometry._replace(assumed_axes=None) if placed else geometry
    return geometry._replace(spacing="known") if in_mm else geometry


def _geometry_of(grid: Grid, *, placed: bool) -> StatedGeometry:
    is_volume, axes = 1 not in grid.shape, None
    if is_volume and not placed:
        from nibabel import aff2axcodes

        codes = aff2axcodes(grid.affine)
        axes = "".join(codes) if all(codes) else None  # Reading refuses a degenerate affine.
    if not grid.in_mm:
        return StatedGeometry(is_volume, "missing", axes)
    if grid.nifti_fields is not None and not placed and (grid.spacing == 1).all():
        return StatedGeometry(is_volume, "default", axes)  # A NIfTI saved without an affine.
    if not grid.has_scale:
        return StatedGeometry(is_volume, "implausible", axes)
    return StatedGeometry(is_volume, "known", axes, placed and is_placeholder(grid.affine))


def volume_shape(path: Path) -> tuple[int, ...] | None:
    """Read the shape in a volume's header, or return None if it is unreadable.

    It has three lengths, or more if the file holds several volumes.
    """
    try:
        with reading(path):
            return volumes.read_header(path, FORMATS[split_name(path.name)[1]]).shape
    except ScanError:
        return None


def is_label_map(path: Path) -> bool:
    """Tell by its values whether a volume's file is a mask or a parcellation, and so no scan."""
    try:
        with reading(path):
            format_name = FORMATS[split_name(path.name)[1]]
            # The first slices that show tissue dismiss a scan, which spares decoding the rest.
            if any(map(_is_surely_scan, volumes.sample_slices(path, format_name, 32))):
                return False
            voxels = volumes.read_volume(path, format_name).voxels[0]
    except ScanError:
        return False
    return holds_labels(voxels)


def holds_labels(values: np.ndarray) -> bool:
    """Tell whether an array has few values, in flat regions. A constant array does not count."""
    values = np.nan_to_num(values.squeeze())
    # A sample is enough to dismiss nearly every scan.
    if len(np.unique(values.ravel(order="K")[::101])) > _MAX_LABELS:
        return False
    foreground = values != values.min()
    n_labels = len(np.unique(values[foreground]))
    if n_labels <= _FEW_LABELS or n_labels > _MAX_LABELS:
        return 0 < n_labels <= _FEW_LABELS
    return _equal_neighbours(values) >= _MIN_EQUAL_NEIGHBOURS


def _is_surely_scan(pixels: np.ndarray) -> bool:
    """Tell whether one slice is far more varied than any slice of a label map."""
    pixels = np.nan_to_num(pixels)
    is_varied = len(np.unique(pixels)) > _MAX_LABELS / 4
    return is_varied and _equal_neighbours(pixels) < _MIN_EQUAL_NEIGHBOURS / 2


def _equal_neighbours(values: np.ndarray) -> float:
    """Give the share of foreground voxels that equal their neighbour along the first axis."""
    foreground = values[1:] != values.min()
    return np.count_nonzero((values[1:] == values[:-1]) & foreground) / max(foreground.sum(), 1)
