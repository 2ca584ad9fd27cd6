"""The least-squares support vector machine."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg

from braincad.estimators.kernel_machine import KernelMachine, Solutions

# One eigendecomposition takes as long as this many Cholesky factorisations, at 500 to 3,000 rows.
_MAX_FACTORISATIONS = 12


class LSSVM(KernelMachine):
    """A kernel classifier with a bias, fitted by one linear system for all classes.

    Each class is regressed against all the others, on targets of +1 and -1. The fit holds a
    rows-by-rows matrix in double precision.

    Parameters
    ----------
    C : float, default 10.0
        The cost of a training error. Larger values fit the training rows more closely.
    kernel : {"rbf", "polynomial", "quadratic", "linear"}, default "rbf"
        These are exp(-gamma |x - y|^2), (1 + gamma x.y)^degree, the same with a degree of 2, and
        gamma x.y.
    gamma : float, optional
        The scale of the kernel's argument. Larger values give a more local fit. By default it is
        one over the total variance of the rows.
    degree : int, default 3
        The degree of the polynomial kernel.
    relative_gamma : float, optional
        If `gamma` is not given, it is this over the rows' mean squared length, which for centred
        rows is their total variance. One grid of values then suits features of any scale.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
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
        return lssvm_path(gram, 2 * np.eye(labels.max() + 1)[labels] - 1, weights, costs)


def lssvm_path(
    gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> Solutions:
    """For each C, solve (K + diag(1 / (C weights))) a + b = targets with sum(a) = 0, for a and b.

    `targets` is shaped (rows, classes), and one factorisation serves all its columns.
    """
    roots = np.sqrt(weights)[:, np.newaxis]
    right_sides = roots * np.c_[np.ones(len(targets)), targets]
    for solved in _ridge_path(gram * roots * roots.T, right_sides, costs):
        ones, rest = roots * solved[:, :1], roots * solved[:, 1:]
        biases = rest.sum(axis=0) / ones.sum()
        yield rest - ones * biases, biases


def _ridge_path(
    gram: np.ndarray, right_sides: np.ndarray, costs: Sequence[float]
) -> Iterator[np.ndarray]:
    """Solve (gram + I / C) x = right_sides for each C, by whichever way is less work."""
    if len(costs) > _MAX_FACTORISATIONS:
        values, vectors = scipy.linalg.eigh(gram, driver="evd")
        projected = vectors.T @ right_sides
        for cost in costs:
            yield vectors @ (projected / (values[:, np.newaxis].clip(0) + 1 / cost))
        return
    for cost in costs:
        system = gram.copy()
        system.flat[:: len(system) + 1] += 1 / cost
        factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        yield scipy.linalg.cho_solve(factor, right_sides, check_finite=False)
