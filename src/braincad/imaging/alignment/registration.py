"""Fit the template to a volume of any contrast, by Gauss-Newton steps.

The volume is modelled as a mixture of maps (grey matter, white matter, fluid, and layers about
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

from braincad.imaging.alignment.template import CENTRE, VOXEL_MM, template

_RADIUS = 60.0  # mm; in this unit, all 12 parameters move the brain about equally
_LAYERS = (0, 5, 10)  # mm from the brain at which each begins: about skull, marrow and scalp
_INNER = -4.0  # mm; deeper than this, the brain's outline does not help a match
_SILENT = 0.15  # of the tissue level
_WIDEST_BLUR = 6.0  # voxels
_LONGEST_MOVE = 15.0  # mm in one step, which keeps the affine invertible
_SETTLED = 0.03  # mm
_INDEPENDENT = 300  # samples that a brain is worth, when weighed against the usual shape
_USUAL = 0.05  # spread between heads of each measure of `_distortion`


@dataclass(frozen=True)
class Level:
    blur: float  # mm, as a standard deviation
    stride: int  # template voxels between samples
    reach: float = 14.0  # mm from the brain, of the farthest samples


@dataclass(frozen=True, eq=False)
class Fit:
    affine: np.ndarray  # from MNI millimetres to the volume's voxels
    match: float  # correlation of the edges inside the brain with the template's
    outline: float  # likewise, with the brain's surface and the layers about it
    coverage: float  # the share of the brain that lies in the volume


@dataclass(frozen=True, eq=False)
class _Samples:
    places: np.ndarray  # (samples, 3) in MNI space
    offsets: np.ndarray  # (4, samples): from the centre in radii, and 1
    outside: np.ndarray  # (samples,), mm from the brain
    maps: np.ndarray  # (maps, samples)
    slopes: np.ndarray  # (3, maps, samples), per mm
    pairs: np.ndarray  # (2, pairs) of neighbouring samples


class Registration:
    """One volume, with air at 0 and tissue near 1, blurred for one level.

    `near` is a rough affine, which tells the voxels' size; `aspect` is their width over length.
    """

    def __init__(self, voxels: np.ndarray, near: np.ndarray, level: Level, *, aspect: float):
        sigmas = np.minimum(level.blur * np.linalg.norm(near[:3, :3], axis=1), _WIDEST_BLUR)
        self._voxels = ndimage.gaussian_filter(voxels, sigmas, truncate=2.5)
        self._samples = _samples(level)
        self._aspect = aspect

    def refine(self, affine: np.ndarray, steps: int) -> Fit:
        trust = np.ones_like(self._samples.outside)
        for _ in range(steps):
            move, trust = self._step(affine, trust)
            length = float(np.linalg.norm(move))
            affine = affine @ _motion(move / max(1, length / _LONGEST_MOVE))
            if length < _SETTLED:
                break
        values, seen = self._read(affine)
        maps, offsets, outside = self._samples.maps, self._samples.offsets, self._samples.outside
        # Any round thing changes with the depth below its surface, so that earns no credit.
        depths = np.exp(np.minimum(outside, 0) / np.array([[2], [5], [12]], np.float32))
        return Fit(
            affine,
            self._edge_correlation(values, seen * (outside < _INNER), maps[:3], depths),
            self._edge_correlation(values, seen, maps, offsets[:3]),
            float(seen[outside < 0].mean()),
        )

    def _step(self, affine: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next move in mm, and how far each sample is then to be trusted."""
        maps, offsets = self._samples.maps, self._samples.offsets
        values, seen = self._read(affine)
        weights = trust * seen
        brightness = _solve(*_normal_equations(maps, values, weights))
        model, slopes = brightness @ maps, brightness @ self._samples.slopes
        motions = (slopes[:, None] * -offsets).reshape(12, -1)
        design = np.vstack([motions, maps, model * offsets[:3], model * offsets[:3] ** 2])
        normal, target = _normal_equations(design, values, weights)

        distortion = _distortion(affine @ _NUDGES, self._aspect)
        change = (distortion[1:] - distortion[0]) / _NUDGE
        stiffness = (values - model) ** 2 @ weights / _INDEPENDENT / _USUAL**2
        normal[:12, :12] += stiffness * change @ change.T
        target[:12] -= stiffness * change @ distortion[0]

        solution = _solve(normal, target)
        misfit = np.abs(values - solution @ design)
        typical = misfit @ weights / (weights.sum() + 1e-6) + 1e-6
        return solution[:12], 1 / (1 + (misfit / (2.5 * typical)) ** 2)

    def _read(self, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value at each sample, and its weight, which fades at the volume's edge."""
        places = affine[:3, :3] @ self._samples.places.T + affine[:3, 3:]
        room = np.minimum(places + 0.5, np.reshape(self._voxels.shape, (3, 1)) - 0.5 - places)
        seen = room.min(axis=0).clip(0, 1).astype(np.float32)
        values = ndimage.map_coordinates(self._voxels, places, order=1, mode="nearest")
        # Even fluid gives some signal. Where the brain gives none, it was cut from the file.
        seen *= np.where(self._samples.outside < _INNER, (values / _SILENT).clip(0, 1) ** 2, 1)
        return values, seen

    def _edge_correlation(
        self, values: np.ndarray, seen: np.ndarray, maps: np.ndarray, given: np.ndarray
    ) -> float:
        """The partial correlation of differences between neighbours with those of `maps`.

        Differences are blind to a bias field, and once capped, nearly so to a tumour.
        """
        here, there = self._samples.pairs
        weights, edges = seen[here] * seen[there], values[here] - values[there]
        edges = np.tanh(edges / (3 * np.abs(edges) @ weights / (weights.sum() + 1e-6) + 0.01))
        design = np.vstack([given, maps])
        normal, target = _normal_equations(design[:, here] - design[:, there], edges, weights)
        known = slice(len(given))
        trivial = _solve(normal[known, known], target[known]) @ target[known]
        gain = _solve(normal, target) @ target - trivial
        return float(np.sqrt(max(gain, 0) / (edges**2 @ weights - trivial + 1)))


def _motion(move: np.ndarray) -> np.ndarray:
    linear, shift = np.split(move.reshape(3, 4).astype(float), [3], axis=1)
    motion = np.eye(4)
    motion[:3, :3] += linear / _RADIUS
    motion[:3, 3] = shift[:, 0] - linear @ CENTRE / _RADIUS
    return motion


_NUDGE = 0.01
_NUDGES = np.array([np.eye(4), *map(_motion, _NUDGE * np.eye(12))])


def _distortion(affines: np.ndarray, aspect: float) -> np.ndarray:
    """The shears of a voxel in MNI space, and the error in its width over its length.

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
    damped = normal + np.diag(1e-4 * normal.diagonal() + 1e-6)
    return np.linalg.solve(damped, target).astype(np.float32)


@cache
def _samples(level: Level) -> _Samples:
    atlas = template()
    near = atlas.outside[:: level.stride, :: level.stride, :: level.stride] < level.reach
    points = level.stride * np.argwhere(near)
    maps, slopes = [], []
    for share in _maps():
        smooth = ndimage.gaussian_filter(share, level.blur / VOXEL_MM, truncate=2.5)
        maps.append(smooth[*points.T])
        steps = np.eye(3, dtype=int)
        slopes.append([smooth[*(points + step).T] - smooth[*(points - step).T] for step in steps])
    places = apply_affine(atlas.affine, points)
    return _Samples(
        places,
        np.vstack([((places - CENTRE) / _RADIUS).T, np.ones(len(places))], dtype=np.float32),
        atlas.outside[*points.T],
        np.array(maps),
        np.ascontiguousarray(np.swapaxes(slopes, 0, 1) / (2 * VOXEL_MM)),
        _neighbours(near),
    )


def _maps() -> list[np.ndarray]:
    """Shares that sum to 1. The first three are the brain's."""
    atlas = template()
    within = [(0.5 - (atlas.outside - edge) / VOXEL_MM).clip(0, 1) for edge in _LAYERS]
    grey, white = atlas.grey * within[0], atlas.white * within[0]
    layers = [outer - inner for inner, outer in pairwise([*within, 1])]
    # Below a line from the brow to the nape lie the face and neck, which have no such layers.
    y, z = VOXEL_MM * np.indices(grey.shape[1:]) + atlas.affine[1:3, 3, None, None]
    vault = ((z - 0.3 * y + 15) / 20 + 0.5).clip(0, 1).astype(np.float32)
    base = [layers[0] * (1 - vault), (1 - within[1]) * (1 - vault)]
    return [grey, white, within[0] - grey - white, *(layer * vault for layer in layers), *base]


def _neighbours(near: np.ndarray) -> np.ndarray:
    numbers = np.where(near, near.cumsum().reshape(near.shape) - 1, -1)
    pairs = np.hstack([[numbers[near], np.roll(numbers, 1, axis)[near]] for axis in range(3)])
    return pairs[:, pairs[1] >= 0]
