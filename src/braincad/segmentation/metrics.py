"""Measure a predicted mask: its size, its contrast, and its overlap with a reference mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np

from braincad.errors import ScanError
from braincad.io.scan import Mask, Scan
from braincad.io.source import ScanSource
from braincad.io.writing import seg_of
from braincad.segmentation.location import Lesion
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


@dataclass(frozen=True)
class LabelOverlap:
    """How well a mask matches one label of its reference."""

    dice: float  # Of whichever of the mask's own labels matches it best.
    sensitivity: float  # The share of it that the whole mask covers.


@dataclass(frozen=True, eq=False)
class MeasuredMask:
    """The mask that was predicted for one scan, with its measurements."""

    image: str  # The scan's name in tables.
    stem: str  # The mask's file is named from it.
    prompts: tuple[Prompt, ...]
    mask: Mask
    size: float
    unit: str  # "mm2" or "mm3", or where the spacing is not known, "pixels" or "voxels".
    contrast: int  # The one to show the mask on, counting from 0.
    distinctness: float  # In that contrast.
    overlap: Overlap | None  # None if the scan has no reference mask.
    label_overlaps: Mapping[int, LabelOverlap] = field(default_factory=dict)  # By the reference's.
    lesions: tuple[Lesion, ...] = ()
    seg: bytes | None = None  # The mask as a DICOM SEG, if its scan is DICOM.
    seg_problem: str | None = None  # Why a DICOM scan has no SEG.

    def with_seg(self, source: ScanSource, method: str) -> "MeasuredMask":
        """Add the DICOM SEG, or the reason why none can be made."""
        names = {each.mask.values[0]: f"Lesion {each.number}" for each in self.lesions}
        if len(names) < len(self.lesions):  # A model's lesions share one label.
            names = dict.fromkeys(names, "Lesions")
        try:
            seg = seg_of(self.mask, source, method=method, prompted=bool(self.prompts), names=names)
        except ScanError as error:
            return replace(self, seg_problem=str(error))
        return replace(self, seg=seg)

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
        size = self.with_unit(self.size)
        return size if len(self.lesions) < 2 else f"{size} in {len(self.lesions)} lesions"

    @property
    def length_unit(self) -> str:
        """The unit of distances."""
        return self.unit.rstrip("23")

    def with_unit(self, size: float) -> str:
        """Format an area or a volume in this mask's unit."""
        return f"{size:,.0f} {self.unit.replace('2', '²').replace('3', '³')}"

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
    prompts: Sequence[Prompt] = (),
    contrast: int | None = None,
) -> MeasuredMask:
    """Measure a mask on its scan, and compare it with the `reference` if there is one.

    `contrast` is the one that the user chose, counting from 1. Without it, the mask is shown on the
    contrast in which it stands out most.
    """
    voxels = mask.voxels
    n_axes = 2 if scan.is_picture else 3
    if scan.grid.has_scale:
        spacing, unit = scan.spacing, f"mm{n_axes}"
    else:
        spacing, unit = np.ones(3), "pixels" if scan.is_picture else "voxels"
    effects = [distinctness(intensities, voxels) for intensities in scan.voxels]
    shown = contrast - 1 if contrast else int(np.argmax(effects))
    return MeasuredMask(
        image,
        stem,
        tuple(prompts),
        mask,
        size=mask.size,
        unit=unit,
        contrast=shown,
        distinctness=effects[shown],
        overlap=None if reference is None else measure_overlap(voxels, reference.voxels, spacing),
        label_overlaps=measure_labels(mask, reference) if reference else {},
    )


def averages(masks: Sequence[MeasuredMask]) -> list[Average]:
    """Average each measure over the scans whose reference mask holds a lesion.

    Distances in different units are averaged separately. If the references have several labels,
    each label's measures follow, over the scans that have it.
    """
    columns: dict[str, list[float]] = {}
    for measured in masks:
        overlap = measured.overlap
        if overlap is None or measured.lesion_free:
            continue
        measures = {
            "Dice": overlap.dice,
            f"95% Hausdorff distance ({measured.length_unit})": overlap.hausdorff95,
            "Sensitivity": overlap.sensitivity,
            "Specificity": overlap.specificity,
            "Accuracy": overlap.accuracy,
        }
        for name, value in measures.items():
            column = columns.setdefault(name, [])
            if value is not None:
                column.append(value)
    for label in reference_labels(masks):
        own = [each.label_overlaps[label] for each in masks if label in each.label_overlaps]
        columns[f"Dice, label {label}"] = [each.dice for each in own]
        columns[f"Sensitivity, label {label}"] = [each.sensitivity for each in own]
    return [
        Average(name, len(column), fmean(column), median(column))
        for name, column in columns.items()
        if column
    ]


def reference_labels(masks: Sequence[MeasuredMask]) -> list[int]:
    """List the labels of the reference masks, unless they have only one between them."""
    labels = sorted({label for each in masks for label in each.label_overlaps})
    return labels if len(labels) > 1 else []


def measure_labels(mask: Mask, reference: Mask) -> dict[int, LabelOverlap]:
    """Compare a mask with each label of its reference, whose numbers may differ from its own."""
    sizes, under = np.bincount(mask.crop.ravel(), minlength=2)[1:], mask.labels[reference.box]
    overlaps = {}
    for label in reference.values:
        counts = np.bincount(under[reference.crop == label], minlength=len(sizes) + 1)
        shared, total = counts[1:], counts.sum()
        best = (2 * shared / (sizes + total)).max()
        overlaps[label] = LabelOverlap(float(best), float(shared.sum() / total))
    return overlaps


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
