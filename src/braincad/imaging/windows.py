"""Linear maps along each axis of an array: local averages on a coarse grid, and the way back."""

from collections.abc import Sequence

import numpy as np

Shape = Sequence[int] | np.ndarray


def along_axes(matrices: Sequence[np.ndarray], array: np.ndarray) -> np.ndarray:
    """Apply one (new length, old length) matrix to each of the array's last axes."""
    first = array.ndim - len(matrices)
    for axis, matrix in enumerate(matrices[:-1], first):
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        array = (matrix @ array.reshape(*before, matrix.shape[1], -1)).reshape(*before, -1, *after)
    return array @ matrices[-1].T


def gaussian_windows(length: int, count: int, sigma: float) -> np.ndarray:
    """Weights (count, length) of evenly spread windows. Each sums to 1; sigma is in voxels."""
    distances = np.subtract.outer(_centres(length, count), np.arange(length))
    exponents = 0.5 * (distances / sigma) ** 2
    exponents -= exponents.min(1, keepdims=True)
    weights = np.exp(-exponents) * (exponents < 12)  # tinier ones would be slow denormal numbers
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def blur(array: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """A Gaussian blur of a small array, in float32. Nothing is assumed beyond its edges."""
    windows = [gaussian_windows(n, n, sigma) for n, sigma in zip(array.shape, sigmas, strict=True)]
    return along_axes(windows, np.ascontiguousarray(array, np.float32))


def coarse_shape(shape: np.ndarray, spacing: np.ndarray, step: float) -> np.ndarray:
    """The shape of the same field with voxels about `step` long, but none finer than they are."""
    return np.minimum(np.ceil(shape * spacing / step - 1e-6), shape).astype(int)


def resize(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Resample linearly to float32, averaging along the axes that shrink."""
    return along_axes(resizing(array.shape, shape), np.ascontiguousarray(array, np.float32))


def resizing(old: Shape, new: Shape) -> list[np.ndarray]:
    """The matrices with which `along_axes` resizes."""
    matrices = []
    for length, count in zip(old, new, strict=True):
        distances = np.abs(np.subtract.outer(_centres(length, count), np.arange(length)))
        weights = np.maximum(1 - distances / max(1, length / count), 0)
        matrices.append((weights / weights.sum(1, keepdims=True)).astype(np.float32))
    return matrices


def _centres(length: int, count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) * (length / count) - 0.5
