import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from stage_samples import (
    assert_same_up_to_sign,
    blobs,
    exported,
    sample_of,
)

from braincad.errors import InputError
from braincad.estimators.comparators.projections import FisherEncoder

LAYOUT = (2, 6, 6)
ROWS = np.random.default_rng(0).normal(size=(30, 72))


def test_kpca_matches_scikit_learn():
    sample, new = sample_of(*blobs()), blobs(seed=1)[0]
    ours = exported("kpca", sample, components=10)
    theirs = KernelPCA(10, kernel="rbf", gamma=ours.kernel.gamma, eigen_solver="dense")
    assert_same_up_to_sign(ours(new), theirs.fit(sample.rows).transform(new))


def test_lda_matches_scikit_learn():
    sample = sample_of(*blobs())
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit_transform(sample.rows, sample.targets)
    assert_same_up_to_sign(exported("lda", sample, principal=16)(sample.rows), theirs)


def test_lsa_is_the_svd_of_rows_that_start_at_zero():
    sample = sample_of(*blobs())
    left, values, _ = np.linalg.svd(sample.rows - sample.rows.min(axis=0))
    ours = exported("lsa", sample, components=4)(sample.rows)
    assert_same_up_to_sign(ours, left[:, :4] * values[:4])


def test_ica_unmixes_sources():
    random = np.random.default_rng(0)
    sources = random.laplace(size=(1000, 3))
    sample = sample_of(sources @ random.normal(size=(3, 10)), np.arange(1000) % 2)
    found = exported("ica", sample, components=3)(sample.rows)
    assert np.abs(np.corrcoef(found.T, sources.T)[:3, 3:]).max(axis=0).min() > 0.98


def test_mpca_recovers_the_subspace_of_each_side():
    random = np.random.default_rng(0)
    down, across = random.normal(size=(9, 2)), random.normal(size=(7, 2))
    images = down @ random.normal(size=(40, 2, 2, 2)) @ across.T
    sample = sample_of(images.reshape(40, -1), np.arange(40) % 2, layout=(2, 9, 7))
    mpca = exported("mpca", sample, components=2)
    assert subspace_angles(mpca.down, down).max() < 1e-3
    assert subspace_angles(mpca.across, across).max() < 1e-3
    np.testing.assert_allclose(np.sum(mpca(sample.rows) ** 2), np.sum(sample.rows**2), rtol=1e-4)


def test_mlda_prefers_the_classes_to_the_variance():
    labels = np.arange(400) % 2
    images = np.random.default_rng(0).normal(size=(400, 5, 6))
    images[:, 0, 0] *= 10
    images[:, 3, 4] += 4 * labels
    sample = sample_of(images.reshape(400, -1), labels, layout=(1, 5, 6))
    for stage, pixel in (("mlda", (3, 4)), ("mpca", (0, 0))):
        found = exported(stage, sample, components=1)
        assert (np.abs(found.down).argmax(), np.abs(found.across).argmax()) == pixel


def test_fisher_vectors_are_centred_and_exported():
    encoder = FisherEncoder(words=4, layout=LAYOUT)
    vectors = encoder.fit_transform(ROWS)
    np.testing.assert_allclose(vectors.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_array_equal(encoder.export()(ROWS), vectors)
    np.testing.assert_array_equal(clone(encoder).fit_transform(ROWS), vectors)


def test_a_fisher_window_is_cut_to_the_size_of_the_images():
    encoder = FisherEncoder(words=1, window=5, layout=(8, 3, 3)).fit(ROWS)
    assert encoder.export().steps[0].sampler.window == 3
    assert np.isfinite(encoder.transform(ROWS)).all()


def test_fisher_needs_a_layout_and_a_fit():
    with pytest.raises(InputError, match="needs features that are pictures"):
        FisherEncoder().fit(ROWS)
    with pytest.raises(NotFittedError):
        FisherEncoder(layout=LAYOUT).transform(ROWS)
