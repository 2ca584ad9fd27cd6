"""Resample arrays: through any affine with SimpleITK, or axis by axis with matrix products."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

Shape = Sequence[int] | np.ndarray
Vector = Sequence[float] | np.ndarray

_MAX_PLANES_PER_SLAB = 5  # One for each millimetre of a standard slab.

_earlier_limits: list[int] = []  # SimpleITK's threads, as each open block below found them.
_limit_lock = threading.Lock()


def grid(steps: Vector, origin: Vector) -> np.ndarray:
    """Make the affine of a grid that has these `steps` along its axes and index 0 at `origin`."""
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = origin
    return affine


def finer(factors: Vector) -> np.ndarray:
    """Make the affine from a grid with `factors` times as many samples to the original grid."""
    steps = 1 / np.asarray(factors, float)
    return grid(steps, (steps - 1) / 2)


@contextmanager
def single_threaded_itk() -> Iterator[Any]:
    """Yield SimpleITK, limited to one thread for the duration.

    Its sums depend on the number of threads, and worker processes already fill the cores. The
    setting is global, so of blocks that overlap on several threads, the last to end restores it.
    """
    import SimpleITK

    process: Any = SimpleITK.ProcessObject
    with _limit_lock:
        _earlier_limits.append(process.GetGlobalDefaultNumberOfThreads())
        process.SetGlobalDefaultNumberOfThreads(1)
    try:
        yield SimpleITK
    finally:
        with _limit_lock:
            process.SetGlobalDefaultNumberOfThreads(_earlier_limits.pop())


def resample(voxels: np.ndarray, affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Interpolate `voxels` linearly on a grid of `shape`, with 0 beyond their edges.

    `affine` takes the new grid's indices to those of `voxels`.
    """
    with single_threaded_itk() as itk:
        image = itk.GetImageFromArray(np.ascontiguousarray(voxels.T, np.float32))
        transform = itk.AffineTransform(affine[:3, :3].ravel().tolist(), affine[:3, 3].tolist())
        size = [int(length) for length in shape]
        return itk.GetArrayFromImage(itk.Resample(image, size, transform, itk.sitkLinear)).T


def slab_means(voxels: np.ndarray, affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resample as `resample` does, but average each new slice over its thickness."""
    planes = int(np.clip(round(float(np.linalg.norm(affine[:3, 2]))), 1, _MAX_PLANES_PER_SLAB))
    thin = resample(voxels, affine @ finer([1, 1, planes]), (*shape[:2], shape[2] * planes)).T
    return thin.reshape(shape[2], planes, shape[1], shape[0]).mean(axis=1).T


def along_axes(matrices: Sequence[np.ndarray], array: np.ndarray) -> np.ndarray:
    """Apply one matrix, shaped (new length, old length), along each of the array's last axes."""
    first = array.ndim - len(matrices)
    for axis, matrix in enumerate(matrices[:-1], first):
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        array = (matrix @ array.reshape(*before, matrix.shape[1], -1)).reshape(*before, -1, *after)
    return array @ matrices[-1].T


def resize(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize an array linearly to float32, averaging along the axes that shrink."""
    return along_axes(resizing(array.shape, shape), np.ascontiguousarray(array, np.float32))


def resizing(old: Shape, new: Shape) -> list[np.ndarray]:
    """Make the matrices with which `along_axes` resizes an array from shape `old` to `new`."""
    matrices = []
    for length, count in zip(old, new, strict=True):
        distances = np.abs(_offsets(length, count))
        weights = np.maximum(1 - distances / max(1, length / count), 0)
        matrices.append((weights / weights.sum(1, keepdims=True)).astype(np.float32))
    return matrices


def blurring(shape: Shape, sigmas: Vector, truncate: float = 4.0) -> list[np.ndarray]:
    """Make the matrices with which `along_axes` applies SciPy's Gaussian filter, only faster."""
    from scipy import ndimage

    return [
        ndimage.gaussian_filter(np.eye(length, dtype=np.float32), (sigma, 0), truncate=truncate)
        for length, sigma in zip(shape, sigmas, strict=True)
    ]


def gaussian_windows(length: int, count: int, sigma: float) -> np.ndarray:
    """Make `count` evenly spaced Gaussian windows over `length` voxels, each summing to 1.

    The result is shaped (count, length), for `along_axes`, and `sigma` is in voxels.
    """
    exponents = 0.5 * (_offsets(length, count) / sigma) ** 2
    exponents -= exponents.min(1, keepdims=True)
    weights = np.exp(-exponents) * (exponents < 12)  # Smaller ones would be slow denormal numbers.
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def coarse_shape(shape: np.ndarray, spacing: np.ndarray, step: float) -> np.ndarray:
    """Give the shape of the same field of view with voxels about `step` long, but never finer."""
    return np.minimum(np.ceil(shape * spacing / step - 1e-6), shape).astype(int)


def _offsets(length: int, count: int) -> np.ndarray:
    """Measure from each of `length` voxels to each of `count` samples spread evenly over them."""
    centres = (np.arange(count) + 0.5) * (length / count) - 0.5
    return np.subtract.outer(centres, np.arange(length))
