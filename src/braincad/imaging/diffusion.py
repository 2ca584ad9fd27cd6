"""Perona-Malik diffusion, which smooths regions and keeps the edges between them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from braincad.errors import InputError
from braincad.imaging.compiled import as_volume, kernel

_ONE = np.float32(1)
_LARGEST_EXPONENT = np.float32(32)
# A quintic p, fitted by least squares so that p(x) ** -8 follows exp(-x).
_SERIES = tuple(
    map(np.float32, (3.5505914e-07, 9.6000587e-06, 0.00032683389, 0.0078113103, 0.12500032, 1))
)


def anisotropic_diffusion(
    image: np.ndarray,
    *,
    iterations: int,
    kappa: float,
    step: float,
    conductance: Literal["rational", "exponential"] = "rational",
    spacing: Sequence[float] | np.ndarray | None = None,
) -> np.ndarray:
    """Smooth a 2D or 3D array, giving a new one of float32.

    Perona and Malik, IEEE Transactions on Pattern Analysis and Machine Intelligence 12, 1990.

    iterations: more give wider, flatter regions.
    kappa: the difference d between neighbours, in the image's units, above which an edge is kept.
    step: how far each iteration goes. With unit spacing, at most 1/4 in 2D and 1/6 in 3D.
    conductance: 1 / (1 + (d/kappa)^2), or exp(-(d/kappa)^2), which keeps weaker edges.
    spacing: a voxel's size along each axis, by which the flow along it is divided, as in MedPy.
    """
    result = np.array(image, dtype=np.float32, order="C")
    volume, inverse_spacing = as_volume(result, spacing)
    stable = 0.5 / inverse_spacing.sum(dtype=float)
    if not 0 < step <= stable * (1 + 1e-6):
        raise InputError(f"step is {step}, but only steps above 0 up to {stable:.4g} are stable.")
    if iterations < 0 or not kappa > 0:
        raise InputError(f"Give iterations >= 0 and kappa > 0, not {iterations} and {kappa}.")
    if conductance not in ("rational", "exponential"):
        raise InputError(f"conductance is rational or exponential, not {conductance!r}.")
    rates = inverse_spacing * np.float32(step)
    _diffuse(volume, iterations, rates, np.float32(1 / kappa), conductance == "exponential")
    return result


@kernel
def _diffuse(
    volume: np.ndarray, steps: int, rates: np.ndarray, scale: np.float32, exponential: bool
) -> None:
    """Works in place. Planes are taken flat, since long loops vectorise best."""
    depth, height, width = volume.shape
    size = height * width
    planes = volume.reshape(depth, size)
    # What each voxel takes from the next along x, y and z. Nothing flows through the border.
    along_x = np.zeros(size + 1, np.float32)
    along_y = np.zeros(size + width, np.float32)
    along_z = np.zeros((2, size * (depth > 1)), np.float32)
    for visit in range(steps * depth):
        z = visit % depth
        plane = planes[z]
        _flow(plane, plane[1:], along_x[1:], rates[2], scale, exponential)
        along_x[::width] = 0
        _flow(plane, plane[width:], along_y[width:], rates[1], scale, exponential)
        if depth > 1:
            taken, given = along_z[visit % 2], along_z[1 - visit % 2]
            _flow(plane, planes[min(z + 1, depth - 1)], taken, rates[0], scale, exponential)
            for i in range(size):
                plane[i] += taken[i] - given[i]
        taken_x, taken_y = along_x[1:], along_y[width:]
        for i in range(size):
            plane[i] += (taken_x[i] - along_x[i]) + (taken_y[i] - along_y[i])


@kernel
def _flow(
    here: np.ndarray,
    there: np.ndarray,
    flow: np.ndarray,
    rate: np.float32,
    scale: np.float32,
    exponential: bool,
) -> None:
    for i in range(len(there)):
        difference = there[i] - here[i]
        square = (difference * scale) ** 2
        flow[i] = rate * difference / (_exp(square) if exponential else _ONE + square)


@kernel
def _exp(x: np.float32) -> np.float32:
    """Unlike np.exp, this vectorises. For x >= 0, 1 / result is within 1e-6 of exp(-x)."""
    small = min(x, _LARGEST_EXPONENT)
    value = _SERIES[0]
    for coefficient in _SERIES[1:]:
        value = value * small + coefficient
    return value**8
