"""Learning what the training scans look like, so as to flag scans that are unlike them."""

from dataclasses import replace

import numpy as np

from braincad.predictors.linear import Affine
from braincad.predictors.novelty import Novelty
from braincad.predictors.predictor import Predictor

_FAMILIAR = 0.97  # the share of new patients' scans that should pass
_EXAMPLES = 1600  # 800 KB in the model file
_FOLDS = 10
_SHRINKAGE = 0.2  # added to the variance in every direction of the standardised features
_LEAST_SPREAD = 0.02  # about what re-saving does to a feature


def fit_familiarity(appearances: np.ndarray, patients: np.ndarray) -> Predictor:
    """A predictor from appearances to one column, which is above 1 for an unfamiliar scan.

    The limit comes from the distances of held-out patients to the other training scans. Few
    patients show little of the variety to come, so it is widened for them.
    """
    patients = np.unique(patients, return_inverse=True)[1]
    count = int(patients.max()) + 1
    folds = (patients if count > 1 else np.arange(len(patients))) % _FOLDS
    distances = [
        _unit_novelty(appearances[folds != fold])(appearances[folds == fold])
        for fold in np.unique(folds)
        if (folds != fold).any()
    ]
    limit = float(np.quantile(np.concatenate(distances), _FAMILIAR)) if distances else 0.0
    return replace(_unit_novelty(appearances), limit=max(limit * (1 + 1.5 / count), 1.0))


def _unit_novelty(rows: np.ndarray) -> Novelty:
    """The Mahalanobis distance to the nearest of `rows`, or of an even sample of them."""
    rows = rows.astype(np.float64)
    centre = rows.mean(axis=0)
    spreads = np.hypot(rows.std(axis=0), _LEAST_SPREAD)
    scaled = (rows - centre) / spreads
    variances, directions = np.linalg.eigh(scaled.T @ scaled / len(rows))
    weights = directions / np.sqrt(variances + _SHRINKAGE) / spreads[:, np.newaxis]
    whitening = Affine(weights.astype(np.float32), (-centre @ weights).astype(np.float32))
    kept = np.linspace(0, len(rows) - 1, min(len(rows), _EXAMPLES)).round().astype(int)
    return Novelty(whitening, whitening(rows[kept].astype(np.float32)), limit=1.0)
