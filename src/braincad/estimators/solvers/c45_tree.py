"""A C4.5 tree, from its rows to its predictor."""

import numpy as np

from braincad.estimators.solvers.c45_growing import grow
from braincad.estimators.solvers.c45_pruning import collapse, compact, prune
from braincad.predictors.trees import Forest


def c45_tree(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    confidence: float | None,
    leaf: float,
    raising: bool = True,
) -> Forest:
    """The settings are those of `braincad.estimators.C45`."""
    used = weights > 0
    data = np.ascontiguousarray(rows[used].T), labels[used], weights[used]
    tree = grow(*data, int(labels.max()) + 1, float(leaf))
    collapse(tree)
    if confidence is not None:
        prune(tree, *data, confidence=confidence, raising=raising)
    return Forest.of([compact(tree)])
