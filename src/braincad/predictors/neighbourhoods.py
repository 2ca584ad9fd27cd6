"""Placing new rows on a learned manifold, through their nearest training rows."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from braincad.predictors.kernels import squared_distances
from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class _Local:
    points: np.ndarray  # (training rows, inputs)
    values: np.ndarray  # (training rows, outputs)
    neighbours: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        parts = []
        for start in range(0, len(rows), 256):
            block = rows[start : start + 256]
            order = np.argpartition(squared_distances(block, self.points), self.neighbours - 1)
            nearest = order[:, : self.neighbours]
            offsets = self.points[nearest] - block[:, np.newaxis].astype(float)
            parts.append(self._combine(offsets, self.values[nearest]))
        return np.concatenate(parts)

    @abstractmethod
    def _combine(self, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        """From (rows, neighbours, inputs) and (rows, neighbours, outputs) to (rows, outputs)."""


@dataclass(frozen=True, eq=False)
class Geodesics(_Local, Predictor, kind="geodesics"):
    """Squared path lengths to landmarks, given the training rows' lengths as `values`."""

    def _combine(self, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.min(np.linalg.norm(offsets, axis=2, keepdims=True) + values, axis=1) ** 2


@dataclass(frozen=True, eq=False)
class Barycentres(_Local, Predictor, kind="barycentres"):
    """The neighbours' `values`, mixed in the proportions that best rebuild the row from them."""

    def _combine(self, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        gram = offsets @ offsets.mT
        trace = np.einsum("nii->n", gram)
        gram += np.multiply.outer(np.where(trace > 0, 1e-3 * trace, 1), np.eye(self.neighbours))
        weights = np.linalg.solve(gram, np.ones(self.neighbours))
        return np.einsum("nk,nko->no", weights / weights.sum(axis=1, keepdims=True), values)
