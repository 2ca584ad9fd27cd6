"""Descriptors of how a scan looks as a whole, by which a model tells unfamiliar scans.

The descriptor reads the order of the intensities rather than their values. A window or a gamma
keeps that order, and another contrast changes it: which of scalp, skull, cortex and fluid is
brightest, and whether the thin structures of the brain are bright or dark.
"""

from itertools import pairwise

import numpy as np
from PIL import Image

from braincad.features.local import depth_map
from braincad.io.scan import Scan
from braincad.preprocessing.filters import blur, stable_order, thumbnail
from braincad.preprocessing.head import find_head, grey_image

APPEARANCE_VERSION = 3  # A model file names its version, so a released one must stay as it is.
RINGS_VERSION = 2  # The descriptor of release 0.2.0.

_SIDE = 96  # The head's bounding box is stretched to a square of this many pixels.
_BORDER = 0.012  # This share of a slice's length is cut from each edge, where a frame may be drawn.
_LEVELS, _MAX_LEVEL = 256, 4  # Levels for each multiple of the tissue's median, and the most.
_SIGMAS = (1, 2, 4)  # In pixels. Detail is what each of these blurs removes from the one before.
_SLICE_HEIGHTS = (0.3, 0.4, 0.5, 0.6, 0.7)  # The shares of a volume's tissue below those described.

# The head's pixels are put in order of depth, and cut into bands at these shares. The outer bands
# are thin, to part scalp, skull and cortex. Each is sampled at evenly spaced places.
_BAND_EDGES = (0, 0.06, 0.12, 0.18, 0.24, 0.31, 0.4, 0.5, 0.65, 0.8, 1)
_BANDS = np.array([np.linspace(*edges, 256, endpoint=False) for edges in pairwise(_BAND_EDGES)])
_BRAIN_FROM = 0.45  # Pixels that are deeper than this share of the head are taken as brain.
_CORNERS = np.argsort(-np.hypot(*np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1) / 2), None, "stable")[:256]
_RANK_QUANTILES = (0.1, 0.3, 0.6)  # Higher ones would measure the size of a bright lesion.
_DETAIL_QUANTILES = (0.1, 0.35, 0.65, 0.9)
_SKEW_QUANTILES = (0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97)


def appearance_descriptor(scan: Scan, version: int = APPEARANCE_VERSION) -> np.ndarray:
    """Describe a scan by 163 numbers that a window, a gamma, margins or a frame change little.

    A volume gives the mean of five axial slices. An earlier `version` serves the models that were
    saved with it.
    """
    if version == RINGS_VERSION:
        return _ring_descriptor(scan)
    if version != APPEARANCE_VERSION:
        raise ValueError(f"it needs version {version} of the appearance descriptor")
    image = grey_image(scan)
    slices = [image] if scan.is_picture else _middle_slices(image)
    return np.array([_describe_slice(each) for each in slices], np.float32).mean(axis=0)


def _middle_slices(volume: np.ndarray) -> np.ndarray:
    """Pick slices at fixed heights within the tissue of a `grey_image`, whatever its margins."""
    tissue_below = np.cumsum((volume > 0.3).sum(axis=(1, 2)))
    return volume[tissue_below.searchsorted(np.multiply(_SLICE_HEIGHTS, tissue_below[-1]))]


def _describe_slice(image: np.ndarray) -> np.ndarray:
    """Take quantiles of the ranks and of their detail by depth, and the skew of the brain."""
    head, depth = _head_square(image)
    inside = np.flatnonzero(depth > 0) if depth.any() else np.arange(depth.size)
    # The bits of positive floats are in the order of their values.
    by_depth = inside[stable_order(depth.take(inside).view(np.int32))]
    bands = by_depth[(_BANDS * len(by_depth)).astype(int)]

    levels = (head.clip(0, _MAX_LEVEL) * _LEVELS).astype(int)
    counts = np.bincount(levels.take(inside), minlength=_MAX_LEVEL * _LEVELS + 1)
    ranks = ((counts.cumsum() - counts / 2) / len(inside)).astype(np.float32)[levels]
    brain = by_depth[int(_BRAIN_FROM * len(by_depth)) :]
    parts = [
        _quantiles(ranks.take(_CORNERS), (0.3,)),  # They hold air, unless this is no head.
        _quantiles(ranks.take(bands), _RANK_QUANTILES),
        _quantiles(_detail(ranks).take(bands, axis=1), _DETAIL_QUANTILES),
        _skew(_detail(head).take(brain, axis=1)),
    ]
    return np.concatenate(parts, axis=None)


def _head_square(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop to the head, with air at 0 and typical tissue at 1, and give each pixel's depth too."""
    if (border := round(_BORDER * max(image.shape))) and min(image.shape) > 4 * border:
        image = image[border:-border, border:-border]
    head = find_head(image)
    square = Image.fromarray(image[head.box]).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    pixels = np.asarray(square)
    scaled = (pixels - head.background) / (head.median - head.background or 1)
    return scaled, depth_map(pixels > head.threshold)


def _detail(image: np.ndarray) -> np.ndarray:
    """Split an image by differences of Gaussians, shaped (scales, pixels)."""
    blurred = np.array([image, *(blur(image, sigma) for sigma in _SIGMAS)])
    return (blurred[:-1] - blurred[1:]).reshape(len(_SIGMAS), -1)


def _quantiles(values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """Take quantiles along the last axis. One sort is several times quicker than `np.quantile`."""
    return np.sort(values)[..., np.multiply(shares, values.shape[-1]).astype(int)]


def _skew(detail: np.ndarray) -> np.ndarray:
    """Measure how far bright detail outweighs dark: Bowley's skewness, and the median's offset."""
    dark, median, bright = np.hsplit(_quantiles(detail, _SKEW_QUANTILES), [3, 4])
    dark = dark[:, ::-1]
    spreads = bright - dark + 1e-3
    return np.hstack([(bright + dark - 2 * median) / spreads, median / spreads[:, :1]])


def _ring_descriptor(scan: Scan) -> np.ndarray:
    """Describe a scan by 128 numbers: four quantiles of four maps in 8 rings around its centre.

    The maps are brightness, fine detail, and the gradients across and along the rings. A volume
    gives the mean of three axial slabs.
    """
    side, image = 48, grey_image(scan)
    if scan.is_picture:
        slabs = thumbnail(image, (side, side), blur=1 / 100)[np.newaxis]
    else:
        slabs = thumbnail(image, (7, side, side), blur=1 / 100)[2:5]
    positions = np.arange(side, dtype=np.float32) - (side - 1) / 2
    radii = np.hypot(positions, positions[:, None])
    outward_down, outward_across = positions[:, None] / radii, positions / radii
    smoothing = np.exp(-np.minimum((positions - positions[:, None]) ** 2, 50) / 2)
    smoothing /= smoothing.sum(axis=1, keepdims=True)
    derivative = np.asarray(np.gradient(np.eye(side, dtype=np.float32), axis=0))

    down, across = derivative @ slabs, slabs @ derivative.T
    maps = [
        slabs,
        slabs - smoothing @ slabs @ smoothing.T,
        down * outward_down + across * outward_across,
        np.abs(across * outward_down - down * outward_across),
    ]
    rings = np.argsort(radii, axis=None, kind="stable").reshape(8, -1)
    in_rings = np.reshape(maps, (len(maps), len(slabs), -1)).take(rings, axis=-1)
    quantiles = _quantiles(in_rings, (0.1, 0.35, 0.65, 0.9))
    # Compression makes a number vary about as much where it is high as where it is low.
    compressed = np.concatenate([np.sqrt(quantiles[:1] + 0.05), np.arcsinh(15 * quantiles[1:]) / 4])
    return compressed.mean(axis=1).ravel()
