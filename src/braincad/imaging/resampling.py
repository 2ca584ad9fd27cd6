"""Carry an array from one grid to another, by SimpleITK."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np


def grid(steps: Sequence[float] | np.ndarray, origin: Sequence[float] | np.ndarray) -> np.ndarray:
    """The affine that scales each axis by its step, and puts index 0 at `origin`."""
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = origin
    return affine


def finer(factors: Sequence[float] | np.ndarray) -> np.ndarray:
    """From the indices of a grid with `factors` times the samples to those of the original."""
    steps = 1 / np.asarray(factors, float)
    return grid(steps, (steps - 1) / 2)


@contextmanager
def one_thread() -> Iterator[Any]:
    """SimpleITK on one thread: its sums depend on their number, and workers fill the cores."""
    import SimpleITK

    process: Any = SimpleITK.ProcessObject
    threads = process.GetGlobalDefaultNumberOfThreads()
    process.SetGlobalDefaultNumberOfThreads(1)
    try:
        yield SimpleITK
    finally:
        process.SetGlobalDefaultNumberOfThreads(threads)


def resample(voxels: np.ndarray, places: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Linear samples of `voxels`, and 0 beyond them, on a grid of `shape`.

    `places` is the affine from the new grid's indices to those of `voxels`.
    """
    with one_thread() as itk:
        image = itk.GetImageFromArray(np.ascontiguousarray(voxels.T, np.float32))
        transform = itk.AffineTransform(places[:3, :3].ravel().tolist(), places[:3, 3].tolist())
        size = [int(length) for length in shape]
        return itk.GetArrayFromImage(itk.Resample(image, size, transform, itk.sitkLinear)).T


def slab_means(voxels: np.ndarray, places: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """As `resample`, but each slice along the last axis is the mean over its thickness."""
    planes = int(np.clip(round(float(np.linalg.norm(places[:3, 2]))), 1, 5))
    thin = resample(voxels, places @ finer([1, 1, planes]), (*shape[:2], shape[2] * planes)).T
    return thin.reshape(shape[2], planes, shape[1], shape[0]).mean(axis=1).T
