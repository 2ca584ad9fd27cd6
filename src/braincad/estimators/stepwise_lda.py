"""Stepwise linear discriminant analysis."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from braincad.estimators.solvers.stepwise import replay, stepwise


class StepwiseLDA(SelectorMixin, BaseEstimator):
    """Select features by forward entry and backward removal, on the partial F of Wilks' lambda.

    For two classes that is the F test of stepwise regression on the label. The p-values rank the
    features; being the best of many, they are no evidence that a feature matters.

    Parameters
    ----------
    max_features : the cap. With far more features than rows it is always reached, so tune it.
    p_enter : the best feature enters while its p-value is below this.
    p_remove : the worst feature leaves while its p-value is above this. At least `p_enter`.

    Attributes
    ----------
    steps_ : named tuples (step, action, feature, f, p); `pandas.DataFrame` makes a table of them.
    selected_ : the indices of the features chosen, in their order of entry.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "max_features": [Interval(Integral, 1, None, closed="left")],
        "p_enter": [Interval(Real, 0, 1, closed="right")],
        "p_remove": [Interval(Real, 0, 1, closed="right")],
    }

    def __init__(
        self, max_features: int = 100, *, p_enter: float = 0.15, p_remove: float = 0.20
    ) -> None:
        self.max_features = max_features
        self.p_enter = p_enter
        self.p_remove = p_remove

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._validate_params()
        if self.p_remove < self.p_enter:
            raise ValueError(
                f"p_remove ({self.p_remove}) is below p_enter ({self.p_enter}), so a feature "
                "could leave as soon as it enters. Raise p_remove."
            )
        rows, targets = validate_data(self, X, y, dtype=(np.float64, np.float32))
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and StepwiseLDA needs at least two.")
        levels = {"p_enter": self.p_enter, "p_remove": self.p_remove}
        steps = list(stepwise(rows, labels, most=self.max_features, **levels))
        self.steps_, chosen = replay(steps, self.max_features)
        self.selected_ = np.array(chosen, dtype=int)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
