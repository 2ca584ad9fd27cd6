"""Segment the lesion in a box by its intensity alone, in 2D or 3D. These are baselines."""

import numpy as np

from braincad.segmentation import regions
from braincad.segmentation.regions import Region

# By the number of axes: the radius, within the box's ellipse, that a lesion can be taken to fill.
# A lesion fills less of its box in 3D than in 2D.
CORE_RADIUS = {2: 0.75, 3: 0.6}

_FUZZY_CLUSTERS = 3
_MAX_FUZZY_ITERATIONS = 1000  # It converges within tens.


def segment_by_otsu(image: np.ndarray, region: Region) -> np.ndarray:
    """Split `region` at Otsu's threshold, and keep the side that fills its middle."""
    from skimage.filters import threshold_otsu

    levels = _unit_levels(image[region])
    mask = _central_classes(levels, np.array([threshold_otsu(levels.ravel())]), region)
    return regions.paste(mask, region, image.shape)


def segment_by_fuzzy_c_means(image: np.ndarray, region: Region) -> np.ndarray:
    """Cluster the intensities in `region`, and keep the clusters that fill its middle."""
    levels = _unit_levels(image[region])
    centres = fuzzy_centres(levels, _FUZZY_CLUSTERS)
    mask = _central_classes(levels, (centres[1:] + centres[:-1]) / 2, region)
    return regions.paste(mask, region, image.shape)


def fuzzy_centres(values: np.ndarray, n_clusters: int) -> np.ndarray:
    """Fit fuzzy c-means with exponent 2 to a 256-bin histogram, and give the sorted centres."""
    counts, edges = np.histogram(values.astype(float), 256)
    levels, span = (edges[1:] + edges[:-1]) / 2, edges[-1] - edges[0]
    centres = edges[0] + span * (np.arange(n_clusters) + 0.5) / n_clusters
    for _ in range(_MAX_FUZZY_ITERATIONS):
        closeness = 1 / ((levels - centres[:, np.newaxis]) ** 2 + (1e-6 * span) ** 2)
        weights = (closeness / closeness.sum(0)) ** 2 * counts
        previous, centres = centres, weights @ levels / weights.sum(1)
        if np.abs(centres - previous).max() < 1e-4 * span:
            break
    return np.sort(centres)


def _unit_levels(crop: np.ndarray) -> np.ndarray:
    return regions.unit_range(crop, crop).clip(0, 1)


def _central_classes(levels: np.ndarray, thresholds: np.ndarray, region: Region) -> np.ndarray:
    """Mask the intensity classes that are more common in the core of `region` than overall."""
    classes = np.searchsorted(thresholds, levels)
    core = regions.ellipse_radius(region, region) < CORE_RADIUS[levels.ndim]
    counts = np.bincount(classes.ravel())
    is_central = np.bincount(classes[core], minlength=len(counts)) >= counts * core.mean() - 1e-6
    return regions.filled_component(is_central[classes])
