"""Turning scans, and bringing two onto one grid."""

from dataclasses import replace

import numpy as np

from braincad.errors import InputError
from braincad.io.scan import FileGrid, Scan

# For a slice across each RAS axis, where its columns and rows run as a radiologist views it.
_VIEWS = ("PIL", "LIP", "LPS")
_UNTURNED = np.array([[0, 1], [1, 1], [2, 1]])


def check_orientation(code: str) -> str:
    """`code` in capitals, if it names a direction for each of three axes."""
    code = code.strip().upper()
    if sorted("LRPAIS".find(letter) // 2 for letter in code) != [0, 1, 2]:
        raise InputError(
            f"The orientation {code!r} is not understood. Give three letters for where the "
            "file's axes point, one each of L or R, P or A, and I or S, such as LAS."
        )
    return code


def stand_upright(scan: Scan, orientation: str | None) -> Scan:
    """A volume file's scan with its axes pointing as the user says, if they do.

    One that is a single voxel thick becomes the picture that a viewer shows.
    """
    from nibabel import orientations

    file_affine = scan.affine
    if orientation:
        affine = np.diag([0.0, 0, 0, 1])
        for axis, (target, sign) in enumerate(orientations.axcodes2ornt(orientation)):
            affine[int(target), axis] = sign * scan.spacing[axis]
        scan = replace(
            scan, affine=affine, placed=False, file_grid=FileGrid(file_affine, _UNTURNED)
        )
    if not np.isfinite(scan.affine).all() or np.linalg.matrix_rank(scan.affine[:3, :3]) < 3:
        raise ValueError("the affine in its header is degenerate")
    if 1 not in scan.shape:
        return scan
    axes = orientations.io_orientation(scan.affine)
    view = orientations.axcodes2ornt(_VIEWS[int(axes[scan.shape.index(1), 0])])
    turn = orientations.ornt_transform(axes, view)
    return replace(
        scan,
        voxels=_turned(scan.voxels, turn),
        affine=scan.affine @ orientations.inv_ornt_aff(turn, scan.shape),
        file_grid=FileGrid(file_affine, orientations.ornt_transform(view, axes)),
    )


def as_stored(scan: Scan) -> Scan:
    """Undo `stand_upright`: the scan with its file's own axes and affine."""
    if not scan.file_grid:
        return scan
    voxels = _turned(scan.voxels, scan.file_grid.turn)
    return replace(scan, voxels=voxels, affine=scan.file_grid.affine, file_grid=None)


def from_stored(voxels: np.ndarray, scan: Scan) -> np.ndarray:
    """Voxels on the grid of `as_stored(scan)`, turned to that of `scan`."""
    if not scan.file_grid:
        return voxels
    from nibabel import orientations

    return _turned(voxels, orientations.ornt_transform(_UNTURNED, scan.file_grid.turn))


def _turned(voxels: np.ndarray, turn: np.ndarray) -> np.ndarray:
    from nibabel import orientations

    return np.stack([orientations.apply_orientation(contrast, turn) for contrast in voxels])


def on_grid(moving: Scan, fixed: Scan, *, order: int) -> np.ndarray | None:
    """The voxels of `moving` on the grid of `fixed`, or None if nothing says where they lie."""
    same_shape = moving.shape == fixed.shape
    if not (moving.placed and fixed.placed):
        return moving.voxels if same_shape else None
    to_moving = np.linalg.solve(moving.affine, fixed.affine)
    if same_shape and (
        np.allclose(to_moving, np.eye(4), atol=1e-3) or _lost_its_affine(moving, to_moving)
    ):
        return moving.voxels
    from scipy import ndimage

    return np.stack(
        [
            ndimage.affine_transform(
                each, to_moving, output_shape=fixed.shape, order=order, mode="grid-constant"
            )
            for each in moving.voxels
        ]
    )


def _lost_its_affine(moving: Scan, to_moving: np.ndarray) -> bool:
    """Scripts save arrays with the identity for an affine, which puts them far from their scan."""
    shape = np.array(moving.shape)
    centre = (shape - 1) / 2
    shift = np.abs(to_moving[:3, :3] @ centre + to_moving[:3, 3] - centre)
    return np.array_equal(np.abs(moving.affine), np.eye(4)) and bool((shift > shape / 4).any())
