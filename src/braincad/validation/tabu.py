"""Tabu search over a lattice of settings."""

from collections.abc import Callable, Sequence

import numpy as np

Point = tuple[int, ...]
Cost = tuple[float, ...]  # objectives in order of priority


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
    """The point of lowest cost found by walking a lattice, from its middle unless told otherwise.

    Each move goes one step along one axis to the best neighbour, even uphill. Going back to a
    value just left is tabu for `tenure` moves, unless it beats the best point so far (aspiration).
    The walk ends after `patience` moves without a new best, or when `budget` points are scored.
    `score` gets each move's new neighbours together, and never a point twice. `seed` breaks ties.
    """
    random = np.random.default_rng(seed)
    best = here = tuple(size // 2 for size in shape) if start is None else start
    costs = {here: score([here])[0]}
    tabu_until: dict[tuple[int, int], int] = {}  # by (axis, value)
    move = improved = 0
    while move - improved < patience and len(costs) < budget and (near := _near(here, shape)):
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


def _near(point: Point, shape: Sequence[int]) -> dict[Point, int]:
    """A point's neighbours, each with the axis along which it lies."""
    return {
        (*point[:axis], value, *point[axis + 1 :]): axis
        for axis, size in enumerate(shape)
        for value in (point[axis] - 1, point[axis] + 1)
        if 0 <= value < size
    }
