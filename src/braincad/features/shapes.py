"""What the neighbourhood of each cell is like: solid or thin, smooth or rough, deep or shallow.

Erosion wipes out thin bright things, such as vessels and fat, and leaves a solid mass; an opening
restores that mass's outline. Dilation and closing do the same for dark things.
"""

import numpy as np

from braincad.features.cells import CELL, block_means, blur
from braincad.imaging.morphology import local_maximum

_RADII = (1, 2, 4)  # in pixels of the halved slice
_FILTERS = ("erosion", "dilation", "opening", "closing")
_HEAD = 0.15  # brighter than this is tissue, whose median is a third
_DEEPEST = 48  # pixels of the halved slice, which no head reaches
SHAPES = (
    "brightness",
    *(f"{name} {radius}" for radius in _RADII for name in _FILTERS),
    *("edges", "grain", "edges around", "grain around"),
    "depth",
)


def shape_maps(slices: np.ndarray) -> np.ndarray:
    """The maps named in SHAPES, along a new first axis. None changes when a slice is mirrored."""
    halved = block_means(slices, 2)
    fine = np.concatenate([[halved], *_morphology(halved)])
    depth = block_means(_depth(halved > _HEAD), CELL // 2) / _DEEPEST
    return np.concatenate([block_means(fine, CELL // 2), _roughness(slices), [depth]])


def _morphology(pictures: np.ndarray) -> list[np.ndarray]:
    pair = np.stack([1 - pictures, pictures])  # an erosion is a dilation of the negative
    maps = []
    for radius, grown in zip(_RADII, np.diff((0, *_RADII)).tolist(), strict=True):
        pair = local_maximum(pair, grown)
        undone = local_maximum(1 - pair, radius)
        maps.append(np.stack([1 - pair[0], pair[1], undone[0], 1 - undone[1]]))
    return maps


def _roughness(slices: np.ndarray) -> np.ndarray:
    down, across = np.gradient(slices, axis=(-2, -1))
    sizes = np.stack([np.sqrt(down * down + across * across), np.abs(slices - blur(slices, 1))])
    own = block_means(np.sqrt(sizes), CELL)  # roots, lest the skull's edge drown all else
    return np.concatenate([own, blur(own, 1.2)])


def _depth(tissue: np.ndarray) -> np.ndarray:
    """Pixels to the head's outline, which is taken to run straight between its row and column."""
    across, down = (_depth_along(tissue, axis) for axis in (-1, -2))
    return across * down / np.sqrt(across * across + down * down).clip(1)


def _depth_along(tissue: np.ndarray, axis: int) -> np.ndarray:
    size = tissue.shape[axis]
    first = np.where(tissue.any(axis, keepdims=True), tissue.argmax(axis, keepdims=True), size)
    last = size - 1 - np.flip(tissue, axis).argmax(axis, keepdims=True)
    places = np.arange(size, dtype=np.float32).reshape(-1, *[1] * (-axis - 1))
    return np.minimum(places - first + 1, last + 1 - places, dtype=np.float32).clip(0)
