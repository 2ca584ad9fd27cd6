"""What a registration to MNI space is made of: the template, an affine and a bias field.

The template is the MNI152 2009a that nilearn bundles, resampled to 2 mm. `template_search` finds
the affine. It is slow to import, so it loads only when a volume needs it.
"""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache
from importlib import metadata
from itertools import combinations_with_replacement, product
from typing import Any, Self

import numpy as np

from braincad.preprocessing.resampling import along_axes, blurring, grid, resample
from braincad.runtime.cache import Arrays, Cache

# Raise it whenever a volume that was registered correctly would get another affine or bias field,
# and keep the old behaviour for the saved models that name the old version. If only failures are
# mended, raise `_READER_VERSION` in io/source.py instead, which renews the cache alone.
REGISTRATION_VERSION = 8
FULL_SEARCH_VERSION = 7  # That of release 0.2.0 tries every start. Later ones stop at a leader.
SLAB_MM = 5  # The thickness of a registered volume's standard slices.

VOXEL_MM = 2.0
CENTRE = np.array([0.0, -20.0, 12.0])  # Of the brain, in MNI millimetres.
_BIAS_STRIDE = 3  # Template voxels between the samples of a bias field.
_ORIGIN = np.array([-98, -134, -72])  # Of nilearn's files, in MNI millimetres.
_PADDING = 10  # Voxels added on each side, to hold the skull and scalp.
_CLOSING_MM = 12  # Hollows of a smaller radius, such as the cisterns, count as brain.

# In the fit of the bias field, a region whose log intensity is above or below the expected one by
# more than this is taken for a lesion.
_BRIGHT_LESION, _DARK_LESION = 0.15, 0.25
_OUTLIER_RESIDUAL = 0.3  # Likewise for a single sample, such as one of fluid.
_RIDGE_PENALTY = 0.001  # Keeps the field flat where a volume that is cut short has no samples.
_MIN_SAMPLES = 500  # With fewer, no field is fitted.
_MIN_TISSUE_SHARE = 0.7  # Of grey and white matter in the template, for a sample to be used.
_MIN_INTENSITY = 0.3  # Darker samples are fluid or air.


class RegistrationStatus(IntEnum):
    """How a registration ended."""

    ALIGNED = 1
    IN_PLACE = 2  # The header already put the volume on the template.
    TOO_SMALL = 3
    NO_MATCH = 4
    TURNED = 5

    @property
    def problem(self) -> str | None:
        """Why the registration failed, as a phrase for users, or None if it succeeded."""
        return {
            RegistrationStatus.TOO_SMALL: "too small or too thin to be a head",
            RegistrationStatus.NO_MATCH: "its anatomy does not match the template",
            RegistrationStatus.TURNED: "the head does not lie the way that its header says",
        }.get(self)


@dataclass(frozen=True, eq=False)
class Registration:
    """Where the template lies in a volume. After a failure, that is only the last attempt."""

    status: RegistrationStatus
    affine: np.ndarray  # From MNI millimetres to the (column, row, slice) of `Scan.slices`.
    match: float = 0.0  # The correlation of the edges inside the brain with the template's.
    coverage: float = 0.0  # The share of the brain that it holds or, after a failure, could hold.
    # A gain field for each contrast, on the grid of `bias_affine`. If empty, nothing is corrected.
    bias: np.ndarray = field(default_factory=lambda: np.ones(0))
    neck_slices: int = 0  # Those below the brain, if they misled the search of the whole volume.

    @property
    def failed(self) -> bool:
        return self.status.problem is not None

    def arrays(self) -> Arrays:
        """Give the fields as arrays, for the cache."""
        return {part.name: np.atleast_1d(getattr(self, part.name)) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild a registration from what `arrays` gave."""
        numbers = {key: arrays[key].item() for key in ("match", "coverage", "neck_slices")}
        status = RegistrationStatus(arrays["status"].item())
        return cls(status, arrays["affine"], bias=arrays["bias"], **numbers)


@dataclass(frozen=True, eq=False)
class Template:
    """The template's tissue maps."""

    affine: np.ndarray  # From its voxels to MNI millimetres.
    grey: np.ndarray  # The probability of grey matter.
    white: np.ndarray  # The probability of white matter.
    outside: np.ndarray  # Millimetres from the brain's surface, negative within the brain.


@cache
def template() -> Template:
    """Load the template through the cache, since building it would cost each process seconds."""
    key = ("template", REGISTRATION_VERSION, metadata.version("nilearn"))
    return Template(**Cache().get(key, _build_template))


def _build_template() -> Arrays:
    """Compute the fields of `Template` from nilearn's 1 mm maps."""
    from scipy import ndimage

    def distance_to(region: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.distance_transform_edt(~region, sampling=VOXEL_MM))

    grey, white = _read_halved("gm"), _read_halved("wm")
    dilated = ndimage.binary_fill_holes(distance_to(grey + white > 0.5) <= _CLOSING_MM)
    outside = distance_to(dilated) - distance_to(~dilated) + _CLOSING_MM
    return {
        "affine": grid([VOXEL_MM] * 3, _ORIGIN - _PADDING * VOXEL_MM),
        "grey": grey,
        "white": white,
        "outside": ndimage.gaussian_filter(outside, 1, output=np.float32),
    }


def _read_halved(tissue: str) -> np.ndarray:
    """Read a tissue map at half its resolution, scaled from 0 to 1 and padded."""
    import nibabel
    from scipy import ndimage

    # Importing nilearn, only to ask it for this path, would take longer than a registration.
    name = f"nilearn/datasets/data/mni_icbm152_{tissue}_tal_nlin_sym_09a_converted.nii.gz"
    image: Any = nibabel.load(str(metadata.distribution("nilearn").locate_file(name)))
    shares = image.get_fdata(dtype=np.float32)
    for axis in range(3):
        shares = ndimage.convolve1d(shares, [0.25, 0.5, 0.25], axis)
        shares = shares[(slice(None),) * axis + (slice(None, None, 2),)]
    return np.pad(shares / shares.max(), _PADDING)


def bias_affine() -> np.ndarray:
    """Give the affine from a bias field's indices to MNI millimetres."""
    return template().affine @ grid([_BIAS_STRIDE] * 3, [0, 0, 0])


def bias_field(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Estimate the smooth gain that tissue types do not explain, on the grid of `bias_affine`.

    The log gain is a quadratic in space. It is fitted together with the template's grey and white
    matter, without which the white matter in the middle looks like a coil's bright centre.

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
    residuals, blur = logs - np.median(logs), blurring(tissue.shape, [1, 1, 1])
    for _ in range(8):  # Iteratively reweighted least squares.
        weighted = design * _robust_weights(residuals, tissue, blur)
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


def _robust_weights(
    residuals: np.ndarray, tissue: np.ndarray, blur: list[np.ndarray]
) -> np.ndarray:
    """Weight each sample, near 0 in and around a lesion, so that the field does not flatten it."""
    images = np.zeros((2, *tissue.shape), np.float32)
    images[0][tissue], images[1] = residuals, tissue
    sums, counts = along_axes(blur, images)
    regional = sums / (counts + 1e-6)
    abnormal = tissue * np.maximum(regional / _BRIGHT_LESION, -regional / _DARK_LESION)
    nearby = abnormal[tissue]
    for step, axis in product((-1, 1), range(3)):  # The grid's own faces hold no tissue.
        nearby = np.maximum(nearby, np.roll(abnormal, step, axis)[tissue])
    return 1 / (1 + nearby**6) / (1 + (residuals / _OUTLIER_RESIDUAL) ** 2)


@cache
def _regressors() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample the nine terms of a quadratic, grey matter and white matter on the field's grid."""
    atlas, affine = template(), bias_affine()
    samples = (slice(None, None, _BIAS_STRIDE),) * 3
    grey, white = atlas.grey[samples], atlas.white[samples]
    positions = (np.indices(grey.shape).T @ affine[:3, :3].T + affine[:3, 3] - CENTRE).T / 72
    products = [first * second for first, second in combinations_with_replacement(positions, 2)]
    return np.array([*positions, *products]), grey, white
