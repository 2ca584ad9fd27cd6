import numpy as np
import pytest
from stage_samples import STAGES, grid_of

from braincad.models.tabu import search_grid, tabu_search
from braincad.stats.diagnostics import Trial


def search(costs, **options):
    """The best point of an array of costs, and the points scored in order."""
    scored = []

    def score(points):
        scored.extend(points)
        return [tuple(np.atleast_1d(costs[point])) for point in points]

    return tabu_search(costs.shape[:2], score, **options), scored


def test_escapes_a_local_minimum():
    costs = np.array([9, 3, 4, 5, 6, 2, 0, 7])
    assert search(costs, start=(1,))[0] == (6,)
    assert search(costs, start=(1,), tenure=0, patience=20)[0] == (1,)  # without the tabu list


def test_aspiration_takes_a_tabu_move_to_a_new_best():
    costs = np.array([[5, 9, 0], [6, 7, 8], [9, 9, 9]])  # row 0 is still tabu from (1, 2)
    assert search(costs, start=(0, 0), tenure=9)[0] == (0, 2)


def test_the_second_objective_breaks_ties():
    costs = np.array([[(1, 0.9), (1, 0.5), (1, 0.2), (2, 0.0)]])
    assert search(costs, start=(0, 0))[0] == (0, 2)


def test_returns_the_best_point_scored_and_scores_none_twice():
    for seed in range(100):
        random = np.random.default_rng(seed)
        costs = random.integers(20, size=random.integers(1, 9, 2))
        best, scored = search(costs, seed=seed, budget=15)
        assert len(set(scored)) == len(scored) <= 15
        assert costs[best] == min(costs[point] for point in scored)
        assert search(costs, seed=seed, budget=15) == (best, scored)


@pytest.mark.parametrize(
    ("fixed", "sigma"), [({}, 4.0), ({"sigma": (0.5,)}, 0.5), ({"kernel": ("linear",)}, None)]
)
def test_the_search_finds_least_error_and_then_fewest_scans(fixed, sigma):
    scored = []

    def score(grid):
        scored.extend(tuple(settings.items()) for settings in grid)
        errors = (abs(np.log2(s.get("sigma", 1) / 4)) + abs(s["components"] - 20) for s in grid)
        return [Trial(s, {}, error, 1 - s["tol"]) for s, error in zip(grid, errors, strict=True)]

    trial, tried = search_grid(
        grid_of("drkpls", **fixed), STAGES["drkpls"].tabu_parameters, score, 0
    )
    best = trial.reducer
    assert [tuple(each.reducer.items()) for each in tried] == scored
    assert (best.get("sigma"), best["tol"], best["components"]) == (sigma, 0.8, 20)
    assert len(scored) == len(set(scored)) < len(grid_of("drkpls")) / 3
