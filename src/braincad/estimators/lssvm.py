"""The least-squares support vector machine."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from braincad.estimators.solvers.least_squares import lssvm_path
from braincad.predictors.kernels import Kernel, KernelExpansion


class LSSVM(ClassifierMixin, BaseEstimator):
    """A kernel classifier with a bias, fitted by one linear system for all classes.

    Each class is regressed against all the others, on targets of +1 and -1. After Suykens and
    Vandewalle (1999), doi:10.1023/A:1018628609742.

    Parameters
    ----------
    C : Larger values fit the training rows more closely.
    kernel : "linear", "polynomial" or "rbf".
    gamma : Scales the kernel's argument; larger values give a more local fit. None takes one over
        the rows' total variance.
    degree : Of the polynomial kernel, (1 + gamma x.y) ** degree.
    """

    def __init__(
        self, C: float = 10.0, *, kernel: str = "rbf", gamma: float | None = None, degree: int = 3
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "LSSVM":
        rows, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        if not self.C > 0 or not (self.gamma is None or self.gamma > 0):
            raise ValueError(f"C and gamma must be positive, not {self.C} and {self.gamma}")
        weights = _check_sample_weight(sample_weight, rows, ensure_non_negative=True)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("LSSVM needs at least two classes, and was given one class")

        centred = rows - np.average(rows, axis=0, weights=weights)
        variance = np.average((centred**2).sum(axis=1), weights=weights)
        kernel = Kernel(self.kernel, self.gamma or 1 / (variance or 1), self.degree)
        targets = 2 * np.eye(len(self.classes_))[labels] - 1
        solution = next(lssvm_path(kernel(rows, rows), targets, weights, [self.C]))
        self.predictor_ = KernelExpansion(kernel, rows.copy(), *solution)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Shaped (n, classes), or (n,) for the second of two classes."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_(validate_data(self, X, dtype=np.float64, reset=False))
