"""The plain stages against the libraries that they stand in for."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from stage_samples import assert_same_up_to_sign, blobs, fitted, sample_of

from braincad.estimators.solvers.principal_axes import principal_axes
from braincad.methods.catalogue import CLASSIFIERS, REDUCERS
from braincad.methods.stage import Choice
from braincad.predictors.kernels import apply_each


def overlapping(classes, seed=0):
    rows, labels = blobs(150, 6, classes, seed)
    labels[:30] = 0  # unequal classes, and some rows on the wrong side
    return sample_of(rows, labels)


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
    grid = Choice(CLASSIFIERS["svm"], {"kernel": (kernel,), "gamma": (1.0,), "C": (10, 0.5)}).grid
    machines = [each.predictor for each in CLASSIFIERS["svm"].fit(sample, grid)]
    gamma = 1 / sample.rows.var(axis=0).sum()
    for settings, machine, scores in zip(grid, machines, apply_each(machines, unseen), strict=True):
        assert machine.pruned()(unseen) == pytest.approx(scores, abs=1e-3)
        scale = machine.kernel(sample.rows, sample.rows).diagonal().mean()
        for label in range(classes):
            libsvm = SVC(C=settings["C"] / scale, gamma=gamma, tol=1e-6, **reference)
            libsvm.fit(sample.rows, sample.labels == label, sample.weights)
            assert scores[:, label] == pytest.approx(libsvm.decision_function(unseen), abs=0.03)


@pytest.mark.parametrize("shape", [(90, 16), (20, 300)])
def test_pca_matches_scikit_learn(shape):
    sample = sample_of(*blobs(*shape))
    ours = fitted(REDUCERS["pca"], sample, components=5).predictor(sample.rows)
    assert_same_up_to_sign(ours, PCA(5, svd_solver="full").fit_transform(sample.rows))


def test_large_pca_keeps_the_variance_of_exact_axes():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(700, 800)) / np.sqrt(np.arange(1, 801))).astype(np.float32)
    rows -= rows.mean(axis=0)
    axes = principal_axes(rows, 50)
    assert axes.T @ axes == pytest.approx(np.eye(50), abs=1e-3)
    exact = np.linalg.svd(rows, compute_uv=False)[:50]
    assert np.sum((rows @ axes) ** 2) > 0.995 * np.sum(exact**2)


@pytest.mark.parametrize("count", [30, 700])
def test_pca_leaves_out_axes_without_variance(count):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(count, 3)) @ rng.normal(size=(3, 700))
    assert principal_axes(rows.astype(np.float32), 20).shape == (700, 3)


def test_knn_matches_scikit_learn():
    sample, unseen = sample_of(*blobs()), blobs(seed=1)[0] / 2
    reference = KNeighborsClassifier(5).fit(sample.rows, sample.labels)
    ours = fitted(CLASSIFIERS["knn"], sample, k=5).predictor(unseen)
    assert ours == pytest.approx(reference.predict_proba(unseen))


def test_naive_bayes_matches_scikit_learn():
    sample, unseen = overlapping(3), overlapping(3, seed=1).rows
    reference = GaussianNB(var_smoothing=1e-4).fit(sample.rows, sample.labels, sample.weights)
    ours = fitted(CLASSIFIERS["nb"], sample).predictor(unseen)
    assert ours == pytest.approx(reference.predict_proba(unseen), abs=1e-4)
