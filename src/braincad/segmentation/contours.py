"""The active contour driven by local Gaussian distribution fitting (LGDF), in 2D or 3D.

Perona-Malik diffusion, which smooths an image before the contour is fitted, is here too.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from braincad.errors import InputError
from braincad.preprocessing.resampling import along_axes, gaussian_windows, resize
from braincad.runtime.compiled import kernel
from braincad.segmentation import regions
from braincad.segmentation.regions import Region

_STEPS_PER_FIT = 4  # The level set takes this many steps between fits of the local Gaussians.
_TOLERANCE = 0.02  # It has converged once only this share of the border's voxels changes sides.
_MIN_VARIANCE = 0.02  # The floor on each side's variance, as a share of the whole window's.

# Constants in the kernels are float32, or Numba would compute in double precision.
_PLATEAU = np.float32(3)  # The level set is clipped to this magnitude, and is flat beyond it.
_MAX_FORCE = np.float32(3)  # No voxel pulls harder, however unlikely it is on one side.
_DISTANCE_REGULARISATION = np.float32(0.05)
_NORMAL_EPSILON = np.float32(0.25)  # Below this squared slope, the level set has no direction.
_HALF, _ONE = np.float32(0.5), np.float32(1)
_MAX_EXPONENT = np.float32(32)
# The coefficients of a quintic p, fitted by least squares so that p(x) ** -8 follows exp(-x).
_QUINTIC = tuple(
    map(np.float32, (3.5505914e-07, 9.6000587e-06, 0.00032683389, 0.0078113103, 0.12500032, 1))
)

# A box is resampled to this many voxels across, so that the same settings suit lesions of any size.
_BOX_SIDE = 32
# By the number of axes: the radii, within the box's ellipse, between which the contour may move.
_BAND_RADII = {2: (0.45, 1.15), 3: (0.3, 1.05)}


@dataclass(frozen=True, eq=False)
class Contour:
    """The result of `lgdf_contour`.

    Attributes
    ----------
    level
        The level set function. It is shaped like the image, and is positive inside the contour.
    iterations
        The number of steps that were taken.
    converged
        False if the contour was still moving after `max_iterations` steps.
    """

    level: np.ndarray
    iterations: int
    converged: bool

    @property
    def inside(self) -> np.ndarray:
        """The Boolean mask of what the contour encloses."""
        return self.level > 0


def lgdf_contour(
    image: np.ndarray,
    start: np.ndarray,
    *,
    sigma: float = 4.0,
    smoothness: float = 1.0,
    spacing: Sequence[float] | np.ndarray | None = None,
    band: np.ndarray | None = None,
    max_iterations: int = 1000,
) -> Contour:
    """Move a contour until local Gaussian distributions fit the intensities on each side best.

    Means and variances are local, so the contour follows a border through a bias field, or between
    regions that differ only in their noise.

    Parameters
    ----------
    image
        A 2D or 3D array.
    start
        A Boolean mask shaped like the image. Its border is the initial contour.
    sigma
        The width of the local window, in the units of `spacing`. A narrow one copes with stronger
        bias, and a wide one finds a border further from the start.
    smoothness
        The weight of the contour's length, against the log-likelihood of each voxel.
    spacing
        A voxel's size along each axis. It is 1 by default.
    band
        A Boolean mask of the voxels that may change sides. By default, all may.
    max_iterations
        The most steps to take.

    Returns
    -------
    Contour
        Its ``inside`` is the final mask, and ``converged`` says whether the contour came to rest.

    Raises
    ------
    InputError
        If the image is not a finite 2D or 3D array, a mask has another shape, or a setting is out
        of range.

    Notes
    -----
    Unlike in the paper, the level set is frozen away from the contour, so that no new contours
    appear. Windows lie one `sigma` apart, which costs far less than one at every voxel.

    References
    ----------
    L. Wang, L. He, A. Mishra and C. Li, "Active contours driven by local Gaussian distribution
    fitting energy", Signal Processing 89, 2009.
    """
    values = np.array(image, dtype=np.float32, order="C")
    volume, inverse_spacing = _as_volume(values, spacing)
    free = np.ones(values.shape, bool) if band is None else np.asarray(band, bool)
    inside = np.array(start, bool, order="C")
    if not values.shape == inside.shape == free.shape:
        raise InputError(f"start and band must be shaped like the image, {values.shape}.")
    if not (sigma > 0 and smoothness >= 0):
        raise InputError(f"Give sigma > 0 and smoothness >= 0, not {sigma} and {smoothness}.")
    values -= values.mean()
    values /= values.std() or 1
    fit = _LocalGaussians(values, sigma * inverse_spacing[-values.ndim :])
    level = np.where(inside, _PLATEAU, -_PLATEAU)
    mobility = np.ascontiguousarray(free, np.float32).reshape(volume.shape)
    scales = inverse_spacing / inverse_spacing.max()
    min_steps = 2 * _STEPS_PER_FIT * max(1, smoothness)  # No voxel leaves the plateau sooner.
    for done in range(_STEPS_PER_FIT, max_iterations + 1, _STEPS_PER_FIT):
        force = fit.force(np.minimum(np.maximum(level + _HALF, 0), 1)).reshape(volume.shape)
        _evolve(level.reshape(volume.shape), force, mobility, scales, np.float32(smoothness))
        before, inside = inside, level > 0
        border = np.count_nonzero(np.abs(level) < _PLATEAU / 2)
        if done > min_steps and np.count_nonzero(inside ^ before) <= _TOLERANCE * border:
            return Contour(level, done, converged=True)
    return Contour(level, max_iterations, converged=False)


def segment_box(image: np.ndarray, spacing: np.ndarray, region: Region) -> np.ndarray:
    """Segment the lesion in `region`: smooth the image, then move a contour from an ellipse."""
    area = regions.loosen(region, 0.08, image.shape)
    levels = regions.unit_range(image[area], image[area])
    levels = anisotropic_diffusion(
        levels, iterations=3, kappa=0.1, step=0.15, spacing=spacing / spacing.min()
    )
    step = (regions.lengths(region) * spacing).prod() ** (1 / image.ndim) / _BOX_SIDE
    shape = np.ceil(levels.shape * spacing / step).astype(int)
    radius = resize(regions.ellipse_radius(region, area), shape)
    innermost, outermost = _BAND_RADII[image.ndim]
    contour = lgdf_contour(
        resize(levels, shape),
        radius < regions.CORE_RADIUS[image.ndim],
        sigma=0.08 * _BOX_SIDE,
        smoothness=4 / (image.ndim - 1),  # A sphere has twice the curvature of a circle.
        band=(radius > innermost) & (radius < outermost),
    )
    if not contour.converged:
        warnings.warn(f"The contour still moved after {contour.iterations} steps.", stacklevel=2)
    inside = resize(contour.level, levels.shape)[regions.to_local(region, area)] > 0
    return regions.paste(regions.main_component(inside), region, image.shape)


class _LocalGaussians:
    """A Gaussian distribution for each side of the contour, in each of a grid of windows."""

    def __init__(self, values: np.ndarray, sigmas: np.ndarray) -> None:
        self.windows = [
            gaussian_windows(length, min(length, int(np.ceil(length / sigma))), sigma)
            for length, sigma in zip(values.shape, sigmas, strict=True)
        ]
        self.interpolators = [(window / window.sum(0)).T for window in self.windows]
        self.powers = np.array([np.ones_like(values), values, values**2])
        self.totals = along_axes(self.windows, self.powers)

    def force(self, membership: np.ndarray) -> np.ndarray:
        """Give each voxel's log-likelihood ratio of inside to outside, averaged over its windows.

        `membership` says how far each voxel is inside now, from 0 to 1.
        """
        inside = along_axes(self.windows, self.powers * membership)
        quadratic = _log_ratio(inside.reshape(3, -1), self.totals.reshape(3, -1))
        constant, linear, square = along_axes(self.interpolators, quadratic.reshape(inside.shape))
        return constant + self.powers[1] * linear + self.powers[2] * square


@kernel
def _log_ratio(inside: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Give each window's log-likelihood ratio as the coefficients of 1, I and I ** 2.

    `inside` and `totals` hold the windows' moments of order 0 to 2, shaped (3, windows).
    """
    ratio = np.zeros_like(inside)
    for i in range(inside.shape[1]):
        floor = _MIN_VARIANCE * max(totals[2, i] - totals[1, i] ** 2, 0) + 1e-4
        for sign in (1, -1):
            # A little of the whole window is mixed in, for a side that the window barely reaches.
            share = 0.001 if sign == 1 else 1.001
            weight = share * totals[0, i] + sign * inside[0, i]
            mean = (share * totals[1, i] + sign * inside[1, i]) / weight
            square = (share * totals[2, i] + sign * inside[2, i]) / weight
            variance = max(square - mean**2, 0) + floor
            ratio[0, i] -= sign * (np.log(variance) + mean**2 / variance) / 2
            ratio[1, i] += sign * mean / variance
            ratio[2, i] -= sign / variance / 2
    return ratio


@kernel
def _evolve(
    level: np.ndarray,
    force: np.ndarray,
    mobility: np.ndarray,
    scales: np.ndarray,
    smoothness: np.float32,
) -> None:
    """Descend the energy in place. Its terms are fit, length and distance regularisation."""
    step = _ONE / max(_ONE, smoothness)
    slope, normal = np.zeros((3, *level.shape), np.float32), np.zeros((3, *level.shape), np.float32)
    curvature, laplacian = np.empty_like(level), np.empty_like(level)
    flat, forces, free = level.ravel(), force.ravel(), mobility.ravel()
    curvatures, laplacians = curvature.ravel(), laplacian.ravel()
    for _ in range(_STEPS_PER_FIT):
        _gradient(level, scales, slope)
        slopes, normals = slope.reshape(3, -1), normal.reshape(3, -1)
        for i in range(len(flat)):
            z, y, x = slopes[0, i], slopes[1, i], slopes[2, i]
            inverse = _ONE / np.sqrt(z * z + y * y + x * x + _NORMAL_EPSILON)
            normals[0, i], normals[1, i], normals[2, i] = z * inverse, y * inverse, x * inverse
        _divergence(normal, scales, curvature)
        _divergence(slope, scales, laplacian)
        for i in range(len(flat)):
            near = (abs(flat[i]) < _PLATEAU) | (laplacians[i] != 0)
            delta = np.float32(near) / (_ONE + flat[i] * flat[i])
            pull = min(max(forces[i], -_MAX_FORCE), _MAX_FORCE)
            regularisation = _DISTANCE_REGULARISATION * (laplacians[i] - curvatures[i])
            change = delta * (pull + smoothness * curvatures[i]) + regularisation
            flat[i] = min(max(flat[i] + step * free[i] * change, -_PLATEAU), _PLATEAU)


@kernel
def _gradient(level: np.ndarray, scales: np.ndarray, slope: np.ndarray) -> None:
    """Fill `slope` with forward differences, which are 0 at the far end of each axis."""
    _, height, width = level.shape
    flat = level.ravel()
    for axis, stride in enumerate((height * width, width, 1)):
        ahead, out, scale = flat[stride:], slope[axis].ravel(), scales[axis]
        for i in range(len(ahead)):
            out[i] = (ahead[i] - flat[i]) * scale
    slope[1, :, -1] = 0
    slope[2, :, :, -1] = 0


@kernel
def _divergence(field: np.ndarray, scales: np.ndarray, result: np.ndarray) -> None:
    """Fill `result` with the sum of backward differences: the negative adjoint of `_gradient`."""
    _, height, width = result.shape
    flat = result.ravel()
    flat[:] = 0
    for axis, stride in enumerate((height * width, width, 1)):
        part, ahead, scale = field[axis].ravel(), flat[stride:], scales[axis]
        for i in range(len(flat)):
            flat[i] += part[i] * scale
        for i in range(len(ahead)):
            ahead[i] -= part[i] * scale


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
    volume, inverse_spacing = _as_volume(result, spacing)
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


def _as_volume(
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
