"""Occlusion maps: cover one patch of a slice at a time, and see how much its score falls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from braincad.preprocessing.preprocessor import PreprocessedScan

Margin = Callable[[np.ndarray], np.ndarray]  # From rows to the lead of one output in each.

_FEATURE_PATCHES = 12  # Along each side. Covering features is cheap, so the grid can be fine.
_MAP_SIZE = 32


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
