"""Standard slices of an aligned volume: slabs of the brain in MNI space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from PIL import Image

from braincad.imaging.alignment.bias import bias_lattice
from braincad.imaging.alignment.record import SLAB_MM, Alignment
from braincad.imaging.alignment.template import template
from braincad.imaging.head import Head, scaled
from braincad.imaging.resampling import finer, grid, resample, slab_means

_SIDE, _COUNT = 192, 29  # pixels of 1 mm, and slabs
_SPACE = grid([-1, -1, SLAB_MM], [95.5, 78.5, -62.5])  # from (column, row, slab) to MNI
_MARGIN_MM = 4.0  # kept about the template's brain, as an affine leaves heads that far apart
_COVERED = 1 / 3  # a slab with less of its brain in the volume than this, of the best's, is dropped


@dataclass(frozen=True, eq=False)
class Slabs:
    contrasts: Sequence[tuple[np.ndarray, Head]]  # each shaped (slices, rows, columns)
    alignment: Alignment

    @cached_property
    def levels(self) -> range:
        """The slabs that the volume reaches."""
        brain = _outside()[:, ::4, ::4] < _MARGIN_MM
        places = self.alignment.affine @ _SPACE @ grid([4, 4, 1], [0, 0, 0])
        indices = np.argwhere(brain)[:, ::-1]
        voxels = indices @ places[:3, :3].T + places[:3, 3] + 0.5
        seen = ((voxels >= 0) & (voxels < self.contrasts[0][0].shape[::-1])).all(axis=1)
        shares = np.bincount(indices[:, 2], seen) / np.bincount(indices[:, 2])
        kept = np.flatnonzero(shares >= _COVERED * shares.max())
        return range(kept[0], kept[-1] + 1)

    @property
    def complete(self) -> bool:
        return len(self.levels) == _COUNT

    def slices(self, size: int) -> np.ndarray:
        pictures = map(Image.fromarray, self._brain.reshape(-1, _SIDE, _SIDE))
        resized = [np.asarray(p.resize((size, size), Image.Resampling.BILINEAR)) for p in pictures]
        return np.reshape(resized, (*self._brain.shape[:2], size, size))

    def affine(self, size: int) -> np.ndarray:
        """From (column, row, slice) of `slices(size)` to MNI millimetres."""
        zoom = size / _SIDE
        return _SPACE @ grid([1, 1, 1], [0, 0, self.levels.start]) @ finer([zoom, zoom, 1])

    def places(self, size: int) -> np.ndarray:
        """From the same to (column, row, slice) of the contrasts."""
        return self.alignment.affine @ self.affine(size)

    @cached_property
    def _brain(self) -> np.ndarray:
        """Corrected, masked and scaled; shaped (slabs, contrasts, rows, columns)."""
        outside = _outside()[self.levels.start : self.levels.stop]
        mask, shape = (0.5 - (outside - _MARGIN_MM) / 2).clip(0, 1), outside.shape[::-1]
        to_lattice = np.linalg.solve(bias_lattice(), self.affine(_SIDE))
        parts = []
        for (stack, head), bias in zip(self.contrasts, self.alignment.bias, strict=True):
            slabs = slab_means(stack.T - head.background, self.places(_SIDE), shape).T
            slabs /= resample(bias, to_lattice, shape).T
            tissue = slabs[(outside < 0) & (slabs > head.threshold - head.background)]
            parts.append(mask * scaled(slabs, 0, float(np.median(tissue)) if tissue.size else 0))
        return np.stack(parts, axis=1)


@cache
def _outside() -> np.ndarray:
    """Millimetres from the template's brain, shaped (slabs, rows, columns)."""
    atlas = template()
    return resample(atlas.outside, np.linalg.solve(atlas.affine, _SPACE), (_SIDE, _SIDE, _COUNT)).T
