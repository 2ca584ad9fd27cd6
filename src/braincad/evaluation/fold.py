"""One fold as a pure task: fit a method on its training side, and apply it to its test side.

Workers import this module, so it stays clear of the cohort and of pandas.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from braincad.errors import InputError
from braincad.features.table import FeatureTable
from braincad.models.method import INNER_FOLDS, FittedMethod, Method, Output, TrainingSet
from braincad.models.serialisation import deserialise, serialise
from braincad.runtime.cache import Arrays, Cache
from braincad.stats.additive import AdditiveModel, Regressor, quadratic
from braincad.stats.diagnostics import Diagnostics
from braincad.stats.splits import inner_splits

_CONFOUND_PENALTY = 1e-6  # Next to none, since an effect that is shrunk is partly left in.


class FoldResult(NamedTuple):
    """What one fold gives. The fitted method is there only if it was asked for."""

    output: Output
    diagnostics: Diagnostics
    fitted: FittedMethod | None
    training_seconds: float
    prediction_seconds: float  # For one scan.


@dataclass(frozen=True, eq=False)
class Fold:
    """All the inputs of one fold. The test side's labels and masks are not among them."""

    method: Method
    training: TrainingSet
    test: FeatureTable
    confounds: list[Regressor]  # Covariates to regress out, of the training and then test scans.
    keep_fitted: bool  # Whether to return the fitted method, for evidence maps.
    key: str | None  # Where the cache keeps the finished fold, so that a killed run resumes.

    def run(self) -> FoldResult:
        """Compute the fold, or fetch it from the cache."""
        if self.key is None:
            return self._compute()

        def compute_arrays() -> Arrays:
            text, arrays = serialise(tuple(self._compute()))
            return arrays | {"json": np.frombuffer(text.encode(), np.uint8)}

        arrays = Cache().get(("fold", self.key), compute_arrays)
        return FoldResult(*deserialise(arrays["json"].tobytes().decode(), arrays))

    def _compute(self) -> FoldResult:
        started = time.perf_counter()
        if self.confounds:
            output, diagnostics = self._predict_without_confounds()
            return FoldResult(output, diagnostics, None, time.perf_counter() - started, 0)
        fitted, diagnostics, _ = self.method.fit(self.training)
        trained = time.perf_counter()
        output = fitted.predict(self.test)
        per_scan = (time.perf_counter() - trained) / len(self.test)
        kept = fitted if self.keep_fitted else None
        return FoldResult(output, diagnostics, kept, trained - started, per_scan)

    def _predict_without_confounds(self) -> tuple[Output, Diagnostics]:
        """Predict the test side with the effect of the confounds regressed out.

        The regression is on scores, not features: a kernel or a tree would find a site again in
        features from which only its mean was taken. The scores of training scans are overfitted,
        so the effect is learned on the held-out scores of inner folds. These are pooled, since one
        inner fold may lack a site.
        """
        training, task = self.training, self.training.label_task
        rng = np.random.default_rng(training.seed)
        splits = inner_splits(training.groups, task.strata(training.targets), INNER_FOLDS, rng)
        if not splits:
            raise InputError(
                "There are too few patients to regress anything out. Leave out --regress."
            )
        held_out_scores, test_outputs = [], []
        for split in splits:
            fitted, diagnostics, _ = self.method.fit(training.take(split.train))
            held_out = training.features.take(split.test)
            held_out_scores.append(task.link(fitted.predict(held_out).values))
            test_outputs.append(fitted.predict(self.test))
        test_scores = [task.link(each.values) for each in test_outputs]
        scans = np.concatenate([split.test for split in splits])
        scores = np.concatenate(held_out_scores)
        targets, groups = training.targets[scans], training.groups[scans]
        model = AdditiveModel.of(
            self.confounds,
            scans,
            scores,
            weights=task.sample_weights(targets),
            groups=groups,
            basis=quadratic,
            penalty=_CONFOUND_PENALTY,
        )
        effect, tested = model.fit_predict(scores), slice(len(training.targets), None)
        calibration = task.calibrate(targets, scores - effect[scans], groups)

        # A fit that saw more of a site scores it more boldly. So the fits are averaged in the
        # shares in which they gave that site's held-out scores, and its effect cancels exactly.
        membership = np.repeat(np.eye(len(splits)), [len(each.test) for each in splits], axis=0)
        shares = model.fit_predict(membership)[tested]
        adjusted = np.einsum("sf,fso->so", shares, test_scores) - effect[tested]
        # A site that is too small to reach the training side cannot be adjusted, so its scans get
        # no evidence either way. A test side of new sites alone is a fair test as it stands.
        if not (unseen := model.unseen[tested]).all():
            adjusted[unseen] = 0
        votes = zip(*(each.no_lesion for each in test_outputs), strict=False)
        no_lesion = tuple(bool(np.mean(own) > 0.5) for own in votes)
        return Output(calibration(adjusted), no_lesion=no_lesion), diagnostics
