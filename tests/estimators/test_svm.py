import pytest
from sklearn.svm import SVC
from stage_samples import (
    STAGES,
    grid_of,
    overlapping,
)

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
