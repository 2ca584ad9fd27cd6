"""What our estimators share, and the two optional hooks that a pipeline looks for.

``export()``
    Gives the fitted map as a `Predictor`, which a model file can hold. A classifier's gives a score
    for each class, on any scale.
``fit_grid(grid, X, y, cache, **fit_params)``
    Gives a fitted clone for each dict of parameters in `grid`. The dict `cache` holds the work that
    they share. The caller may keep it between calls, but for one training set only.

Our estimators are dataclasses, whose fields are their parameters.
"""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin, clone
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from braincad.estimators.predictors import Predictor

Grid = Sequence[Mapping[str, Any]]
FitCache = dict[Hashable, Any]
Result = TypeVar("Result")


class Estimator(BaseEstimator):
    """An estimator whose `fit` sets `predictor_`, which then does all its predicting."""

    _dtype: Any = (np.float64, np.float32)  # Single precision is kept, and all else becomes double.
    # A reducer names a parameter here if its first k outputs are those of a fit that asks for k.
    _nested_parameter = ""
    _numeric = False  # Whether its targets are amounts, even if they are whole numbers.
    _cache: FitCache | None = None  # Only the clones of `fit_grid` have one.
    predictor_: Any

    def export(self) -> Predictor:
        """Return the fitted map as plain arrays, which NumPy alone can apply."""
        check_is_fitted(self)
        return self.predictor_

    def fit_grid(
        self, grid: Grid, X: ArrayLike, y: ArrayLike, cache: FitCache, **fit_params: Any
    ) -> list[Self]:
        """Fit a clone for each dict of parameters. Those that differ only in size share a fit."""

        def fit_clone(parameters: Mapping[str, Any]) -> Any:
            model = clone(self).set_params(**parameters)
            model._cache = cache
            return model.fit(X, y, **fit_params)

        name = self._nested_parameter
        if not name:
            return [fit_clone(parameters) for parameters in grid]
        sizes = [parameters.get(name, getattr(self, name)) for parameters in grid]
        fits: dict[Hashable, Self] = {}
        models = []
        for parameters, size in zip(grid, sizes, strict=True):
            largest = {**parameters, name: max(sizes)}
            key = tuple(largest.items())
            if key not in fits:
                fits[key] = fit_clone(largest)
            model = copy.copy(fits[key]).set_params(**{name: size})
            model._truncate(size)
            models.append(model)
        return models

    def _truncate(self, size: int) -> None:
        """Reduce a larger fit to `size`, without changing the arrays that it shares."""
        self.predictor_ = self.predictor_.leading(size)

    def _cached(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Call `compute`, unless another fit of the same search has done so."""
        if self._cache is None:
            return compute()
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def _validate_labelled(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Check the arguments of `fit`, and set `classes_`. Return rows, class indices, weights."""
        rows, targets = validate_data(self, X, y, dtype=self._dtype)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        return rows, labels, validate_weights(sample_weight, len(rows))

    def _target_columns(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Code what `_validate_labelled` gave as the columns with which features may covary."""
        return weighted_indicators(labels, weights)

    def _apply(self, X: ArrayLike) -> np.ndarray:
        return self.export()(validate_data(self, X, dtype=self._dtype, reset=False))


class Transformer(TransformerMixin, Estimator):
    """An estimator that maps rows to new features."""

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Map each row of `X` to its new features."""
        return self._apply(X)


class Unsupervised(Transformer):
    """A transformer whose `_learn(rows)` gives its predictor."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self.predictor_ = self._learn(validate_data(self, X, dtype=self._dtype))
        return self


class Supervised(Estimator):
    """An estimator whose `_learn(rows, labels, weights)` gives its predictor."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the estimator.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training rows.
        y : array-like of shape (rows,)
            Their classes.
        sample_weight : array-like of shape (rows,), optional
            A row's weight counts as that many copies of it.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, `X` has missing values, or `y` has too few classes.
        """
        self.predictor_ = self._learn(*self._validate_labelled(X, y, sample_weight))
        return self


class Classifier(ClassifierMixin, Supervised):
    """An estimator whose predictor gives a score for each class."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each row of `X` the class with the highest score."""
        best = self._apply(X).argmax(axis=1)
        return self.classes_[best]


class Numeric(Estimator):
    """Mixed into an estimator that learns from classes, this makes it take a numeric target."""

    _numeric = True

    def _validate_labelled(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, targets = validate_data(self, X, y, dtype=self._dtype, y_numeric=True)
        return rows, targets.astype(float), validate_weights(sample_weight, len(rows))

    def _target_columns(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return ((labels - np.average(labels, weights=weights)) * weights)[:, np.newaxis]


class Regressor(RegressorMixin, Numeric, Supervised):
    """An estimator whose predictor gives one column: the number that it predicts."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the target for each row of `X`."""
        return self._apply(X)[:, 0]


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
