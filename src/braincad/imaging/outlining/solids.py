"""Outline a lesion in a volume, from a box around it or from a part of it that is known."""

from functools import partial

import numpy as np

from braincad.imaging.head import find_head
from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.outlining.grid import CoarseGrid
from braincad.imaging.outlining.likeness import likeness, unit_range
from braincad.imaging.outlining.regions import Region, solid_part
from braincad.imaging.windows import blur, coarse_shape

_GRID = 40  # voxels across the working grid, which bounds the time whatever the lesion's size
_MARGIN = 0.15
_AIR = 0.25  # of the way from the background to the head's median
_ROUNDS = 4
# What makes a voxel lesion, besides its likeness from -1 to 1.
_USUAL_RADIUS, _PLACE = 0.75, 1.5
_NEIGHBOURS, _NEIGHBOURHOOD = 0.8, 4.0
_CONTRAST = 0.2
_DARK = -0.5


def outline_solid(volume: np.ndarray, spacing: np.ndarray, box: Box) -> Region:
    """A lesion of any shape that roughly fills `box`."""
    grid, coarse = _lesion_score(volume, spacing, box, None)
    score = grid.enlarge(coarse, box)
    return Region(solid_part(score >= min(0, score.max())), box)


def complete_solid(
    volume: np.ndarray, spacing: np.ndarray, box: Box, known: Region, *, trust: float
) -> Region:
    """The lesion in and around `box` that looks like `known`, and holds most of it.

    In learning how the lesion looks, a known voxel counts `trust` times more than a guessed one.
    """
    weights = Region(np.float32(trust) * known.voxels, known.box)
    grid, coarse = _lesion_score(volume, spacing, box, weights)
    if not (coarse > 0).any():
        return known
    reach = boxes.union(grid.reach(coarse > 0), known.box)
    found, seed = grid.enlarge(coarse, reach) > 0, known.over(reach)
    return Region(solid_part(found, seed), reach) if (found & seed).any() else known


def grow_from_slice(volume: np.ndarray, spacing: np.ndarray, known: Region) -> Region:
    """Extend `known`, a tight outline in one slice of the first axis, through its neighbours."""
    widths = boxes.lengths(known.box)[1:]
    reach = 0.4 * np.mean(widths * spacing[1:]) / spacing[0]  # lesions are roughly round
    box = boxes.widen(known.box, np.r_[reach, _MARGIN * widths], volume.shape)
    for _ in range(2):
        lesion = complete_solid(volume, spacing, box, known, trust=10)
        drawn = known.box[0], *lesion.box[1:]
        lesion.voxels[boxes.within(drawn, lesion.box)] = known.over(drawn)
        box = boxes.loosen(lesion.tight().box, _MARGIN, volume.shape)
    return lesion


def _lesion_score(
    volume: np.ndarray, spacing: np.ndarray, box: Box, known: Region | None
) -> tuple[CoarseGrid, np.ndarray]:
    """A grid around `box`, and a score on it that is positive in the lesion.

    Outline and histograms refine each other in turn. `known` holds each voxel's extra weight.
    """
    area = boxes.loosen(box, _MARGIN, volume.shape)
    extent = boxes.lengths(area) * spacing
    step = extent.prod() ** (1 / 3) / _GRID
    shape = coarse_shape(boxes.lengths(area), spacing, step)
    grid = CoarseGrid(area, shape)
    levels = grid.shrink(volume.__getitem__, area)
    radius = grid.shrink(partial(boxes.ellipse_radius, box), area)
    # Air in the corners of a large box would make all tissue look like lesion.
    tissue = levels > _air_level(volume)
    levels = unit_range(levels, levels[tissue] if tissue.any() else levels)
    if known is None:
        sure, inside = np.zeros_like(levels), np.maximum(1 - radius, 0)
    else:
        sure = grid.shrink(lambda slab: known.voxels[boxes.within(slab, known.box)], known.box)
        inside = sure > 0
    outside = (radius > 1.05).astype(np.float32)
    support: np.ndarray | float = 0.0
    for _ in range(_ROUNDS):
        look = _look(levels, (inside + sure) * tissue, outside * tissue)
        score = np.where(tissue, look, _DARK) + _PLACE * (_USUAL_RADIUS - radius) + support
        inside = score > 0
        outside = ~inside * np.clip(2 * radius - 0.8, 0, 1)
        support = _NEIGHBOURS * (2 * blur(inside, _NEIGHBOURHOOD * step * shape / extent) - 1)
    return grid, np.asarray(score, np.float32)


def _look(levels: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Likeness to the lesion, and a little for lying on its side of the two means."""
    lesion, rest = (np.vdot(levels, side) / (side.sum() + 1e-6) for side in (inside, outside))
    gap = lesion - rest
    side = np.clip((levels - (lesion + rest) / 2) * gap / (gap**2 + 0.01), -1, 1)
    return likeness(levels, inside, outside) + _CONTRAST * side


def _air_level(volume: np.ndarray) -> float:
    head = find_head(volume[tuple(slice(None, None, 1 + length // 48) for length in volume.shape)])
    return head.background + _AIR * (head.median - head.background)
