"""How Numba kernels are compiled, and the one array layout that they take."""

from collections.abc import Sequence

import numba
import numpy as np

from braincad.errors import InputError

# Without Python's check for division by zero, and with fast arithmetic, inner loops vectorise.
kernel = numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)


def as_volume(
    image: np.ndarray, spacing: Sequence[float] | np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """A view of a 2D or 3D image with three axes, and 1 / spacing (0 along an added axis)."""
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
