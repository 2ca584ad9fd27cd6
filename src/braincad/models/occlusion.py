"""Occlusion maps: cover one patch or structure at a time, and see how much the score falls."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from braincad.features.extractor import Extractor
from braincad.preprocessing.filters import local_mean
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.resampling import resample

Margin = Callable[[np.ndarray], np.ndarray]  # From rows to the lead of one output in each.

_FEATURE_PATCHES = 12  # Along each side. Covering features is cheap, so the grid can be fine.
_MAP_SIZE = 32
_STRUCTURE_SIGMAS = np.full(3, 0.8)  # In cells. Without a blur, the smallest would outshine all.


class StructureEvidence(NamedTuple):
    """What each structure adds to a score, by its name and spread over MNI space."""

    by_name: dict[str, float]
    cells: np.ndarray
    to_mni: np.ndarray

    def on_slices(self, scan: PreprocessedScan, size: int = _MAP_SIZE) -> np.ndarray:
        """Map it on the standard slices of a registered volume, keeping its sum."""
        assert scan.in_mni
        to_cells = np.linalg.solve(self.to_mni, scan.in_mni.to_mni(size))
        shape = size, size, len(scan.in_mni.levels)
        smooth = local_mean(self.cells, _STRUCTURE_SIGMAS)
        return resample(smooth, to_cells, shape).T * np.float32(abs(np.linalg.det(to_cells)))


def occlude_structures(
    margin: Margin, row: np.ndarray, mean_row: np.ndarray, extractors: Sequence[Extractor]
) -> StructureEvidence:
    """Explain the row of a whole brain, by putting the training mean in each of its parts.

    The row holds the features of each of `extractors` in turn.
    """
    by_name: dict[str, float] = defaultdict(float)
    start, painted = 0, []
    for parts in (extractor.parts() for extractor in extractors if extractor.parts):
        columns = start + np.arange(len(parts.of_column))
        occluded = np.tile(row, (len(parts.names), 1))
        occluded[parts.of_column, columns] = mean_row[columns]
        losses = margin(row[np.newaxis]) - margin(occluded)
        for name, loss in zip(parts.names, losses.tolist(), strict=True):
            by_name[name] += loss
        painted.append(parts.paint(losses))
        start += len(columns)
    return StructureEvidence(dict(by_name), np.sum(painted, axis=0), parts.to_mni)


def occlude_features(
    margin: Margin, row: np.ndarray, mean_row: np.ndarray, side: int
) -> np.ndarray:
    """Map a row that is a stack of square images, by putting the training mean in each patch."""
    patches = _patches(side, _FEATURE_PATCHES)
    images = (mean_row - row).reshape(-1, side, side)
    occluded = row + (patches[:, np.newaxis] * images).reshape(len(patches), -1)
    return _blend(margin(row[np.newaxis]) - margin(occluded), patches)


def occlude_pixels(
    margin: Margin,
    extract: Callable[[PreprocessedScan], np.ndarray],
    scan: PreprocessedScan,
    index: int,
    n_patches: int,
) -> np.ndarray:
    """Map the slice `index` for any other features, by flattening each patch and extracting anew.

    `n_patches` counts the patches along each side.
    """
    occluded = _OccludedSlice(
        scan.scan, scan.preprocessor, whole=scan, index=index, n_patches=n_patches
    )
    scores = margin(extract(occluded))
    return _blend(scores[0] - scores[1:], _patches(_MAP_SIZE, n_patches))


@dataclass(frozen=True, kw_only=True)
class _OccludedSlice(PreprocessedScan):
    """One slice of a scan, followed by a copy for each patch with uniform tissue in that patch."""

    whole: PreprocessedScan
    index: int
    n_patches: int

    def slices(self, size: int) -> np.ndarray:
        pixels = self.whole.slices(size)[self.index]
        tissue = pixels > 0.2 * pixels.mean()
        uniform = np.where(tissue, np.median(pixels[tissue]) if tissue.any() else 0, pixels)
        patches = _patches(size, self.n_patches)[:, np.newaxis]
        return np.concatenate([[pixels], pixels + patches * (uniform - pixels)], dtype=np.float32)


def _patches(side: int, count: int) -> np.ndarray:
    """Make a grid of soft, overlapping patches from 0 to 1, shaped (count ** 2, side, side)."""
    offsets = (np.arange(side) + 0.5) / side * count - (np.arange(count)[:, np.newaxis] + 0.5)
    profiles = np.exp(-(offsets**2), dtype=np.float32)
    return np.einsum("ar,bc->abrc", profiles, profiles).reshape(-1, side, side)


def _blend(losses: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Give each pixel the mean loss of the patches that cover it."""
    return np.tensordot(losses, patches, axes=1) / patches.sum(axis=0)
