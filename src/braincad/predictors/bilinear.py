"""Linear maps that treat a row as a picture."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Bilinear(Predictor, kind="bilinear"):
    """down' P across, for the picture P of each contrast in a row."""

    down: np.ndarray  # (picture rows, output rows)
    across: np.ndarray  # (picture columns, output columns)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        pictures = rows.reshape(-1, len(self.down), len(self.across))
        return (self.down.T @ pictures @ self.across).reshape(len(rows), -1)
