"""What our estimators share, and the two hooks that a pipeline looks for on any estimator.

``export()``
    Gives the fitted map as a `Predictor`, which a model file can hold. A classifier's gives a score
    for each class, on any scale.
``fit_grid(grid, X, y, **fit_params)``
    Gives a fitted clone for each dict of parameters in `grid`, and shares work between them.

Both are optional. Without them, an estimator is fitted once for each setting and cannot be saved.
"""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from braincad.estimators.predictors import Predictor

FLOATS = (np.float64, np.float32)  # Single precision is kept, and all else becomes double.

Grid = Sequence[Mapping[str, Any]]
# Some `fit` methods take this, for the results that do not depend on their parameters. The caller
# keeps it between fits, and uses it for one training set only.
FitCache = dict[Hashable, Any]
Result = TypeVar("Result")


class ExportableEstimator(BaseEstimator):
    """An estimator whose `fit` sets `predictor_`, which then does all its predicting."""

    _dtype: Any = FLOATS  # The precision in which it takes rows.
    classes_: np.ndarray  # `validate_labelled` sets this.
    predictor_: Any

    def export(self) -> Predictor:
        """Return the fitted map as plain arrays, which NumPy alone can apply."""
        check_is_fitted(self)
        return self.predictor_

    def _apply(self, X: ArrayLike) -> np.ndarray:
        predictor = self.export()
        return predictor(validate_data(self, X, dtype=self._dtype, reset=False))


class Transformer(TransformerMixin, ExportableEstimator):
    """An exportable transformer."""

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Map each row of `X` to its new features."""
        return self._apply(X)


class Classifier(ClassifierMixin, ExportableEstimator):
    """An exportable classifier, whose predictor gives a score for each class."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each row of `X` the class with the highest score."""
        best = self._apply(X).argmax(axis=1)
        return self.classes_[best]


class ProbabilityClassifier(Classifier):
    """A classifier whose scores are probabilities."""

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give the probabilities of `classes_`, shaped (rows, classes)."""
        return self._apply(X)


class MarginClassifier(Classifier):
    """A classifier whose scores are not probabilities."""

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Give scores shaped (rows, classes), or (rows,) for the second of two classes."""
        scores = self._apply(X)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores


class NestedGridMixin:
    """`fit_grid` for a reducer whose first k outputs are those of a fit that asks for only k."""

    _size_parameter = "n_components"
    predictor_: Any

    def fit_grid(self, grid: Grid, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> list[Self]:
        """Fit a clone for each dict of parameters. Those that differ only in size share a fit."""
        name = self._size_parameter
        sizes = [parameters.get(name, getattr(self, name)) for parameters in grid]
        fits, models = {}, []
        for parameters, size in zip(grid, sizes, strict=True):
            largest = {**parameters, name: max(sizes)}
            key = tuple(largest.items())
            if key not in fits:
                fits[key] = clone(self).set_params(**largest).fit(X, y, **fit_params)
            model = copy.copy(fits[key]).set_params(**{name: size})
            model._truncate(size)
            models.append(model)
        return models

    def _truncate(self, size: int) -> None:
        """Reduce a larger fit to `size`, without changing the arrays that it shares."""
        self.predictor_ = self.predictor_.leading(size)


def cached(cache: FitCache | None, key: Hashable, compute: Callable[[], Result]) -> Result:
    """Call `compute`, unless there is a cache that already holds its result."""
    if cache is None:
        return compute()
    if key not in cache:
        cache[key] = compute()
    return cache[key]


def validate_labelled(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    dtype: Any = FLOATS,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Check the arguments of `fit`, and set `classes_`. Return rows, class indices and weights."""
    rows, targets = validate_data(estimator, X, y, dtype=dtype)
    check_classification_targets(targets)
    estimator.classes_, labels = np.unique(targets, return_inverse=True)
    return rows, labels, validate_weights(sample_weight, len(rows))


def validate_weights(weights: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return a weight for each row, from None, one number or an array."""
    if weights is None or np.isscalar(weights):
        weights = np.full(n_rows, 1.0 if weights is None else weights)
    checked = check_array(weights, ensure_2d=False, dtype=float, ensure_non_negative=True)
    if checked.shape != (n_rows,):
        raise ValueError(f"The weights are shaped {checked.shape}, but X has {n_rows} rows.")
    if not checked.any():
        raise ValueError("Every weight is zero. At least one must be positive.")
    return checked


def weighted_indicators(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Put each row's weight in the column of its class, shaped (rows, classes)."""
    return np.eye(labels.max() + 1)[labels] * weights[:, np.newaxis]
