"""The experts that `auto` blends: what each looks at, and how one is fitted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from braincad.features.cells import SIDE
from braincad.features.local import GRADIENTS, MAPS, channels
from braincad.features.shapes import SHAPES
from braincad.predictors.blend import GAUSSIAN, SPREAD, Code
from braincad.predictors.encoders import Encoder, Focus, Layout

if TYPE_CHECKING:
    from braincad.estimators.solvers.held_out_ridge import Problem, Solution

LANDMARKS = 3200  # rows up to which kernel ridge is exact; it bounds the model file too


@dataclass(frozen=True)
class Recipe:
    name: str
    summary: str
    learn: Callable[[np.ndarray, int], tuple[Code, ...]]  # from some training rows and a seed
    gaussian: bool  # else linear
    penalties: tuple[float, ...]  # for each row that a patient has


def _appearance(rows: np.ndarray, seed: int) -> tuple[Code, ...]:
    from braincad.estimators.solvers.dictionary import learn_fisher_vectors

    pictures, contrasts = rows.reshape(len(rows), -1, SIDE, SIDE), _contrasts(rows)
    shapes, gradients = channels(SHAPES, contrasts), channels(GRADIENTS, contrasts)
    textures = learn_fisher_vectors(
        pictures,
        shapes.ravel(),
        window=1,
        components=18,
        words=64,
        reach=0,
        second_order=True,
        seed=seed,
    )
    edges = learn_fisher_vectors(
        pictures,
        gradients.ravel(),
        window=3,
        components=32,
        words=64,
        reach=0.3,
        second_order=False,
        seed=seed,
    )
    focus = Focus(
        SIDE,
        shapes.ravel(),
        solid=channels(["erosion 1"], contrasts)[0],
        depth=int(channels(["depth"], contrasts)[0, 0]),
        scalp=(15.0, 36.0),
        softness=(25.0, 6.0),
        reach=128.0,
    )
    return (
        _code(textures, rows, 0.35),
        _code(edges, rows, 0.3),
        _code(focus, rows, 0.35, evening=0.5),
    )


def _grey_matter(rows: np.ndarray, seed: int) -> tuple[Code, ...]:
    return (_code(Layout(SIDE, channels(["grey"], _contrasts(rows))[0, :1], 1), rows),)


def _layout(rows: np.ndarray, seed: int) -> tuple[Code, ...]:
    maps = channels(["erosion 1", "ventricles"], _contrasts(rows))
    return tuple(_code(Layout(SIDE, each, 2), rows, 0.5) for each in maps)


RECIPES = (
    Recipe(
        "appearance",
        "Fisher vectors of morphological and of gradient descriptors, and the maps at the most "
        "solidly bright place, with Gaussian kernel ridge regression",
        _appearance,
        gaussian=True,
        penalties=(0.003,),
    ),
    Recipe("grey matter", "a soft map of grey matter", _grey_matter, False, (1.0,)),
    Recipe("layout", "maps of solid brightness and of wide fluid", _layout, False, (0.3,)),
)


def _contrasts(rows: np.ndarray) -> int:
    return rows.shape[1] // (len(MAPS) * SIDE**2)


def _code(encoder: Encoder, rows: np.ndarray, share: float = 1, evening: float = 0) -> Code:
    """Scaled to make up `share` of the distance between rows; `evening` 1 would standardise."""
    outputs = encoder(rows)
    variances = outputs.var(axis=0, dtype=float)
    floor = 1e-6 * np.mean(outputs**2) + 1e-12  # rows that are all alike
    gain = (variances + 0.01 * variances.mean() + floor) ** (-evening / 2)
    gain *= np.sqrt(share * SPREAD / 2 / ((variances + floor) @ gain**2))
    return Code(encoder, outputs.mean(axis=0), gain.astype(np.float32))


def solve(
    recipe: Recipe, codes: np.ndarray, problem: "Problem", penalties: Sequence[float], seed: int
) -> tuple[np.ndarray | None, Iterator["Solution"]]:
    """An expert's basis, and for each penalty its weights with its scores of held-out patients."""
    from braincad.estimators.solvers import held_out_ridge as ridge

    if not recipe.gaussian:
        scaled = [penalty * SPREAD / 2 for penalty in penalties]
        return None, ridge.linear_ridge(codes.astype(np.float32), problem, scaled)
    if len(codes) <= LANDMARKS:
        rows = codes.astype(np.float32)
        return codes, ridge.kernel_ridge(GAUSSIAN(rows, rows), problem, penalties)
    landmarks = np.random.default_rng(seed).choice(len(codes), LANDMARKS, replace=False)
    basis = codes[landmarks].astype(np.float32)
    similarities = np.empty((len(codes), LANDMARKS), np.float32)
    for at in range(0, len(codes), 2048):
        similarities[at : at + 2048] = GAUSSIAN(codes[at : at + 2048].astype(np.float32), basis)
    return codes[landmarks], ridge.landmark_ridge(similarities, landmarks, problem, penalties)
