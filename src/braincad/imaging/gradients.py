"""Histograms of oriented gradients."""

import functools

import numpy as np


def gradient_histograms(
    images: np.ndarray, *, cell: int, bins: int, signed: bool = False
) -> np.ndarray:
    """The gradient's magnitude, summed by direction within square cells of `cell` pixels.

    `images` is shaped (..., rows, columns), both multiples of `cell`, and the result
    (..., rows / cell, columns / cell, bins). Gradients are central differences, and 0 across the
    border. Each is shared between the two nearest bins; bin k is centred on k / bins of a half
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
    slots = _first_slots(images.size // (rows * columns), rows, columns, cell, bins)
    slots = slots + lower.astype(np.intp)
    size = images.size // cell**2 * bins
    shape = (*stack, rows // cell, columns // cell, bins)
    below = np.bincount(slots, magnitude - upper_share, size).reshape(shape)
    above = np.bincount(slots, upper_share, size).reshape(shape)
    return (below + np.roll(above, 1, axis=-1)).astype(np.float32)


@functools.lru_cache(maxsize=8)
def _first_slots(count: int, rows: int, columns: int, cell: int, bins: int) -> np.ndarray:
    """For each pixel, where its cell's histogram starts in the flattened result."""
    cells = (
        np.arange(count * rows)[:, None] // cell * (columns // cell) + np.arange(columns) // cell
    )
    return cells.ravel() * bins
