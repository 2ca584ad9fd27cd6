"""Fit the experts of `auto`, and find what each would say of patients that it had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.estimators.solvers import held_out_ridge as ridge
from braincad.features.extraction import Step
from braincad.features.scanset import FeatureRows, ScanSet
from braincad.methods.experts import Examples, Recipe
from braincad.methods.training import Training
from braincad.predictors.blend import GAUSSIAN, SPREAD, Code, Expert, encode
from braincad.runtime.workers import map_threads
from braincad.validation.calibration import class_weights

LANDMARKS = 3200  # rows up to which kernel ridge is exact; this bounds the model file too
_EXAMPLES = 256  # rows that dictionaries and scales are learned from
_BATCH = 64  # scans whose features are in memory at once
_BLOCK = 2048  # rows compared with the landmarks at once


@dataclass(frozen=True, eq=False)
class Panel:
    experts: tuple[Expert, ...]
    held_out: np.ndarray  # (experts, rows, classes): scores had the row's patient been left out
    rows: FeatureRows  # of no columns; it pools scores by scan


def fit_experts(recipes: Sequence[Recipe], training: Training, step: Step) -> Panel:
    examples = _examples(training.scans, step, training.seed)
    codes = [recipe.learn(examples) for recipe in recipes]
    encoded, scans = _encode_all(codes, training, step)
    labels, groups = training.labels[scans], training.groups[scans]
    targets = np.eye(len(training.priors))[labels] - training.priors
    weights = class_weights(labels, training.priors)
    rows_each = len(groups) / len(np.unique(groups))

    experts, held_out = [], []
    for recipe, own, values in zip(recipes, codes, encoded, strict=True):
        scale = 1 if recipe.gaussian else SPREAD / 2  # the mean of the kernel's diagonal
        problem = ridge.Problem(targets, weights, groups, recipe.penalty * rows_each * scale)
        if recipe.gaussian:
            basis, solution = _solve_gaussian(values, problem, training)
        else:
            basis, solution = None, ridge.linear_ridge(values.astype(np.float32), problem)
        experts.append(Expert(own, basis, solution.coefficients))
        held_out.append(solution.held_out)
    return Panel(tuple(experts), np.stack(held_out), FeatureRows(np.empty((len(scans), 0)), scans))


def _examples(scans: ScanSet, step: Step, seed: int) -> Examples:
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(scans))[:_EXAMPLES]
    each = -(-_EXAMPLES // len(chosen))  # rows of a volume
    own = (scans.take(index).features(step).values for index in chosen[:, np.newaxis])
    return Examples(np.concatenate([rng.permutation(rows)[:each] for rows in own]), seed)


def _encode_all(
    codes: Sequence[tuple[Code, ...]], training: Training, step: Step
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each expert's codes of all the rows, and each row's scan."""

    def encode_some(scans: ScanSet) -> tuple[list[np.ndarray], np.ndarray]:
        features = scans.features(step)
        return [encode(own, features.values) for own in codes], np.bincount(features.scans)

    encoded = [np.empty((0, sum(len(code.centre) for code in own)), np.int16) for own in codes]
    counts: list[int] = []
    batches = training.scans.batches(_BATCH)
    for parts, rows_each in map_threads(encode_some, batches, threads=training.threads):
        counts += rows_each.tolist()
        for part, table in zip(parts, encoded, strict=True):
            # Grown in place, as joining the parts would hold them twice.
            table.resize((len(table) + len(part), table.shape[1]), refcheck=False)
            table[-len(part) :] = part
    return encoded, np.repeat(np.arange(len(counts)), counts)


def _solve_gaussian(
    codes: np.ndarray, problem: ridge.Problem, training: Training
) -> tuple[np.ndarray, ridge.Solution]:
    """The rows that are kept as the basis, and the solution on them."""
    if len(codes) <= LANDMARKS:
        rows = codes.astype(np.float32)
        return codes, ridge.kernel_ridge(GAUSSIAN(rows, rows), problem)
    landmarks = np.random.default_rng(training.seed).choice(len(codes), LANDMARKS, replace=False)
    basis = codes[landmarks].astype(np.float32)
    columns = np.empty((len(codes), LANDMARKS), np.float32)

    def fill(at: int) -> None:
        columns[at : at + _BLOCK] = GAUSSIAN(codes[at : at + _BLOCK].astype(np.float32), basis)

    list(map_threads(fill, range(0, len(codes), _BLOCK), threads=training.threads))
    return codes[landmarks], ridge.landmark_ridge(columns, landmarks, problem)
