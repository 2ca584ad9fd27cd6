"""What the SVM and the LS-SVM share: their parameters, and a grid search that reuses kernels."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from braincad.estimators.base import Grid, MarginClassifier, validate_labelled
from braincad.estimators.predictors import Kernel, KernelExpansion

# For each C in turn: the coefficients, shaped (rows, classes), and the biases, shaped (classes,).
Solutions = Iterator[tuple[np.ndarray, np.ndarray]]


class KernelMachine(MarginClassifier, ABC):
    """A classifier that sets each class against the others, by a weighted sum of kernels.

    `LSSVM` describes the parameters.
    """

    def __init__(
        self,
        C: float = 10.0,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        relative_gamma: float | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.relative_gamma = relative_gamma

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training rows.
        y : array-like of shape (rows,)
            Their classes.
        sample_weight : array-like of shape (rows,), optional
            A factor on `C` for each row.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there is only one class, or a parameter is out of range.
        """
        rows, labels, weights = validate_labelled(self, X, y, sample_weight, self._dtype)
        self._fit_together([self], rows.copy(), labels, weights)
        return self

    def fit_grid(
        self, grid: Grid, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> list[Self]:
        """Fit a clone for each dict of parameters, with one kernel matrix for every `C`."""
        template = clone(self)
        rows, labels, weights = validate_labelled(template, X, y, sample_weight, self._dtype)
        models = [copy.copy(template).set_params(**parameters) for parameters in grid]
        self._fit_together(models, rows, labels, weights)
        return models

    @abstractmethod
    def _solve(
        self, gram: np.ndarray, labels: np.ndarray, weights: np.ndarray, costs: Sequence[float]
    ) -> Solutions:
        """Solve for each C of `costs`, which ascend."""

    def _fit_together(
        self, models: Sequence[Self], rows: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> None:
        """Set the predictor of each model. Distances are computed once, and so is each kernel."""
        if not labels.any():
            name = type(self).__name__
            raise ValueError(f"{name} needs at least two classes, and was given one class")
        kernels = [model._make_kernel(rows, weights) for model in models]
        pairwise = {}
        for kernel in dict.fromkeys(kernels):
            if kernel.name not in pairwise:
                pairwise[kernel.name] = kernel.pairwise(rows, rows)
            members = [model for model, own in zip(models, kernels, strict=True) if own == kernel]
            costs = sorted({model.C for model in members})
            path = self._solve(kernel.from_pairwise(pairwise[kernel.name]), labels, weights, costs)
            solutions = dict(zip(costs, path, strict=True))
            for model in members:
                coefficients, biases = solutions[model.C]
                coefficients = coefficients.astype(rows.dtype)
                model.predictor_ = KernelExpansion(kernel, rows, coefficients, biases)

    def _make_kernel(self, rows: np.ndarray, weights: np.ndarray) -> Kernel:
        """Check the parameters, and scale the kernel to the rows unless `gamma` is given."""
        given = self.relative_gamma if self.gamma is None else self.gamma
        if not self.C > 0 or not (given is None or given > 0):
            raise ValueError(f"C and gamma must be positive, not {self.C} and {given}")
        if self.gamma is not None:
            gamma = self.gamma
        elif self.relative_gamma is not None:
            gamma = self.relative_gamma / (float(np.square(rows).sum(axis=1).mean()) or 1.0)
        else:
            centred = rows - np.average(rows, axis=0, weights=weights)
            gamma = 1 / (np.average(np.square(centred).sum(axis=1), weights=weights) or 1.0)
        if self.kernel == "quadratic":
            return Kernel("polynomial", gamma, 2)
        return Kernel(self.kernel, gamma, self.degree)
