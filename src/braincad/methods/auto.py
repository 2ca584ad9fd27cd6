"""`auto`: a few experts, blended by how well each does on training patients that it did not see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from braincad.features.cells import blur
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.scanset import BEST_SLICES, FeatureRows
from braincad.features.view import View
from braincad.methods.experts import RECIPES
from braincad.methods.method import Account, Method
from braincad.methods.row_model import RowModel
from braincad.methods.stages.local_maps import LOCAL
from braincad.methods.training import Training
from braincad.predictors.blend import Blend
from braincad.predictors.probabilities import Softmax
from braincad.validation.calibration import calibrate, class_weights
from braincad.validation.folds import groups_per_class
from braincad.validation.metrics import ranking_error

if TYPE_CHECKING:
    from braincad.methods.expert_fitting import Panel

_SMOOTHING = 1.2  # of a map, in cells
_CAUTION = 4.0  # patients' worth of evidence that a blend's weights are small and so alike


@dataclass(frozen=True, eq=False)
class BlendModel(RowModel, kind="blended-rows"):
    scorer: Blend

    def explain(self, view: View, label: int) -> np.ndarray:
        """For `label` rather than the likeliest other class.

        Against all the others, a map of atrophy would mostly show that there is no tumour. Of a
        volume, only the slices that make its score are mapped: the rest would show their anatomy.
        """
        rows = self.rows(view)
        scores = self.scores(rows)
        others = self.calibration(FeatureRows(rows, np.zeros(len(rows), int)).pool(scores))[0]
        others[label] = -1
        classes = np.eye(len(others))
        counted = np.argsort(-scores[:, label], kind="stable")[:BEST_SLICES]
        shares = self.scorer.attribute(rows[counted], classes[label] - classes[others.argmax()])
        maps = np.zeros((len(rows), *shares.shape[1:]), np.float32)
        maps[counted] = shares
        return blur(maps, _SMOOTHING)

    def probe(self, view: View, saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.explain(view, 0)  # it reads parts that scoring does not
        return super().probe(view, saved)


@dataclass(frozen=True)
class Auto(Method):
    name: str = "auto"

    def steps(self, frame: Frame | None) -> tuple[Step, ...]:
        return (LOCAL.step({}, frame),)

    def fit(self, training: Training) -> tuple[BlendModel, Account]:
        from braincad.methods.expert_fitting import fit_experts

        steps = self.steps(training.scans.frame)
        panel = fit_experts(RECIPES, training, steps[0])
        weights, calibration, errors = _judge(panel, training)
        experts = tuple(
            replace(expert, weights=(weight * expert.weights).astype(np.float32))
            for expert, weight in zip(panel.experts, weights, strict=True)
            if weight
        )
        names = [recipe.name for recipe in RECIPES]
        shares = dict(zip(names, weights.tolist(), strict=True))
        # To the nearest tenth, so that the report can count the folds that agree.
        chosen = {f"weight of {name}": f"{round(share, 1):.0%}" for name, share in shares.items()}
        details = {"weights": shares, "ranking_errors": dict(zip(names, errors, strict=False))}
        return BlendModel(steps, Blend(experts), calibration), Account(chosen, details=details)

    def describe(self) -> list[str]:
        return [
            LOCAL.summary,
            *(f"an expert on {recipe.name} ({recipe.summary})" for recipe in RECIPES),
            "a blend of the experts, weighted by non-negative least squares and calibrated on "
            "their leave-one-patient-out scores",
        ]


def _judge(panel: "Panel", training: Training) -> tuple[np.ndarray, Softmax, list[float]]:
    """The experts' weights, their blend's calibration, and each one's ranking error if known."""
    # Once a class's only patient is left out, nothing is known of that class.
    judged = groups_per_class(training.groups, training.labels)[training.labels] > 1
    labels, groups, priors = training.labels[judged], training.groups[judged], training.priors
    if len(np.unique(labels)) < 2:
        return np.full(len(RECIPES), 1 / len(RECIPES)), Softmax(1.0, np.log(priors)), []
    scores = [panel.rows.pool(each)[judged] for each in panel.held_out]
    weights = blend_weights(scores, labels, groups, priors)
    blended = panel.rows.pool(np.tensordot(weights, panel.held_out, axes=1))[judged]
    errors = [ranking_error(labels, each, priors) for each in scores]
    return weights, calibrate(blended, labels, groups, priors), errors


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
