"""Find a lesion with no prompt: the part of the brain that outshines its mirror image or the rest.

Stacks are shaped (slices, rows, columns). Lengths count in steps of 1/64 of the head's width,
about 2.5 mm, so that pictures without a spacing are served too.
"""

import itertools

import numpy as np
from scipy import ndimage

from braincad.imaging.head import find_head
from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.regions import fill_holes, main_part, solid_part
from braincad.imaging.windows import blur, coarse_shape, resize

_STEPS_ACROSS = 64
_DARK = 0.65  # of the brain's median: fluid and bone lie below it
_SCALP = 3.0  # the depth that is never brain
_CORE = 10.0  # the depth below which all is brain
_BRIDGE = 2.4  # half the width of the widest link between brain and face that is cut
_RIM = 4.0  # how far the brain reaches beyond its core
_BRIGHT = 1.7  # of the brain's median: tissue above it stands out even if its mirror image does too
_MOST_EXCESS = 0.4  # so that a small, very bright spot cannot outweigh a large lesion
_LEAST_SALIENCE = 0.14  # the mean excess around the peak, below which there is no lesion
_LEVEL = 0.6  # where the border lies, between the brain's median and the lesion
_FAINT = 0.2  # a region less salient than this must also be mostly one-sided
_SPREAD = 2.5  # of the blur that turns excess into salience


def search_lesion(stack: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """A rough mask of the most salient bright region. It is empty if nothing stands out."""
    head = find_head(stack)
    size = boxes.lengths(head.box)
    step = (size * spacing)[1:].min() / _STEPS_ACROSS
    shape = np.minimum(coarse_shape(size, spacing, step), 3 * _STEPS_ACROSS)
    steps = size * spacing / shape / step
    levels = (resize(stack[head.box], shape) - head.background) / (
        head.median - head.background or 1
    )
    region = _salient_region(levels, steps)
    return boxes.paste(resize(region, size) > 0.5, head.box, stack.shape)


def _salient_region(levels: np.ndarray, steps: np.ndarray) -> np.ndarray:
    head = _head_mask(levels)
    brain = _brain_mask(levels, head, steps)
    if not brain.any():
        return brain
    levels = levels / np.median(levels[brain])
    smooth = blur(levels * brain, 0.8 / steps) / (blur(brain, 0.8 / steps) + 1e-3)
    # The brightest nearby, since the two halves of a brain match only roughly.
    rows, columns = _mirror(levels, head, steps)
    opposite = ndimage.maximum_filter(smooth, (1, 3, 3))[:, rows, columns]
    excess = np.clip(smooth - np.clip(opposite, 1, _BRIGHT), 0, _MOST_EXCESS) * brain
    salience = blur(excess, _SPREAD / steps)
    peak = salience.max()
    if peak < _LEAST_SALIENCE:
        return np.zeros_like(brain)
    seed = main_part(salience > peak / 2, salience == peak)
    contrast = np.average(smooth[seed], weights=excess[seed] + 1e-6) - 1
    score = (smooth - 1) / contrast - _LEVEL + 0.5 * (np.minimum(3 * salience / peak, 1) - 0.7)
    region = solid_part(brain & (score > 0), seed)
    is_white_matter = peak < _FAINT and 3 * (region & region[:, rows, columns]).sum() > region.sum()
    return np.zeros_like(brain) if is_white_matter else region


def _head_mask(levels: np.ndarray) -> np.ndarray:
    padded = np.pad(levels > 0.35, ((0, 0), (4, 4), (4, 4)))
    return fill_holes(ndimage.binary_closing(padded, iterations=3, axes=(1, 2)))[:, 4:-4, 4:-4]


def _brain_mask(levels: np.ndarray, head: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The tissue around the largest deep mass, which leaves out scalp, eyes and neck."""
    depth = ndimage.distance_transform_edt(np.pad(head, ((0, 0), (1, 1), (1, 1))), steps)
    depth = depth[:, 1:-1, 1:-1]
    deep = depth > _CORE
    if not deep.any():
        return deep
    tissue = (levels > _DARK * max(np.median(levels[deep]), 0.35)) & (depth > _SCALP)
    core = main_part(deep & (ndimage.distance_transform_edt(tissue, steps) > _BRIDGE))
    if not core.any():
        return core
    return tissue & (ndimage.distance_transform_edt(~core, steps) <= _RIM)


def _mirror(levels: np.ndarray, head: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, ...]:
    """The row and column opposite each pixel, across the line about which slices match best."""
    sample = blur(np.minimum(levels, 1.2), 1 / steps)[:: max(1, len(levels) // 8)]
    grid = np.indices(levels.shape[1:])
    rows, columns = grid - np.reshape(ndimage.center_of_mass(head.sum(0)), (2, 1, 1))
    last = np.reshape(levels.shape[1:], (2, 1, 1)) - 1

    def across(line: tuple[float, float]) -> tuple[np.ndarray, ...]:
        tilt, shift = line
        normal = np.reshape([np.sin(tilt), np.cos(tilt)], (2, 1, 1))
        distance = rows * normal[0] + columns * normal[1] - shift
        return tuple(np.clip(np.rint(grid - 2 * distance * normal), 0, last).astype(np.intp))

    def mismatch(line: tuple[float, float]) -> float:
        far_rows, far_columns = across(line)
        return np.abs(sample - sample[:, far_rows, far_columns]).mean()

    # The tilt first, then the shift with the tilts next to it.
    tilts = np.radians(np.arange(-21, 22, 3))
    tilt, _ = min(((tilt, 0.0) for tilt in tilts), key=mismatch)
    lines = itertools.product(tilt + np.radians([-1.5, 0, 1.5]), np.linspace(-2, 2, 9).tolist())
    return across(min(lines, key=mismatch))
