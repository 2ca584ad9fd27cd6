import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import parametrize_with_checks
from stage_samples import blobs

from braincad.estimators import LSSVM
from braincad.estimators.lssvm import lssvm_path


def direct_solve(gram, targets, weights, cost):
    """Suykens's bordered system, as it stands."""
    ones = np.ones((len(gram), 1))
    system = np.block([[np.zeros((1, 1)), ones.T], [ones, gram + np.diag(1 / (cost * weights))]])
    solution = np.linalg.solve(system, np.vstack([np.zeros(targets.shape[1]), targets]))
    return solution[1:], solution[0]


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf"])
def test_scores_match_a_direct_solve(kernel):
    (rows, labels), unseen = blobs(), blobs(seed=1)[0]
    gamma = 1 if kernel == "linear" else 0.05

    def gram(these):
        return pairwise_kernels(these, rows, metric=kernel, gamma=gamma, filter_params=True)

    weights, biases = direct_solve(gram(rows), 2 * np.eye(3)[labels] - 1, np.ones(len(rows)), 3)
    ours = LSSVM(3, kernel=kernel, gamma=gamma).fit(rows, labels).decision_function(unseen)
    assert ours == pytest.approx(gram(unseen) @ weights + biases, abs=1e-8)


@pytest.mark.parametrize("length", [3, 20])  # by factorisations, and by one eigendecomposition
def test_a_weighted_path_matches_direct_solves(length):
    rows, labels = blobs()
    gram, targets = pairwise_kernels(rows, metric="rbf"), np.eye(3)[labels]
    weights, costs = np.random.default_rng(0).uniform(0.2, 3, len(rows)), np.logspace(-2, 3, length)
    for cost, ours in zip(costs, lssvm_path(gram, targets, weights, costs), strict=True):
        expected = direct_solve(gram, targets, weights, cost)
        assert np.vstack(ours) == pytest.approx(np.vstack(expected), abs=1e-8)


@parametrize_with_checks([LSSVM()])
def test_estimator_checks(estimator, check):
    check(estimator)
