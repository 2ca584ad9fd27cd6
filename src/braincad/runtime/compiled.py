"""The decorator that compiles numerical kernels with Numba."""

from collections.abc import Callable
from typing import Any

import numba

# Without Python's check for division by zero, and with fast arithmetic, inner loops vectorise.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "nogil": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and keep the machine code on disk if possible."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Numba can write neither beside the source nor in the user's home
        return numba.njit(function, **_OPTIONS)
