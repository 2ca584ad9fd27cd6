"""The grid of square cells on which slices are described, and the filters that fill it."""

import functools

import numpy as np

SIZE = 128  # of a slice, in pixels
CELL = 4
SIDE = SIZE // CELL


def block_means(pictures: np.ndarray, block: int) -> np.ndarray:
    """Over the last two axes."""
    if pictures.shape[-1] % block:
        raise ValueError(f"blocks of {block} do not tile a side of {pictures.shape[-1]}")
    rows = functools.reduce(np.add, (pictures[..., at::block, :] for at in range(block)))
    return functools.reduce(np.add, (rows[..., at::block] for at in range(block))) / block**2


def blur(pictures: np.ndarray, sigma: float, block: int = 1) -> np.ndarray:
    """A Gaussian blur of square pictures that are 0 beyond their edges, then `block_means`.

    At these sizes, two matrix products are several times quicker than a convolution.
    """
    weights = _gaussian(pictures.shape[-1], sigma, block)
    return weights @ pictures @ weights.T


@functools.cache
def _gaussian(size: int, sigma: float, block: int) -> np.ndarray:
    distances = np.abs(np.arange(size)[:, np.newaxis] - np.arange(size)) / sigma
    weights = np.exp(-(distances**2) / 2) * (distances <= 4)
    weights /= weights.sum(axis=1).max()
    return weights.reshape(-1, block, size).mean(axis=1).astype(np.float32)


def as_rows(maps: np.ndarray) -> np.ndarray:
    """Maps from 0 to 1, shaped (kinds, slices, contrasts, side, side), as rows of bytes."""
    levels = (maps.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return levels.swapaxes(0, 1).reshape(maps.shape[1], -1)
