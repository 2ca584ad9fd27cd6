"""Refine the affine between the template and a volume of any contrast, by Gauss-Newton steps.

The volume is modelled as a mixture of maps (grey matter, white matter, fluid, and layers around
the brain) under a smooth gain. A step is one weighted regression on those maps and on their
derivatives by the affine's 12 parameters. The maps' brightness is thus learned from the scan, and
what they cannot explain, such as a tumour, loses its weight. Nothing is sampled at random.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from braincad.preprocessing.template import CENTRE, VOXEL_MM, template

_BRAIN_RADIUS_MM = 60.0  # In this unit, all 12 parameters move the brain about equally far.
_LAYER_STARTS_MM = (0, 5, 10)  # From the brain: roughly the skull, the marrow and the scalp.
_INTERIOR_MM = -4.0  # Deeper than this, the brain's surface does not help a match.
_MIN_SIGNAL = 0.15  # Times typical tissue. Even fluid is brighter.
_MAX_BLUR_VOXELS = 6.0  # Bounds the cost when a starting affine is far off.
_MAX_STEP_MM = 15.0  # Keeps the affine invertible.
_TOLERANCE_MM = 0.03  # A shorter step ends the fit.
_EFFECTIVE_SAMPLES = 300  # What a brain's samples are worth against the prior on its shape.
_DISTORTION_SD = 0.05  # How much each measure of `_distortion` varies between heads.
_DIFFERENCE_STEP = 0.01  # For the numerical derivatives of `_distortion`.


@dataclass(frozen=True)
class Resolution:
    """One level of the coarse-to-fine search."""

    blur: float  # A standard deviation, in millimetres.
    stride: int  # Template voxels between samples.
    margin: float = 14.0  # Millimetres from the brain to the farthest samples.


@dataclass(frozen=True, eq=False)
class AffineFit:
    """An affine from MNI millimetres to a volume's voxels, with measures of how well it fits."""

    affine: np.ndarray
    match: float  # The correlation of the edges inside the brain with the template's.
    surface_match: float  # Likewise, including the brain's surface and the layers around it.
    coverage: float  # The share of the brain that lies in the volume.


@dataclass(frozen=True, eq=False)
class _Samples:
    """The points at which the template is compared with a volume."""

    positions: np.ndarray  # (samples, 3), in MNI millimetres.
    offsets: np.ndarray  # (4, samples): from the brain's centre in radii, and a row of ones.
    outside: np.ndarray  # (samples,), in millimetres from the brain's surface.
    maps: np.ndarray  # (maps, samples)
    gradients: np.ndarray  # (3, maps, samples), per millimetre.
    pairs: np.ndarray  # (2, pairs), the indices of neighbouring samples.


class AffineFitter:
    """Fits the template to one volume at one resolution.

    Air is 0 in `voxels` and tissue is near 1. `rough_affine` only tells the size of the voxels,
    for blurring, and `aspect` is their width over their length.
    """

    def __init__(
        self, voxels: np.ndarray, rough_affine: np.ndarray, resolution: Resolution, *, aspect: float
    ):
        voxels_per_mm = np.linalg.norm(rough_affine[:3, :3], axis=1)
        sigmas = np.minimum(resolution.blur * voxels_per_mm, _MAX_BLUR_VOXELS)
        self._voxels = ndimage.gaussian_filter(voxels, sigmas, truncate=2.5)
        self._samples = _sample_template(resolution)
        self._aspect = aspect

    def refine(self, affine: np.ndarray, steps: int) -> AffineFit:
        """Take up to `steps` Gauss-Newton steps from `affine`, and measure the fit."""
        robust_weights = np.ones_like(self._samples.outside)
        for _ in range(steps):
            update, robust_weights = self._step(affine, robust_weights)
            length = float(np.linalg.norm(update))
            affine = affine @ _as_affine(update / max(1, length / _MAX_STEP_MM))
            if length < _TOLERANCE_MM:
                break
        values, visible = self._interpolate(affine)
        maps, offsets, outside = self._samples.maps, self._samples.offsets, self._samples.outside
        # Any round object changes with the depth below its surface, so that is regressed out.
        depths = np.exp(np.minimum(outside, 0) / np.array([[2], [5], [12]], np.float32))
        return AffineFit(
            affine,
            self._edge_correlation(values, visible * (outside < _INTERIOR_MM), maps[:3], depths),
            self._edge_correlation(values, visible, maps, offsets[:3]),
            float(visible[outside < 0].mean()),
        )

    def _step(
        self, affine: np.ndarray, robust_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve for the next update in millimetres, and reweight the samples by their residuals."""
        maps, offsets = self._samples.maps, self._samples.offsets
        values, visible = self._interpolate(affine)
        weights = robust_weights * visible
        brightness = _solve(*_normal_equations(maps, values, weights))
        model, gradients = brightness @ maps, brightness @ self._samples.gradients
        derivatives = (gradients[:, None] * -offsets).reshape(12, -1)
        design = np.vstack([derivatives, maps, model * offsets[:3], model * offsets[:3] ** 2])
        normal, target = _normal_equations(design, values, weights)

        # A prior keeps the affine from shearing or stretching more than heads differ.
        distortion = _distortion(affine @ _PERTURBATIONS, self._aspect)
        jacobian = (distortion[1:] - distortion[0]) / _DIFFERENCE_STEP
        prior_weight = (values - model) ** 2 @ weights / _EFFECTIVE_SAMPLES / _DISTORTION_SD**2
        normal[:12, :12] += prior_weight * jacobian @ jacobian.T
        target[:12] -= prior_weight * jacobian @ distortion[0]

        solution = _solve(normal, target)
        residuals = np.abs(values - solution @ design)
        typical = residuals @ weights / (weights.sum() + 1e-6) + 1e-6
        return solution[:12], 1 / (1 + (residuals / (2.5 * typical)) ** 2)

    def _interpolate(self, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Read the volume at each sample, with a weight that fades to 0 at the volume's edge."""
        indices = affine[:3, :3] @ self._samples.positions.T + affine[:3, 3:]
        to_edge = np.minimum(indices + 0.5, np.reshape(self._voxels.shape, (3, 1)) - 0.5 - indices)
        visible = to_edge.min(axis=0).clip(0, 1).astype(np.float32)
        values = ndimage.map_coordinates(self._voxels, indices, order=1, mode="nearest")
        # Where the brain gives no signal at all, it was cut from the file.
        has_signal = (values / _MIN_SIGNAL).clip(0, 1) ** 2
        visible *= np.where(self._samples.outside < _INTERIOR_MM, has_signal, 1)
        return values, visible

    def _edge_correlation(
        self, values: np.ndarray, visible: np.ndarray, maps: np.ndarray, confounds: np.ndarray
    ) -> float:
        """Correlate differences between neighbours with those of `maps`, given the `confounds`.

        Differences are blind to a bias field and, once they are capped, nearly so to a tumour.
        """
        first, second = self._samples.pairs
        weights, edges = visible[first] * visible[second], values[first] - values[second]
        edges = np.tanh(edges / (3 * np.abs(edges) @ weights / (weights.sum() + 1e-6) + 0.01))
        design = np.vstack([confounds, maps])
        normal, target = _normal_equations(design[:, first] - design[:, second], edges, weights)
        given = slice(len(confounds))
        confounded = _solve(normal[given, given], target[given]) @ target[given]
        explained = _solve(normal, target) @ target - confounded
        return float(np.sqrt(max(explained, 0) / (edges**2 @ weights - confounded + 1)))


def _as_affine(update: np.ndarray) -> np.ndarray:
    """Turn 12 parameters, in millimetres at the brain's surface, into an affine of MNI space."""
    linear, shift = np.split(update.reshape(3, 4).astype(float), [3], axis=1)
    affine = np.eye(4)
    affine[:3, :3] += linear / _BRAIN_RADIUS_MM
    affine[:3, 3] = shift[:, 0] - linear @ CENTRE / _BRAIN_RADIUS_MM
    return affine


# The identity, and then a small change in each parameter.
_PERTURBATIONS = np.array([np.eye(4), *map(_as_affine, _DIFFERENCE_STEP * np.eye(12))])


def _distortion(affines: np.ndarray, aspect: float) -> np.ndarray:
    """Measure the shears of a voxel in MNI space, and the error in its width over its length.

    Its height is left free, since the gap between slices is often wrong or unknown.
    """
    sides = np.linalg.inv(affines[:, :3, :3])
    lengths = np.linalg.norm(sides, axis=1, keepdims=True)
    shears = np.sum(sides / lengths * np.roll(sides / lengths, 1, axis=2), axis=1)
    return np.column_stack([shears, np.log(lengths[:, 0, 0] / lengths[:, 0, 1] / aspect)])


def _normal_equations(
    design: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weighted = design * weights
    return (weighted @ design.T).astype(float), (weighted @ values).astype(float)


def _solve(normal: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve normal equations with slight Levenberg-Marquardt damping."""
    damped = normal + np.diag(1e-4 * normal.diagonal() + 1e-6)
    return np.linalg.solve(damped, target).astype(np.float32)


@cache
def _sample_template(resolution: Resolution) -> _Samples:
    """Sample the blurred maps and their gradients in and around the brain."""
    atlas, stride = template(), resolution.stride
    sampled = atlas.outside[::stride, ::stride, ::stride] < resolution.margin
    points = stride * np.argwhere(sampled)
    steps = np.eye(3, dtype=int)
    maps, differences = [], []
    for share in _mixture_maps():
        smooth = ndimage.gaussian_filter(share, resolution.blur / VOXEL_MM, truncate=2.5)
        maps.append(smooth[*points.T])
        differences.append(
            [smooth[*(points + step).T] - smooth[*(points - step).T] for step in steps]
        )
    positions = apply_affine(atlas.affine, points)
    offsets = ((positions - CENTRE) / _BRAIN_RADIUS_MM).T
    return _Samples(
        positions,
        np.vstack([offsets, np.ones(len(positions))], dtype=np.float32),
        atlas.outside[*points.T],
        np.array(maps),
        np.ascontiguousarray(np.swapaxes(differences, 0, 1) / (2 * VOXEL_MM)),
        _neighbouring_pairs(sampled),
    )


def _mixture_maps() -> list[np.ndarray]:
    """Make maps that sum to 1: grey matter, white matter, fluid, and the layers around them."""
    atlas = template()
    within = [(0.5 - (atlas.outside - edge) / VOXEL_MM).clip(0, 1) for edge in _LAYER_STARTS_MM]
    grey, white = atlas.grey * within[0], atlas.white * within[0]
    layers = [outer - inner for inner, outer in pairwise([*within, 1])]
    # Below a line from the brow to the nape lie the face and neck, which have no such layers.
    y, z = VOXEL_MM * np.indices(grey.shape[1:]) + atlas.affine[1:3, 3, None, None]
    vault = ((z - 0.3 * y + 15) / 20 + 0.5).clip(0, 1).astype(np.float32)
    base = [layers[0] * (1 - vault), (1 - within[1]) * (1 - vault)]
    return [grey, white, within[0] - grey - white, *(layer * vault for layer in layers), *base]


def _neighbouring_pairs(sampled: np.ndarray) -> np.ndarray:
    """Pair each True voxel with its True neighbours, by their numbers among the True voxels."""
    numbers = np.where(sampled, sampled.cumsum().reshape(sampled.shape) - 1, -1)
    pairs = np.hstack([[numbers[sampled], np.roll(numbers, 1, axis)[sampled]] for axis in range(3)])
    return pairs[:, pairs[1] >= 0]
