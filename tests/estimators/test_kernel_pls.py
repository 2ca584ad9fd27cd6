import tracemalloc

import numpy as np
import pytest
from references import nipals, rank_test
from scipy.spatial.distance import pdist
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import check_estimator
from stage_samples import (
    STAGES,
    assert_same_up_to_sign,
    blobs,
    grid_of,
    sample_of,
)

from braincad.estimators import DRKPLS, KernelPLS, kernel_pls
from braincad.estimators.predictors import Kernel, KernelExpansion

NEW = blobs(seed=1)[0]


@pytest.mark.parametrize("estimator", [KernelPLS, DRKPLS])
def test_passes_the_estimator_checks(estimator):
    check_estimator(estimator(), on_skip=None)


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


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(kernel_pls, "_BLOCK_ROWS", 25)
        monkeypatch.setattr(kernel_pls, "_BATCH_ROWS", 7)


@pytest.mark.parametrize(("kernel", "features"), [("linear", 12), ("polynomial", 4), ("rbf", 16)])
def test_keeps_the_rows_of_the_literal_rank_test(kernel, features, blocks):
    for seed in range(3):
        rows, labels = blobs(50, features, seed=seed)
        drawn = np.random.default_rng(seed).integers(50, size=90)  # with repeats
        model = DRKPLS(kernel=kernel, degree=2, tol=0, shuffle=False)
        model.fit(rows[drawn], labels[drawn])
        assert list(model.support_) == rank_test(rows[drawn], model.kernel_)
        assert 10 < len(model.support_) < 50


@pytest.mark.parametrize("tol", [0.3, 0.01, 1e-4])
def test_every_row_ends_within_tol_of_the_span(tol, blocks):
    rows, labels = blobs(300, 3)
    model = DRKPLS(tol=tol).fit(rows, labels)
    basis = Nystroem(gamma=model.kernel_.gamma, n_components=len(model.support_))
    lengths = np.sum(basis.fit(rows[model.support_]).transform(rows) ** 2, axis=1)
    assert np.max(1 - lengths) <= tol
    assert len(model.support_) < 150


def test_is_pls_of_all_rows_projected_on_those_kept(blocks):
    (rows, labels), (new, _) = blobs(), blobs(seed=1)
    model = DRKPLS(4, max_kept=30).fit(rows, labels)
    basis = Nystroem(gamma=model.kernel_.gamma, n_components=30).fit(rows[model.support_])
    pls = PLSRegression(4, scale=False, tol=1e-20, max_iter=10_000)
    pls.fit(basis.transform(rows), np.eye(3)[labels])
    assert_same_up_to_sign(model.transform(new), pls.transform(basis.transform(new)), 1e-6)


def test_the_papers_variant_is_kernel_pls_of_the_rows_kept():
    rows, labels = blobs()
    model = DRKPLS(4, kernel="linear", fit_on="kept").fit(rows, labels)
    full = KernelPLS(4, kernel="linear").fit(rows[model.support_], labels[model.support_])
    assert_same_up_to_sign(model.transform(rows), full.transform(rows), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sigma", [0.3, 1, 8])
def test_tol_of_zero_gives_kernel_pls_even_when_the_kernel_is_singular(dtype, sigma):
    for seed in range(5):
        rows, labels = blobs(400, 2, seed=seed)
        scores = DRKPLS(2, sigma=sigma, tol=0).fit_transform(rows.astype(dtype), labels)
        assert_same_up_to_sign(scores, KernelPLS(2, sigma=sigma).fit_transform(rows, labels), 0.05)


def test_never_holds_a_matrix_of_all_rows_by_those_kept():
    rows, labels = blobs(60_000, 8)
    tracemalloc.start()
    model = DRKPLS(tol=0, max_kept=200).fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.support_) == 200
    assert peak < 0.75 * len(rows) * 200 * rows.itemsize


@pytest.mark.parametrize("name", ["kpls", "drkpls"])
def test_a_grid_of_components_matches_separate_fits(name):
    sample = sample_of(*blobs())
    grid = grid_of(name, sigma=(0.5, 1.0), tol=(0.0,), components=(2, 5))
    for settings, result in zip(grid, sample.fit_grid(STAGES[name], grid), strict=True):
        model = KernelPLS(settings["components"], sigma=settings["sigma"])
        theirs = model.fit(sample.rows, sample.targets).transform(NEW)
        assert_same_up_to_sign(result.export()(NEW), theirs)


def test_drkpls_computes_distances_once_and_reports_the_share_kept(monkeypatch):
    def fit(sample, sigma):
        grid = grid_of("drkpls", sigma=(sigma,), tol=(0.2,))
        return sample.fit_grid(STAGES["drkpls"], grid)[0]

    calls, pairwise = [], Kernel.pairwise
    monkeypatch.setattr(Kernel, "pairwise", lambda *given: calls.append(1) or pairwise(*given))
    sample = sample_of(*blobs())
    narrow, wide = fit(sample, 1.0), fit(sample, 2.0)
    narrow.export()(sample.rows)
    assert len(calls) == 1
    assert 1 > narrow.share_kept_ > wide.share_kept_
    assert narrow.details_ == {"kept": round(narrow.share_kept_ * 90), "rows": 90}

    monkeypatch.setattr(kernel_pls, "_MAX_CACHED_ROWS", 0)
    assert_same_up_to_sign(fit(sample_of(*blobs()), 1.0).transform(NEW), narrow.transform(NEW))


@pytest.mark.parametrize("name", ["kpca", "kpls", "drkpls"])
@pytest.mark.parametrize("kernel", ["rbf", "polynomial"])
def test_cached_distances_give_what_the_plain_predictor_does(name, kernel):
    sample = sample_of(*blobs())
    grid = grid_of(name, kernel=(kernel,), components=(3,), tol=(0.4,))[:1]
    [cached] = sample.fit_grid(STAGES[name], grid)
    plain = sample.fit(STAGES[name], grid[0]).export()
    assert isinstance(plain, KernelExpansion)
    for rows in (sample.rows, *(sample_of(*blobs(seed=seed)).rows for seed in (1, 2))):
        np.testing.assert_allclose(cached.export()(rows), plain(rows), atol=1e-4)


@pytest.mark.parametrize("estimator", [KernelPLS, DRKPLS])
def test_the_export_is_the_transform_and_does_not_follow_the_training_rows(estimator):
    for rows in (blobs()[0] + 50, sample_of(*blobs()).rows):
        new = rows[:10].copy()
        model = estimator().fit(rows, blobs()[1])
        before = model.transform(new)
        rows[:] = 0
        np.testing.assert_array_equal(model.export()(new), before)
