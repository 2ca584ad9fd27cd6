"""Explain any scorer of slices by covering one place at a time, and seeing what its score loses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from braincad.features.view import View

Lead = Callable[[np.ndarray], np.ndarray]  # from rows to how far one class leads in each


def cover_features(lead: Lead, row: np.ndarray, typical: np.ndarray, side: int) -> np.ndarray:
    """For a row that is a stack of square pictures: put the training mean in each place."""
    covers = _covers(side, places=12)
    pictures = (typical - row).reshape(-1, side, side)
    covered = row + (covers[:, np.newaxis] * pictures).reshape(len(covers), -1)
    return _spread(lead(row[np.newaxis]) - lead(covered), covers)


def cover_pixels(
    lead: Lead, extract: Callable[[View], np.ndarray], view: View, index: int, places: int
) -> np.ndarray:
    """For any other features: flatten each place of the slice `index`, and extract them anew."""
    covered = _Covered(view.scan, view.box, view.frame, whole=view, index=index, places=places)
    scores = lead(extract(covered))
    return _spread(scores[0] - scores[1:], _covers(32, places))


@dataclass(frozen=True, kw_only=True)
class _Covered(View):
    """One slice of a view, followed by a copy for each place, with plain tissue there."""

    whole: View
    index: int
    places: int  # along each side

    def slices(self, size: int) -> np.ndarray:
        pixels = self.whole.slices(size)[self.index]
        tissue = pixels > 0.2 * pixels.mean()
        plain = np.where(tissue, np.median(pixels[tissue]) if tissue.any() else 0, pixels)
        covers = _covers(size, self.places)[:, np.newaxis]
        return np.concatenate([[pixels], pixels + covers * (plain - pixels)], dtype=np.float32)


def _covers(side: int, places: int) -> np.ndarray:
    """Soft, overlapping patches on a grid: (places ** 2, side, side), from 0 to 1."""
    offsets = (np.arange(side) + 0.5) / side * places - (np.arange(places)[:, np.newaxis] + 0.5)
    profiles = np.exp(-(offsets**2), dtype=np.float32)
    return np.einsum("ar,bc->abrc", profiles, profiles).reshape(-1, side, side)


def _spread(losses: np.ndarray, covers: np.ndarray) -> np.ndarray:
    return np.tensordot(losses, covers, axes=1) / covers.sum(axis=0)
