"""The MNI152 2009a template that nilearn bundles, resampled to 2 mm."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from braincad.preprocessing.registration import REGISTRATION_VERSION
from braincad.preprocessing.resampling import grid
from braincad.runtime.cache import Arrays, Cache

VOXEL_MM = 2.0
CENTRE = np.array([0.0, -20.0, 12.0])  # Of the brain, in MNI millimetres.
BIAS_STRIDE = 3  # Template voxels between the samples of a bias field.
_ORIGIN = np.array([-98, -134, -72])  # Of nilearn's files, in MNI millimetres.
_PADDING = 10  # Voxels added on each side, to hold the skull and scalp.
_CLOSING_MM = 12  # Hollows of a smaller radius, such as the cisterns, count as brain.


@dataclass(frozen=True, eq=False)
class Template:
    """The template's tissue maps.

    Attributes
    ----------
    affine
        From its voxels to MNI millimetres.
    grey, white
        The probability of grey and of white matter.
    outside
        The signed distance from the brain's surface in millimetres, negative within the brain.
    """

    affine: np.ndarray
    grey: np.ndarray
    white: np.ndarray
    outside: np.ndarray


@cache
def template() -> Template:
    """Load the template through the cache, since building it would cost each process seconds."""
    from importlib.metadata import version

    key = ("template", REGISTRATION_VERSION, version("nilearn"))
    return Template(**Cache().get(key, _build))


def bias_affine() -> np.ndarray:
    """Give the affine from a bias field's indices to MNI millimetres."""
    return template().affine @ grid([BIAS_STRIDE] * 3, [0, 0, 0])


def _build() -> Arrays:
    """Compute the fields of `Template` from nilearn's 1 mm maps."""
    from nilearn.datasets import GM_MNI152_FILE_PATH, WM_MNI152_FILE_PATH
    from scipy import ndimage

    def distance_to(region: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.distance_transform_edt(~region, sampling=VOXEL_MM))

    grey, white = _read_halved(GM_MNI152_FILE_PATH), _read_halved(WM_MNI152_FILE_PATH)
    dilated = ndimage.binary_fill_holes(distance_to(grey + white > 0.5) <= _CLOSING_MM)
    outside = distance_to(dilated) - distance_to(~dilated) + _CLOSING_MM
    return {
        "affine": grid([VOXEL_MM] * 3, _ORIGIN - _PADDING * VOXEL_MM),
        "grey": grey,
        "white": white,
        "outside": ndimage.gaussian_filter(outside, 1, output=np.float32),
    }


def _read_halved(path: Path) -> np.ndarray:
    """Read a tissue map at half its resolution, scaled from 0 to 1 and padded."""
    import nibabel
    from scipy import ndimage

    image: Any = nibabel.load(path)
    shares = image.get_fdata(dtype=np.float32)
    for axis in range(3):
        shares = ndimage.convolve1d(shares, [0.25, 0.5, 0.25], axis)
        shares = shares[(slice(None),) * axis + (slice(None, None, 2),)]
    return np.pad(shares / shares.max(), _PADDING)
