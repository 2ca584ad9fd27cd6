"""The bias field of an aligned volume: SimpleITK's N4, on the tissue that looks normal."""

import numpy as np
from scipy import ndimage

from braincad.imaging.alignment.template import template
from braincad.imaging.resampling import grid, one_thread, resample

STRIDE = 3  # template voxels between the field's samples
_ITERATIONS = [30]  # one level, so a single cubic patch: finer splines bend around lesions
_ABNORMAL = 0.12  # a region whose log intensity departs by more is left out
_FEWEST = 500  # samples


def bias_field(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The gain, near 1, at every `STRIDE`th voxel of the template.

    Air is 0 in `voxels` and tissue near 1. `affine` takes MNI millimetres to its indices.
    """
    atlas, lattice = template(), (slice(None, None, STRIDE),) * 3
    outside = atlas.outside[lattice]
    values = resample(voxels, affine @ atlas.affine @ grid([STRIDE] * 3, [0] * 3), outside.shape)
    tissue = (atlas.grey[lattice] + atlas.white[lattice] > 0.7) & (values > 0.3)
    if tissue.sum() < _FEWEST:
        return np.ones_like(values)
    normal = tissue & ~_abnormal(values, tissue, atlas.white[lattice])
    logs = _n4(values, normal if normal.sum() >= _FEWEST else tissue)
    # Far from its samples, a spline may run away.
    return np.exp(logs.clip(logs[tissue].min(), logs[tissue].max()) - logs[tissue].mean())


def _abnormal(values: np.ndarray, tissue: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Regions that tissue type and a slope in gain do not explain. N4 would flatten them."""
    design = np.column_stack([np.ones(tissue.sum()), white[tissue], np.argwhere(tissue)])
    logs = np.log(values[tissue])
    misfit = logs - np.median(logs)
    for _ in range(8):
        weights = 1 / (1 + (misfit / _ABNORMAL) ** 2)
        misfit = logs - design @ np.linalg.lstsq(design * weights[:, None], logs * weights)[0]
    departure = np.zeros_like(values)
    departure[tissue] = misfit
    return ndimage.binary_dilation(np.abs(ndimage.gaussian_filter(departure, 1)) > _ABNORMAL)


def _n4(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    with one_thread() as itk:
        image = itk.GetImageFromArray(np.where(mask, values, np.float32(1)))
        n4 = itk.N4BiasFieldCorrectionImageFilter()
        n4.SetMaximumNumberOfIterations(_ITERATIONS)
        n4.SetConvergenceThreshold(0)  # so that like scans stop alike
        n4.Execute(image, itk.GetImageFromArray(mask.astype(np.uint8)))
        return itk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image))
