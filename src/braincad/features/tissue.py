"""Soft tissue maps, which show atrophy. They are named for the tissues of a T1-weighted scan."""

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.rows import CELL, SIDE, SIZE, rows_from_maps
from braincad.preprocessing.filters import blur, local_maximum
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Settings

TISSUES = ("fluid", "grey", "white", "ventricles", "asymmetry")
_AIR_LEVEL = 0.08  # Anything darker is not tissue, whose median is a third.
_GREY_TOLERANCE = 0.25  # As a share of the gap between the levels of grey and white matter.
_SMOOTHING_PIXELS = 2  # About a gyrus, which registration to an atlas does not match anyway.


def tissue_maps(slices: np.ndarray) -> np.ndarray:
    """Compute the maps that `TISSUES` names, along a new first axis.

    Grey matter is counted only where it is pure. Any edge between fluid and white matter passes
    through grey's brightness, and would otherwise make wider ventricles look like more cortex.
    """
    fluid_level, grey_level, white_level = _tissue_levels(slices)
    white = (slices - grey_level) / (white_level - grey_level)
    fluid = ((grey_level - slices) / (grey_level - fluid_level)).clip(0, 1)
    fluid *= slices > _AIR_LEVEL / 2
    ventricles = 1 - local_maximum(1 - fluid, 1)  # An erosion keeps what is wider than a sulcus.
    grey = np.exp(-0.5 * np.minimum((white / _GREY_TOLERANCE) ** 2, 40))
    maps = blur(np.stack([fluid, grey, white.clip(0, 1), ventricles]), _SMOOTHING_PIXELS, CELL)
    asymmetry = np.abs(maps[1] - maps[1, ..., ::-1])
    return np.concatenate([maps, [asymmetry]])


def tissue_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe each slice by its `tissue_maps`."""
    return rows_from_maps(tissue_maps(scan.slices(SIZE)))


def _tissue_levels(slices: np.ndarray) -> np.ndarray:
    """Find three levels of brightness in each image, shaped (3, *leading axes, 1, 1)."""
    images = slices[..., ::2, ::2].reshape(-1, slices.shape[-1] ** 2 // 4)
    levels = [_three_means(np.sort(image[image > _AIR_LEVEL])) for image in images]
    return np.array(levels, np.float32).T.reshape(3, *slices.shape[:-2], 1, 1)


def _three_means(values: np.ndarray) -> np.ndarray:
    """Cluster sorted values by k-means. The means differ even if the values are few or equal."""
    separation = np.array([-1e-3, 0, 1e-3])
    if not len(values):
        return 1 / 3 + separation
    sums = np.concatenate([[0], values.cumsum(dtype=float)])
    means = values[(np.array([0.08, 0.45, 0.85]) * len(values)).astype(int)].astype(float)
    ends = np.array([0, 0, 0, len(values)])
    for _ in range(8):
        ends[1:3] = values.searchsorted(((means[1:] + means[:-1]) / 2).astype(values.dtype))
        counts = ends[1:] - ends[:-1]
        np.divide(sums[ends[1:]] - sums[ends[:-1]], counts, out=means, where=counts > 0)
    return means + separation


def _image_side(settings: Settings) -> int:
    return SIDE


TISSUE = Extractor(
    name="tissue",
    summary="soft maps of fluid, grey and white matter, ventricles and asymmetry",
    function=tissue_features,
    image_side=_image_side,
)
