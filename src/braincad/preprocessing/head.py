"""Find the head in a slice or a volume, and put its intensities on a standard scale."""

from dataclasses import dataclass

import numpy as np

from braincad.io.scan import Scan

_TISSUE_THRESHOLD = 0.15  # As a share of the way from the background to bright tissue.
_MIN_LINE_SHARE = 0.04  # A line with less tissue than this share of the fullest holds only specks.
_MAX_INTENSITY = 3.0  # Times typical tissue. Enhancing tumours lie below it.
_MAX_RINGING = 0.1  # Z-scores have as much below their backdrop as above it; ringing has far less.
_LEVEL_SAMPLES = 2**16  # Enough pixels to estimate the intensity levels.


@dataclass(frozen=True)
class Head:
    """Where the head lies in an array, and its intensity levels."""

    box: tuple[slice, ...]  # One slice for each axis.
    background: float  # The intensity of air.
    threshold: float  # Anything brighter is tissue.
    median: float  # The median of the tissue.
    bright: float  # The 99th percentile of the tissue.


# One contrast of a scan, shaped (slices, rows, columns), with the head that was found in it.
Contrast = tuple[np.ndarray, Head]


def find_head(pixels: np.ndarray) -> Head:
    """Locate the head in an array with any number of axes.

    The levels are percentiles of the tissue alone, so neither margins nor a hot pixel move them.
    """
    background, threshold, median, bright = _intensity_levels(pixels)
    tissue = pixels > threshold
    box = tuple(_extent(tissue, axis) for axis in range(pixels.ndim))
    return Head(box, background, threshold, median, bright)


def darken_backdrop(pixels: np.ndarray) -> np.ndarray:
    """Set a flat surround that is not dark, such as white padding, to the darkest intensity.

    The zero around a z-scored brain is such a backdrop too. Other arrays are returned unchanged.
    """
    corners = pixels[tuple(slice(None, None, max(1, length - 1)) for length in pixels.shape)]
    backdrop = corners.flat[0]
    if (corners != backdrop).any() or backdrop == (darkest := pixels.min()):
        return pixels
    if backdrop - darkest <= 0.05 * (pixels.max() - darkest):
        return pixels
    if pixels.ndim == 3 and min(pixels.shape) > 1 and _is_only_ringing(pixels, backdrop):
        return pixels
    # Tissue may have the backdrop's value too, so only runs that start at an edge are changed.
    flat = pixels == backdrop
    outside = np.zeros_like(flat)
    for axis in np.flatnonzero(np.array(pixels.shape) > 1).tolist():
        outside |= np.logical_and.accumulate(flat, axis)
        outside |= np.flip(np.logical_and.accumulate(np.flip(flat, axis), axis), axis)
    return np.where(outside, darkest, pixels)


def scaled(pixels: np.ndarray, background: float, median: float) -> np.ndarray:
    """Scale intensities from 0 to 1, with `background` at 0 and the tissue's `median` at 1/3."""
    result = np.subtract(pixels, background, order="C")
    result /= _MAX_INTENSITY * (median - background) or 1
    return result.clip(0, 1, out=result)


def tissue_units(image: np.ndarray) -> np.ndarray:
    """Scale an image so that air is 0 and typical tissue is 1, and clip its hot pixels.

    It needs no threshold, so a resized or padded copy of an image gets nearly the same scale.
    """
    image = darken_backdrop(image)
    sample = _sorted_sample(image, 4096)
    air = sample[len(sample) // 50]
    bright = sample[: len(sample) - len(sample) // 1000] - air
    # Weighting intensities by themselves ignores air, and so the width of the margins.
    mass = np.cumsum(bright, dtype=np.float64)
    level = bright[np.searchsorted(mass, mass[-1] / 2)] if mass[-1] > 0 else image.max() - air
    result = image - air
    result /= level if level > 0 else 1
    return np.clip(result, 0, _MAX_INTENSITY, out=result)


def grey_image(scan: Scan) -> np.ndarray:
    """Average a scan's contrasts, each in `tissue_units`, for comparing it with other scans.

    A 2D image is shaped (rows, columns), and a volume (axial slices, rows, columns).
    """
    stack = scan.slices()[0]
    contrasts = stack[0] if scan.is_picture else stack.swapaxes(0, 1)
    images = [tissue_units(np.ascontiguousarray(contrast)) for contrast in contrasts]
    return images[0] if len(images) == 1 else np.mean(images, axis=0)


def _is_only_ringing(volume: np.ndarray, backdrop: float) -> bool:
    """Tell whether all that is darker than the backdrop is undershoot left by resampling."""
    departures = volume[::2, ::2, ::2] - backdrop
    return bool(-departures.clip(max=0).sum() < _MAX_RINGING * departures.clip(min=0).sum())


def _sorted_sample(pixels: np.ndarray, count: int) -> np.ndarray:
    """Sort about `count` pixels that are taken on a regular grid."""
    step = max(1, round((pixels.size / count) ** (1 / pixels.ndim)))
    return np.sort(pixels[(slice(None, None, step),) * pixels.ndim], axis=None)


def _intensity_levels(pixels: np.ndarray) -> tuple[float, float, float, float]:
    """Estimate the background, the tissue threshold, and the tissue's median and bright level."""
    values = _sorted_sample(pixels, _LEVEL_SAMPLES)
    background = values[len(values) // 100]
    threshold = background
    for _ in range(3):  # The threshold and the bright level depend on each other.
        tissue = values[min(int(values.searchsorted(threshold, "right")), len(values) - 1) :]
        bright = tissue[int(0.99 * (len(tissue) - 1))]
        threshold = background + _TISSUE_THRESHOLD * (bright - background)
    return float(background), float(threshold), float(tissue[len(tissue) // 2]), float(bright)


def _extent(tissue: np.ndarray, axis: int) -> slice:
    """Find the span of the head along one axis, ignoring specks outside it."""
    others = tuple(other for other in range(tissue.ndim) if other != axis)
    counts = tissue.sum(others, dtype=np.int32)
    inside = np.flatnonzero(counts >= _MIN_LINE_SHARE * counts.max())
    return slice(int(inside[0]), int(inside[-1]) + 1)
