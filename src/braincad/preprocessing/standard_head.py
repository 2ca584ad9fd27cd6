"""Give a registered T1 head a standard resolution, sharpness, brightness and contrast.

Shading adds a smooth field to the log of the intensities, and a change of gamma scales it. Both
are estimated with a mixture of three tissues and then undone, so heads from different scanners
come to look alike. The field is fitted by expectation-maximisation, after Van Leemput et al.
(IEEE TMI 18(10), 1999).
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.registration import VOXEL_MM, template
from braincad.preprocessing.resampling import along_axes, finer, grid, resample

_MAX_TILT_DEGREES = 35  # A head that lies more obliquely in its grid is turned upright.
_STEP_TOLERANCE = 0.11  # Blocks of whole voxels are used if their size is this near the standard.
_MARGIN_MM = 8  # Kept around the template's brain.
_SIDE_MULTIPLE = 4  # The network halves the grid twice.

# A head that is less sharp than this, as after an earlier resampling, is sharpened to it. Blur
# would otherwise read as larger ventricles. The training heads lie between 0.88 and 1.03.
_MIN_SHARPNESS = 0.87
_MAX_SHARPENING = 0.3  # The weight of each neighbour. More would mostly raise the noise.
_SHARPNESS_DEPTH_MM = 8  # It is measured only this far inside the brain.

_DEGREE = 6  # Of the log gain. A quadratic leaves much of a multi-channel coil's shading.
_ITERATIONS = 24
_RIDGE_PENALTY = 5e-5
_PRIOR_FLOOR = 0.05  # An affine leaves any tissue possible anywhere.
_FLUID_SHARE = 0.15  # So many of the darkest voxels start as fluid.
_OUTLIER_DENSITY = 0.003  # Of vessels, fat and lesions, among the log intensities.
_MIN_SIGNAL = 0.02  # Times the brain's median. Darker voxels were stripped or cut away.
_GREY_LEVEL = 0.68  # Of grey matter in the standard head, where white matter is 1.
_GAMMA_RANGE = (0.4, 5.0)
_MAX_LEVEL = 2.0


@dataclass(frozen=True, eq=False)
class StandardHead:
    """A box around the brain, with voxels of about 2 mm whose axes point right, forwards and up."""

    voxels: np.ndarray  # Air is 0, grey matter 0.68 and white matter 1.
    to_scan: np.ndarray  # From its indices to those of the scan.
    to_mni: np.ndarray  # From its indices to MNI millimetres.
    gain: np.ndarray  # The shading that was removed, times the brightness of white matter.
    grey_ratio: float  # The brightness of grey matter over that of white, as it was in the scan.
    gamma: float  # The power to which the intensities were raised.

    @classmethod
    def of(cls, scan: PreprocessedScan, contrast: int = 0) -> "StandardHead":
        """Standardise one contrast of a volume that could be registered."""
        assert scan.in_mni
        stack, head = scan.in_mni.contrasts[contrast]
        from_mni, to_voxels = scan.in_mni.registration.affine, stack_to_voxels(scan.scan)
        to_stack, shape = _standard_grid(from_mni, scan.scan.affine @ to_voxels)
        voxels = _block_means(stack.T - head.background, to_stack, shape).clip(min=0)
        to_mni = np.linalg.solve(from_mni, to_stack)
        voxels = _sharpened(voxels, to_mni)
        gain, grey_ratio = _fit_tissues(voxels, to_mni)
        gamma = np.clip(np.log(_GREY_LEVEL) / min(np.log(grey_ratio), -1e-3), *_GAMMA_RANGE)
        voxels = np.minimum((voxels / gain) ** np.float32(gamma), _MAX_LEVEL, order="C")
        return cls(voxels, to_voxels @ to_stack, to_mni, gain, grey_ratio, float(gamma))


def _standard_grid(from_mni: np.ndarray, to_world: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Choose the standard head's grid: its affine to the indices of a stack, and its shape.

    It follows the stack's own axes where it can, since interpolation blurs thin structures.
    """
    spacing = np.linalg.norm(to_world[:3, :3], axis=0)
    left, _, right = np.linalg.svd((to_world @ from_mni)[:3, :3])
    upright = left @ right  # The directions of the head's axes in the world.
    signs = np.array([-1, -1, 1])  # A stack's axes point left, back and up.
    cosines = np.sum(upright * to_world[:3, :3] / spacing * signs, axis=0)
    if cosines.min() > np.cos(np.radians(_MAX_TILT_DEGREES)):
        steps = VOXEL_MM / spacing
        steps = np.where(np.abs(steps.round() / steps - 1) < _STEP_TOLERANCE, steps.round(), steps)
        axes = grid(signs * steps, (steps - 1) / 2)
    else:
        axes = np.eye(4)
        axes[:3, :3] = np.linalg.solve(to_world[:3, :3], upright * VOXEL_MM)
    atlas = template()
    to_axes = np.linalg.solve(axes, from_mni @ atlas.affine)
    shell = np.argwhere(np.abs(atlas.outside - _MARGIN_MM) < 1) @ to_axes[:3, :3].T + to_axes[:3, 3]
    low, high = shell.min(axis=0), shell.max(axis=0)
    shape = _SIDE_MULTIPLE * np.ceil((high - low) / _SIDE_MULTIPLE)
    return axes @ grid([1, 1, 1], np.round((low + high - shape + 1) / 2)), [*map(int, shape)]


def _block_means(voxels: np.ndarray, affine: np.ndarray, shape: list[int]) -> np.ndarray:
    """Resample as `resample` does, but average over each new voxel where the old ones are finer."""
    factors = np.ceil(np.linalg.norm(affine[:3, :3], axis=0) - 0.2).clip(1, 3).astype(int)
    fine = resample(voxels, affine @ finer(factors), factors * shape)
    total = np.zeros(shape, np.float32)
    for corner in np.ndindex(*factors):
        total += fine[
            tuple(slice(start, None, n) for start, n in zip(corner, factors, strict=True))
        ]
    return total / int(factors.prod())


def _sharpened(voxels: np.ndarray, to_mni: np.ndarray) -> np.ndarray:
    """Apply the weakest unsharp mask that brings a head to `_MIN_SHARPNESS`."""
    from scipy import ndimage

    atlas = template()
    depth = resample(-atlas.outside, np.linalg.solve(atlas.affine, to_mni), voxels.shape)
    inside = depth > _SHARPNESS_DEPTH_MM

    def sharpen(weight: float) -> np.ndarray:
        result = voxels
        for axis in range(3):
            result = ndimage.convolve1d(result, [-weight, 1 + 2 * weight, -weight], axis)
        return np.where(voxels > 0, result.clip(min=0), 0)

    if _sharpness(voxels, inside) >= _MIN_SHARPNESS:
        return voxels
    weights = np.linspace(0, _MAX_SHARPENING, 5)
    reached = [_sharpness(sharpen(weight), inside) for weight in weights]
    return sharpen(float(np.interp(_MIN_SHARPNESS, reached, weights)))


def _sharpness(voxels: np.ndarray, inside: np.ndarray) -> float:
    """Divide the second differences by the first, which neither shading nor gamma changes much."""
    first = second = 0.0
    for axis in range(3):
        before, after = (np.roll(voxels, shift, axis)[inside] for shift in (1, -1))
        first += np.abs(after - before).sum()
        second += np.abs(before + after - 2 * voxels[inside]).sum()
    return float(second / (first or 1))


def _fit_tissues(voxels: np.ndarray, to_mni: np.ndarray) -> tuple[np.ndarray, float]:
    """Estimate white matter's brightness at each voxel, and grey matter's relative to it."""
    atlas, values = template(), voxels[::2, ::2, ::2]
    to_atlas = np.linalg.solve(atlas.affine, to_mni @ grid([2, 2, 2], [0, 0, 0]))
    grey, white, depth = (
        resample(each, to_atlas, values.shape) for each in (atlas.grey, atlas.white, -atlas.outside)
    )
    brain = (depth > 1) & (values > 0)
    brain &= values > _MIN_SIGNAL * np.median(values[brain])
    logs = np.log(values[brain], dtype=float)
    priors = np.array([(1 - grey - white).clip(0)[brain], grey[brain], white[brain]]) + _PRIOR_FLOOR

    bases = [np.polynomial.legendre.legvander(np.linspace(-1, 1, n), _DEGREE) for n in voxels.shape]
    terms = np.array([each for each in product(range(_DEGREE + 1), repeat=3) if sum(each)])
    terms = terms[terms.sum(axis=1) <= _DEGREE]
    x, y, z = (bases[axis][2 * at][:, terms[:, axis]] for axis, at in enumerate(np.nonzero(brain)))
    design = (x * y * z).astype(np.float32)
    design_means = design.mean(axis=0)
    design -= design_means

    field = np.zeros_like(logs)
    posteriors = priors**4 / np.sum(priors**4, axis=0)
    # Large ventricles lie where the template has white matter, and would mislead the first steps.
    posteriors[:, logs < np.quantile(logs, _FLUID_SHARE)] = [[1], [0], [0]]
    for _ in range(_ITERATIONS):
        shares = posteriors / posteriors.sum(axis=1, keepdims=True)
        means = (shares @ (logs - field))[:, np.newaxis]
        variances = np.sum(shares * (logs - field - means) ** 2, axis=1, keepdims=True) + 1e-5
        precisions = posteriors / variances
        weighted = design * np.sqrt(precisions.sum(axis=0), dtype=np.float32)[:, np.newaxis]
        normal = weighted.T @ weighted + _RIDGE_PENALTY * precisions.sum() * np.eye(len(terms))
        target = np.sum(precisions * (logs - means), axis=0, dtype=np.float32) @ design
        solution = np.linalg.solve(normal, target).astype(np.float32)
        field = design @ solution
        densities = priors * np.exp(-0.5 * (logs - field - means) ** 2 / variances) / variances**0.5
        posteriors = densities / (densities.sum(axis=0) + _OUTLIER_DENSITY) + 1e-12

    coefficients = np.zeros((_DEGREE + 1,) * 3)
    coefficients[*terms.T] = solution
    whole = along_axes(bases, coefficients) - design_means @ solution
    _, grey_level, white_level = means[:, 0]
    gain = np.exp(whole.clip(field.min(), field.max()) + white_level, dtype=np.float32)
    return gain, float(np.exp(grey_level - white_level))
