"""Statistics of the intensity, the grey-level co-occurrence (GLCM) and the shape of the head."""

from collections.abc import Sequence

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.rows import rows_from_images
from braincad.preprocessing.preprocessor import PreprocessedScan

LEVELS = 32
BACKGROUND = 0.1  # On a standard slice, which runs from 0 to 1.
CO_OCCURRENCE = ("contrast", "correlation", "energy", "homogeneity", "entropy")
SHAPE = ("eccentricity", "solidity", "extent")
_SIZE = 128  # Of a slice.


def texture_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe each slice by its `head_statistics`."""
    return rows_from_images(scan.slices(_SIZE), head_statistics)


def head_statistics(image: np.ndarray) -> np.ndarray:
    """Compute 10 intensity, 30 texture and 8 shape features of the head in a standard slice."""
    from scipy.ndimage import binary_fill_holes

    tissue = image > BACKGROUND
    if not tissue.any():
        tissue = ~tissue  # A blank slice is described whole.
    head = binary_fill_holes(tissue)
    levels = quantise(image, LEVELS)
    intensity = _intensity_statistics(image[head].astype(float), levels[head])
    return np.concatenate(
        [intensity, _texture_statistics(levels, head), _shape_statistics(head, tissue)]
    )


def quantise(image: np.ndarray, n_levels: int) -> np.ndarray:
    """Round intensities from 0 to 1 down to `n_levels` grey levels."""
    return np.clip(image * n_levels, 0, n_levels - 1).astype(np.uint8)


def entropy(levels: np.ndarray) -> float:
    """Compute the Shannon entropy, in bits, of the histogram of some grey levels."""
    shares = np.unique_counts(levels).counts / len(levels)
    return -shares @ np.log2(shares)


def co_occurrence_counts(
    levels: np.ndarray, region: np.ndarray, n_levels: int, distances: Sequence[int]
) -> np.ndarray:
    """Count the pairs of grey levels that lie within a Boolean `region`.

    The result is symmetric, and shaped (n_levels, n_levels, distances, 4 directions).
    """
    from skimage.feature import graycomatrix

    marked = np.where(region, levels, n_levels)  # The outside gets a level, which is then dropped.
    angles = np.arange(4) * np.pi / 4
    return graycomatrix(marked, distances, angles, n_levels + 1, symmetric=True)[:-1, :-1]


def _intensity_statistics(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Compute the mean, SD, skewness, excess kurtosis, entropy and five percentiles."""
    z_scores = (values - values.mean()) / max(values.std(), 1e-6)
    squares = z_scores * z_scores
    moments = values.mean(), values.std(), np.mean(squares * z_scores), np.mean(squares**2) - 3
    return np.r_[moments, entropy(levels), np.percentile(values, [5, 25, 50, 75, 95])]


def _texture_statistics(levels: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Compute each GLCM property's mean and range over four directions, at three distances."""
    from skimage.feature import graycoprops

    counts = co_occurrence_counts(levels, head, LEVELS, distances=(1, 2, 4))
    values = np.array([graycoprops(counts, name) for name in CO_OCCURRENCE])
    return np.r_[values.mean(axis=2).ravel(), np.ptp(values, axis=2).ravel()]


def _shape_statistics(head: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Compute `SHAPE`, the area, its share of tissue, both perimeters, and the asymmetry."""
    from skimage.measure import perimeter, regionprops

    (region,) = regionprops(head.astype(np.uint8))
    perimeters = np.array([perimeter(head), perimeter(tissue)]) / region.area**0.5
    asymmetry = np.mean(region.image != region.image[:, ::-1])
    sizes = head.mean(), tissue.sum() / region.area
    return np.r_[[region[name] for name in SHAPE], sizes, perimeters, asymmetry]


TEXTURE = Extractor(
    name="texture",
    summary="statistics of the head's intensity, co-occurrence texture and shape",
    paper="pca-vs-svm",
    function=texture_features,
)
