"""Arrange what extractors compute from the standard slices into one row for each slice."""

from collections.abc import Callable

import numpy as np

# Local maps are computed on slices of SIZE pixels, and averaged in square cells of CELL pixels.
SIZE = 128
CELL = 4
SIDE = SIZE // CELL


def rows_from_maps(maps: np.ndarray) -> np.ndarray:
    """Quantise maps from 0 to 1, shaped (maps, slices, contrasts, side, side), to rows of bytes."""
    levels = (maps.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return levels.swapaxes(0, 1).reshape(maps.shape[1], -1)


def rows_from_images(
    slices: np.ndarray, describe: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Describe each contrast of each slice by a vector, and join the vectors of each slice."""
    rows = [np.concatenate([describe(image) for image in contrasts]) for contrasts in slices]
    return np.array(rows, dtype=np.float32)
