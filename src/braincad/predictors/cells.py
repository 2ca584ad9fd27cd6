"""Look-up tables over binned features."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its `edges`, which lie along their last axis, each value exceeds."""
    return np.sum(values[..., np.newaxis] > edges, axis=-1)


@dataclass(frozen=True, eq=False)
class Cells(Predictor, kind="cells"):
    """For each pair of columns, the entry of the cell that a row falls in."""

    columns: np.ndarray  # (pairs, 2)
    edges: np.ndarray  # (pairs, 2, bins - 1)
    entries: np.ndarray  # (pairs, bins, bins, outputs for each pair)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        bins = bin_numbers(rows[:, self.columns], self.edges)
        found = self.entries[np.arange(len(self.columns)), bins[..., 0], bins[..., 1]]
        return found.reshape(len(rows), -1)
