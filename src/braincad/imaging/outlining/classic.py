"""The paper's ways to outline what lies in a box, in 2D or 3D: its contour and two baselines."""

import warnings
from collections.abc import Callable

import numpy as np

from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.outlining.likeness import unit_range
from braincad.imaging.outlining.regions import main_part, solid_part
from braincad.imaging.windows import resize

_GRID = 32  # voxels across the box while the contour moves, so that its settings suit any size
_WINDOW = 0.08  # of the box's width
# As radii of the box's ellipse: the band that the contour stays in, and between them its start.
# A lesion fills less of its box in 3D than in 2D.
_RADII = {2: (0.45, 0.75, 1.15), 3: (0.3, 0.6, 1.05)}


def outline_by_lgdf(image: np.ndarray, spacing: np.ndarray, box: Box) -> np.ndarray:
    """Diffusion, then the contour, started from an ellipse."""
    from braincad.imaging.contour import lgdf_contour
    from braincad.imaging.diffusion import anisotropic_diffusion

    area = boxes.loosen(box, 0.08, image.shape)
    levels = unit_range(image[area], image[area])
    levels = anisotropic_diffusion(
        levels, iterations=3, kappa=0.1, step=0.15, spacing=spacing / spacing.min()
    )
    step = (boxes.lengths(box) * spacing).prod() ** (1 / image.ndim) / _GRID
    shape = np.ceil(levels.shape * spacing / step).astype(int)
    radius = resize(boxes.ellipse_radius(box, area), shape)
    innermost, start, outermost = _RADII[image.ndim]
    contour = lgdf_contour(
        resize(levels, shape),
        radius < start,
        sigma=_WINDOW * _GRID,
        smoothness=4 / (image.ndim - 1),  # a sphere bends twice as much as a circle
        band=(radius > innermost) & (radius < outermost),
    )
    if not contour.converged:
        warnings.warn(f"The contour still moved after {contour.iterations} steps.", stacklevel=2)
    inside = resize(contour.level, levels.shape)[boxes.within(box, area)] > 0
    return boxes.paste(main_part(inside), box, image.shape)


def outline_by_otsu(image: np.ndarray, spacing: np.ndarray, box: Box) -> np.ndarray:
    """The side of Otsu's threshold that fills the middle of the box."""
    from skimage.filters import threshold_otsu

    return _central_classes(image, box, lambda levels: np.array([threshold_otsu(levels.ravel())]))


def outline_by_fcm(image: np.ndarray, spacing: np.ndarray, box: Box) -> np.ndarray:
    """Those of three fuzzy c-means clusters that fill the middle of the box."""

    def thresholds(levels: np.ndarray) -> np.ndarray:
        centres = fuzzy_centres(levels, 3)
        return (centres[1:] + centres[:-1]) / 2

    return _central_classes(image, box, thresholds)


def fuzzy_centres(values: np.ndarray, clusters: int) -> np.ndarray:
    """The ascending centres of fuzzy c-means with exponent 2, fitted on a 256-bin histogram."""
    counts, edges = np.histogram(values.astype(float), 256)
    levels, span = (edges[1:] + edges[:-1]) / 2, edges[-1] - edges[0]
    centres = edges[0] + span * (np.arange(clusters) + 0.5) / clusters
    for _ in range(1000):  # it descends an energy, and settles within tens of rounds
        closeness = 1 / ((levels - centres[:, np.newaxis]) ** 2 + (1e-6 * span) ** 2)
        weights = (closeness / closeness.sum(0)) ** 2 * counts
        before, centres = centres, weights @ levels / weights.sum(1)
        if np.abs(centres - before).max() < 1e-4 * span:
            break
    return np.sort(centres)


def _central_classes(
    image: np.ndarray, box: Box, find_thresholds: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The grey classes that are more common in the middle of the box than in all of it."""
    levels = unit_range(image[box], image[box]).clip(0, 1)
    classes = np.searchsorted(find_thresholds(levels), levels)
    middle = boxes.ellipse_radius(box, box) < _RADII[image.ndim][1]
    counts = np.bincount(classes.ravel())
    central = np.bincount(classes[middle], minlength=len(counts)) >= counts * middle.mean() - 1e-6
    return boxes.paste(solid_part(central[classes]), box, image.shape)
