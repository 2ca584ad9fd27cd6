"""Find the head in a slice or a stack, whatever its margins, bit depth and intensity scale."""

from dataclasses import dataclass

import numpy as np

_TISSUE = 0.15  # of the way from background to bright tissue
_SPECK = 0.04  # a line with less tissue than this share of the fullest line is outside the head
_CEILING = 3.0  # times the median of the tissue; enhancing tumours lie below it
_RINGING = 0.1  # z-scores have as much below their backdrop as above it
_SAMPLES = 2**16


@dataclass(frozen=True)
class Head:
    box: tuple[slice, ...]  # one for each axis
    background: float
    threshold: float  # above which a pixel is tissue
    median: float  # of the tissue
    bright: float  # the tissue's 99th percentile


def find_head(pixels: np.ndarray) -> Head:
    """Locate the head in an array of any number of axes.

    Levels are percentiles of the tissue alone, so neither margins nor a hot pixel move them.
    """
    levels = _levels(pixels)
    tissue = pixels > levels[1]
    return Head(tuple(_extent(tissue, axis) for axis in range(pixels.ndim)), *levels)


def darken_backdrop(pixels: np.ndarray) -> np.ndarray:
    """Make a flat surround that is not dark (white padding, the zero of z-scores) background."""
    corners = pixels[tuple(slice(None, None, max(1, length - 1)) for length in pixels.shape)]
    backdrop = corners.flat[0]
    if (corners != backdrop).any() or backdrop == (darkest := pixels.min()):
        return pixels
    if backdrop - darkest <= 0.05 * (pixels.max() - darkest):
        return pixels
    flat = pixels == backdrop
    if pixels.ndim == 3 and min(pixels.shape) > 1 and _only_rings(pixels, backdrop):
        return pixels
    # Only what is seen from the edge: tissue may have the backdrop's value too.
    outside = np.zeros_like(flat)
    for axis in np.flatnonzero(np.array(pixels.shape) > 1).tolist():
        outside |= np.logical_and.accumulate(flat, axis)
        outside |= np.flip(np.logical_and.accumulate(np.flip(flat, axis), axis), axis)
    return np.where(outside, darkest, pixels)


def scaled(pixels: np.ndarray, background: float, median: float) -> np.ndarray:
    """From 0 to 1, with the tissue's `median` at a third."""
    result = np.subtract(pixels, background, order="C")
    result /= _CEILING * (median - background) or 1
    return result.clip(0, 1, out=result)


def _only_rings(volume: np.ndarray, backdrop: float) -> bool:
    """Whether what is darker than the backdrop is the undershoot of a resampled volume's edges."""
    departures = volume[::2, ::2, ::2] - backdrop
    return bool(-departures.clip(max=0).sum() < _RINGING * departures.clip(min=0).sum())


def _levels(pixels: np.ndarray) -> tuple[float, float, float, float]:
    step = max(1, round((pixels.size / _SAMPLES) ** (1 / pixels.ndim)))
    values = np.sort(pixels[(slice(None, None, step),) * pixels.ndim], axis=None)
    background = values[len(values) // 100]
    threshold = background
    for _ in range(3):  # the threshold and the bright level define each other
        tissue = values[min(int(values.searchsorted(threshold, "right")), len(values) - 1) :]
        bright = tissue[int(0.99 * (len(tissue) - 1))]
        threshold = background + _TISSUE * (bright - background)
    return float(background), float(threshold), float(tissue[len(tissue) // 2]), float(bright)


def _extent(tissue: np.ndarray, axis: int) -> slice:
    others = tuple(other for other in range(tissue.ndim) if other != axis)
    counts = tissue.sum(others, dtype=np.int32)
    inside = np.flatnonzero(counts >= _SPECK * counts.max())
    return slice(int(inside[0]), int(inside[-1]) + 1)
