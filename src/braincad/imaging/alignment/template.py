"""The MNI152 2009a template that nilearn bundles, at 2 mm."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from scipy import ndimage

from braincad.imaging.alignment.record import VERSION
from braincad.imaging.resampling import grid
from braincad.runtime.cache import Arrays, Cache

VOXEL_MM = 2.0
CENTRE = np.array([0.0, -20.0, 12.0])  # of the brain, in MNI millimetres
_MARGIN = 10  # voxels added on each side, to hold the skull and scalp
_CISTERNS_MM = 12  # hollows of a smaller radius count as brain


@dataclass(frozen=True, eq=False)
class Template:
    affine: np.ndarray  # from its voxels to MNI millimetres
    grey: np.ndarray
    white: np.ndarray
    outside: np.ndarray  # mm from the brain's surface, negative within it


@cache
def template() -> Template:
    """Through the cache, since making it would cost each process a second."""
    files = [_file(tissue) for tissue in ("gm", "wm")]
    key = ("template", VERSION, [(file.name, file.stat().st_size) for file in files])
    return Template(**Cache().get(key, lambda: _made_from(*map(_tissue, files))))


def _made_from(grey: np.ndarray, white: np.ndarray) -> Arrays:
    swollen = ndimage.binary_fill_holes(_distance(grey + white > 0.5) <= _CISTERNS_MM)
    outside = _distance(swollen) - _distance(~swollen) + _CISTERNS_MM
    origin = np.array([-98, -134, -72]) - _MARGIN * VOXEL_MM
    smooth = ndimage.gaussian_filter(outside, 1, output=np.float32)
    return {"affine": grid([VOXEL_MM] * 3, origin), "grey": grey, "white": white, "outside": smooth}


def _file(tissue: str) -> Path:
    # Read by path: importing nilearn's loaders would cost each worker seconds.
    package: Any = find_spec("nilearn")
    [path] = Path(package.origin).parent.glob(f"datasets/data/mni_icbm152_{tissue}_*.nii.gz")
    return path


def _tissue(path: Path) -> np.ndarray:
    image: Any = nibabel.load(path)
    shares = image.get_fdata(dtype=np.float32)
    for axis in range(3):
        shares = ndimage.convolve1d(shares, [0.25, 0.5, 0.25], axis)
        shares = shares[(slice(None),) * axis + (slice(None, None, 2),)]
    return np.pad(shares / shares.max(), _MARGIN)


def _distance(region: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.distance_transform_edt(~region, sampling=VOXEL_MM))
