"""How far a row lies from those seen in training."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.kernels import squared_distances
from braincad.predictors.predictor import Predictor

_BLOCK = 1024  # bounds the matrix of distances


@dataclass(frozen=True, eq=False)
class Novelty(Predictor, kind="novelty"):
    """The distance from each whitened row to the nearest of `examples`, in units of `limit`."""

    whitening: Predictor
    examples: np.ndarray  # (kept rows, inputs), whitened
    limit: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows = self.whitening(rows)
        nearest = np.empty((len(rows), 1))
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            nearest[block, 0] = squared_distances(rows[block], self.examples).min(axis=1)
        return np.sqrt(nearest) / self.limit
