import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from stage_samples import (
    blobs,
    exported,
    overlapping,
    sample_of,
)


def test_knn_matches_scikit_learn():
    sample, unseen = sample_of(*blobs()), blobs(seed=1)[0] / 2
    reference = KNeighborsClassifier(5).fit(sample.rows, sample.targets)
    ours = exported("knn", sample, k=5)(unseen)
    assert ours == pytest.approx(reference.predict_proba(unseen))


def test_naive_bayes_matches_scikit_learn():
    sample, unseen = overlapping(3), overlapping(3, seed=1).rows
    reference = GaussianNB(var_smoothing=1e-4).fit(sample.rows, sample.targets, sample.weights)
    ours = exported("nb", sample)(unseen)
    assert ours == pytest.approx(reference.predict_proba(unseen), abs=1e-4)


def test_gepsvm_separates_crossing_planes():
    along, labels = np.random.default_rng(0).normal(size=90), np.arange(90) % 3
    angles = labels * np.pi / 3
    sample = sample_of(np.c_[along * np.cos(angles), along * np.sin(angles)], labels)
    scores = exported("gepsvm", sample, delta=1e-8)(sample.rows)
    distances = np.abs(along[:, None] * np.sin(angles[:, None] - angles[:3]))
    np.testing.assert_allclose(-scores * sample.rows.std(), distances, atol=1e-4)


def test_the_exported_forest_matches_scikit_learn():
    sample, unseen = overlapping(3), overlapping(3, seed=1).rows
    reference = RandomForestClassifier(10, max_depth=5, min_samples_leaf=2, random_state=0)
    reference.fit(sample.rows, sample.targets, sample.weights)
    ours = exported("rf", sample, trees=10, depth=5, leaf=2)(unseen)
    assert ours == pytest.approx(reference.predict_proba(unseen))


def test_the_forest_looks_past_constant_features_and_weighs_the_classes():
    rows, labels = np.zeros((40, 30)), (np.arange(40) < 8).astype(int)
    blind = sample_of(rows, labels)
    assert exported("rf", blind)(blind.rows) == pytest.approx(0.5, abs=0.03)
    rows[:, 17] = labels
    sample = sample_of(rows, labels)
    np.testing.assert_array_equal(exported("rf", sample)(sample.rows)[:, 1], labels)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_forest_isolates_a_rare_class(side):
    labels = (np.arange(3000) < 4).astype(int)
    rows = np.random.default_rng(0).normal(size=(3000, 1)) + 10 * side * labels[:, np.newaxis]
    sample = sample_of(rows, labels)
    shares = exported("rf", sample, trees=10)(sample.rows)
    np.testing.assert_array_equal(shares.argmax(axis=1), labels)
