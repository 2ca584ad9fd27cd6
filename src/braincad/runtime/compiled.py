"""The decorator that compiles numerical kernels with Numba, and the array layout that they take."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from braincad.errors import InputError

# Without Python's check for division by zero, and with fast arithmetic, inner loops vectorise.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "nogil": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and keep the machine code on disk if possible."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Numba can write neither beside the source nor in the user's home
        return numba.njit(function, **_OPTIONS)


def as_volume(
    image: np.ndarray, spacing: Sequence[float] | np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Check a 2D or 3D image, and return a view of it with three axes and 1 / spacing for each.

    A 2D image gains a first axis of length 1, whose inverse spacing is 0.
    """
    if image.ndim not in (2, 3) or image.size == 0:
        raise InputError(f"The image is shaped {image.shape}. Give a 2D or 3D array.")
    if not np.isfinite(image).all():
        raise InputError("The image holds NaN or infinite values. Replace them first.")
    sizes = np.ones(image.ndim) if spacing is None else np.asarray(spacing, dtype=float)
    if sizes.shape != (image.ndim,) or not (sizes > 0).all():
        raise InputError(f"spacing is {spacing}. Give {image.ndim} positive numbers, one an axis.")
    inverse = np.zeros(3, np.float32)
    inverse[-image.ndim :] = 1 / sizes
    return image.reshape(-1, *image.shape[-2:]), inverse
