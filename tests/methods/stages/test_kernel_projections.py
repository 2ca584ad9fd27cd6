import numpy as np
import pytest
from sklearn.decomposition import KernelPCA
from stage_samples import assert_same_up_to_sign, blobs, fitted, sample_of

from braincad import estimators
from braincad.methods.stage import Choice, Trial
from braincad.methods.stages import kernel_projections
from braincad.methods.stages.kernel_projections import DRKPLS, KPCA, KPLS
from braincad.predictors.kernels import Kernel

NEW = blobs(seed=1)[0]


def test_kpca_matches_scikit_learn():
    sample = sample_of(*blobs())
    ours = fitted(KPCA, sample, components=10).predictor
    theirs = KernelPCA(10, kernel="rbf", gamma=ours.kernel.gamma, eigen_solver="dense")
    assert_same_up_to_sign(ours(NEW), theirs.fit(sample.rows).transform(NEW))


@pytest.mark.parametrize("stage", [KPLS, DRKPLS], ids=lambda stage: stage.name)
def test_a_path_of_components_matches_the_estimator(stage):
    sample = sample_of(*blobs())
    grid = Choice(stage, {"sigma": (0.5, 1.0), "tol": (0.0,), "components": (2, 5)}).grid
    for settings, result in zip(grid, stage.fit(sample, grid), strict=True):
        model = estimators.KernelPLS(settings["components"], sigma=settings["sigma"])
        theirs = model.fit(sample.rows, sample.labels).transform(NEW)
        assert_same_up_to_sign(result.predictor(NEW), theirs)


def test_drkpls_computes_distances_once_and_reports_the_share_kept(monkeypatch):
    calls, compare = [], Kernel.compare
    monkeypatch.setattr(Kernel, "compare", lambda *given: calls.append(1) or compare(*given))
    sample = sample_of(*blobs())
    results = [fitted(DRKPLS, sample, sigma=sigma, tol=0.2) for sigma in (1.0, 2.0)]
    assert len(calls) == 1
    assert 1 > results[0].size > results[1].size
    assert results[0].details == {"kept": round(results[0].size * 90), "rows": 90}

    monkeypatch.setattr(kernel_projections, "MOST_SHARED_ROWS", 0)
    unshared = fitted(DRKPLS, sample_of(*blobs()), sigma=1.0, tol=0.2)
    assert_same_up_to_sign(unshared.predictor(NEW), results[0].predictor(NEW))


@pytest.mark.parametrize(
    ("fixed", "sigma"), [({}, 4.0), ({"sigma": (0.5,)}, 0.5), ({"kernel": ("linear",)}, None)]
)
def test_the_search_finds_least_error_and_then_fewest_scans(fixed, sigma):
    scored = []

    def score(grid):
        scored.extend(tuple(settings.items()) for settings in grid)
        errors = (abs(np.log2(s.get("sigma", 1) / 4)) + abs(s["components"] - 20) for s in grid)
        return [Trial(s, {}, error, 1 - s["tol"]) for s, error in zip(grid, errors, strict=True)]

    best = DRKPLS.search(Choice(DRKPLS, fixed).grid, score, 0).reducer
    assert (best.get("sigma"), best["tol"], best["components"]) == (sigma, 0.8, 20)
    assert len(scored) == len(set(scored)) < len(Choice(DRKPLS).grid) / 3


@pytest.mark.parametrize("stage", [KPCA, KPLS, DRKPLS], ids=lambda stage: stage.name)
@pytest.mark.parametrize("kernel", ["rbf", "polynomial"])
def test_the_shortcut_for_tuning_gives_what_the_predictor_does(stage, kernel):
    sample = sample_of(*blobs())
    result = fitted(stage, sample, kernel=kernel, components=3, tol=0.4)
    for rows in (sample.rows, *(sample_of(*blobs(seed=seed)).rows for seed in (1, 2))):
        np.testing.assert_allclose(result.shortcut(rows), result.predictor(rows), atol=1e-4)
