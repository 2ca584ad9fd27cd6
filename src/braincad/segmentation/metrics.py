"""Measure a predicted mask: its size, its contrast, and its overlap with a reference mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from braincad.io.scan import Mask, Scan
from braincad.segmentation.prompts import Prompt
from braincad.segmentation.regions import bounding_box, loosen

POOR_DICE = 0.5  # Reports count the masks below this as failures.
_SURROUND = 0.15  # A mask is compared with what lies this share of its length around it.


@dataclass(frozen=True)
class Overlap:
    """How well a mask matches its reference. A measure that is not defined is None."""

    dice: float | None
    hausdorff95: float | None  # In the units of the spacing.
    sensitivity: float | None
    specificity: float | None
    accuracy: float


@dataclass(frozen=True, eq=False)
class MeasuredMask:
    """The mask that was predicted for one scan, with its measurements."""

    image: str  # The scan's name in tables.
    stem: str  # The mask's file is named from it.
    prompt: Prompt | None
    mask: Mask
    size: float
    unit: str  # "mm2" or "mm3", or where the spacing is not known, "pixels" or "voxels".
    contrast: int  # The one to show the mask on, counting from 0.
    distinctness: float  # In that contrast.
    overlap: Overlap | None  # None if the scan has no reference mask.

    @property
    def dice(self) -> float | None:
        """The Dice coefficient, if there is a reference mask and it holds a lesion."""
        return self.overlap.dice if self.overlap else None

    @property
    def lesion_free(self) -> bool:
        """Whether there is a reference mask, and it is empty."""
        return self.overlap is not None and self.overlap.dice is None

    @property
    def size_text(self) -> str:
        """The size and its unit, as reports show them."""
        if not self.mask.count:
            return "no lesion found"
        return f"{self.size:,.0f} {self.unit.replace('2', '²').replace('3', '³')}"

    @property
    def rank(self) -> tuple[int, float]:
        """A sort key that puts first the masks that most need checking.

        Masks with a reference come first, by Dice, with false positives as 0. Those without one
        follow, the faintest first. Masks that are rightly empty come last.
        """
        if self.lesion_free:
            return (0, 0.0) if self.mask.count else (2, 0.0)
        return (1, self.distinctness) if self.dice is None else (0, self.dice)


@dataclass(frozen=True)
class Average:
    """The mean and median of one measure, over the `scans` for which it is defined."""

    measure: str
    scans: int
    mean: float
    median: float


def measure_mask(
    mask: Mask,
    scan: Scan,
    reference: Mask | None,
    *,
    image: str,
    stem: str,
    prompt: Prompt | None = None,
    contrast: int | None = None,
) -> MeasuredMask:
    """Measure a mask on its scan, and compare it with the `reference` if there is one.

    `contrast` is the one that the user chose, counting from 1. Without it, the mask is shown on the
    contrast in which it stands out most.
    """
    voxels = mask.voxels
    n_axes = 2 if scan.is_picture else 3
    if scan.in_mm:
        spacing, unit = scan.spacing, f"mm{n_axes}"
    else:
        spacing, unit = np.ones(3), "pixels" if scan.is_picture else "voxels"
    effects = [distinctness(intensities, voxels) for intensities in scan.voxels]
    shown = contrast - 1 if contrast else int(np.argmax(effects))
    return MeasuredMask(
        image,
        stem,
        prompt,
        mask,
        size=mask.count * (scan.grid.voxel_size if scan.in_mm else 1.0),
        unit=unit,
        contrast=shown,
        distinctness=effects[shown],
        overlap=None if reference is None else measure_overlap(voxels, reference.voxels, spacing),
    )


def averages(masks: Sequence[MeasuredMask]) -> list[Average]:
    """Average each measure over the scans whose reference mask holds a lesion.

    Distances in different units are averaged separately.
    """
    columns: dict[str, list[float]] = {}
    for measured in masks:
        overlap = measured.overlap
        if overlap is None or measured.lesion_free:
            continue
        distance_unit = measured.unit.rstrip("23")
        measures = {
            "Dice": overlap.dice,
            f"95% Hausdorff distance ({distance_unit})": overlap.hausdorff95,
            "Sensitivity": overlap.sensitivity,
            "Specificity": overlap.specificity,
            "Accuracy": overlap.accuracy,
        }
        for name, value in measures.items():
            column = columns.setdefault(name, [])
            if value is not None:
                column.append(value)
    return [
        Average(name, len(column), fmean(column), median(column))
        for name, column in columns.items()
        if column
    ]


def distinctness(image: np.ndarray, mask: np.ndarray) -> float:
    """Measure how far a mask's mean intensity lies from its surroundings', in standard deviations.

    A dark region counts half, because the contrasts that are acquired to show lesions show them
    bright. The result is minus infinity for a mask that is empty or full.
    """
    if not mask.any() or mask.all():
        return -np.inf
    area = loosen(bounding_box(mask), _SURROUND, mask.shape)
    inside, around = image[area][mask[area]], image[area][~mask[area]]
    effect = float(inside.mean() - around.mean()) / (float(inside.std() + around.std()) or 1e-9)
    return max(effect, -effect / 2)


def measure_overlap(
    predicted: np.ndarray, reference: np.ndarray, spacing: Sequence[float] | np.ndarray
) -> Overlap:
    """Compare two Boolean arrays on one grid, voxel by voxel."""
    n_predicted, positives = int(np.count_nonzero(predicted)), int(np.count_nonzero(reference))
    negatives = reference.size - positives
    true_positives = int(np.count_nonzero(predicted & reference))
    true_negatives = negatives - (n_predicted - true_positives)
    both_filled = n_predicted > 0 and positives > 0
    return Overlap(
        dice=dice(predicted, reference) if positives else None,
        hausdorff95=hausdorff95(predicted, reference, spacing) if both_filled else None,
        sensitivity=true_positives / positives if positives else None,
        specificity=true_negatives / negatives if negatives else None,
        accuracy=(true_positives + true_negatives) / reference.size,
    )


def dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Compute the Dice coefficient of two Boolean arrays, which must not both be empty."""
    sizes = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(predicted & reference) / sizes)


def hausdorff95(
    predicted: np.ndarray, reference: np.ndarray, spacing: Sequence[float] | np.ndarray
) -> float:
    """Compute the 95th percentile of the distances from each mask's border to the other's.

    The distances in both directions are pooled, as in MedPy. Neither mask may be empty.
    """
    from scipy.spatial import KDTree

    one, other = (_border_voxels(mask) * spacing for mask in (predicted, reference))
    distances = KDTree(other).query(one)[0], KDTree(one).query(other)[0]
    return float(np.percentile(np.concatenate(distances), 95))


def _border_voxels(mask: np.ndarray) -> np.ndarray:
    """List the voxels that have a face on the mask's surface. A 2D image has no top or bottom."""
    from scipy import ndimage

    region = bounding_box(mask)
    axes = [axis for axis, length in enumerate(mask.shape) if length > 1]
    border = mask[region] & ~ndimage.binary_erosion(mask[region], axes=axes)
    return np.argwhere(border) + np.array([side.start for side in region])
