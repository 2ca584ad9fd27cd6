"""Classifying by the nearest plane."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.linear import Affine
from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Proximity(Predictor, kind="proximity"):
    """Minus the distance to each plane."""

    planes: Affine  # gives the signed distances

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return -np.abs(self.planes(rows))
