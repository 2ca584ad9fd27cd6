"""The active contour driven by local Gaussian distribution fitting (LGDF)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.errors import InputError
from braincad.imaging.compiled import as_volume, kernel
from braincad.imaging.windows import along_axes, gaussian_windows

_STEPS_A_ROUND = 4  # of the level set, between estimates of the local distributions
_PLATEAU = np.float32(3)  # the level set is flat this far from the contour
_STRONGEST = np.float32(3)  # no voxel pulls harder, however unlikely it is on one side
_REGULARITY = np.float32(0.05)
_SETTLED = 0.02  # the share of the contour's voxels that may still cross it in a round
_LEAST_VARIANCE = 0.02  # as a share of the window's
_SOFT = np.float32(0.25)  # a squared slope below which the level set has no direction
_HALF, _ONE = np.float32(0.5), np.float32(1)


@dataclass(frozen=True, eq=False)
class Contour:
    level: np.ndarray  # the level set, shaped like the image: positive inside
    iterations: int
    converged: bool  # False if it was still moving at `max_iterations`

    @property
    def inside(self) -> np.ndarray:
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
    """Move the border of the mask `start` until each side is fitted best by its own Gaussians.

    Wang, He, Mishra and Li, Signal Processing 89, 2009. Means and variances are local, so the
    contour follows a border through a bias field, or between regions that differ only in noise.

    sigma: the width of the local window, in the units of `spacing`. A narrow one copes with
        stronger bias, and a wide one finds a border further from the start.
    smoothness: the weight of the contour's length, against log-likelihood per voxel.
    band: the voxels that may change sides; all, by default.

    Unlike the paper, the level set is frozen away from the contour, so that no new ones sprout,
    and windows lie one sigma apart, which costs far less than one at every voxel.
    """
    values = np.array(image, dtype=np.float32, order="C")
    volume, inverse_spacing = as_volume(values, spacing)
    free = np.ones(values.shape, bool) if band is None else np.asarray(band, bool)
    inside = np.array(start, bool, order="C")
    if not values.shape == inside.shape == free.shape:
        raise InputError(f"start and band must be shaped like the image, {values.shape}.")
    if not (sigma > 0 and smoothness >= 0):
        raise InputError(f"Give sigma > 0 and smoothness >= 0, not {sigma} and {smoothness}.")
    values -= values.mean()
    values /= values.std() or 1
    fit = _LocalFit(values, sigma * inverse_spacing[-values.ndim :])
    level = np.where(inside, _PLATEAU, -_PLATEAU)
    mobility = np.ascontiguousarray(free, np.float32).reshape(volume.shape)
    scales = inverse_spacing / inverse_spacing.max()
    thaw = 2 * _STEPS_A_ROUND * max(1, smoothness)  # steps before anything can leave the plateau
    for done in range(_STEPS_A_ROUND, max_iterations + 1, _STEPS_A_ROUND):
        force = fit.force(np.minimum(np.maximum(level + _HALF, 0), 1)).reshape(volume.shape)
        _evolve(level.reshape(volume.shape), force, mobility, scales, np.float32(smoothness))
        before, inside = inside, level > 0
        border = np.count_nonzero(np.abs(level) < _PLATEAU / 2)
        if done > thaw and np.count_nonzero(inside ^ before) <= _SETTLED * border:
            return Contour(level, done, converged=True)
    return Contour(level, max_iterations, converged=False)


class _LocalFit:
    """The Gaussians inside and outside the contour, in each window."""

    def __init__(self, values: np.ndarray, sigmas: np.ndarray) -> None:
        self.windows = [
            gaussian_windows(length, min(length, int(np.ceil(length / sigma))), sigma)
            for length, sigma in zip(values.shape, sigmas, strict=True)
        ]
        self.spreads = [(window / window.sum(0)).T for window in self.windows]
        self.powers = np.array([np.ones_like(values), values, values**2])
        self.totals = along_axes(self.windows, self.powers)

    def force(self, membership: np.ndarray) -> np.ndarray:
        """The log-likelihood of each voxel inside, less that outside, over the windows on it."""
        inside = along_axes(self.windows, self.powers * membership)
        quadratic = _log_ratio(inside.reshape(3, -1), self.totals.reshape(3, -1))
        constant, linear, square = along_axes(self.spreads, quadratic.reshape(inside.shape))
        return constant + self.powers[1] * linear + self.powers[2] * square


@kernel
def _log_ratio(inside: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The coefficients of 1, I and I^2 in each window's log-likelihood ratio, from its moments."""
    ratio = np.zeros_like(inside)
    for i in range(inside.shape[1]):
        least = _LEAST_VARIANCE * max(totals[2, i] - totals[1, i] ** 2, 0) + 1e-4
        for sign in (1, -1):
            # A side that a window barely sees takes the window's own distribution.
            share = 0.001 if sign == 1 else 1.001
            weight = share * totals[0, i] + sign * inside[0, i]
            mean = (share * totals[1, i] + sign * inside[1, i]) / weight
            square = (share * totals[2, i] + sign * inside[2, i]) / weight
            variance = max(square - mean**2, 0) + least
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
    """Descend the energy in place: fit and length at the contour, and distance regularisation."""
    step = _ONE / max(_ONE, smoothness)
    slope, normal = np.zeros((3, *level.shape), np.float32), np.zeros((3, *level.shape), np.float32)
    curvature, laplacian = np.empty_like(level), np.empty_like(level)
    flat, pulls, free = level.ravel(), force.ravel(), mobility.ravel()
    bend, spread = curvature.ravel(), laplacian.ravel()
    for _ in range(_STEPS_A_ROUND):
        _gradient(level, scales, slope)
        slopes, normals = slope.reshape(3, -1), normal.reshape(3, -1)
        for i in range(len(flat)):
            z, y, x = slopes[0, i], slopes[1, i], slopes[2, i]
            inverse = _ONE / np.sqrt(z * z + y * y + x * x + _SOFT)
            normals[0, i], normals[1, i], normals[2, i] = z * inverse, y * inverse, x * inverse
        _divergence(normal, scales, curvature)
        _divergence(slope, scales, laplacian)
        for i in range(len(flat)):
            near = (abs(flat[i]) < _PLATEAU) | (spread[i] != 0)
            delta = np.float32(near) / (_ONE + flat[i] * flat[i])
            pull = min(max(pulls[i], -_STRONGEST), _STRONGEST)
            change = delta * (pull + smoothness * bend[i]) + _REGULARITY * (spread[i] - bend[i])
            flat[i] = min(max(flat[i] + step * free[i] * change, -_PLATEAU), _PLATEAU)


@kernel
def _gradient(level: np.ndarray, scales: np.ndarray, slope: np.ndarray) -> None:
    """Forward differences, which are 0 at the far end of each axis."""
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
    """Backward differences: the negative adjoint of `_gradient`."""
    _, height, width = result.shape
    flat = result.ravel()
    flat[:] = 0
    for axis, stride in enumerate((height * width, width, 1)):
        part, ahead, scale = field[axis].ravel(), flat[stride:], scales[axis]
        for i in range(len(flat)):
            flat[i] += part[i] * scale
        for i in range(len(ahead)):
            ahead[i] -= part[i] * scale
