"""The probabilistic atlas of the structures in MNI space."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from braincad.preprocessing.interpolation import interpolate
from braincad.preprocessing.resampling import grid

WEIGHTS_FOLDER = Path(__file__).with_name("anatomy_weights")
ATLAS_AFFINE = grid([2, 2, 2], [-82, -118, -92])  # It is symmetric about the midline.
ATLAS_SHAPE = (83, 103, 93)


@dataclass(frozen=True, eq=False)
class Atlas:
    """How often each kind of structure lay at each place, in the training heads and their mirrors.

    `shares` runs from 0 to 255, and is shaped (*ATLAS_SHAPE, kinds).
    """

    shares: np.ndarray

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        """Give the probability of each of the `KINDS` at MNI `points`, shaped (..., 3)."""
        indices = (points - ATLAS_AFFINE[:3, 3].astype("f4")) / np.float32(ATLAS_AFFINE[0, 0])
        values = interpolate(self.shares, indices)
        values /= 255
        return values


@cache
def atlas() -> Atlas:
    """Load the atlas that ships with braincad."""
    with np.load(WEIGHTS_FOLDER / "atlas.npz") as arrays:
        return Atlas(arrays["shares"])
