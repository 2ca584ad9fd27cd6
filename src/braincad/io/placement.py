"""Give a scan the spacing and orientation that a user declares, and bring others onto its grid."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from braincad.errors import ScanError
from braincad.io.formats import reading, shape_text
from braincad.io.nifti import forms_of
from braincad.io.scan import SAME_AXES, Scan, StoredAxes, is_placeholder

# Where the columns, rows and normal of a sagittal, coronal and axial slice point on a screen.
_RADIOLOGICAL_VIEWS = ("PIL", "LIP", "LPS")
_SAME_CORNER_VOXELS = 0.1  # This allows for the rounding of a qform.


def with_spacing(scan: Scan, spacing: Sequence[float], name: Path | str) -> Scan:
    """Scale the first two or three axes of a scan to `spacing`, in millimetres."""
    if len(spacing) < 3 and not scan.is_picture:
        raise ScanError(
            f"{name} has {scan.shape[2]} slices, so its spacing needs a third number: the step "
            "between slices in millimetres, as in --spacing 1,1,5."
        )
    factors = np.ones(4)
    factors[: len(spacing)] = np.divide(spacing, scan.spacing[: len(spacing)])
    affine = scan.affine * factors
    return replace(scan, affine=affine, in_mm=True, placed=False, oriented=scan.tells_sides)


def orient(scan: Scan, orientation: str | None) -> Scan:
    """Point a volume's axes as the code `orientation` says, if one is given.

    A volume that is a single voxel thick becomes the 2D image that a viewer shows. Either way,
    the scan remembers the axes of its file, so that masks can be read and written on them.
    """
    from nibabel import orientations

    stored_affine = scan.grid.as_stored().affine
    if orientation:
        affine = np.diag([0.0, 0, 0, 1])
        for axis, (target, sign) in enumerate(orientations.axcodes2ornt(orientation)):
            affine[int(target), axis] = sign * scan.spacing[axis]
        stored_axes = StoredAxes(stored_affine, SAME_AXES)
        scan = replace(scan, affine=affine, placed=False, oriented=True, stored_axes=stored_axes)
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


def mask_on_grid_of(scan: Scan, mask: Scan, name: Path | str) -> np.ndarray:
    """Bring the values of a mask onto the grid of `scan`, which has the axes of its file.

    The program that drew the mask may have taken the scan's other form, or ignored its units. A
    mask that fills the scan's field of view by one of those readings is placed by it.
    """
    if scan.placed and mask.placed and not _same_field_of_view(scan, mask):
        readings = (replace(scan, affine=form) for form in forms_of(scan.grid))
        scan = next((each for each in readings if _same_field_of_view(each, mask)), scan)
    return on_grid_of(scan, mask, name, order=0)[0]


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
        is_unplaced = is_placeholder(moving.affine) or (
            is_placeholder(fixed.affine) and not _same_field_of_view(fixed, moving)
        )
        if moving.shape == fixed.shape and (same_place or is_unplaced):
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


def _same_field_of_view(first: Scan, second: Scan) -> bool:
    """Tell whether two grids have the same outer corners, whatever their axes and resolutions."""
    ours, theirs = (
        np.array(list(product(*[(-0.5, n - 0.5) for n in scan.shape], [1]))) @ scan.affine.T
        for scan in (first, second)
    )
    distances = np.linalg.norm(ours[:, np.newaxis] - theirs, axis=-1).min(axis=1)
    return bool(distances.max() < _SAME_CORNER_VOXELS * first.spacing.min())
