"""How well an outline matches a reference mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.imaging.outlining import boxes


@dataclass(frozen=True)
class Overlap:
    """A measure that is not defined, such as Dice against an empty reference, is None."""

    dice: float | None
    hausdorff95: float | None  # in the units of the spacing
    sensitivity: float | None
    specificity: float | None
    accuracy: float


def dice(outline: np.ndarray, reference: np.ndarray) -> float:
    """Of two boolean masks, not both empty."""
    sizes = np.count_nonzero(outline) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(outline & reference) / sizes)


def measure_overlap(
    outline: np.ndarray, reference: np.ndarray, spacing: Sequence[float] | np.ndarray
) -> Overlap:
    """Compare two boolean masks on one grid, voxel by voxel."""
    drawn, lesion = int(np.count_nonzero(outline)), int(np.count_nonzero(reference))
    hits = int(np.count_nonzero(outline & reference))
    healthy = reference.size - lesion
    spared = healthy - (drawn - hits)
    return Overlap(
        dice=dice(outline, reference) if lesion else None,
        hausdorff95=hausdorff95(outline, reference, spacing) if drawn and lesion else None,
        sensitivity=hits / lesion if lesion else None,
        specificity=spared / healthy if healthy else None,
        accuracy=(hits + spared) / reference.size,
    )


def hausdorff95(
    outline: np.ndarray, reference: np.ndarray, spacing: Sequence[float] | np.ndarray
) -> float:
    """The 95th percentile of the distances from each mask's border to the other's, pooled.

    This is MedPy's definition. Neither mask may be empty.
    """
    from scipy.spatial import KDTree

    ours, theirs = (_border(mask) * spacing for mask in (outline, reference))
    distances = KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]
    return float(np.percentile(np.concatenate(distances), 95))


def _border(mask: np.ndarray) -> np.ndarray:
    """The indices of the voxels with a face outside the mask. A picture has no top or bottom."""
    from scipy import ndimage

    box = boxes.bounding_box(mask)
    part, axes = mask[box], [axis for axis, length in enumerate(mask.shape) if length > 1]
    border = part & ~ndimage.binary_erosion(part, axes=axes)
    return np.argwhere(border) + np.array([side.start for side in box])
