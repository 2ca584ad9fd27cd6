"""The support vector machine and its least-squares form, each solved along a path of C."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve
from sklearn.base import clone

from braincad.estimators.base import Classifier, FitCache, Grid, Supervised
from braincad.estimators.predictors import Kernel, KernelExpansion
from braincad.runtime import compiled

# For each C in turn: the coefficients, shaped (rows, classes), and the biases, shaped (classes,).
Solutions = Iterator[tuple[np.ndarray, np.ndarray]]

_TOLERANCE = 1e-3  # The largest violation of the optimality conditions that is accepted.
# A large C on overlapping classes converges slowly, down to the noise of a float32 kernel. So the
# tolerance doubles after each such run of steps, up to about a tenth of the margin.
_PATIENCE, _DOUBLINGS = 200_000, 7
_BARRED = np.float32(-1e30)


@dataclass(eq=False, repr=False)
class KernelMachine(Supervised):
    """An estimator whose scores are weighted sums of kernels.

    A subclass's `_solve(gram, labels, weights, costs)` gives the solutions for ascending costs.
    """

    C: float = 10.0
    _: KW_ONLY
    kernel: str = "rbf"
    gamma: float | None = None
    degree: int = 3

    def fit_grid(
        self, grid: Grid, X: ArrayLike, y: ArrayLike, cache: FitCache, **fit_params: Any
    ) -> list[Self]:
        """Fit a clone for each dict of parameters, with one kernel matrix for every `C`."""
        template = clone(self)
        rows, labels, weights = template._validate_labelled(X, y, **fit_params)
        models = [copy.copy(template).set_params(**parameters) for parameters in grid]
        self._fit_together(models, rows, labels, weights)
        return models

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> KernelExpansion:
        self._fit_together([self], rows.copy(), labels, weights)
        return self.predictor_

    def _fit_together(
        self, models: Sequence[Self], rows: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> None:
        """Set the predictor of each model. Distances are computed once, and so is each kernel."""
        if not (self._numeric or labels.any()):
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
        gamma = self.gamma
        if not self.C > 0 or not (gamma is None or gamma > 0):
            raise ValueError(f"C and gamma must be positive, not {self.C} and {gamma}")
        if gamma is None:
            centred = rows - np.average(rows, axis=0, weights=weights)
            gamma = 1 / (np.average(np.square(centred).sum(axis=1), weights=weights) or 1.0)
        if self.kernel == "quadratic":
            return Kernel("polynomial", gamma, 2)
        return Kernel(self.kernel, gamma, self.degree)


class _KernelClassifier(Classifier, KernelMachine):
    """A kernel machine that sets each class against the others."""

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Give scores shaped (rows, classes), or (rows,) for the second of two classes."""
        scores = self._apply(X)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores


class LSSVM(_KernelClassifier):
    """A kernel classifier with a bias, fitted by one linear system for all classes.

    Each class is regressed against all the others, on targets of +1 and -1. The fit holds a
    rows-by-rows matrix in double precision.

    Parameters
    ----------
    C : float, default 10.0
        The cost of a training error. Larger values fit the training rows more closely.
    kernel : {"rbf", "polynomial", "quadratic", "linear"}, default "rbf"
        These are ``exp(-gamma |x - y|^2)``, ``(1 + gamma x.y)^degree``, the same with a degree of
        2, and ``gamma x.y``.
    gamma : float, optional
        The scale of the kernel's argument. Larger values give a more local fit. By default it is
        one over the total variance of the rows.
    degree : int, default 3
        The degree of the polynomial kernel.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.

    References
    ----------
    Suykens and Vandewalle (1999), "Least squares support vector machine classifiers",
    doi:10.1023/A:1018628609742.
    """

    _dtype = np.float64

    def _solve(
        self, gram: np.ndarray, labels: np.ndarray, weights: np.ndarray, costs: Sequence[float]
    ) -> Solutions:
        return least_squares_path(gram, 2 * np.eye(labels.max() + 1)[labels] - 1, weights, costs)


class SVM(_KernelClassifier):
    """A support vector machine in single precision, by sequential minimal optimisation.

    Pairs are chosen by the second-order rule of Fan, Chen and Lin (JMLR 6, 2005), as in LIBSVM.
    This solver is several times faster on a search: it reads one kernel matrix in place for every
    class and C, starts each C from the last solution, and has loops that vectorise.

    `C` is divided by the mean of the kernel's diagonal. A polynomial kernel's values run into the
    hundreds, which would otherwise make every `C` a hard margin.
    """

    _dtype = np.float32

    def _solve(
        self, gram: np.ndarray, labels: np.ndarray, weights: np.ndarray, costs: Sequence[float]
    ) -> Solutions:
        classes = int(labels.max()) + 1
        # With two classes, one machine is the mirror image of the other.
        signs = np.where(labels == np.arange(int(classes == 2), classes)[:, np.newaxis], 1.0, -1.0)
        lower, upper = np.minimum(signs * weights, 0), np.maximum(signs * weights, 0)
        mirror = np.array([-1, 1] if classes == 2 else [1])
        for coefficients, biases in smo_path(gram, signs, lower, upper, costs):
            yield coefficients * mirror, biases * mirror


def least_squares_path(
    gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> Solutions:
    """Solve (K + diag(1 / (C weights))) a + b = targets with sum(a) = 0, for a and b."""
    roots = np.sqrt(weights)[:, np.newaxis]
    right_sides = roots * np.c_[np.ones(len(targets)), targets]
    for cost in costs:
        system = gram * roots
        system *= roots.T
        system.flat[:: len(system) + 1] += 1 / cost
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        solved = roots * cho_solve(factor, right_sides, check_finite=False)
        ones, rest = solved[:, :1], solved[:, 1:]
        biases = rest.sum(axis=0) / ones.sum()
        yield rest - ones * biases, biases


def smo_path(
    gram: np.ndarray,
    targets: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    costs: Sequence[float],
) -> Solutions:
    """Minimise a'Ka / 2 - a'targets with sum(a) = 0, and with a from C lower to C upper.

    The three arrays are shaped (machines, rows), and the `costs` ascend.
    """
    scale = float(gram.diagonal().mean()) or 1.0
    coefficients, biases = np.zeros_like(targets), np.zeros(len(targets))
    diagonal, scratch = gram.diagonal().copy(), np.empty((3, len(gram)), np.float32)
    for cost in (each / scale for each in costs):
        # Rounding builds up in single precision, so each C starts from fresh residuals.
        residuals = targets.astype(np.float32)
        if coefficients.any():
            residuals -= np.array([gram @ each for each in coefficients.astype(np.float32)])
        for index, (least, most) in enumerate(zip(lower * cost, upper * cost, strict=True)):
            biases[index], converged = _smo(
                gram, diagonal, least, most, coefficients[index], residuals[index], scratch
            )
            if not converged:
                warnings.warn(f"The SVM stopped before converging, at C={cost:g}.", stacklevel=2)
        yield coefficients.T.copy(), biases.copy()


@compiled.kernel
def _smo(
    gram: np.ndarray,
    diagonal: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    coefficients: np.ndarray,
    residuals: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, bool]:
    """Optimise the signed coefficients in place. Return the bias, and whether they converged."""
    size = len(residuals)
    # Added to a residual, these bar a coefficient that is at its bound without a branch.
    may_rise, may_fall, values = scratch[0], scratch[1], scratch[2]
    zero, tiny = np.float32(0), np.float32(1e-6)
    for row in range(size):
        may_rise[row] = zero if coefficients[row] < upper[row] else _BARRED
        may_fall[row] = zero if coefficients[row] > lower[row] else _BARRED

    for steps in range(_PATIENCE * (_DOUBLINGS + 1)):
        for row in range(size):
            values[row] = residuals[row] + may_rise[row]
        first = _argmax(values)
        highest, column, own = values[first], gram[first], diagonal[first]
        if steps % 8 == 0:
            for row in range(size):
                values[row] = may_fall[row] - residuals[row]
            lowest = -values[_argmax(values)]
            if highest - lowest < _TOLERANCE * (1 << steps // _PATIENCE):
                return (highest + lowest) / 2, True

        for row in range(size):
            gap = max(highest - residuals[row], zero)
            curvature = max(own + diagonal[row] - column[row] - column[row], tiny)
            values[row] = gap * gap / curvature + may_fall[row]
        second = _argmax(values)
        if values[second] <= 0:
            continue
        curvature = max(own + diagonal[second] - 2 * column[second], tiny)
        rise, fall = upper[first] - coefficients[first], coefficients[second] - lower[second]
        step = min((highest - residuals[second]) / curvature, rise, fall)
        coefficients[first] = upper[first] if step == rise else coefficients[first] + step
        coefficients[second] = lower[second] if step == fall else coefficients[second] - step
        for row in (first, second):
            may_rise[row] = zero if coefficients[row] < upper[row] else _BARRED
            may_fall[row] = zero if coefficients[row] > lower[row] else _BARRED
        other, moved = gram[second], np.float32(step)
        for row in range(size):
            residuals[row] -= moved * (column[row] - other[row])
    return (highest + lowest) / 2, False


@compiled.kernel
def _argmax(values: np.ndarray) -> int:
    """Find the maximum in two passes over the floats' bits, which unlike np.argmax vectorise."""
    bits = values.view(np.int32)
    top = np.int32(-(2**31))
    for row in range(len(bits)):
        top = max(top, np.int32(bits[row] ^ ((bits[row] >> 31) & 0x7FFFFFFF)))
    top = np.int32(top ^ ((top >> 31) & 0x7FFFFFFF))
    found = np.int32(0)
    for row in range(len(bits)):
        found = max(found, np.int32(row) if bits[row] == top else np.int32(0))
    return int(found)
