from dataclasses import replace

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from braincad.estimators import ridge


def case(seed, features=5):
    """Groups are unsorted, and one has more rows than there are features."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.r_[np.zeros(12, int), rng.integers(1, 12, 38)])
    problem = ridge.Problem(rng.normal(size=(50, 3)), rng.uniform(0.3, 3, 50), groups, 0.2)
    return rng.normal(size=(50, features)), problem


def assert_as_refitted(gram, problem, fitted, held_out, tolerance):
    def predict(train, test):
        model = KernelRidge(alpha=problem.penalty, kernel="precomputed")
        model.fit(gram[train][:, train], problem.targets[train], problem.weights[train])
        return model.predict(gram[test][:, train])

    np.testing.assert_allclose(fitted, predict(slice(None), slice(None)), atol=tolerance)
    for group in np.unique(problem.groups):
        own = problem.groups == group
        np.testing.assert_allclose(held_out[own], predict(~own, own), atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(float, 1e-9), (np.float32, 2e-3)])
@pytest.mark.parametrize("seed", range(3))
class TestAgainstRefitting:
    def test_kernel_ridge(self, seed, dtype, tolerance):
        rows, problem = case(seed)
        gram = rbf_kernel(rows)
        solution = ridge.kernel_ridge(gram.astype(dtype), problem)
        fitted = gram @ solution.coefficients
        assert_as_refitted(gram, problem, fitted, solution.held_out, tolerance)

    @pytest.mark.parametrize("features", [5, 70])
    def test_linear_ridge(self, seed, dtype, tolerance, features):
        rows, problem = case(seed, features)
        solution = ridge.linear_ridge(rows.astype(dtype), problem)
        fitted = rows @ solution.coefficients
        assert_as_refitted(rows @ rows.T, problem, fitted, solution.held_out, tolerance)

    def test_nystrom_ridge_even_with_a_landmark_twice(self, seed, dtype, tolerance):
        rows, problem = case(seed)
        landmarks = np.array([3, 3, *range(10, 30)])
        columns = rbf_kernel(rows, rows[landmarks])
        solution = ridge.nystrom_ridge(columns.astype(dtype), landmarks, problem)
        corner = columns[landmarks] + ridge.JITTER * np.eye(len(landmarks))
        gram = columns @ np.linalg.solve(corner, columns.T)
        problem = replace(problem, penalty=problem.penalty + 1 - gram.diagonal().mean())
        fitted = columns @ solution.coefficients
        assert_as_refitted(gram, problem, fitted, solution.held_out, tolerance)


def test_heavily_weighted_copies_can_be_solved():
    problem = ridge.Problem(np.ones((300, 1)), np.full(300, 1e6), np.arange(300) // 2, 0.003)
    solution = ridge.kernel_ridge(np.ones((300, 300), np.float32), problem)
    np.testing.assert_allclose(solution.held_out, 1, atol=0.2)
