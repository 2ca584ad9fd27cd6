"""Find a lesion with no prompt, as the part of the brain that is brighter than its mirror image.

Arrays are shaped (slices, rows, columns). Lengths count in units of 1/64 of the head's width, about
2.5 mm, so that images without a spacing are served too. Within the brain, intensities count in
units of its median.
"""

import itertools

import numpy as np
from scipy import ndimage

from braincad.preprocessing.filters import local_mean
from braincad.preprocessing.head import find_head
from braincad.preprocessing.resampling import coarse_shape, resize
from braincad.segmentation import regions
from braincad.segmentation.brain import Brain

_UNITS_ACROSS_HEAD = 64

_HEAD_THRESHOLD = 0.35  # As a share of the head's median.
_TISSUE_THRESHOLD = 0.65  # Fluid and bone are darker than this.
_SCALP_DEPTH = 3.0  # Nothing this near the head's surface is brain.
_CORE_DEPTH = 10.0  # All tissue this far below the surface is brain.
_BRIDGE_RADIUS = 2.4  # Links between the brain and the face are cut if they are thinner.
_CORTEX_DEPTH = 4.0  # The brain reaches this far beyond its core.
_TEMPLATE_MARGIN_MM = 2  # The brain reaches this far beyond the registered template's.
_MIN_BRAIN_SHARE = 0.2  # Of the head in a 2D image. With less, it shows the neck or the scalp.
_OPENING_RADIUS = 3.5  # Without a template, parts that are thinner than this are not searched.
_OPENING_REACH = 5.0  # It exceeds the radius, so that the cortex is kept.

_ALWAYS_BRIGHT = 1.7  # Tissue above this stands out, even if its mirror image is as bright.
_MAX_EXCESS = 0.4  # A small, very bright spot must not outweigh a large lesion.
_SALIENCY_SIGMA = 2.5  # Saliency is the excess brightness, blurred by this much.
_MIN_SALIENCY = 0.14  # With a lower peak, there is no lesion.
_FAINT_SALIENCY = 0.2  # With a lower peak, a lesion must also lie mostly on one side.
_DIFFUSE_SALIENCY = 0.25  # With a lower peak, a lesion must also stand out as a whole,
_MIN_EXCESS = 0.125  # with this much excess brightness on average.
_BORDER_LEVEL = 0.6  # The border lies this share of the way from the brain's median to the lesion.


def find_salient_lesion(stack: np.ndarray, spacing: np.ndarray, brain: Brain | None) -> np.ndarray:
    """Give a rough mask of the most salient bright region. It is empty if nothing stands out.

    `stack` is cropped to ``brain.head``. Without `brain`, the search is the looser one that the
    texture features of saved models depend on.
    """
    head = find_head(stack)
    size = regions.lengths(head.box)
    unit = (size * spacing)[1:].min() / _UNITS_ACROSS_HEAD
    shape = np.minimum(coarse_shape(size, spacing, unit), 3 * _UNITS_ACROSS_HEAD)
    tissue_level = head.median - head.background or 1
    levels = (resize(stack[head.box], shape) - head.background) / tissue_level
    steps = size * spacing / shape / unit
    head_mask = _head_mask(levels)
    searched = _brain_mask(levels, head_mask, steps)
    is_volume = len(stack) > 1
    if brain and brain.outside is not None:
        searched &= resize(brain.outside[head.box], shape) < _TEMPLATE_MARGIN_MM
    elif brain and is_volume:
        searched = _without_appendages(searched, steps)
    elif brain and searched.sum() < _MIN_BRAIN_SHARE * head_mask.sum():
        return np.zeros(stack.shape, bool)
    lesion = _salient_mask(levels, head_mask, searched, steps, strict=bool(brain) and is_volume)
    return regions.paste(resize(lesion, size) > 0.5, head.box, stack.shape)


def _salient_mask(
    levels: np.ndarray, head: np.ndarray, brain: np.ndarray, spacing: np.ndarray, *, strict: bool
) -> np.ndarray:
    """Threshold the brain around the peak of its saliency map. If `strict`, allow for shading."""
    if not brain.any():
        return brain
    levels = levels / np.median(levels[brain])
    sigmas = 0.8 / spacing
    smooth = local_mean(levels * brain, sigmas) / (local_mean(brain, sigmas) + 1e-3)
    rows, columns = _mirror_indices(levels, head, spacing)
    # The hemispheres match only roughly, so each voxel is compared with the brightest nearby.
    opposite = ndimage.maximum_filter(smooth, (1, 3, 3))[:, rows, columns]
    excess = np.clip(smooth - np.clip(opposite, 1, _ALWAYS_BRIGHT), 0, _MAX_EXCESS) * brain
    saliency = local_mean(excess, _SALIENCY_SIGMA / spacing)
    peak = saliency.max()
    if peak < _MIN_SALIENCY:
        return np.zeros_like(brain)

    seed = regions.main_component(saliency > peak / 2, saliency == peak)
    contrast = np.average(smooth[seed], weights=excess[seed] + 1e-6) - 1
    near_peak = 0.5 * (np.minimum(3 * saliency / peak, 1) - 0.7)
    score = (smooth - 1) / contrast - _BORDER_LEVEL + near_peak
    lesion = regions.filled_component(brain & (score > 0), seed)
    is_symmetric = 3 * (lesion & lesion[:, rows, columns]).sum() > lesion.sum()
    if peak < _FAINT_SALIENCY and is_symmetric:  # It is healthy white matter.
        return np.zeros_like(brain)
    if strict and peak < _DIFFUSE_SALIENCY and excess[lesion].sum() < _MIN_EXCESS * lesion.sum():
        return np.zeros_like(brain)  # It is the brighter half of a shaded head.
    return lesion


def _head_mask(levels: np.ndarray) -> np.ndarray:
    """Mask the head, with the gaps in its surface closed and its holes filled."""
    padded = np.pad(levels > _HEAD_THRESHOLD, ((0, 0), (4, 4), (4, 4)))
    closed = ndimage.binary_closing(padded, iterations=3, axes=(1, 2))
    return ndimage.binary_fill_holes(closed, axes=(1, 2))[:, 4:-4, 4:-4]


def _brain_mask(levels: np.ndarray, head: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Mask the tissue around the largest deep mass, which leaves out scalp, eyes and neck."""
    depth = ndimage.distance_transform_edt(np.pad(head, ((0, 0), (1, 1), (1, 1))), spacing)
    depth = depth[:, 1:-1, 1:-1]
    deep = depth > _CORE_DEPTH
    if not deep.any():
        return deep
    threshold = _TISSUE_THRESHOLD * max(np.median(levels[deep]), _HEAD_THRESHOLD)
    tissue = (levels > threshold) & (depth > _SCALP_DEPTH)
    eroded = ndimage.distance_transform_edt(tissue, spacing) > _BRIDGE_RADIUS
    core = regions.main_component(deep & eroded)
    if not core.any():
        return core
    return tissue & (ndimage.distance_transform_edt(~core, spacing) <= _CORTEX_DEPTH)


def _without_appendages(brain: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Open a mask of the brain, which cuts off the orbits and whatever else clings to it."""
    core = regions.main_component(ndimage.distance_transform_edt(brain, spacing) > _OPENING_RADIUS)
    if not core.any():
        return core
    return brain & (ndimage.distance_transform_edt(~core, spacing) <= _OPENING_REACH)


def _mirror_indices(
    levels: np.ndarray, head: np.ndarray, spacing: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Find the midline, and give the row and the column of each pixel's reflection in it.

    The midline, a tilt and a shift from the head's centre, is where the slices are most symmetric.
    """
    sample = local_mean(np.minimum(levels, 1.2), 1 / spacing)[:: max(1, len(levels) // 8)]
    grid = np.indices(levels.shape[1:])
    rows, columns = grid - np.reshape(ndimage.center_of_mass(head.sum(0)), (2, 1, 1))
    last = np.reshape(levels.shape[1:], (2, 1, 1)) - 1

    def reflect(line: tuple[float, float]) -> tuple[np.ndarray, ...]:
        tilt, shift = line
        normal = np.reshape([np.sin(tilt), np.cos(tilt)], (2, 1, 1))
        distance = rows * normal[0] + columns * normal[1] - shift
        return tuple(np.clip(np.rint(grid - 2 * distance * normal), 0, last).astype(np.intp))

    def asymmetry(line: tuple[float, float]) -> float:
        far_rows, far_columns = reflect(line)
        return np.abs(sample - sample[:, far_rows, far_columns]).mean()

    # Search the tilt coarsely first, and then the shift together with the nearest tilts.
    tilts = np.radians(np.arange(-21, 22, 3))
    tilt, _ = min(((tilt, 0.0) for tilt in tilts), key=asymmetry)
    lines = itertools.product(tilt + np.radians([-1.5, 0, 1.5]), np.linspace(-2, 2, 9).tolist())
    return reflect(min(lines, key=asymmetry))
