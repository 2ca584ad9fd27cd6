"""Local maps of shape, gradients and tissue. The extractor `local`, for `auto`, joins all three.

The shape maps tell whether the neighbourhood of a cell is solid or thin, smooth or rough, and deep
or shallow. Erosion removes thin bright structures, such as vessels and fat, and leaves a solid
mass; an opening restores the size of that mass. Dilation and closing do the same for dark ones.
"""

from collections.abc import Sequence

import numpy as np

from braincad.features.extractor import Extractor
from braincad.preprocessing.filters import block_means, blur, gradient_histograms, local_maximum
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter, Settings

# Local maps are computed on slices of _SIZE pixels, and averaged in square cells of _CELL pixels.
_SIZE = 128
_CELL = 4
SIDE = _SIZE // _CELL

_BINS = 8
MIRRORED = (_BINS // 2 - np.arange(_BINS)) % _BINS  # Each direction's bin after a left-right flip.
_NOISE_GRADIENT = 0.014  # Per pixel. Normalising weaker gradients would only amplify noise.

TISSUES = ("fluid", "grey", "white", "ventricles", "asymmetry")  # As on a T1-weighted scan.
_AIR_LEVEL = 0.08  # Anything darker is not tissue, whose median is a third.
_GREY_TOLERANCE = 0.25  # As a share of the gap between the levels of grey and white matter.
_SMOOTHING_PIXELS = 2  # About a gyrus, which registration to an atlas does not match anyway.

_RADII = (1, 2, 4)  # Of the morphological filters, in pixels of the halved slice.
_FILTERS = ("erosion", "dilation", "opening", "closing")
_HEAD_LEVEL = 0.15  # Depth is measured from the outermost pixels that are brighter.
_MAX_DEPTH = 48  # In pixels of the halved slice. No head is so deep.

SHAPES = (
    "brightness",
    *(f"{name} {radius}" for radius in _RADII for name in _FILTERS),
    *("edges", "grain", "edges around", "grain around"),
    "depth",
)
GRADIENTS = tuple(f"direction {number}" for number in range(_BINS))
_TISSUES_USED = ("grey", "ventricles")
MAPS = (*SHAPES, *GRADIENTS, *_TISSUES_USED)

# Quantiles of the intensities within a head, and their usual values in a standard slice.
_LANDMARK_SHARES, _LANDMARK_LEVELS = np.array([[0.1, 0.5, 0.9, 0.99], [0.17, 0.325, 0.54, 0.8]])
_OUTLINE_LEVEL = 0.12


def local_features(scan: PreprocessedScan, *, standardise: float) -> np.ndarray:
    """Describe each slice by the maps that `MAPS` names.

    The tissue maps find their own levels, so only the others see the `standardised` slices. A
    registered volume is not standardised: its slabs lack the scalp that the landmarks expect.
    """
    slices = scan.slices(_SIZE)
    tissues = tissue_maps(slices)[[TISSUES.index(name) for name in _TISSUES_USED]]
    if standardise and not scan.in_mni:
        slices = standardised(slices, standardise)
    maps = np.concatenate([shape_maps(slices), gradient_maps(slices, _CELL), tissues])
    return _rows_from_maps(maps)


def hog_features(scan: PreprocessedScan, *, cell: int) -> np.ndarray:
    """Describe each slice by its `gradient_maps`, in cells of `cell` pixels."""
    return _rows_from_maps(gradient_maps(scan.slices(_SIZE // cell * cell), cell))


def tissue_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe each slice by its `tissue_maps`."""
    return _rows_from_maps(tissue_maps(scan.slices(_SIZE)))


def _rows_from_maps(maps: np.ndarray) -> np.ndarray:
    """Quantise maps from 0 to 1, shaped (maps, slices, contrasts, side, side), to rows of bytes."""
    levels = (maps.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return levels.swapaxes(0, 1).reshape(maps.shape[1], -1)


def channels(names: Sequence[str], contrasts: int) -> np.ndarray:
    """Find which of a row's images hold the maps `names`, shaped (names, contrasts)."""
    positions = np.array([MAPS.index(name) for name in names])
    return positions[:, np.newaxis] * contrasts + np.arange(contrasts)


def standardised(slices: np.ndarray, strength: float) -> np.ndarray:
    """Move each contrast's histogram towards a standard one, which undoes a window or a gamma.

    This is Nyúl and Udupa's standardisation: a piecewise linear curve takes four quantiles within
    the head towards their usual values. A `strength` of 1 takes them all the way, but then also
    hides how bright a large lesion is. The slices of a volume share one curve.
    """
    result = slices.copy()
    for contrast in result.swapaxes(0, 1):
        sample = contrast[..., ::2, ::2]
        values = np.sort(sample[depth_map(sample > _OUTLINE_LEVEL) > 0])
        if len(values):
            found = values[(_LANDMARK_SHARES * len(values)).astype(int)].astype(float)
            found += 1e-4 * np.arange(1, len(found) + 1)  # Saturation can make them equal.
            moved = found + strength * (_LANDMARK_LEVELS - found)
            contrast[:] = np.interp(contrast, [0, *found, 1.01], [0, *moved, 1])
    return result


def gradient_maps(slices: np.ndarray, cell: int) -> np.ndarray:
    """Compute histograms of oriented gradients (HOG), normalised for local contrast.

    Each map is the square root of one direction's share of the gradient around a cell. The result
    is shaped (directions, *leading axes of `slices`, side, side). The directions span a whole turn,
    since a bright lesion's edge differs from a dark one's.
    """
    histograms = gradient_histograms(slices, cell=cell, bins=_BINS, signed=True)
    histograms = np.ascontiguousarray(np.moveaxis(histograms, -1, 0))
    local_total = blur(histograms.sum(axis=0), 1.5) + _NOISE_GRADIENT * cell**2
    return np.sqrt(histograms.clip(0) / (4 * local_total))


def tissue_maps(slices: np.ndarray) -> np.ndarray:
    """Compute the soft maps that `TISSUES` names, which show atrophy, along a new first axis.

    Grey matter is counted only where it is pure. Any edge between fluid and white matter passes
    through grey's brightness, and would otherwise make wider ventricles look like more cortex.
    """
    fluid_level, grey_level, white_level = _tissue_levels(slices)
    white = (slices - grey_level) / (white_level - grey_level)
    fluid = ((grey_level - slices) / (grey_level - fluid_level)).clip(0, 1)
    fluid *= slices > _AIR_LEVEL / 2
    ventricles = 1 - local_maximum(1 - fluid, 1)  # An erosion keeps what is wider than a sulcus.
    grey = np.exp(-0.5 * np.minimum((white / _GREY_TOLERANCE) ** 2, 40))
    maps = blur(np.stack([fluid, grey, white.clip(0, 1), ventricles]), _SMOOTHING_PIXELS, _CELL)
    asymmetry = np.abs(maps[1] - maps[1, ..., ::-1])
    return np.concatenate([maps, [asymmetry]])


def _tissue_levels(slices: np.ndarray) -> np.ndarray:
    """Find three levels of brightness in each image, shaped (3, *leading axes, 1, 1)."""
    images = slices[..., ::2, ::2].reshape(-1, slices.shape[-1] ** 2 // 4)
    levels = [_three_means(np.sort(image[image > _AIR_LEVEL])) for image in images]
    return np.array(levels, np.float32).T.reshape(3, *slices.shape[:-2], 1, 1)


def _three_means(values: np.ndarray) -> np.ndarray:
    """Cluster sorted values by k-means. The means differ even if the values are few or equal."""
    separation = np.array([-1e-3, 0, 1e-3])
    if not len(values):
        return 1 / 3 + separation
    sums = np.concatenate([[0], values.cumsum(dtype=float)])
    means = values[(np.array([0.08, 0.45, 0.85]) * len(values)).astype(int)].astype(float)
    ends = np.array([0, 0, 0, len(values)])
    for _ in range(8):
        ends[1:3] = values.searchsorted(((means[1:] + means[:-1]) / 2).astype(values.dtype))
        counts = ends[1:] - ends[:-1]
        np.divide(sums[ends[1:]] - sums[ends[:-1]], counts, out=means, where=counts > 0)
    return means + separation


def shape_maps(slices: np.ndarray) -> np.ndarray:
    """Compute the maps that `SHAPES` names, along a new first axis.

    None depends on direction, so the maps of a mirrored slice are the mirrored maps.
    """
    halved = block_means(slices, 2)
    filtered = np.concatenate([[halved], *_morphology(halved)])
    depth = block_means(depth_map(halved > _HEAD_LEVEL), _CELL // 2) / _MAX_DEPTH
    return np.concatenate([block_means(filtered, _CELL // 2), _roughness(slices), [depth]])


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
    in_cell = block_means(np.sqrt(np.stack([edges, grain])), _CELL)
    return np.concatenate([in_cell, blur(in_cell, 1.2)])


def depth_map(tissue: np.ndarray) -> np.ndarray:
    """Approximate each pixel's distance from the surface of the head.

    The surface is taken to run straight between its nearest points in the pixel's row and column.
    """
    across, down = (_depth_along(tissue, axis) for axis in (-1, -2))
    return across * down / np.sqrt(across * across + down * down).clip(1)


def _depth_along(tissue: np.ndarray, axis: int) -> np.ndarray:
    """Count the pixels to the nearer end of the tissue along one axis."""
    size = tissue.shape[axis]
    before = tissue.argmax(axis, keepdims=True).astype(np.float32)
    after = np.flip(tissue, axis).argmax(axis, keepdims=True).astype(np.float32)
    before[~tissue.any(axis, keepdims=True)] = size
    counts = np.arange(1, size + 1, dtype=np.float32).reshape(-1, *[1] * (-axis - 1))
    return np.minimum(counts - before, (size + 1 - after) - counts).clip(0, size)


def _image_side(settings: Settings) -> int:
    return _SIZE // settings.get("cell", _CELL)


HOG = Extractor(
    name="hog",
    summary="histograms of oriented gradients at 128 x 128, normalised for local contrast",
    parameters={"cell": Parameter("side of a cell, in pixels", (8,), limits=(2, 32))},
    function=hog_features,
    image_side=_image_side,
)

TISSUE = Extractor(
    name="tissue",
    summary="soft maps of fluid, grey and white matter, ventricles and asymmetry",
    function=tissue_features,
    image_side=_image_side,
)

LOCAL = Extractor(
    name="local",
    summary="maps of morphology, roughness, depth, gradients and tissue, in 32 x 32 cells",
    parameters={
        "standardise": Parameter(
            "how far intensities move to a standard histogram", (0.0,), limits=(0, 1)
        )
    },
    function=local_features,
    image_side=_image_side,
)
