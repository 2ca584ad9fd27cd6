import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from stage_samples import (
    assert_same_up_to_sign,
    blobs,
    exported,
    sample_of,
)

from braincad.estimators.linear import principal_axes


@pytest.mark.parametrize("shape", [(90, 16), (20, 300)])
def test_pca_matches_scikit_learn(shape):
    sample = sample_of(*blobs(*shape))
    ours = exported("pca", sample, components=5)(sample.rows)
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


def test_pls_matches_scikit_learn():
    sample = sample_of(*blobs())
    pls = PLSRegression(5, scale=False, tol=1e-12).fit(sample.rows, np.eye(3)[sample.targets])
    ours = exported("pls", sample, components=5)(sample.rows)
    assert_same_up_to_sign(ours, pls.transform(sample.rows))
