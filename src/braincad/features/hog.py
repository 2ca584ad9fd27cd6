"""Histograms of oriented gradients (HOG), normalised for local contrast."""

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.rows import SIZE, rows_from_maps
from braincad.preprocessing.filters import blur, gradient_histograms
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter, Settings

BINS = 8
MIRRORED = (BINS // 2 - np.arange(BINS)) % BINS  # Each direction's bin after a left-right flip.
_NOISE_GRADIENT = 0.014  # Per pixel. Normalising weaker gradients would only amplify noise.


def gradient_maps(slices: np.ndarray, cell: int) -> np.ndarray:
    """Map, for each of 8 directions, the square root of its share of the gradient around a cell.

    The result is shaped (directions, *leading axes of `slices`, side, side). The directions span
    a whole turn, since a bright lesion's edge differs from a dark one's.
    """
    histograms = gradient_histograms(slices, cell=cell, bins=BINS, signed=True)
    histograms = np.ascontiguousarray(np.moveaxis(histograms, -1, 0))
    local_total = blur(histograms.sum(axis=0), 1.5) + _NOISE_GRADIENT * cell**2
    return np.sqrt(histograms.clip(0) / (4 * local_total))


def hog_features(scan: PreprocessedScan, *, cell: int) -> np.ndarray:
    """Describe each slice by its `gradient_maps`, in cells of `cell` pixels."""
    return rows_from_maps(gradient_maps(scan.slices(SIZE // cell * cell), cell))


def _image_side(settings: Settings) -> int:
    return SIZE // settings["cell"]


HOG = Extractor(
    name="hog",
    summary="histograms of oriented gradients at 128 x 128, normalised for local contrast",
    parameters={"cell": Parameter("side of a cell, in pixels", (8,), limits=(2, 32))},
    function=hog_features,
    image_side=_image_side,
)
