"""Least-squares support vector machines along a path of C."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg

_FACTORISATIONS_IN_AN_EIGENDECOMPOSITION = 12  # what one costs, measured at 500 to 3,000 rows


def lssvm_path(
    gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each C, solve (K + diag(1 / (C weights))) a + b = targets with sum(a) = 0.

    `targets` is (n, classes), and one factorisation serves them all. Yields a and b.
    """
    roots = np.sqrt(weights)[:, np.newaxis]
    sides = roots * np.c_[np.ones(len(targets)), targets]
    for solved in _ridge_path(gram * roots * roots.T, sides, costs):
        ones, rest = roots * solved[:, :1], roots * solved[:, 1:]
        biases = rest.sum(axis=0) / ones.sum()
        yield rest - ones * biases, biases


def _ridge_path(
    gram: np.ndarray, sides: np.ndarray, costs: Sequence[float]
) -> Iterator[np.ndarray]:
    """(gram + I / C)^-1 sides for each C, by whichever way is less work."""
    if len(costs) > _FACTORISATIONS_IN_AN_EIGENDECOMPOSITION:
        values, vectors = scipy.linalg.eigh(gram, driver="evd")
        projected = vectors.T @ sides
        for cost in costs:
            yield vectors @ (projected / (values[:, np.newaxis].clip(0) + 1 / cost))
        return
    for cost in costs:
        system = gram.copy()
        system.flat[:: len(system) + 1] += 1 / cost
        factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        yield scipy.linalg.cho_solve(factor, sides, check_finite=False)
