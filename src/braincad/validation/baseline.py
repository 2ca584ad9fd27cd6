"""A plain additive model, to see how well a few columns alone tell the label."""

from collections.abc import Sequence

import numpy as np

from braincad.validation.calibration import class_weights
from braincad.validation.folds import Split

_KNOTS = 5
_LEVELS = 30


def baseline_scores(
    columns: Sequence[np.ndarray], labels: np.ndarray, groups: np.ndarray, split: Split
) -> np.ndarray:
    """Scores (test scans, classes) by ridge regression, with classes weighed equally.

    A column is floats (NaN where unknown), fitted piecewise linearly, or integer categories.
    """
    terms = [_terms(column, column[split.train]) for column in columns]
    design = np.hstack(terms, dtype=float)
    known = labels[split.train]
    classes = int(labels.max()) + 1
    weights = class_weights(known, np.ones(classes))
    design -= np.average(design[split.train], axis=0, weights=weights)
    weighted = design[split.train].T * weights
    # The penalty weighs as much as one patient, however many scans they have.
    penalty = len(known) / len(np.unique(groups[split.train])) * np.eye(design.shape[1])
    slopes = np.linalg.solve(
        weighted @ design[split.train] + penalty, weighted @ np.eye(classes)[known]
    )
    return (design[split.test] @ slopes).round(9)  # so that rounding errors break no ties


def _terms(column: np.ndarray, seen: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "i":
        levels, counts = np.unique(seen, return_counts=True)
        return column[:, np.newaxis] == levels[np.argsort(-counts, kind="stable")[:_LEVELS]]
    missing = np.isnan(column)
    if np.isnan(seen).all():
        return missing[:, np.newaxis]
    knots = np.unique(np.nanquantile(seen, np.linspace(0, 1, _KNOTS)))
    hats = [np.where(missing, 0, np.interp(column, knots, peak)) for peak in np.eye(len(knots))]
    return np.column_stack([missing, *hats])
