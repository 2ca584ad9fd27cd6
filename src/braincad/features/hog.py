"""Histograms of oriented gradients, normalised for local contrast."""

import numpy as np

from braincad.features.cells import SIZE, as_rows, blur
from braincad.features.view import View
from braincad.imaging.gradients import gradient_histograms

BINS = 8
MIRRORED = (BINS // 2 - np.arange(BINS)) % BINS  # what each direction becomes in a mirror
_FAINT = 0.014  # a gradient, per pixel, below which normalising would only amplify noise


def gradient_maps(slices: np.ndarray, cell: int) -> np.ndarray:
    """For each of 8 directions, the root of its share of the gradient around each cell.

    Shaped (directions, *slices' leading axes, side, side). Directions span a whole turn, since
    a bright lesion's edge differs from a dark one's.
    """
    histograms = gradient_histograms(slices, cell=cell, bins=BINS, signed=True)
    histograms = np.ascontiguousarray(np.moveaxis(histograms, -1, 0))
    around = blur(histograms.sum(axis=0), 1.5) + _FAINT * cell**2
    return np.sqrt(histograms.clip(0) / (4 * around))


def hog_features(view: View, *, cell: int) -> np.ndarray:
    return as_rows(gradient_maps(view.slices(SIZE // cell * cell), cell))
