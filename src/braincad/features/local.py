"""Local maps of shape, gradients and tissue in one row, which is what `auto` learns from.

The shape maps tell whether the neighbourhood of a cell is solid or thin, smooth or rough, and deep
or shallow. Erosion removes thin bright structures, such as vessels and fat, and leaves a solid
mass; an opening restores the size of that mass. Dilation and closing do the same for dark ones.
"""

from collections.abc import Sequence

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.hog import BINS, gradient_maps
from braincad.features.rows import CELL, SIDE, SIZE, rows_from_maps
from braincad.features.tissue import TISSUES, tissue_maps
from braincad.preprocessing.filters import block_means, blur, local_maximum
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Settings

_RADII = (1, 2, 4)  # Of the morphological filters, in pixels of the halved slice.
_FILTERS = ("erosion", "dilation", "opening", "closing")
_TISSUE_THRESHOLD = 0.15  # Anything brighter is tissue, whose median is a third.
_MAX_DEPTH = 48  # In pixels of the halved slice. No head is so deep.

SHAPES = (
    "brightness",
    *(f"{name} {radius}" for radius in _RADII for name in _FILTERS),
    *("edges", "grain", "edges around", "grain around"),
    "depth",
)
GRADIENTS = tuple(f"direction {number}" for number in range(BINS))
_TISSUES_USED = ("grey", "ventricles")
MAPS = (*SHAPES, *GRADIENTS, *_TISSUES_USED)


def local_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe each slice by the maps that `MAPS` names."""
    slices = scan.slices(SIZE)
    tissues = tissue_maps(slices)[[TISSUES.index(name) for name in _TISSUES_USED]]
    maps = np.concatenate([shape_maps(slices), gradient_maps(slices, CELL), tissues])
    return rows_from_maps(maps)


def channels(names: Sequence[str], contrasts: int) -> np.ndarray:
    """Find which of a row's images hold the maps `names`, shaped (names, contrasts)."""
    positions = np.array([MAPS.index(name) for name in names])
    return positions[:, np.newaxis] * contrasts + np.arange(contrasts)


def shape_maps(slices: np.ndarray) -> np.ndarray:
    """Compute the maps that `SHAPES` names, along a new first axis.

    None depends on direction, so the maps of a mirrored slice are the mirrored maps.
    """
    halved = block_means(slices, 2)
    filtered = np.concatenate([[halved], *_morphology(halved)])
    depth = block_means(_depth(halved > _TISSUE_THRESHOLD), CELL // 2) / _MAX_DEPTH
    return np.concatenate([block_means(filtered, CELL // 2), _roughness(slices), [depth]])


def _morphology(images: np.ndarray) -> list[np.ndarray]:
    """Apply the four `_FILTERS` at each radius."""
    dilated = np.stack([1 - images, images])  # An erosion is a dilation of the negative.
    maps = []
    for radius, increase in zip(_RADII, np.diff((0, *_RADII)).tolist(), strict=True):
        dilated = local_maximum(dilated, increase)
        restored = local_maximum(1 - dilated, radius)
        maps.append(np.stack([1 - dilated[0], dilated[1], restored[0], 1 - restored[1]]))
    return maps


def _roughness(slices: np.ndarray) -> np.ndarray:
    """Measure the strength of edges and of fine grain, in each cell and then around it."""
    down, across = np.gradient(slices, axis=(-2, -1))
    edges, grain = np.sqrt(down * down + across * across), np.abs(slices - blur(slices, 1))
    # Square roots keep the skull's edge from drowning all else.
    in_cell = block_means(np.sqrt(np.stack([edges, grain])), CELL)
    return np.concatenate([in_cell, blur(in_cell, 1.2)])


def _depth(tissue: np.ndarray) -> np.ndarray:
    """Approximate each pixel's distance from the surface of the head.

    The surface is taken to run straight between its nearest points in the pixel's row and column.
    """
    across, down = (_depth_along(tissue, axis) for axis in (-1, -2))
    return across * down / np.sqrt(across * across + down * down).clip(1)


def _depth_along(tissue: np.ndarray, axis: int) -> np.ndarray:
    """Count the pixels to the nearer end of the tissue along one axis."""
    size = tissue.shape[axis]
    first = np.where(tissue.any(axis, keepdims=True), tissue.argmax(axis, keepdims=True), size)
    last = size - 1 - np.flip(tissue, axis).argmax(axis, keepdims=True)
    positions = np.arange(size, dtype=np.float32).reshape(-1, *[1] * (-axis - 1))
    return np.minimum(positions - first + 1, last + 1 - positions, dtype=np.float32).clip(0)


def _image_side(settings: Settings) -> int:
    return SIDE


LOCAL = Extractor(
    name="local",
    summary="maps of morphology, roughness, depth, gradients and tissue, in 32 x 32 cells",
    function=local_features,
    image_side=_image_side,
)
