import numpy as np
import pytest
from stage_samples import (
    STAGES,
    assert_same_up_to_sign,
    blobs,
    grid_of,
    sample_of,
)

from braincad.estimators import DRKPLS, KernelPLS, kernel_projection
from braincad.estimators.predictors import Kernel, KernelExpansion

NEW = blobs(seed=1)[0]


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

    monkeypatch.setattr(kernel_projection, "MAX_CACHED_ROWS", 0)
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
