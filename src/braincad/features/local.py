"""All the local maps of a slice in one row, which is what `auto` learns from."""

from collections.abc import Sequence

import numpy as np

from braincad.features.cells import CELL, SIZE, as_rows
from braincad.features.hog import BINS, gradient_maps
from braincad.features.shapes import SHAPES, shape_maps
from braincad.features.tissue import TISSUES, tissue_maps
from braincad.features.view import View

GRADIENTS = tuple(f"direction {number}" for number in range(BINS))
_TISSUES = ("grey", "ventricles")
MAPS = (*SHAPES, *GRADIENTS, *_TISSUES)


def local_features(view: View) -> np.ndarray:
    slices = view.slices(SIZE)
    tissues = tissue_maps(slices)[[TISSUES.index(name) for name in _TISSUES]]
    return as_rows(np.concatenate([shape_maps(slices), gradient_maps(slices, CELL), tissues]))


def channels(names: Sequence[str], contrasts: int) -> np.ndarray:
    """Which of a row's pictures hold the maps `names`, shaped (names, contrasts)."""
    return np.array([MAPS.index(name) for name in names])[:, None] * contrasts + np.arange(
        contrasts
    )
