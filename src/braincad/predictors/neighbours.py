"""Nearest neighbours."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.kernels import squared_distances
from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Neighbours(Predictor, kind="neighbours"):
    """Each class's share of the votes of the `count` nearest rows."""

    basis: np.ndarray  # (kept rows, inputs)
    votes: np.ndarray  # (kept rows, classes): a row's weight, in its class's column
    count: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        block = max(1, 2**22 // len(self.basis))
        parts = []
        for start in range(0, len(rows), block):
            distances = squared_distances(rows[start : start + block], self.basis)
            nearest = np.argpartition(distances, self.count - 1, axis=1)[:, : self.count]
            parts.append(self.votes[nearest].sum(axis=1))
        votes = np.concatenate(parts)
        return votes / votes.sum(axis=1, keepdims=True)
