"""Linear maps."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Affine(Predictor, kind="affine"):
    weights: np.ndarray  # (inputs, outputs)
    offset: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights + self.offset


@dataclass(frozen=True, eq=False)
class Scaling(Predictor, kind="scaling"):
    centre: np.ndarray  # (inputs,)
    scale: np.ndarray  # (inputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre) / self.scale


@dataclass(frozen=True, eq=False)
class Selection(Predictor, kind="selection"):
    columns: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns]
