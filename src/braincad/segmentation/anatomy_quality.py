"""The checks that withhold a scan's volumes. Each gives the reason as a phrase, or None.

The network labels whatever it is given, so only these keep a wrong number from a user. They
compare the voxels with the atlas, and trust neither a file's name nor the network.
"""

from functools import cache

import numpy as np

from braincad.preprocessing.filters import local_mean
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.registration import RegistrationStatus
from braincad.preprocessing.resampling import resample
from braincad.preprocessing.standard_head import StandardHead
from braincad.segmentation.anatomy_atlas import ATLAS_AFFINE, ATLAS_SHAPE, atlas
from braincad.segmentation.anatomy_structures import KINDS, TOTALS, VENTRICLES

_MIN_COVERAGE = 0.8  # A registration that covers less needs no closer look.
_MIN_HEAD_SIZE, _MAX_HEAD_SIZE = 0.45, 1.4  # In volumes of the template, which is a large head.
_MAX_MISSING = 0.004  # Of the brain. So much is a twentieth of the cerebellum.

# Grey matter's brightness over white matter's. Between these two lie T1 heads with a low gamma
# and FLAIR, which is told by how little the tissues differ beside their distance from fluid.
_SURELY_T1, _NEVER_T1 = 0.88, 0.96
_MIN_TISSUE_CONTRAST = 0.135

# A lesion is a region that is unlike the atlas, in units of white matter's brightness. Atrophy is
# too, so a region must differ further unless it is also unlike the other side of the brain.
_LESION_SIGMA = 2.7  # In the atlas's voxels.
_ONE_SIDED, _TWO_SIDED = 0.24, 0.32
# Ageing only darkens a brain, and the bias field hides part of a bright mass.
_BRIGHT_WEIGHT = 1.45
_MAX_LESION_ML = 12
_VENTRICLE_REACH_MM, _FLUID_LEVEL = 20, 0.4  # Fluid so near the atlas's ventricles may be theirs.


def unusable_scan(scan: PreprocessedScan) -> str | None:
    """Check what needs only the scan's geometry and its registration."""
    if scan.scan.is_picture:
        return "a slice: only a whole volume can be measured"
    if not scan.scan.in_mm:
        return "unknown voxel size: pass --spacing"
    found = scan.registration
    assert found is not None
    if found.status is RegistrationStatus.TURNED:
        return f"failed registration: {found.status.problem}; pass --orientation"
    if found.coverage < _MIN_COVERAGE:
        bound = "at least" if found.failed else "about"
        return f"partial brain: {bound} {1 - found.coverage:.0%} is missing"
    if found.failed:
        return f"failed registration: {found.status.problem}"
    size = abs(np.linalg.det(found.affine[:3, :3])) * scan.scan.grid.voxel_size
    if not _MIN_HEAD_SIZE < size < _MAX_HEAD_SIZE:
        return f"impossible size: {size:.0%} of the template's; correct the header's voxel size"
    return None


def unusable_head(head: StandardHead) -> str | None:
    """Check that a registered head is a whole T1-weighted brain without a large lesion."""
    voxels = _on_atlas(head.voxels, head)
    if (missing := _missing_share(voxels)) > 1 - _MIN_COVERAGE:
        return _partial(missing)
    if not _is_t1(head, voxels):
        return "another contrast: grey and white matter do not look T1-weighted"
    if missing > _MAX_MISSING:
        return _partial(missing)
    lesion = _lesion(voxels)
    if lesion.sum() * np.linalg.det(ATLAS_AFFINE) / 1000 > _MAX_LESION_ML:
        points = np.argwhere(lesion) @ ATLAS_AFFINE[:3, :3].T + ATLAS_AFFINE[:3, 3]
        return f"large lesion: in or near the {next(iter(atlas().regions_of(points)))}"
    return None


def is_stripped(head: StandardHead) -> bool:
    """Tell whether the skull above the brain's base is blank."""
    skull = (atlas().outside > 4) & (atlas().outside < 9)
    skull[:, :, : ATLAS_SHAPE[2] // 2] = False
    return bool(np.mean(_on_atlas(head.voxels, head)[skull] < 0.01) > 0.7)


def _on_atlas(values: np.ndarray, head: StandardHead) -> np.ndarray:
    return resample(values, np.linalg.solve(head.to_mni, ATLAS_AFFINE), ATLAS_SHAPE)


def _partial(missing: float) -> str:
    return f"partial brain: about {max(missing, 0.01):.0%} is missing"


def _missing_share(voxels: np.ndarray) -> float:
    """Measure the share of the brain that lies beyond the scan, or was blanked from outside."""
    from scipy import ndimage

    # The opening spares sulci that were stripped, and the filling any fluid that is black.
    blank = ndimage.maximum_filter(ndimage.minimum_filter(voxels == 0, 3), 3)
    blank = ~ndimage.binary_fill_holes(~blank)
    brain = atlas().share_of(TOTALS["brain"])
    return float(np.mean(blank[(brain > 0.5) & (atlas().outside < -4)]))


def _is_t1(head: StandardHead, voxels: np.ndarray) -> bool:
    """Tell whether fluid is darker than grey matter, and that clearly darker than white."""
    ventricles = voxels[(atlas().share_of(VENTRICLES) > 0.5) & (voxels > 0)]
    fluid_ratio = np.percentile(ventricles, 25) ** (1 / head.gamma) if ventricles.size else 1e-3
    if head.grey_ratio > _NEVER_T1 or fluid_ratio > head.grey_ratio:
        return False
    contrast = np.log(head.grey_ratio) / np.log(fluid_ratio)  # No gamma changes this.
    return bool(head.grey_ratio < _SURELY_T1 or contrast > _MIN_TISSUE_CONTRAST)


def _lesion(voxels: np.ndarray) -> np.ndarray:
    """Mark the largest region that is much darker or brighter than the atlas expects."""
    from scipy import ndimage

    inside, near_ventricles = _lesion_masks()
    shares = atlas().shares[inside].astype(np.float32)
    brightness = np.linalg.lstsq(shares[::7], voxels[inside][::7])[0]  # Of each kind.
    residuals = np.zeros_like(voxels)
    residuals[inside] = voxels[inside] - shares @ brightness
    sigmas = np.full(3, _LESION_SIGMA)
    smooth = local_mean(residuals, sigmas)
    one_sided = np.minimum(np.abs(smooth), np.abs(smooth - smooth[::-1]))
    two_sided = local_mean(residuals * ~(near_ventricles & (voxels < _FLUID_LEVEL)), sigmas)
    scores = np.maximum(one_sided / _ONE_SIDED, np.abs(two_sided) / _TWO_SIDED)
    parts, _ = ndimage.label(np.where(smooth > 0, _BRIGHT_WEIGHT, 1) * scores > 1)
    sizes = np.bincount(parts.ravel(), minlength=2)
    return parts == 1 + sizes[1:].argmax()


@cache
def _lesion_masks() -> tuple[np.ndarray, np.ndarray]:
    """Mark where lesions are looked for, and how far large ventricles may reach."""
    from scipy import ndimage

    distances = ndimage.distance_transform_edt(atlas().share_of(VENTRICLES) < 0.3)
    return atlas().share_of(KINDS[2:]) > 0.8, ATLAS_AFFINE[0, 0] * distances < _VENTRICLE_REACH_MM
