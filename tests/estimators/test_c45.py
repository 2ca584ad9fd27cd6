import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.utils.estimator_checks import check_estimator
from stage_samples import exported, sample_of

from braincad.estimators import C45


def test_passes_the_estimator_checks():
    check_estimator(C45(), on_skip=None)


def noisy_problem():
    random = np.random.RandomState(0)  # its stream is frozen, unlike a Generator's
    rows = random.randint(0, 30, (600, 4))
    return rows, (rows[:, 0] + rows[:, 1] + random.randint(0, 30, 600)) // 30


PROBLEMS = {
    "iris": lambda: load_iris(return_X_y=True),
    "wine": lambda: load_wine(return_X_y=True),
    "cancer": lambda: load_breast_cancer(return_X_y=True),
    "digits": lambda: load_digits(return_X_y=True),
    "noisy": noisy_problem,
}


# What Weka 3.6.14's J48 prints for the same rows and options (-S, -U, -C, -M).
@pytest.mark.parametrize(
    ("problem", "options", "leaves", "errors"),
    [
        ("iris", {}, 5, 3),
        ("wine", {}, 5, 2),
        ("cancer", {}, 13, 5),
        ("digits", {}, 96, 48),
        ("noisy", {}, 18, 113),
        ("noisy", {"subtree_raising": False}, 19, 113),
        ("noisy", {"confidence": None}, 31, 105),
        ("noisy", {"confidence": 0.05}, 8, 127),
        ("noisy", {"min_samples_leaf": 10}, 13, 117),
    ],
)
def test_grows_the_tree_that_weka_does(problem, options, leaves, errors):
    rows, labels = PROBLEMS[problem]()
    tree = C45(**options).fit(rows, labels)
    assert (tree.n_leaves_, np.sum(tree.predict(rows) != labels)) == (leaves, errors)


def test_a_threshold_is_a_training_value():
    tree = C45().fit([[1], [2], [3], [10], [11], [12]], list("aaabbb"))
    assert list(tree.predict([[3], [3.000001], [3.5]])) == ["a", "a", "b"]


def test_units_do_not_matter():
    rows, labels = noisy_problem()
    small = rows * 2.0**-30
    assert np.array_equal(
        C45().fit(small, labels).predict(small), C45().fit(rows, labels).predict(rows)
    )


def test_a_weight_counts_as_copies():
    rows, labels = noisy_problem()
    for seed in range(5):
        weights = np.random.default_rng(seed).integers(4, size=len(rows))
        copies = C45().fit(rows.repeat(weights, axis=0), labels.repeat(weights))
        weighted = C45().fit(rows, labels, weights)
        np.testing.assert_allclose(weighted.predict_proba(rows), copies.predict_proba(rows))


def test_j48_weighs_the_classes():
    sample = sample_of(np.zeros((20, 1)), (np.arange(20) < 2).astype(int))
    np.testing.assert_allclose(exported("j48", sample)(sample.rows), 0.5)
    np.testing.assert_allclose(C45().fit(sample.rows, sample.targets).predict([[0]]), 0)
