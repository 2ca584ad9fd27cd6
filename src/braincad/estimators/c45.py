"""The C4.5 decision tree."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from braincad.estimators.solvers.c45_tree import c45_tree
from braincad.predictors.trees import LEAF


class C45(ClassifierMixin, BaseEstimator):
    """Quinlan's C4.5 (release 8) for numeric features, with the defaults of Weka's J48.

    It splits by gain ratio, charges each split for the thresholds tried (the MDL correction),
    collapses subtrees that save no training error, and prunes pessimistically. Unlike J48 it
    takes no missing or nominal values, and judges two values equal relative to their column's
    spread, so the tree does not depend on the features' units.

    Parameters
    ----------
    confidence : the confidence level of pruning, up to 0.5. Lower prunes more; None, not at all.
    min_samples_leaf : the least weight on each side of a split.
    subtree_raising : whether pruning may replace a subtree by its larger branch.

    Attributes
    ----------
    predictor_ : the tree, as a `Forest` of one.
    n_leaves_ : the number of leaves.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "confidence": [Interval(Real, 0, 0.5, closed="right"), None],
        "min_samples_leaf": [Interval(Real, 0, None, closed="neither")],
        "subtree_raising": ["boolean"],
    }

    def __init__(
        self,
        *,
        confidence: float | None = 0.25,
        min_samples_leaf: float = 2,
        subtree_raising: bool = True,
    ) -> None:
        self.confidence = confidence
        self.min_samples_leaf = min_samples_leaf
        self.subtree_raising = subtree_raising

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """A row's weight counts as that many copies of it."""
        self._validate_params()
        rows, targets = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        weights = _check_sample_weight(sample_weight, rows, dtype=float, ensure_non_negative=True)
        self.predictor_ = c45_tree(
            rows,
            labels,
            weights,
            confidence=self.confidence,
            leaf=self.min_samples_leaf,
            raising=self.subtree_raising,
        )
        self.n_leaves_ = int(np.sum(self.predictor_.children[:, 0] == LEAF))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_(validate_data(self, X, dtype=np.float32, reset=False))

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
