import numpy as np
import pytest
from stage_samples import STAGES, grid_of

from braincad.models import tuning
from braincad.stats.diagnostics import Trial


def search(errors, sizes=None, seed=0):
    """The best point of an array of errors, and the points scored in order."""
    names = "xy"[: errors.ndim]
    sizes = np.zeros(errors.shape) if sizes is None else sizes
    grid = [dict(zip(names, point, strict=True)) for point in np.ndindex(errors.shape)]

    def point(settings):
        return tuple(settings.values())

    def score(some):
        return [Trial(each, {}, errors[point(each)], sizes[point(each)]) for each in some]

    best, tried = tuning.tabu_search(grid, names, score, seed)
    return point(best.reducer), [point(trial.reducer) for trial in tried]


def test_escapes_a_local_minimum(monkeypatch):
    monkeypatch.setattr(tuning, "_TABU_PATIENCE", 20)
    errors = np.array([9, 9, 9, 9, 9, 9, 3, 4, 5, 6, 2, 0, 7])
    assert search(errors)[0] == (11,)
    monkeypatch.setattr(tuning, "_TABU_TENURE", 0)
    assert search(errors)[0] == (6,)


def test_aspiration_takes_a_tabu_move_to_a_new_best(monkeypatch):
    monkeypatch.setattr(tuning, "_TABU_TENURE", 9)
    errors = np.full((5, 5), 99)
    errors[2:, 2:] = [[5, 9, 0], [6, 7, 8], [9, 9, 9]]  # Row 2 is still tabu from (3, 4).
    assert search(errors)[0] == (2, 4)


def test_the_second_objective_breaks_ties():
    assert search(np.array([1, 1, 1, 1, 2]), sizes=np.array([0.9, 0.9, 0.5, 0.2, 0]))[0] == (3,)


def test_returns_the_best_point_scored_and_scores_none_twice(monkeypatch):
    monkeypatch.setattr(tuning, "_TABU_BUDGET", 15)
    for seed in range(100):
        random = np.random.default_rng(seed)
        errors = random.integers(20, size=random.integers(1, 9, 2))
        best, scored = search(errors, seed=seed)
        assert len(set(scored)) == len(scored) <= 15
        assert errors[best] == min(errors[point] for point in scored)
        assert search(errors, seed=seed) == (best, scored)


@pytest.mark.parametrize(
    ("fixed", "sigma"), [({}, 4.0), ({"sigma": (0.5,)}, 0.5), ({"kernel": ("linear",)}, None)]
)
def test_the_search_finds_least_error_and_then_fewest_scans(fixed, sigma):
    scored = []

    def score(grid):
        scored.extend(tuple(settings.items()) for settings in grid)
        errors = (abs(np.log2(s.get("sigma", 1) / 4)) + abs(s["components"] - 20) for s in grid)
        return [Trial(s, {}, error, 1 - s["tol"]) for s, error in zip(grid, errors, strict=True)]

    trial, tried = tuning.tabu_search(
        grid_of("drkpls", **fixed), STAGES["drkpls"].tabu_parameters, score, 0
    )
    best = trial.reducer
    assert [tuple(each.reducer.items()) for each in tried] == scored
    assert (best.get("sigma"), best["tol"], best["components"]) == (sigma, 0.8, 20)
    assert len(scored) == len(set(scored)) < len(grid_of("drkpls")) / 3
