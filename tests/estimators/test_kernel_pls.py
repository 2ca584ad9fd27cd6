import numpy as np
import pytest
from references import nipals
from scipy.spatial.distance import pdist
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import check_estimator
from stage_samples import assert_same_up_to_sign, blobs

from braincad.estimators import KernelPLS


def test_passes_the_estimator_checks():
    check_estimator(KernelPLS(), on_skip=None)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_linear_kernel_gives_the_scores_of_pls(continuous):
    (rows, labels), (new, _) = blobs(), blobs(seed=1)
    targets = rows[:, :2] ** 2 if continuous else np.eye(3)[labels]
    ours = KernelPLS(6, kernel="linear").fit(rows, targets if continuous else labels)
    theirs = PLSRegression(6, scale=False, tol=1e-20, max_iter=10_000).fit(rows, targets)
    assert_same_up_to_sign(ours.transform(new), theirs.transform(new), 1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "polynomial"])
@pytest.mark.parametrize("classes", [2, 4])
def test_matches_plain_nipals(kernel, classes):
    (rows, labels), (new, _) = blobs(classes=classes), blobs(seed=1)
    gamma = 0.5 / np.median(pdist(rows, "sqeuclidean"))
    grams = [pairwise_kernels(some, rows, metric=kernel, gamma=gamma) for some in (rows, new)]
    ours = KernelPLS(5, kernel=kernel).fit(rows, labels)
    scores = ours.transform(new) / np.linalg.norm(ours.transform(rows), axis=0)
    assert_same_up_to_sign(scores, nipals(*grams, np.eye(classes)[labels], 5), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stops_at_the_rank(dtype):
    for seed in range(10):
        rows, labels = blobs(features=3, seed=seed)
        scores = KernelPLS(10, kernel="linear").fit_transform(rows.astype(dtype), labels)
        assert scores.shape == (90, 3)


def test_single_precision_survives_an_offset():
    rows, labels = blobs()
    shifted = KernelPLS(3).fit_transform((rows + 1000).astype(np.float32), labels)
    assert_same_up_to_sign(shifted, KernelPLS(3).fit_transform(rows, labels))
