import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from stage_samples import (
    STAGES,
    blobs,
    grid_of,
    overlapping,
)

from braincad.estimators import LSSVM
from braincad.estimators.predictors import apply_each


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        ("linear", {"kernel": "poly", "degree": 1, "coef0": 0}),
        ("quadratic", {"kernel": "poly", "degree": 2, "coef0": 1}),
        ("polynomial", {"kernel": "poly", "degree": 3, "coef0": 1}),
        ("rbf", {"kernel": "rbf"}),
    ],
)
def test_svm_matches_libsvm_along_its_path(kernel, reference, classes):
    sample, unseen = overlapping(classes), overlapping(classes, seed=1).rows
    grid = grid_of("svm", kernel=(kernel,), gamma=(1.0,), C=(10, 0.5))
    machines = [each.export() for each in sample.fit_grid(STAGES["svm"], grid)]
    gamma = 1 / sample.rows.var(axis=0).sum()
    for settings, machine, scores in zip(grid, machines, apply_each(machines, unseen), strict=True):
        assert machine.pruned()(unseen) == pytest.approx(scores, abs=1e-3)
        scale = machine.kernel(sample.rows, sample.rows).diagonal().mean()
        for label in range(classes):
            libsvm = SVC(C=settings["C"] / scale, gamma=gamma, tol=1e-6, **reference)
            libsvm.fit(sample.rows, sample.targets == label, sample.weights)
            assert scores[:, label] == pytest.approx(libsvm.decision_function(unseen), abs=0.03)


def direct_solve(gram, targets, weights, cost):
    """Suykens's bordered system, as it stands."""
    ones = np.ones((len(gram), 1))
    system = np.block([[np.zeros((1, 1)), ones.T], [ones, gram + np.diag(1 / (cost * weights))]])
    solution = np.linalg.solve(system, np.vstack([np.zeros(targets.shape[1]), targets]))
    return solution[1:], solution[0]


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf"])
def test_lssvm_scores_match_a_direct_solve(kernel):
    (rows, labels), unseen = blobs(), blobs(seed=1)[0]
    gamma = 1 if kernel == "linear" else 0.05

    def gram(these):
        return pairwise_kernels(these, rows, metric=kernel, gamma=gamma, filter_params=True)

    weights, biases = direct_solve(gram(rows), 2 * np.eye(3)[labels] - 1, np.ones(len(rows)), 3)
    ours = LSSVM(3, kernel=kernel, gamma=gamma).fit(rows, labels).decision_function(unseen)
    assert ours == pytest.approx(gram(unseen) @ weights + biases, abs=1e-8)


def test_a_weighted_lssvm_grid_matches_direct_solves():
    rows, labels = blobs()
    gram, targets = pairwise_kernels(rows, metric="rbf", gamma=0.05), 2 * np.eye(3)[labels] - 1
    weights = np.random.default_rng(0).uniform(0.2, 3, len(rows))
    grid = [{"C": cost} for cost in (1000, 0.01, 3)]
    for model in LSSVM(gamma=0.05).fit_grid(grid, rows, labels, {}, sample_weight=weights):
        ours = np.vstack([model.export().weights, model.export().offset])
        expected = direct_solve(gram, targets, weights, model.C)
        assert ours == pytest.approx(np.vstack(expected), abs=1e-8)


@parametrize_with_checks([LSSVM()])
def test_lssvm_passes_the_estimator_checks(estimator, check):
    check(estimator)
