"""Estimate a registered volume's bias field: the smooth gain that tissue types do not explain.

The log gain is a quadratic in space. It is fitted together with the template's grey and white
matter, without which the white matter in the middle of the brain looks like a coil's bright centre.
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

from braincad.preprocessing.resampling import resample
from braincad.preprocessing.template import BIAS_STRIDE, CENTRE, bias_affine, template

# A region whose log intensity is higher, or lower, than expected by more is taken for a lesion.
_BRIGHT_LESION, _DARK_LESION = 0.15, 0.25
_OUTLIER_RESIDUAL = 0.3  # Likewise for a single sample, such as one of fluid.
_RIDGE_PENALTY = 0.001  # Keeps the field flat where a volume that is cut short has no samples.
_MIN_SAMPLES = 500  # With fewer, no field is fitted.
_MIN_TISSUE_SHARE = 0.7  # Of grey and white matter in the template, for a sample to be used.
_MIN_INTENSITY = 0.3  # Darker samples are fluid or air.
_ITERATIONS = 8  # Of reweighted least squares.


def bias_field(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Estimate the gain, which is near 1, on the grid of `bias_affine`.

    Air is 0 in `voxels` and tissue is near 1. `affine` takes MNI millimetres to their indices.
    """
    powers, grey, white = _regressors()
    values = resample(voxels, affine @ bias_affine(), grey.shape)
    tissue = (grey + white > _MIN_TISSUE_SHARE) & (values > _MIN_INTENSITY)
    if tissue.sum() < _MIN_SAMPLES:
        return np.ones_like(values)
    design = np.vstack([powers[:, tissue], grey[tissue], white[tissue], np.ones(tissue.sum())])
    penalty = np.diag([_RIDGE_PENALTY] * len(powers) + [1e-6] * 3) * tissue.sum()
    logs = np.log(values[tissue])
    residuals = logs - np.median(logs)
    for _ in range(_ITERATIONS):
        weighted = design * _robust_weights(residuals, tissue)
        solution = np.linalg.solve(weighted @ design.T + penalty, weighted @ logs)
        residuals = logs - solution @ design
    field = np.tensordot(solution[: len(powers)], powers, axes=1)
    field = field.clip(field[tissue].min(), field[tissue].max()) - field[tissue].mean()
    return np.exp(field, dtype=np.float32)


def correct_bias(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Divide `voxels` by their bias field, and put the brain's median at 1."""
    to_voxels, gain = affine @ bias_affine(), bias_field(voxels, affine)
    _, grey, white = _regressors()
    values = (resample(voxels, to_voxels, gain.shape) / gain)[grey + white > _MIN_TISSUE_SHARE]
    tissue = values[values > _MIN_INTENSITY]
    level = np.median(tissue) if tissue.size else 1
    return voxels * resample(1 / (gain * level), np.linalg.inv(to_voxels), voxels.shape)


def _robust_weights(residuals: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Weight each sample, near 0 in and around a lesion, so that the field does not flatten it."""
    image = np.zeros(tissue.shape)
    image[tissue] = residuals
    regional = ndimage.gaussian_filter(image, 1) / (ndimage.gaussian_filter(1.0 * tissue, 1) + 1e-6)
    abnormal = tissue * np.maximum(regional / _BRIGHT_LESION, -regional / _DARK_LESION)
    nearby = ndimage.grey_dilation(abnormal, footprint=ndimage.generate_binary_structure(3, 1))
    return 1 / (1 + nearby[tissue] ** 6) / (1 + (residuals / _OUTLIER_RESIDUAL) ** 2)


@cache
def _regressors() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample the nine terms of a quadratic, grey matter and white matter on the field's grid."""
    atlas, affine = template(), bias_affine()
    samples = (slice(None, None, BIAS_STRIDE),) * 3
    grey, white = atlas.grey[samples], atlas.white[samples]
    positions = (np.indices(grey.shape).T @ affine[:3, :3].T + affine[:3, 3] - CENTRE).T / 72
    products = [first * second for first, second in combinations_with_replacement(positions, 2)]
    return np.array([*positions, *products]), grey, white
