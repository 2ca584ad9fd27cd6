"""Tabu search, for a reducer whose grid of settings is too large to try in full."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from braincad.stages import Settings
from braincad.stats.diagnostics import Trial

Point = tuple[int, ...]  # An index along each axis of a lattice.
Cost = tuple[float, ...]  # Objectives in order of priority.


def trial_cost(trial: Trial) -> Cost:
    """Rank trials by their error, and then by their size."""
    return trial.error, trial.size


def search_grid(
    grid: Sequence[Settings],
    names: Sequence[str],
    try_settings: Callable[[Sequence[Settings]], list[Trial]],
    seed: int,
) -> tuple[Trial, tuple[Trial, ...]]:
    """Search `grid` along the parameters `names`. Return the best trial, and all in their order.

    A point of the lattice costs as much as the best of the settings that have its values.
    """
    # A parameter that has no effect, such as the width of a linear kernel, is in no settings.
    axes = {name: sorted({each[name] for each in grid if name in each}) for name in names}
    tried: list[Trial] = []
    best_at: dict[Point, Trial] = {}

    def lies_at(settings: Settings, point: Point) -> bool:
        indices = zip(names, point, strict=True)
        return all(settings[name] == axes[name][at] for name, at in indices if name in settings)

    def score(points: list[Point]) -> list[Cost]:
        batches = [[each for each in grid if lies_at(each, point)] for point in points]
        trials = try_settings([settings for batch in batches for settings in batch])
        tried.extend(trials)
        remaining = iter(trials)
        for point, batch in zip(points, batches, strict=True):
            best_at[point] = min(itertools.islice(remaining, len(batch)), key=trial_cost)
        return [trial_cost(best_at[point]) for point in points]

    best = tabu_search([max(1, len(values)) for values in axes.values()], score, seed=seed)
    return best_at[best], tuple(tried)


def tabu_search(
    shape: Sequence[int],
    score: Callable[[list[Point]], Sequence[Cost]],
    *,
    start: Point | None = None,
    tenure: int = 3,
    patience: int = 4,
    budget: int = 24,
    seed: int = 0,
) -> Point:
    """Walk a lattice, by default from its middle, and return the point of lowest cost found.

    Each move goes one step along one axis to the best neighbour, even uphill. Going back to a
    value just left is tabu for `tenure` moves, unless it beats the best point so far (aspiration).
    The walk ends after `patience` moves without a new best, or when `budget` points are scored.
    `score` gets each move's new neighbours together, and never a point twice. `seed` breaks ties.
    """
    random = np.random.default_rng(seed)
    best = here = tuple(size // 2 for size in shape) if start is None else start
    costs = {here: score([here])[0]}
    tabu_until: dict[tuple[int, int], int] = {}  # The keys are (axis, value).
    move = improved = 0
    while move - improved < patience and len(costs) < budget:
        near = _neighbours(here, shape)
        if not near:
            break
        move += 1
        points = [list(near)[index] for index in random.permutation(len(near))]
        if new := [point for point in points if point not in costs][: budget - len(costs)]:
            costs.update(zip(new, score(new), strict=True))
        waits = {
            point: max(0, tabu_until.get((near[point], point[near[point]]), 0) - move + 1)
            for point in points
            if point in costs
        }
        # If every move is tabu, the one that is freed soonest is taken.
        chosen = min(waits, key=lambda p: (0 if costs[p] < costs[best] else waits[p], costs[p]))
        tabu_until[near[chosen], here[near[chosen]]] = move + tenure
        here = chosen
        if costs[here] < costs[best]:
            best, improved = here, move
    return best


def _neighbours(point: Point, shape: Sequence[int]) -> dict[Point, int]:
    """Map each of a point's neighbours to the axis along which it lies."""
    return {
        (*point[:axis], value, *point[axis + 1 :]): axis
        for axis, size in enumerate(shape)
        for value in (point[axis] - 1, point[axis] + 1)
        if 0 <= value < size
    }
