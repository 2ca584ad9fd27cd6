"""Scans and masks in memory."""

from dataclasses import dataclass

import numpy as np

# Columns run to the patient's left and rows to the back, as a radiologist views an axial slice.
PICTURE_AFFINE = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class FileGrid:
    """The grid of a volume's file, where the Scan read from it has another."""

    affine: np.ndarray  # as the header has it
    turn: np.ndarray  # a nibabel orientation that takes the Scan's axes back to the file's


@dataclass(frozen=True, eq=False)
class Scan:
    """One picture or volume, on its file's own grid.

    `voxels` is finite float32, shaped (contrasts, x, y, z). In a picture x is the column, y the
    row, and z has length 1. `affine` takes voxel indices to RAS coordinates, which are
    millimetres if `in_mm`.
    """

    voxels: np.ndarray
    affine: np.ndarray
    in_mm: bool
    placed: bool = False  # whether `affine` is the file's own word on where the voxels lie
    file_grid: FileGrid | None = None

    @classmethod
    def from_picture(cls, pixels: np.ndarray) -> "Scan":
        """Wrap an array shaped (rows, columns) or (rows, columns, contrasts)."""
        voxels = np.atleast_3d(np.asarray(pixels, dtype=np.float32)).T
        return cls(voxels[..., np.newaxis], PICTURE_AFFINE, in_mm=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.voxels.shape[1:]

    @property
    def is_picture(self) -> bool:
        return self.shape[2] == 1

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def slices(self) -> tuple[np.ndarray, tuple[float, float]]:
        """The scan as a viewer shows it, and the (height, width) of a pixel.

        The array is shaped (slices, contrasts, rows, columns). A picture is left as it is; a
        volume gives axial slices from the bottom up, whatever the order of its file's axes.
        """
        voxels, spacing = self.voxels.transpose(1, 2, 3, 0), self.spacing
        if not self.is_picture:
            from nibabel import orientations

            turn = orientations.ornt_transform(
                orientations.io_orientation(self.affine), orientations.axcodes2ornt("LPS")
            )
            voxels = orientations.apply_orientation(voxels, turn)
            spacing = spacing[np.argsort(turn[:, 0])]
        return voxels.transpose(2, 3, 1, 0), (float(spacing[1]), float(spacing[0]))


@dataclass(frozen=True, eq=False)
class Mask:
    """A lesion on a scan's grid: `voxels` is boolean, shaped (x, y, z)."""

    voxels: np.ndarray
    affine: np.ndarray
