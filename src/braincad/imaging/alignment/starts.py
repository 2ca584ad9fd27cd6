"""First guesses at where the template lies, from the size of the head and the place of its top."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from braincad.imaging.alignment.template import CENTRE
from braincad.imaging.head import find_head

_TISSUE = 0.4  # of the tissue level
_BRAIN_WIDTH, _BRAIN_SPAN, _BRAIN_TOP = 140, 160, 70  # mm: across, seen from above, over the centre
_VAULT = 90  # mm below the top of the head: above the face, neck and shoulders
_HEIGHTS = (150, 185, 220)  # mm of head that a file may hold, if its slice gap is wrong or unknown
_RIMS = (0, 14, 24)  # mm of skull and scalp: stripped, thin or thick
_PITCHES = np.radians([-12, 4, 20])


def starts(voxels: np.ndarray, spacing: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each guess at the gap between slices, affines from MNI millimetres to voxels.

    The axes of `voxels` point left, back and up, and its tissue is near 1.
    """
    tissue = (voxels > _TISSUE).astype(np.float32)
    columns, _, levels = find_head(tissue).box
    width = (columns.stop - columns.start) * spacing[0]
    stated = spacing[2] * (_BRAIN_WIDTH + _RIMS[1]) / width
    for gap in stated, *(height / (levels.stop - levels.start) for height in _HEIGHTS):
        vault = tissue[:, :, max(0, int(levels.stop - _VAULT / gap - 1)) : levels.stop].max(axis=2)
        span = np.sqrt(np.prod([s.stop - s.start for s in find_head(vault).box] * spacing[:2]))
        middle = np.argwhere(vault).mean(axis=0)
        yield [
            _placed(
                [*(-span / (_BRAIN_SPAN + 1.5 * rim) / spacing[:2]), 1 / gap],
                pitch,
                [*middle, levels.stop - (_BRAIN_TOP + 0.7 * rim) / gap],
            )
            for rim, pitch in product(_RIMS, _PITCHES)
        ]


def turns(affine: np.ndarray) -> list[np.ndarray]:
    """The affine with the template turned by right angles about its centre, in all 23 ways."""
    rotations = [each for each in Rotation.create_group("O").as_matrix() if each.trace() < 2]
    return [affine @ from_matvec(each, CENTRE - each @ CENTRE) for each in rotations]


def _placed(scales: list[float], pitch: float, centre: list[float]) -> np.ndarray:
    cos, sin = np.cos(pitch), np.sin(pitch)
    affine = np.eye(4)
    affine[:3, :3] = np.diag(scales) @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]]
    affine[:3, 3] = centre - affine[:3, :3] @ CENTRE
    return affine
