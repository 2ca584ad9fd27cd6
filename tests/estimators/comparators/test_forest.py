import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from stage_samples import blobs, exported, sample_of

from braincad.estimators.comparators.forest import BinnedRows
from braincad.estimators.predictors import Forest


@pytest.mark.parametrize("seed", range(8))
def test_a_tree_of_the_forest_is_scikit_learns(seed):
    """Draws of many sizes, and leaves of a few rows, leave no two cuts tied."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(250, 5)).round(2).astype(np.float32)
    labels = (rows[:, :3] + rng.normal(size=(250, 3))).argmax(axis=1)
    draws, new = rng.integers(-200, 1000, 250).clip(0), rng.normal(size=(2000, 5))
    ours = BinnedRows(rows).grow_tree(
        labels, draws, max_features=5, max_depth=4, min_leaf=8, rng=rng
    )
    reference = DecisionTreeClassifier(max_depth=4, min_samples_leaf=8).fit(rows, labels, draws)
    np.testing.assert_allclose(Forest.of([ours])(new), reference.predict_proba(new))


def test_the_forest_agrees_with_scikit_learns_on_more_rows_than_bins():
    rows, labels = blobs(600, features=9)
    rows += np.random.default_rng(1).normal(scale=3, size=rows.shape)
    sample, new = sample_of(rows, np.minimum(labels, 1)), 3 * blobs(500, 9, seed=2)[0] - 1
    one, other = (
        RandomForestClassifier(random_state=seed)
        .fit(sample.rows, sample.targets, sample.weights)
        .predict_proba(new)
        for seed in (0, 1)
    )
    ours = exported("rf", sample)(new)
    assert np.abs(ours - one).mean() < 1.15 * np.abs(other - one).mean()


def test_the_forest_looks_past_constant_features_and_weighs_the_classes():
    rows, labels = np.zeros((40, 30)), (np.arange(40) < 8).astype(int)
    blind = sample_of(rows, labels)
    assert exported("rf", blind)(blind.rows) == pytest.approx(0.5, abs=0.03)
    rows[:, 17] = labels
    sample = sample_of(rows, labels)
    np.testing.assert_array_equal(exported("rf", sample)(sample.rows)[:, 1], labels)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_forest_isolates_a_class_with_fewer_rows_than_a_bin(side):
    labels = (np.arange(3000) < 4).astype(int)
    rows = np.random.default_rng(0).normal(size=(3000, 1)) + 10 * side * labels[:, np.newaxis]
    sample = sample_of(rows, labels)
    shares = exported("rf", sample, trees=10)(sample.rows)
    np.testing.assert_array_equal(shares.argmax(axis=1), labels)
