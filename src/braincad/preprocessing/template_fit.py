"""Fit the template to a volume of any contrast, from one start and at one resolution.

The volume is modelled as a mixture of maps (grey matter, white matter, fluid, and layers around
the brain) under a smooth gain. A Gauss-Newton step is one weighted regression on those maps and on
their derivatives by the affine's 12 parameters. The maps' brightness is thus learned from the scan,
and what they cannot explain, such as a tumour, loses its weight.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from nibabel.affines import apply_affine

from braincad.preprocessing.registration import CENTRE, VOXEL_MM, template
from braincad.preprocessing.resampling import along_axes, blurring

_BRAIN_RADIUS_MM = 60.0  # In this unit, all 12 parameters move the brain about equally far.
_LAYER_STARTS_MM = (0, 5, 10)  # From the brain: roughly the skull, the marrow and the scalp.
_INTERIOR_MM = -4.0  # Deeper than this, the brain's surface does not help a match.
_MIN_SIGNAL = 0.15  # Times typical tissue. Even fluid is brighter.
_MAX_BLUR_VOXELS = 6.0  # Bounds the cost when a starting affine is far off.
_BLUR_REACH = 2.5  # Standard deviations.
_MAX_STEP_MM = 15.0  # Keeps the affine invertible.
_TOLERANCE_MM = 0.03  # A shorter step ends the fit.
_EFFECTIVE_SAMPLES = 300  # What a brain's samples are worth against the prior on its shape.
_DISTORTION_SD = 0.05  # How much each measure of `_distortion` varies between heads.
_DIFFERENCE_STEP = 0.01  # For the numerical derivatives of `_distortion`.
_GAIN, _MAPS = slice(12, 18), slice(18, 26)  # The regressors that follow the affine's 12.
_CORNERS = np.array(list(np.ndindex(2, 2, 2)))  # Of a voxel.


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
class Samples:
    """The points at which the template is compared with a volume."""

    positions: np.ndarray  # (4, samples): MNI millimetres, and a row of ones.
    offsets: np.ndarray  # (4, samples): from the brain's centre in radii, and a row of ones.
    powers: np.ndarray  # (6, samples): the offsets and their squares, of which the gain is made.
    outside: np.ndarray  # (samples,), in millimetres from the brain's surface.
    maps: np.ndarray  # (maps, samples).
    gradients: np.ndarray  # (3, maps, samples), per millimetre.
    pairs: np.ndarray  # (2, pairs), the indices of neighbouring samples.
    # The differences within each pair, shaped (3 + maps, pairs): of three confounds, and then of
    # the maps that the brain's interior, or the whole of the samples, is compared with.
    interior_edges: np.ndarray
    all_edges: np.ndarray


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
        self._voxels = along_axes(blurring(voxels.shape, sigmas, _BLUR_REACH), voxels)
        self._samples = sample_template(resolution)
        self._aspect = aspect
        # Each step's weighted regressors and, last, its values. Allocating them anew is slow.
        self._rows = np.empty((_MAPS.stop + 1, len(self._samples.outside)), np.float32)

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
        samples, outside = self._samples, self._samples.outside
        return AffineFit(
            affine,
            self._edge_correlation(
                values, visible * (outside < _INTERIOR_MM), samples.interior_edges
            ),
            self._edge_correlation(values, visible, samples.all_edges),
            float(visible[outside < 0].mean()),
        )

    def _step(
        self, affine: np.ndarray, robust_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve for the next update in millimetres, and reweight the samples by their residuals."""
        samples, rows = self._samples, self._rows
        values, visible = self._interpolate(affine)
        weights = robust_weights * visible
        roots = np.sqrt(weights)
        np.multiply(samples.maps, roots, out=rows[_MAPS])
        np.multiply(values, roots, out=rows[-1])
        brightness = _solve(*_normal_equations(rows[_MAPS.start :]))
        model, slopes = brightness @ samples.maps, -brightness @ samples.gradients
        np.multiply((slopes * roots)[:, None], samples.offsets, out=rows[:12].reshape(3, 4, -1))
        np.multiply(model * roots, samples.powers, out=rows[_GAIN])
        normal, target = _normal_equations(rows)

        # A prior keeps the affine from shearing or stretching more than heads differ.
        distortion = _distortion(affine @ _PERTURBATIONS, self._aspect)
        jacobian = (distortion[1:] - distortion[0]) / _DIFFERENCE_STEP
        prior_weight = (values - model) ** 2 @ weights / _EFFECTIVE_SAMPLES / _DISTORTION_SD**2
        normal[:12, :12] += prior_weight * jacobian @ jacobian.T
        target[:12] -= prior_weight * jacobian @ distortion[0]

        solution = _solve(normal, target)
        moved = (solution[:12].reshape(3, 4) @ samples.offsets * slopes).sum(axis=0)
        shaded = model * (solution[_GAIN] @ samples.powers)
        residuals = np.abs(values - moved - shaded - solution[_MAPS] @ samples.maps)
        typical = residuals @ weights / (weights.sum() + 1e-6) + 1e-6
        return solution[:12], 1 / (1 + (residuals / (2.5 * typical)) ** 2)

    def _interpolate(self, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Read the volume at each sample, with a weight that fades to 0 at the volume's edge."""
        indices = affine[:3].astype(np.float32) @ self._samples.positions
        last = np.array(self._voxels.shape, np.float32)[:, None] - 1
        visible = (np.minimum(indices, last - indices).min(axis=0) + 0.5).clip(0, 1)
        values = _trilinear(self._voxels, indices.clip(0, last))
        # Where the brain gives no signal at all, it was cut from the file.
        has_signal = (values / _MIN_SIGNAL).clip(0, 1) ** 2
        visible *= np.where(self._samples.outside < _INTERIOR_MM, has_signal, 1)
        return values, visible

    def _edge_correlation(
        self, values: np.ndarray, visible: np.ndarray, design: np.ndarray
    ) -> float:
        """Correlate differences between neighbours with those in `design`, given its confounds.

        Differences are blind to a bias field and, once they are capped, nearly so to a tumour.
        """
        first, second = self._samples.pairs
        weights, edges = visible[first] * visible[second], values[first] - values[second]
        edges = np.tanh(edges / (3 * np.abs(edges) @ weights / (weights.sum() + 1e-6) + 0.01))
        normal, target = _normal_equations(np.vstack([design, edges]) * np.sqrt(weights))
        given = slice(3)
        confounded = _solve(normal[given, given], target[given]) @ target[given]
        explained = _solve(normal, target) @ target - confounded
        return float(np.sqrt(max(explained, 0) / (edges**2 @ weights - confounded + 1)))


def _trilinear(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Interpolate at `indices`, which are shaped (3, samples) and lie within the volume.

    This is four times as fast as `ndimage.map_coordinates`, and waits for no compiler.
    """
    lower = np.floor(indices)
    strides = np.array([voxels[0].size, voxels.shape[2], 1], float)
    first = (strides @ lower).astype(np.intp)
    values = np.empty((8, len(first)), np.float32)
    for row, corner in zip(values, (_CORNERS @ strides).astype(int), strict=True):
        voxels.ravel()[corner:].take(first, out=row, mode="clip")  # Beyond the edge, no weight.
    for fraction in indices - lower:
        values, far = values.reshape(2, -1, len(first))
        far -= values
        far *= fraction
        values += far
    return values[0]


def _as_affine(update: np.ndarray) -> np.ndarray:
    """Turn 12 parameters, in millimetres at the brain's surface, into an affine of MNI space."""
    parameters = update.reshape(3, 4).astype(float)
    linear, shift = parameters[:, :3], parameters[:, 3]
    affine = np.eye(4)
    affine[:3, :3] += linear / _BRAIN_RADIUS_MM
    affine[:3, 3] = shift - linear @ CENTRE / _BRAIN_RADIUS_MM
    return affine


# The identity, and then a small change in each parameter.
_PERTURBATIONS = np.array([np.eye(4), *map(_as_affine, _DIFFERENCE_STEP * np.eye(12))])


def _distortion(affines: np.ndarray, aspect: float) -> np.ndarray:
    """Measure the shears of a voxel in MNI space, and the error in its width over its length.

    Its height is left free, since the gap between slices is often wrong or unknown.
    """
    sides = np.linalg.inv(affines[:, :3, :3])
    lengths = np.linalg.norm(sides, axis=1, keepdims=True)
    directions = sides / lengths
    shears = (directions * directions[:, :, [2, 0, 1]]).sum(axis=1)
    return np.column_stack([shears, np.log(lengths[:, 0, 0] / lengths[:, 0, 1] / aspect)])


def _normal_equations(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set up the regression of the last of some weighted rows on the others."""
    products = (rows @ rows.T).astype(float)
    return products[:-1, :-1], products[:-1, -1]


def _solve(normal: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve normal equations with slight Levenberg-Marquardt damping."""
    damped = normal + np.diag(1e-4 * normal.diagonal() + 1e-6)
    return np.linalg.solve(damped, target).astype(np.float32)


@cache
def sample_template(resolution: Resolution) -> Samples:
    """Sample the blurred maps and their gradients in and around the brain."""
    atlas, stride = template(), resolution.stride
    sampled = atlas.outside[::stride, ::stride, ::stride] < resolution.margin
    points = stride * np.argwhere(sampled)
    blurs = blurring(atlas.outside.shape, [resolution.blur / VOXEL_MM] * 3, _BLUR_REACH)
    # Each filter is computed only on the samples' grid.
    smooth = [blur[::stride] for blur in blurs]
    slopes = [np.gradient(blur, VOXEL_MM, axis=0)[::stride] for blur in blurs]
    filters = [smooth, *([*smooth[:axis], slopes[axis], *smooth[axis + 1 :]] for axis in range(3))]
    shares = _mixture_maps()
    filtered = np.array(
        [[along_axes(each, share)[sampled] for share in shares] for each in filters]
    )
    maps, outside = filtered[0], atlas.outside[*points.T]
    positions, ones = apply_affine(atlas.affine, points), np.ones(len(points))
    offsets = np.vstack([(positions - CENTRE).T / _BRAIN_RADIUS_MM, ones], dtype=np.float32)
    # Any round object changes with the depth below its surface, so that is regressed out.
    depths = np.exp(np.minimum(outside, 0) / np.array([[2], [5], [12]], np.float32))
    first, second = pairs = _neighbouring_pairs(sampled)
    interior, everything = np.vstack([depths, maps[:3]]), np.vstack([offsets[:3], maps])
    return Samples(
        np.vstack([positions.T, ones], dtype=np.float32),
        offsets,
        np.vstack([offsets[:3], offsets[:3] ** 2]),
        outside,
        maps,
        filtered[1:],
        pairs,
        interior.take(first, axis=1) - interior.take(second, axis=1),
        everything.take(first, axis=1) - everything.take(second, axis=1),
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
