"""Learning what the training scans look like, so as to flag scans that are unlike them."""

import numpy as np

from braincad.predictors.kernels import squared_distances
from braincad.predictors.novelty import Novelty
from braincad.predictors.predictor import Predictor


def fit_familiarity(appearances: np.ndarray, patients: np.ndarray) -> Predictor:
    """A predictor from appearances to a column that is above 1 for an unfamiliar scan."""
    step = len(patients) // 2000 + 1
    rows, patients = appearances[::step], patients[::step]
    distances = squared_distances(rows, rows)
    distances[patients[:, None] == patients] = distances.max()
    return Novelty(rows, float(np.sqrt(np.quantile(distances.min(axis=1), 0.99))) + 1e-6)
