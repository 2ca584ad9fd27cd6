import tracemalloc

import numpy as np
import pytest
from references import rank_test
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_approximation import Nystroem
from sklearn.utils.estimator_checks import check_estimator
from stage_samples import assert_same_up_to_sign, blobs

from braincad.estimators import DRKPLS, KernelPLS, drkpls


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(drkpls, "_BLOCK_ROWS", 25)
        monkeypatch.setattr(drkpls, "_BATCH_ROWS", 7)


def test_passes_the_estimator_checks():
    check_estimator(DRKPLS(), on_skip=None)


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
