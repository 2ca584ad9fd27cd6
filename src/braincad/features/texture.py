"""Intensity, texture and shape statistics of a whole slice."""

import numpy as np

LEVELS = 32
BACKGROUND = 0.1  # on a standard slice, which runs from 0 to 1
CO_OCCURRENCE = ("contrast", "correlation", "energy", "homogeneity", "entropy")
SHAPE = ("eccentricity", "solidity", "extent")


def texture_features(picture: np.ndarray) -> np.ndarray:
    """Of the head in a standard slice: 10 intensity, 30 texture and 8 shape features."""
    from scipy.ndimage import binary_fill_holes

    tissue = picture > BACKGROUND
    if not tissue.any():
        tissue = ~tissue  # a blank slice is described whole
    head = binary_fill_holes(tissue)
    levels = np.clip(picture * LEVELS, 0, LEVELS - 1).astype(np.uint8)
    intensity = _intensity(picture[head].astype(float), levels[head])
    return np.concatenate([intensity, _co_occurrence(levels, head), _shape(head, tissue)])


def _intensity(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Mean, standard deviation, skewness, excess kurtosis, entropy in bits, five percentiles."""
    standard = (values - values.mean()) / max(values.std(), 1e-6)
    squares = standard * standard
    shares = np.unique_counts(levels).counts / len(levels)
    moments = values.mean(), values.std(), np.mean(squares * standard), np.mean(squares**2) - 3
    return np.r_[moments, -shares @ np.log2(shares), np.percentile(values, [5, 25, 50, 75, 95])]


def _co_occurrence(levels: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Each property's mean and range over four directions, at distances of 1, 2 and 4 pixels."""
    from skimage.feature import graycomatrix, graycoprops

    marked = np.where(head, levels, LEVELS)  # a level of its own, dropped from the counts
    counts = graycomatrix(marked, (1, 2, 4), np.arange(4) * np.pi / 4, LEVELS + 1, symmetric=True)
    values = np.array([graycoprops(counts[:-1, :-1], name) for name in CO_OCCURRENCE])
    return np.r_[values.mean(axis=2).ravel(), np.ptp(values, axis=2).ravel()]


def _shape(head: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """SHAPE, then area, the share of it that is tissue, both outlines' lengths, and asymmetry."""
    from skimage.measure import perimeter, regionprops

    (region,) = regionprops(head.astype(np.uint8))
    outlines = np.array([perimeter(head), perimeter(tissue)]) / region.area**0.5
    asymmetry = np.mean(region.image != region.image[:, ::-1])
    sizes = head.mean(), tissue.sum() / region.area
    return np.r_[[region[name] for name in SHAPE], sizes, outlines, asymmetry]
