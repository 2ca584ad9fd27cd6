"""Image filters in plain NumPy, which at these sizes are faster than the libraries' own."""

import functools
from collections.abc import Sequence

import numpy as np

from braincad.preprocessing.resampling import along_axes, gaussian_windows

_THUMBNAIL_RADIUS = 2.0  # In standard deviations from the centre, where a solid ellipse ends.
_AIR_LEVEL = 0.15  # In tissue units. Anything darker does not move a thumbnail's frame.


def block_means(images: np.ndarray, block: int) -> np.ndarray:
    """Average square blocks of `block` pixels over the last two axes."""
    if images.shape[-1] % block:
        raise ValueError(f"blocks of {block} do not tile a side of {images.shape[-1]}")
    rows = functools.reduce(np.add, (images[..., start::block, :] for start in range(block)))
    return functools.reduce(np.add, (rows[..., start::block] for start in range(block))) / block**2


def blur(images: np.ndarray, sigma: float, block: int = 1) -> np.ndarray:
    """Blur square images that are 0 beyond their edges, and then take `block_means`.

    At these sizes, two matrix products are several times faster than a convolution.
    """
    weights = _blur_matrix(images.shape[-1], sigma, block)
    return weights @ images @ weights.T


@functools.cache
def _blur_matrix(size: int, sigma: float, block: int) -> np.ndarray:
    distances = np.abs(np.arange(size)[:, np.newaxis] - np.arange(size)) / sigma
    weights = np.exp(-(distances**2) / 2) * (distances <= 4)
    weights /= weights.sum(axis=1).max()
    return weights.reshape(-1, block, size).mean(axis=1).astype(np.float32)


def local_mean(array: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Take the Gaussian-weighted mean around each voxel of a small array, with a sigma per axis.

    Unlike `blur`, it assumes nothing beyond the edges, so they do not darken.
    """
    windows = [gaussian_windows(n, n, sigma) for n, sigma in zip(array.shape, sigmas, strict=True)]
    return along_axes(windows, np.ascontiguousarray(array, np.float32))


def local_maximum(images: np.ndarray, radius: int) -> np.ndarray:
    """Take the maximum over a square around each pixel, which is a grey-level dilation."""
    *stack, rows, columns = images.shape
    padded = np.full((*stack, rows + 2 * radius, columns + 2 * radius), images.min())
    padded[..., radius : radius + rows, radius : radius + columns] = images
    # Once flattened, a shift along either axis is one contiguous pass, which is far quicker.
    flat, width = padded.ravel(), 2 * radius + 1
    for stride in (padded.shape[-1], 1):
        covered = 1
        while covered < width:  # Each pass doubles the width that is covered.
            step = min(covered, width - covered)
            flat = np.maximum(flat[: -step * stride], flat[step * stride :])
            covered += step
    return np.ndarray(images.shape, flat.dtype, flat, strides=padded.strides)


def stable_order(integers: np.ndarray) -> np.ndarray:
    """Give the stable `argsort` of integers of up to 32 bits, along their last axis.

    With each one's index appended as its low bits, a plain sort does that several times faster.
    """
    keys = integers.astype(np.int64) << 32 | np.arange(integers.shape[-1])
    return np.sort(keys) & 0xFFFFFFFF


def gradient_histograms(
    images: np.ndarray, *, cell: int, bins: int, signed: bool = False
) -> np.ndarray:
    """Sum the gradient's magnitude by direction within square cells of `cell` pixels.

    `images` is shaped (..., rows, columns), both multiples of `cell`, and the result
    (..., rows / cell, columns / cell, bins). Gradients are central differences, and 0 across the
    border. Each is shared between the two nearest bins. Bin k is centred on k / bins of a half
    turn, or of a whole turn if `signed`, from rightwards towards downwards.
    """
    images = np.asarray(images, dtype=np.float32)
    *stack, rows, columns = images.shape
    down, across = np.zeros_like(images), np.zeros_like(images)
    np.subtract(images[..., 2:, :], images[..., :-2, :], out=down[..., 1:-1, :])
    np.subtract(images[..., 2:], images[..., :-2], out=across[..., 1:-1])
    magnitude = np.sqrt(down * down + across * across).ravel()
    turn = bins if signed else 2 * bins
    position = np.arctan2(down, across).ravel() * np.float32(turn / (2 * np.pi)) + np.float32(turn)
    lower = np.floor(position)
    upper_share = (position - lower) * magnitude
    lower -= bins * np.floor(lower / bins)
    slots = _histogram_starts(images.size // (rows * columns), rows, columns, cell, bins)
    slots = slots + lower.astype(np.intp)
    size = images.size // cell**2 * bins
    shape = (*stack, rows // cell, columns // cell, bins)
    below = np.bincount(slots, magnitude - upper_share, size).reshape(shape)
    above = np.bincount(slots, upper_share, size).reshape(shape)
    return (below + np.roll(above, 1, axis=-1)).astype(np.float32)


@functools.lru_cache(maxsize=8)
def _histogram_starts(count: int, rows: int, columns: int, cell: int, bins: int) -> np.ndarray:
    """Find, for each pixel, where its cell's histogram starts in the flattened result."""
    cell_rows = np.arange(count * rows)[:, np.newaxis] // cell
    cells = cell_rows * (columns // cell) + np.arange(columns) // cell
    return cells.ravel() * bins


def thumbnail(image: np.ndarray, shape: Sequence[int], *, blur: float) -> np.ndarray:
    """Sample the head on a grid of `shape`, alike however the scan was resized or padded.

    `image` is in `head.tissue_units`, with as many axes as `shape`. `blur` is the standard
    deviation of each sample's Gaussian footprint, as a share of the head's width. Proportions are
    not kept.

    The frame comes from the moments of the intensities. When an image is resized, a bounding box
    moves by whole pixels, but moments by the small fraction that duplicate detection needs.
    """
    tissue = image.clip(np.float32(_AIR_LEVEL), np.inf)  # With two bounds, NumPy vectorises it.
    tissue -= np.float32(_AIR_LEVEL)
    for axis, samples in enumerate(shape):
        weights = _footprints(_profile(tissue, axis), samples, blur)
        # Each product consumes the first axis and puts the sampled one last.
        image = image.reshape(len(image), -1).T.dot(weights.T).reshape(*image.shape[1:], samples)
    return image


def _profile(tissue: np.ndarray, axis: int) -> np.ndarray:
    """Measure the share of the tissue that lies in each plane across `axis`."""
    mass = np.einsum(tissue, range(tissue.ndim), [axis]).astype(np.float64) + 1e-9
    return mass / mass.sum()


def _footprints(profile: np.ndarray, samples: int, blur: float) -> np.ndarray:
    """Weight the pixels of one axis for each sample. Anything outside the image counts as air."""
    pixels = np.arange(len(profile))
    centre = profile @ pixels
    width = 2 * _THUMBNAIL_RADIUS * np.sqrt(profile @ (pixels - centre) ** 2 + 1 / 12)
    centres = centre + width * ((np.arange(samples) + 0.5) / samples - 0.5)
    sigma = float(max(blur * width, 0.6))  # A narrower footprint would fall between pixels.
    weights = (centres / sigma).astype(np.float32)[:, None] - (pixels / sigma).astype(np.float32)
    weights *= weights
    weights.clip(0, 50, out=weights)  # Denormal numbers are slow.
    weights *= np.float32(-0.5)
    np.exp(weights, out=weights)
    weights *= np.float32(1 / (sigma * np.sqrt(2 * np.pi)))
    return weights
