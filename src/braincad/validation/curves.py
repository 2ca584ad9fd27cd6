"""ROC and calibration curves."""

import numpy as np

from braincad.validation.calibration import class_weights

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The true positive rate at each of FALSE_POSITIVE_RATES."""
    _, ranks = np.unique(-scores, return_inverse=True)
    true, false = (np.r_[0, np.bincount(ranks, side).cumsum()] for side in (positive, ~positive))
    # Just past each rate, so that a vertical run of the curve is read at its top.
    return np.interp(FALSE_POSITIVE_RATES + 1e-12, false / false[-1], true / true[-1])


def calibration_curve(
    labels: np.ndarray, probabilities: np.ndarray, priors: np.ndarray, bins: int
) -> np.ndarray:
    """Shaped (bins, 2): the confidence of predictions, and how often they were right.

    Bins hold equal numbers of scans. Classes weigh as they did in calibration.
    """
    confidence = probabilities.max(axis=1)
    outcomes = np.c_[confidence, probabilities.argmax(axis=1) == labels]
    weights = class_weights(labels, priors)
    parts = np.array_split(np.argsort(confidence, kind="stable"), min(bins, len(labels)))
    return np.array([np.average(outcomes[part], axis=0, weights=weights[part]) for part in parts])
