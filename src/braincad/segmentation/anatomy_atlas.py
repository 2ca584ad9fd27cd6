"""The probabilistic atlas of the structures in MNI space, and what it tells without the network.

It needs only a registration, so it serves any contrast and heads with tumours. An affine leaves
the anatomy some millimetres from the atlas, and a mass may push it further.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.resampling import grid
from braincad.segmentation.anatomy_structures import (
    CORTEX,
    kind_indices,
)

WEIGHTS_FOLDER = Path(__file__).with_name("anatomy_weights")
_VOXEL_MM, _ORIGIN = 2, np.array([-82, -118, -92], np.float32)  # It is symmetric about x = 0.
ATLAS_AFFINE = grid([_VOXEL_MM] * 3, _ORIGIN)
ATLAS_SHAPE = (83, 103, 93)

# The regions by which a place is described, and the kinds that mark each. White matter and fluid
# mark none, so they belong to the nearest.
_REGIONS = {
    **{kind.replace("_cortex", " lobe"): (kind,) for kind in CORTEX},
    "temporal lobe": ("temporal_cortex", "hippocampus", "amygdala"),
    "basal ganglia": ("caudate", "putamen", "pallidum"),
    "thalamus": ("thalamus",),
    "hypothalamic region": ("ventral_diencephalon",),
    "corpus callosum": ("corpus_callosum",),
    "cerebellum": ("cerebellum", "cerebellar_vermis"),
    "brainstem": ("brainstem",),
}
_MIN_SHARE = 0.4  # A place marks a region if the region lay there in this share of the heads.


@dataclass(frozen=True, eq=False)
class Atlas:
    """How often each kind of structure lay at each place, in the training heads and their mirrors.

    `shares` runs from 0 to 255, and is shaped (*ATLAS_SHAPE, kinds). The methods take points in
    MNI millimetres, shaped (..., 3). The patient's right is at positive x.
    """

    shares: np.ndarray
    _maps: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict, repr=False)

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        """Give the probability of each of the `KINDS` at each point."""
        from braincad.preprocessing.interpolation import interpolate  # Numba is slow to import.

        values = interpolate(self.shares, (points - _ORIGIN) / np.float32(_VOXEL_MM))
        values /= 255
        return values

    def share_of(self, kinds: tuple[str, ...]) -> np.ndarray:
        """Map the probability of any of `kinds`, on the atlas's grid. The map is kept."""
        if kinds not in self._maps:
            self._maps[kinds] = self.shares[..., kind_indices(kinds)].sum(-1, np.float32) / 255
        return self._maps[kinds]

    def regions_of(self, points: np.ndarray) -> dict[str, float]:
        """Give the share of the points in or nearest to each lobe or deep region, largest first."""
        counts, names = np.bincount(_look_up(self._nearest_region, points)), list(_REGIONS)
        order = np.argsort(-counts, kind="stable")
        return {names[at]: float(counts[at] / counts.sum()) for at in order if counts[at]}

    @cached_property
    def outside(self) -> np.ndarray:
        """Millimetres from the inside of the skull, negative within it, on the atlas's grid."""
        from scipy import ndimage

        inside = ndimage.binary_fill_holes(self.shares[..., 0] < 128)
        outwards, inwards = (ndimage.distance_transform_edt(each) for each in (~inside, inside))
        return (_VOXEL_MM * np.where(inside, 0.5 - inwards, outwards - 0.5)).astype(np.float32)

    @cached_property
    def _nearest_region(self) -> np.ndarray:
        """Map which of the regions is likeliest at each voxel, or else nearest to it."""
        from scipy import ndimage

        shares = np.array(
            [self.shares[..., kind_indices(each)].sum(-1) for each in _REGIONS.values()]
        )
        unmarked = shares.sum(axis=0) < 255 * _MIN_SHARE
        marks = ndimage.distance_transform_edt(
            unmarked, return_distances=False, return_indices=True
        )
        return shares.argmax(axis=0)[tuple(marks)]


def _look_up(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    indices = np.round((np.reshape(points, (-1, 3)) - _ORIGIN) / _VOXEL_MM).astype(int)
    return values[*indices.clip(0, np.subtract(ATLAS_SHAPE, 1)).T]


@cache
def atlas() -> Atlas:
    """Load the atlas that ships with braincad."""
    with np.load(WEIGHTS_FOLDER / "atlas.npz") as arrays:
        return Atlas(arrays["shares"])


def voxels_to_mni(scan: PreprocessedScan) -> np.ndarray | None:
    """Give the affine from a scan's voxels to MNI millimetres, if it could be registered."""
    if scan.registration is None or scan.registration.failed:
        return None
    return np.linalg.inv(stack_to_voxels(scan.scan) @ scan.registration.affine)
