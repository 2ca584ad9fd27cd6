"""Soft tissue maps, for atrophy. The names are those of the tissues in a T1-weighted scan."""

import numpy as np

from braincad.features.cells import CELL, SIZE, as_rows, blur
from braincad.features.view import View
from braincad.imaging.morphology import local_maximum

TISSUES = ("fluid", "grey", "white", "ventricles", "asymmetry")
_AIR = 0.08  # darker than this is no tissue, whose median is a third
_PURITY = 0.25  # of the gap between grey and white matter
_SMOOTHING = 2  # pixels: about a gyrus, which alignment to an atlas does not match anyway


def tissue_maps(slices: np.ndarray) -> np.ndarray:
    """The maps named in TISSUES, along a new first axis.

    Grey matter is counted only where it is pure. Any edge between fluid and white matter passes
    through grey's brightness, and would otherwise make wider ventricles look like more cortex.
    """
    fluid, grey, white = _levels(slices)
    whiteness = (slices - grey) / (white - grey)
    wetness = ((grey - slices) / (grey - fluid)).clip(0, 1) * (slices > _AIR / 2)
    pools = 1 - local_maximum(1 - wetness, 1)  # fluid that is wider than a sulcus
    greyness = np.exp(-0.5 * np.minimum((whiteness / _PURITY) ** 2, 40))
    maps = blur(np.stack([wetness, greyness, whiteness.clip(0, 1), pools]), _SMOOTHING, CELL)
    return np.concatenate([maps, [np.abs(maps[1] - maps[1, ..., ::-1])]])


def tissue_features(view: View) -> np.ndarray:
    return as_rows(tissue_maps(view.slices(SIZE)))


def _levels(slices: np.ndarray) -> np.ndarray:
    """Each picture's three levels of brightness, shaped (3, *leading axes, 1, 1)."""
    pictures = slices[..., ::2, ::2].reshape(-1, slices.shape[-1] ** 2 // 4)
    levels = np.array([_three_means(np.sort(each[each > _AIR])) for each in pictures], np.float32)
    return levels.T.reshape(3, *slices.shape[:-2], 1, 1)


def _three_means(values: np.ndarray) -> np.ndarray:
    """K-means of sorted values, kept apart even if there are few or all are alike."""
    apart = np.array([-1e-3, 0, 1e-3])
    if not len(values):
        return 1 / 3 + apart
    sums = np.concatenate([[0], values.cumsum(dtype=float)])
    means = values[(np.array([0.08, 0.45, 0.85]) * len(values)).astype(int)].astype(float)
    ends = np.array([0, 0, 0, len(values)])
    for _ in range(8):
        ends[1:3] = values.searchsorted(((means[1:] + means[:-1]) / 2).astype(values.dtype))
        counts = ends[1:] - ends[:-1]
        np.divide(sums[ends[1:]] - sums[ends[:-1]], counts, out=means, where=counts > 0)
    return means + apart
