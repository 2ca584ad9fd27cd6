"""How far a row lies from those seen in training."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.kernels import squared_distances
from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Novelty(Predictor, kind="novelty"):
    """The distance to the nearest of `examples`, in units of `limit`, shaped (n, 1)."""

    examples: np.ndarray  # (kept rows, inputs)
    limit: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        nearest = [
            squared_distances(rows[start : start + 1024], self.examples).min(axis=1, keepdims=True)
            for start in range(0, len(rows), 1024)
        ]
        return np.sqrt(np.concatenate(nearest)) / self.limit
