"""The bias field of an aligned volume: the smooth gain that its tissue types do not explain.

The log gain is a quadratic in space. It is fitted beside the template's grey and white matter,
without which the white matter in the middle of the brain looks like a coil's bright centre.
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

from braincad.imaging.alignment.template import CENTRE, template
from braincad.imaging.resampling import grid, resample

_STRIDE = 3  # template voxels between the field's samples
_BRIGHT, _DARK = 0.15, 0.25  # a region whose log intensity departs by more is taken for a lesion
_STRAY = 0.3  # likewise for one sample, such as of fluid
_STIFFNESS = 0.001  # keeps the field tame where a partial volume has no samples
_FEWEST = 500  # samples
_ROUNDS = 8


def bias_lattice() -> np.ndarray:
    """The affine from a bias field's indices to MNI millimetres."""
    return template().affine @ grid([_STRIDE] * 3, [0, 0, 0])


def bias_field(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The gain, near 1, on the `bias_lattice`.

    Air is 0 in `voxels` and tissue near 1. `affine` takes MNI millimetres to its indices.
    """
    powers, grey, white = _regressors()
    values = resample(voxels, affine @ bias_lattice(), grey.shape)
    tissue = (grey + white > 0.7) & (values > 0.3)
    if tissue.sum() < _FEWEST:
        return np.ones_like(values)
    design = np.vstack([powers[:, tissue], grey[tissue], white[tissue], np.ones(tissue.sum())])
    penalty = np.diag([_STIFFNESS] * len(powers) + [1e-6] * 3) * tissue.sum()
    logs = np.log(values[tissue])
    misfit = logs - np.median(logs)
    for _ in range(_ROUNDS):
        weighted = design * _normality(misfit, tissue)
        solution = np.linalg.solve(weighted @ design.T + penalty, weighted @ logs)
        misfit = logs - solution @ design
    field = np.tensordot(solution[: len(powers)], powers, axes=1)
    field = field.clip(field[tissue].min(), field[tissue].max()) - field[tissue].mean()
    return np.exp(field, dtype=np.float32)


def corrected(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """`voxels` without their bias field, and with the brain's median at 1."""
    places, gain = affine @ bias_lattice(), bias_field(voxels, affine)
    _, grey, white = _regressors()
    values = (resample(voxels, places, gain.shape) / gain)[grey + white > 0.7]
    level = np.median(values[values > 0.3]) if (values > 0.3).any() else 1
    return voxels * resample(1 / (gain * level), np.linalg.inv(places), voxels.shape)


def _normality(misfit: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """A weight for each sample, near 0 in and about a lesion, lest the field flatten it."""
    spread = np.zeros(tissue.shape)
    spread[tissue] = misfit
    regional = ndimage.gaussian_filter(spread, 1) / (
        ndimage.gaussian_filter(1.0 * tissue, 1) + 1e-6
    )
    abnormal = tissue * np.maximum(regional / _BRIGHT, -regional / _DARK)
    near = ndimage.grey_dilation(abnormal, footprint=ndimage.generate_binary_structure(3, 1))
    return 1 / (1 + near[tissue] ** 6) / (1 + (misfit / _STRAY) ** 2)


@cache
def _regressors() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nine terms of a quadratic, and the shares of grey and of white matter."""
    atlas, lattice = template(), bias_lattice()
    grey, white = (each[::_STRIDE, ::_STRIDE, ::_STRIDE] for each in (atlas.grey, atlas.white))
    places = (np.indices(grey.shape).T @ lattice[:3, :3].T + lattice[:3, 3] - CENTRE).T / 72
    products = [first * second for first, second in combinations_with_replacement(places, 2)]
    return np.array([*places, *products]), grey, white
