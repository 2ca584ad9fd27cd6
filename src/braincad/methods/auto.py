"""`auto`: a few experts, blended by how well each does on training patients that it did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from braincad.features.cells import blur
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.scanset import FeatureRows, ScanSet
from braincad.features.view import View
from braincad.methods.experts import RECIPES, Recipe, solve
from braincad.methods.method import Account, Method
from braincad.methods.row_model import RowModel
from braincad.methods.stages.local_maps import LOCAL
from braincad.methods.training import Training
from braincad.predictors.blend import Blend, Expert, encode
from braincad.predictors.probabilities import Softmax
from braincad.validation.calibration import calibrate, class_weights
from braincad.validation.folds import groups_per_class
from braincad.validation.metrics import ranking_error

_SAMPLE = 256  # rows that dictionaries and scales are learned from, and that are encoded at once
_CAUTION = 4.0  # patients' worth of evidence that a blend's weights are small and so alike


@dataclass(frozen=True, eq=False)
class BlendModel(RowModel, kind="blended-rows"):
    scorer: Blend

    def explain(self, view: View, label: int) -> np.ndarray:
        classes = self.scorer.experts[0].weights.shape[1]
        shares = self.scorer.attribute(self.rows(view), np.eye(classes)[label] - 1 / classes)
        return blur(shares.astype(np.float32), 1.2)


@dataclass(frozen=True, eq=False)
class _Candidate:
    recipe: Recipe
    expert: Expert
    held_out: np.ndarray  # (rows, classes): each row's scores had its patient been left out


@dataclass(frozen=True)
class Auto(Method):
    name: str = "auto"

    def steps(self, frame: Frame | None) -> tuple[Step, ...]:
        return (LOCAL.step({}, frame),)

    def fit(self, training: Training) -> tuple[BlendModel, Account]:
        steps = self.steps(training.scans.frame)
        rows, candidates = _fit_experts(training, steps[0])
        # A class's only patient cannot be told from the others, once left out.
        judged = groups_per_class(training.groups, training.labels)[training.labels] > 1
        judges = training.take(np.flatnonzero(judged))
        if len(np.unique(judges.labels)) < 2:
            weights = np.full(len(candidates), 1 / len(candidates))
            calibration, errors = Softmax(1.0, np.log(training.priors)), {}
        else:
            scores = [rows.pool(each.held_out)[judged] for each in candidates]
            weights = blend_weights(scores, judges.labels, judges.groups, training.priors)
            blended = rows.pool(np.tensordot(weights, [each.held_out for each in candidates], 1))
            calibration = calibrate(blended[judged], judges.labels, judges.groups, training.priors)
            errors = {
                each.recipe.name: ranking_error(judges.labels, own, training.priors)
                for each, own in zip(candidates, scores, strict=True)
            }
        experts = tuple(
            replace(each.expert, weights=(weight * each.expert.weights).astype(np.float32))
            for each, weight in zip(candidates, weights, strict=True)
            if weight
        )
        shares = {each.recipe.name: float(w) for each, w in zip(candidates, weights, strict=True)}
        chosen = {f"weight of {name}": f"{round(share, 1):.0%}" for name, share in shares.items()}
        account = Account(chosen, details={"weights": shares, "held_out_errors": errors})
        return BlendModel(steps, Blend(experts), calibration), account

    def describe(self) -> list[str]:
        return [
            LOCAL.summary,
            *(f"an expert on {recipe.name} ({recipe.summary})" for recipe in RECIPES),
            "a blend of the experts by non-negative least squares on their exact "
            "leave-one-patient-out scores",
        ]


def _fit_experts(training: Training, step: Step) -> tuple[FeatureRows, list[_Candidate]]:
    from braincad.estimators.solvers.held_out_ridge import Problem

    sample = _sample(training.scans, step, training.seed)
    codes = [recipe.learn(sample, training.seed) for recipe in RECIPES]
    parts, owners = [], []
    for scans, features in _batches(training.scans, step):
        parts.append([encode(each, features.values) for each in codes])
        owners.append(scans[features.scans])
    encoded = [np.concatenate(each) for each in zip(*parts, strict=True)]
    del parts
    rows = FeatureRows(encoded[0], np.concatenate(owners))

    labels, groups = training.labels[rows.scans], training.groups[rows.scans]
    targets = np.eye(len(training.priors))[labels] - training.priors
    problem = Problem(targets, class_weights(labels, training.priors), groups)
    each_has = len(groups) / len(np.unique(groups))
    candidates = []
    for recipe, own, values in zip(RECIPES, codes, encoded, strict=True):
        basis, [solution] = solve(
            recipe, values, problem, [recipe.penalties[0] * each_has], training.seed
        )
        candidates.append(
            _Candidate(recipe, Expert(own, basis, solution.coefficients), solution.held_out)
        )
    return rows, candidates


def _sample(scans: ScanSet, step: Step, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    rows = scans.take(rng.permutation(len(scans))[:_SAMPLE]).features(step).values
    return rows[rng.permutation(len(rows))[:_SAMPLE]]


def _batches(scans: ScanSet, step: Step) -> Iterator[tuple[np.ndarray, FeatureRows]]:
    """Some scans at a time, with their rows: all the rows at once may not fit in memory."""
    for indices in np.array_split(np.arange(len(scans)), -(-len(scans) // _SAMPLE)):
        yield indices, scans.take(indices).features(step)


def blend_weights(
    scores: Sequence[np.ndarray], labels: np.ndarray, groups: np.ndarray, priors: np.ndarray
) -> np.ndarray:
    """A weight for each expert's held-out scores, none negative and with a sum of 1."""
    from scipy.optimize import nnls

    weights = class_weights(labels, priors) / len(labels)
    columns = np.stack([np.eye(len(priors))[labels], *scores])
    columns -= (weights @ columns)[:, np.newaxis]  # offsets are the calibration's to set
    columns = (columns * np.sqrt(weights)[:, np.newaxis]).reshape(len(columns), -1)
    target, design = columns[0], columns[1:].T
    caution = np.linalg.norm(design, axis=0) * np.sqrt(_CAUTION / len(np.unique(groups)))
    fitted = nnls(np.vstack([design, np.diag(caution)]), np.pad(target, (0, len(scores))))[0]
    return fitted / fitted.sum() if fitted.any() else np.full(len(scores), 1 / len(scores))
