"""Measure how a scan was acquired and processed: its contrast, shading, sharpness and noise.

The shortcut baselines compare classes by these measures, so each is made as blind to anatomy and
lesions as it can be. None depends on how much there is of a tissue, or on the intensities' unit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from braincad.preprocessing.head import Head

ACQUISITION_VERSION = 1


class Measure(NamedTuple):
    """The property that a measure belongs to, and how to say that scans are low or high in it."""

    property: str
    low: str
    high: str


# In the order of `measure_acquisition`.
MEASURES = (
    Measure("contrast", "have darker fluid or bone", "have paler fluid or bone"),
    Measure("sharpness", "are blurrier", "are sharper"),
    Measure("noise", "are less noisy or more compressed", "are noisier or less compressed"),
    Measure("shading", "are darker on the image's right", "are darker on the image's left"),
    Measure("shading", "are darker at the image's foot", "are darker at the image's top"),
    Measure("shading", "are darker in the upper slices", "are darker in the lower slices"),
    Measure("shading", "are darker at both sides", "are brighter at both sides"),
    Measure("shading", "are darker at the top and foot", "are brighter at the top and foot"),
    Measure("shading", "are darker in the outer slices", "are brighter in the outer slices"),
    Measure("shading", "are darker along one diagonal", "are brighter along one diagonal"),
    Measure("shading", "are more evenly lit", "are less evenly lit"),
)

_POINTS_IN_SLICE, _POINTS_IN_VOLUME = 1500, 12000
_MAX_SLICES = 24  # The points of a volume lie in this many of its slices.
_RADIUS = 0.85  # Beyond this share of the head's radius lie the scalp, or a mask's edge.
# Intensities are relative to the tissue's median, or once shading is removed to bright tissue.
_TISSUE, _DARK = 0.6, 0.45
_FLAT = 0.04  # A pixel whose neighbours differ by less lies within one tissue.
_OUTLIER = 0.2  # A log intensity this far from the gain field is another tissue, or a lesion.

# A pixel, its four nearest neighbours, the four diagonal ones, and the four at twice the distance.
_ROWS = np.array([0, 0, 0, -1, 1, -1, -1, 1, 1, 0, 0, -2, 2])
_COLUMNS = np.array([0, -1, 1, 0, 0, -1, 1, -1, 1, -2, 2, 0, 0])
_FILTERS = np.array(
    [
        [0, -1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],  # The gradient across,
        [0, 0, 0, -1, 1, 0, 0, 0, 0, 0, 0, 0, 0],  # and down.
        [-4, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0],  # The Laplacian,
        [-4, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1],  # and the same at half the resolution.
        [4, -2, -2, -2, -2, 1, 1, 1, 1, 0, 0, 0, 0],  # Immerkaer's noise filter, which skips edges.
    ],
    np.float32,
)


def measure_acquisition(stack: np.ndarray, head: Head) -> np.ndarray:
    """Give the `MEASURES` of one contrast, which is shaped (slices, rows, columns)."""
    points, terms = _sample_points(len(stack) > 1)
    patches = _neighbourhoods(stack, head, points)
    # A neighbourhood that touches the background holds the edge of a mask, and not of a tissue.
    inside = patches.min(axis=0) > 0
    patches, terms = patches.compress(inside, axis=1), terms.compress(inside, axis=1)
    if not (patches[0] > _TISSUE).any():
        return np.zeros(len(MEASURES))

    shading = _fit_log_gain(patches[0], terms)
    log_gain = shading @ terms
    patches *= np.exp(-log_gain.clip(-3, 3))
    across, down, fine, coarse, residual = _FILTERS @ patches
    contrast = _dark_level(patches[0], across**2 + down**2)
    sharpness = (fine @ coarse) / (coarse @ coarse or 1)
    noise = np.abs(residual).sum() / (np.abs(fine).sum() or 1)
    return np.array([contrast, sharpness, noise, *shading[1:], log_gain.std()])


@cache
def _sample_points(volume: bool) -> tuple[np.ndarray, np.ndarray]:
    """Spread points evenly through a disc or a ball, as (3, points) of slice, row and column.

    Also give the terms of a quadratic at each, in the order of `MEASURES`. The points are an
    additive recurrence, since a grid could fall in step with the pixels.
    """
    count = _POINTS_IN_VOLUME if volume else _POINTS_IN_SLICE
    steps = [0.54970048, 0.67104361, 0.81917251] if volume else [0, 0.56984029, 0.75487767]
    points = 2 * ((0.5 + np.outer(steps, np.arange(2 * count))) % 1) - 1
    points = _RADIUS * points[:, np.linalg.norm(points, axis=0) < 1][:, :count]
    z, y, x = points
    terms = np.array([np.ones_like(x), x, y, z, x**2, y**2, z**2, x * y], np.float32)
    return points, terms


def _neighbourhoods(stack: np.ndarray, head: Head, points: np.ndarray) -> np.ndarray:
    """Read the pixels around `points` of the head's box, as (13, points), with tissue near 1."""
    levels, rows, columns = head.box
    slices = stack[levels][:: -((levels.start - levels.stop) // _MAX_SLICES)]
    lengths = np.array([len(slices), rows.stop - rows.start, columns.stop - columns.start])
    level, row, column = ((points + 1) * (lengths[:, np.newaxis] / 2)).astype(int)
    _, height, width = stack.shape
    centres = (level * height + rows.start + row) * width + columns.start + column
    pixels = slices.take(centres + (_ROWS * width + _COLUMNS)[:, np.newaxis], mode="clip")
    return (pixels - head.background) / (head.median - head.background or 1)


def _fit_log_gain(values: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Fit a quadratic to the log intensity of the brightest common tissue, such as white matter.

    Reweighting leaves out lesions, and leans to the brighter pixels so as to leave out the rest.
    """
    tissue = values > _TISSUE
    logs, terms = np.log(values[tissue]), terms.compress(tissue, axis=1)
    residuals = logs - np.sort(logs)[int(0.7 * len(logs))]
    ridge = 0.01 * np.eye(len(terms), dtype=np.float32)  # A single slice has no third axis.
    for _ in range(3):
        weights = 1 / (1 + (residuals / _OUTLIER) ** 2) ** 2
        weighted = terms * np.where(residuals > 0, weights, weights / 10)
        coefficients = np.linalg.solve(weighted @ terms.T + ridge, weighted @ logs)
        residuals = logs - coefficients @ terms
    return coefficients


def _dark_level(values: np.ndarray, squared_gradients: np.ndarray) -> float:
    """Find the intensity of the darkest tissue, such as fluid on T1, from its flat parts.

    A quantile of all pixels would follow the size of the ventricles, and this does not.
    """
    order = np.argsort(values)
    values, flatness = values[order], 1 / (1 + (squared_gradients[order] / _FLAT**2) ** 2)
    # Where nothing is dark, the tiny weight lets the darker part of all tissue stand in.
    mass = np.cumsum(flatness * (values < _DARK) + 1e-9, dtype=float)
    return float(values[mass.searchsorted(0.3 * mass[-1])])
