"""Perona-Malik diffusion, which smooths regions and keeps the edges between them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from braincad.errors import InputError
from braincad.runtime.compiled import as_volume, kernel

# Constants in the kernels are float32, or Numba would compute in double precision.
_ONE = np.float32(1)
_MAX_EXPONENT = np.float32(32)
# The coefficients of a quintic p, fitted by least squares so that p(x) ** -8 follows exp(-x).
_QUINTIC = tuple(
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
    """Smooth an image within its regions, and keep the edges between them.

    Parameters
    ----------
    image
        A 2D or 3D array. It is not changed.
    iterations
        The number of steps. More give wider, flatter regions.
    kappa
        The difference ``d`` between neighbours, in the image's units, above which an edge is kept.
    step
        How far each iteration goes. With unit spacing it may be at most 1/4 in 2D, and 1/6 in 3D.
    conductance
        ``"rational"`` is ``1 / (1 + (d / kappa) ** 2)``. ``"exponential"`` is
        ``exp(-(d / kappa) ** 2)``, which keeps weaker edges.
    spacing
        A voxel's size along each axis. The flow along an axis is divided by it, as in MedPy.

    Returns
    -------
    ndarray of float32
        The smoothed image, with the same shape and the same mean.

    Raises
    ------
    InputError
        If the image is not a finite 2D or 3D array, the step is too long to be stable, or another
        setting is out of range.

    References
    ----------
    P. Perona and J. Malik, "Scale-space and edge detection using anisotropic diffusion", IEEE
    Transactions on Pattern Analysis and Machine Intelligence 12, 1990.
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
    """Diffuse a volume in place. Planes are flattened, because long loops vectorise best."""
    depth, height, width = volume.shape
    size = height * width
    planes = volume.reshape(depth, size)
    # The flow into each voxel from the next one along each axis. None crosses the image's border.
    along_x = np.zeros(size + 1, np.float32)
    along_y = np.zeros(size + width, np.float32)
    along_z = np.zeros((2, size if depth > 1 else 0), np.float32)  # This plane's, and the last.
    for visit in range(steps * depth):
        z = visit % depth
        plane = planes[z]
        _flow(plane, plane[1:], along_x[1:], rates[2], scale, exponential)
        along_x[::width] = 0
        _flow(plane, plane[width:], along_y[width:], rates[1], scale, exponential)
        if depth > 1:
            inflow, outflow = along_z[visit % 2], along_z[1 - visit % 2]
            _flow(plane, planes[min(z + 1, depth - 1)], inflow, rates[0], scale, exponential)
            for i in range(size):
                plane[i] += inflow[i] - outflow[i]
        inflow_x, inflow_y = along_x[1:], along_y[width:]
        for i in range(size):
            plane[i] += (inflow_x[i] - along_x[i]) + (inflow_y[i] - along_y[i])


@kernel
def _flow(
    here: np.ndarray,
    there: np.ndarray,
    flow: np.ndarray,
    rate: np.float32,
    scale: np.float32,
    exponential: bool,
) -> None:
    """Fill `flow` with what each voxel of `here` receives from its neighbour in `there`."""
    for i in range(len(there)):
        difference = there[i] - here[i]
        square = (difference * scale) ** 2
        flow[i] = rate * difference / (_exp(square) if exponential else _ONE + square)


@kernel
def _exp(x: np.float32) -> np.float32:
    """Approximate exp(x) in a way that vectorises. 1 / result is within 1e-6 of exp(-x), x >= 0."""
    clipped = min(x, _MAX_EXPONENT)
    value = _QUINTIC[0]
    for coefficient in _QUINTIC[1:]:
        value = value * clipped + coefficient
    return value**8
