"""Segment a lesion by histograms of its intensities and those of its surroundings.

In a volume, the ``auto`` method estimates the mask and the two histograms from each other in turn,
on a coarse grid. A voxel's score adds up its intensity's evidence, its distance from the box's
centre, and its neighbours. The baselines ``otsu`` and ``fcm`` only threshold the box.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

from braincad.preprocessing.filters import local_mean
from braincad.preprocessing.head import find_head
from braincad.preprocessing.resampling import along_axes, coarse_shape, resizing
from braincad.segmentation import regions
from braincad.segmentation.regions import Region

_BINS = 32
_BIN_SMOOTHING = ndimage.gaussian_filter1d(np.eye(_BINS), 1.0)
_RARE_FREQUENCY = 0.004  # An intensity that is rarer than this on both sides says little.

_GRID_SIDE = 40  # Voxels across the coarse grid. It bounds the time, whatever the lesion's size.
_SLAB_SLICES = 4  # This many coarse slices are computed at a time.
_MARGIN = 0.15  # The grid reaches this share of the box's length beyond it.
_AIR_LEVEL = 0.25  # Air lies below this share of the way from the background to the head's median.
_ITERATIONS = 4

# The terms of a voxel's score, besides its histogram evidence from -1 to 1.
_TYPICAL_RADIUS = 0.75  # Where the border usually lies, within the box's ellipsoid.
_POSITION_WEIGHT = 1.5
_NEIGHBOUR_WEIGHT = 0.8
_NEIGHBOUR_SIGMA = 4.0  # In coarse voxels.
_MEAN_WEIGHT = 0.2
_AIR_SCORE = -0.5


def histogram_evidence(values: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Score each value from -1, if only the surroundings have it, to 1, if only the lesion does.

    `inside` and `outside` weigh each element in the two histograms. The values should lie mostly
    between 0 and 1.
    """
    bins = np.clip(values * (0.75 * _BINS) + 0.125 * _BINS, 0, _BINS - 1).astype(np.intp)
    counts = np.array([np.bincount(bins.ravel(), w.ravel(), _BINS) for w in (inside, outside)])
    lesion, rest = counts @ _BIN_SMOOTHING / (counts.sum(1, keepdims=True) + 1e-9)
    return ((lesion - rest) / (lesion + rest + _RARE_FREQUENCY)).astype(np.float32)[bins]


def segment_box(volume: np.ndarray, spacing: np.ndarray, region: Region) -> np.ndarray:
    """Segment a lesion of any shape that roughly fills `region`. The mask is never empty."""
    grid, coarse = _lesion_score(volume, spacing, region)
    score = grid.upsample(coarse, region)
    lesion = regions.filled_component(score >= min(0, score.max()))
    return regions.paste(lesion, region, volume.shape)


def segment_from_seed(
    volume: np.ndarray, spacing: np.ndarray, region: Region, seed: np.ndarray, *, seed_weight: float
) -> np.ndarray:
    """Segment the lesion in and around `region` of which the mask `seed` is a part.

    `seed_weight` is the extra weight of a seed voxel in the lesion's histogram. If nothing is found
    that overlaps the seed, the seed itself is returned.
    """
    grid, coarse = _lesion_score(volume, spacing, region, seed, seed_weight)
    if not (coarse > 0).any():
        return seed
    sides = zip(grid.footprint(coarse > 0), regions.bounding_box(seed), strict=True)
    both = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in sides)
    found = grid.upsample(coarse, both) > 0
    if not (found & seed[both]).any():
        return seed
    return regions.paste(regions.filled_component(found, seed[both]), both, volume.shape)


def grow_from_slice(volume: np.ndarray, spacing: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Extend a mask in one slice of the first axis through the neighbouring slices."""
    box = regions.bounding_box(seed)
    widths = regions.lengths(box)[1:]
    depth = 0.4 * np.mean(widths * spacing[1:]) / spacing[0]  # Lesions are roughly round.
    region = regions.widen(box, np.r_[depth, _MARGIN * widths], volume.shape)
    for _ in range(2):  # The second pass has a box that is fitted to the first mask.
        lesion = segment_from_seed(volume, spacing, region, seed, seed_weight=10)
        lesion[box[0]] = seed[box[0]]  # This slice stays as it was given.
        region = regions.loosen(regions.bounding_box(lesion), _MARGIN, volume.shape)
    return lesion


class CoarseGrid:
    """A grid of `shape` voxels that covers the region `area` of a volume.

    It resamples as `resize` would, up to rounding, but holds only a slab of the area at a time.
    Every region is given in the whole volume's coordinates.
    """

    def __init__(self, area: Region, shape: np.ndarray) -> None:
        self._area, self._shape = area, shape
        self._down = resizing(regions.lengths(area), shape)
        self._up = resizing(shape, regions.lengths(area))

    def downsample(self, values_in: Callable[[Region], np.ndarray], region: Region) -> np.ndarray:
        """Average a field that is 0 outside `region` onto the grid.

        `values_in` gives the field in a region, and is called for one slab at a time.
        """
        sides = zip(self._down, regions.to_local(region, self._area), strict=True)
        through_plane, *in_plane = (matrix[:, side] for matrix, side in sides)
        coarse = np.zeros(self._shape, np.float32)
        for first in range(0, len(coarse), _SLAB_SLICES):
            weights = through_plane[first : first + _SLAB_SLICES]
            if weights.any():
                (used,) = regions.bounding_box(weights.max(0) > 0)
                slab = values_in(regions.to_global((used,), region[:1]) + region[1:])
                coarse[first : first + _SLAB_SLICES] = along_axes(
                    [weights[:, used], *in_plane], np.ascontiguousarray(slab, np.float32)
                )
        return coarse

    def upsample(self, coarse: np.ndarray, region: Region) -> np.ndarray:
        """Interpolate an array on the grid at the voxels of `region`."""
        sides = zip(self._up, regions.to_local(region, self._area), strict=True)
        return along_axes([matrix[side] for matrix, side in sides], coarse)

    def footprint(self, mask: np.ndarray) -> Region:
        """Find the region whose voxels `upsample` interpolates from any voxel of a coarse mask."""
        sides = zip(self._up, regions.bounding_box(mask), strict=True)
        local = tuple(regions.bounding_box(matrix[:, side] > 0)[0] for matrix, side in sides)
        return regions.to_global(local, self._area)


def _lesion_score(
    volume: np.ndarray,
    spacing: np.ndarray,
    region: Region,
    seed: np.ndarray | None = None,
    seed_weight: float = 0,
) -> tuple[CoarseGrid, np.ndarray]:
    """Lay a grid around `region`, and compute a score on it that is positive in the lesion."""
    area = regions.loosen(region, _MARGIN, volume.shape)
    extent = regions.lengths(area) * spacing
    step = extent.prod() ** (1 / 3) / _GRID_SIDE
    shape = coarse_shape(regions.lengths(area), spacing, step)
    grid = CoarseGrid(area, shape)
    levels = grid.downsample(lambda slab: volume[slab], area)
    radius = grid.downsample(partial(regions.ellipse_radius, region), area)
    # Air in the corners of a large box would make all tissue look like lesion.
    tissue = levels > _air_threshold(volume)
    levels = regions.unit_range(levels, levels[tissue] if tissue.any() else levels)

    if seed is None:
        seeded, inside = np.zeros_like(levels), np.maximum(1 - radius, 0)
    else:
        seeded = grid.downsample(lambda slab: seed_weight * seed[slab], regions.bounding_box(seed))
        inside = seeded > 0
    outside = (radius > 1.05).astype(np.float32)
    position = _POSITION_WEIGHT * (_TYPICAL_RADIUS - radius)
    sigmas = _NEIGHBOUR_SIGMA * step * shape / extent
    neighbours: np.ndarray | float = 0.0
    for _ in range(_ITERATIONS):
        intensity = _intensity_score(levels, (inside + seeded) * tissue, outside * tissue)
        score = np.where(tissue, intensity, _AIR_SCORE) + position + neighbours
        inside = score > 0
        outside = ~inside * np.clip(2 * radius - 0.8, 0, 1)
        neighbours = _NEIGHBOUR_WEIGHT * (2 * local_mean(inside, sigmas) - 1)
    return grid, np.asarray(score, np.float32)


def _intensity_score(levels: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Add to the histogram evidence a little for lying nearer the lesion's mean than the rest's."""
    lesion, rest = (np.vdot(levels, side) / (side.sum() + 1e-6) for side in (inside, outside))
    gap = lesion - rest
    nearer_lesion = np.clip((levels - (lesion + rest) / 2) * gap / (gap**2 + 0.01), -1, 1)
    return histogram_evidence(levels, inside, outside) + _MEAN_WEIGHT * nearer_lesion


def _air_threshold(volume: np.ndarray) -> float:
    """Estimate the intensity below which a voxel is air, from a subsample of the volume."""
    head = find_head(volume[tuple(slice(None, None, 1 + length // 48) for length in volume.shape)])
    return head.background + _AIR_LEVEL * (head.median - head.background)


def threshold_box(image: np.ndarray, region: Region, method: str) -> np.ndarray:
    """Split a 2D or 3D region into intensity classes, by the method ``otsu`` or ``fcm``.

    The lesion consists of the classes that are more common in the region's core than overall.
    """
    levels = regions.unit_range(image[region], image[region]).clip(0, 1)
    if method == "otsu":
        from skimage.filters import threshold_otsu

        thresholds = np.array([threshold_otsu(levels.ravel())])
    else:
        centres = fuzzy_centres(levels, n_clusters=3)
        thresholds = (centres[1:] + centres[:-1]) / 2
    classes = np.searchsorted(thresholds, levels)
    core = regions.ellipse_radius(region, region) < regions.CORE_RADIUS[levels.ndim]
    counts = np.bincount(classes.ravel())
    is_central = np.bincount(classes[core], minlength=len(counts)) >= counts * core.mean() - 1e-6
    return regions.paste(regions.filled_component(is_central[classes]), region, image.shape)


def fuzzy_centres(values: np.ndarray, n_clusters: int) -> np.ndarray:
    """Fit fuzzy c-means with exponent 2 to a 256-bin histogram, and give the sorted centres."""
    counts, edges = np.histogram(values.astype(float), 256)
    levels, span = (edges[1:] + edges[:-1]) / 2, edges[-1] - edges[0]
    centres = edges[0] + span * (np.arange(n_clusters) + 0.5) / n_clusters
    for _ in range(1000):  # It converges within tens of iterations.
        closeness = 1 / ((levels - centres[:, np.newaxis]) ** 2 + (1e-6 * span) ** 2)
        weights = (closeness / closeness.sum(0)) ** 2 * counts
        previous, centres = centres, weights @ levels / weights.sum(1)
        if np.abs(centres - previous).max() < 1e-4 * span:
            break
    return np.sort(centres)
