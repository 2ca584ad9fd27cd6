"""Run methods on shared folds, and turn their outcomes into results."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from braincad.methods.method import Method
from braincad.methods.training import Training
from braincad.results.evaluation import NOT_VALID, Difference, MethodResult, Performance
from braincad.results.outlines import Outline
from braincad.results.predictions import Predicted
from braincad.study.crossval import HeldOut, Outcome, Run, cross_validate
from braincad.study.measuring import measure_drawn
from braincad.study.preparing import rare_classes
from braincad.study.protocol import Plan, Protocol
from braincad.study.scoring import Scoring
from braincad.study.subgroups import score_subgroups
from braincad.validation.curves import calibration_curve, roc_curve
from braincad.validation.folds import shuffle_labels
from braincad.validation.metrics import measure

_MODELS_KEPT = 20  # over all methods; a kernel machine can take tens of megabytes
_SHUFFLES_AT_ONCE = 100  # bounds the memory of their tasks
_ALL_PAIRS = 5  # of more methods than this, each is compared with the best alone


@dataclass(frozen=True, eq=False)
class Comparison:
    training: Training
    protocol: Protocol
    plan: Plan
    scoring: Scoring
    confounds: tuple[np.ndarray, ...]

    def run(
        self,
        methods: Sequence[Method],
        companions: Mapping[str, Plan],
        *,
        permutations: int,
        jobs: int | None,
    ) -> tuple[list[MethodResult], list[Outcome]]:
        plans = [self.plan, *companions.values()]
        models = max(1, _MODELS_KEPT // len(methods))
        runs = [
            Run(method, self.training, plan, self.confounds, models if plan is self.plan else 0)
            for method in methods
            for plan in plans
        ]
        everything = cross_validate(runs, jobs=jobs, title="Fitting folds")
        results = []
        for index, method in enumerate(methods):
            outcome, *others = everything[index * len(plans) : (index + 1) * len(plans)]
            beside = [
                Performance(name, True, *self._scoring_for(plan).both(other.repeats))
                for (name, plan), other in zip(companions.items(), others, strict=True)
            ]
            p = self._permutation_p(method, outcome, permutations, jobs) if permutations else None
            results.append(self._result(method, outcome, beside, p))
        if len(results) > 1:
            best = _best(results)
            results[best] = replace(results[best], optimistic=True)
        return results, everything[:: len(plans)]

    def differences(
        self, results: Sequence[MethodResult], outcomes: Sequence[Outcome]
    ) -> list[Difference]:
        pairs = list(itertools.combinations(range(len(results)), 2))
        if len(results) > _ALL_PAIRS:
            best = _best(results)
            pairs = [(index, best) for index in range(len(results)) if index != best]
        levels = [
            [level(outcome.repeats) for outcome in outcomes]
            for level in (self.scoring.scans, self.scoring.patients)
        ]
        return [
            Difference(
                results[one].method,
                results[other].method,
                *(self.scoring.difference(level[one], level[other]) for level in levels),
            )
            for one, other in pairs
        ]

    def predicted(self, result: MethodResult, outcome: Outcome) -> list[Predicted]:
        screened = self.scoring.screened
        repeats = []
        for repeat, held in enumerate(outcome.repeats, 1):
            order = np.argsort(screened.rows[held.scans])
            entries = [screened.cohort.entries[index] for index in held.scans[order]]
            repeats.append(
                Predicted(
                    result.method,
                    screened.classes,
                    entries,
                    held.scores[order],
                    repeat,
                    held.folds[order].tolist(),
                    notes={} if result.valid_for_new_patients else {"note": NOT_VALID},
                )
            )
        return repeats

    def outlines(self, outcome: Outcome, *, jobs: int | None) -> tuple[Outline, ...]:
        """Those of the first repeat, in the table's order, against their reference masks."""
        screened, scans = self.scoring.screened, outcome.repeats[0].scans
        order = np.argsort(screened.rows[scans])[: len(outcome.outlines)]
        entries = [screened.cohort.entries[index] for index in scans[order]]
        return measure_drawn(entries, [outcome.outlines[index] for index in order], jobs=jobs)

    def _scoring_for(self, plan: Plan) -> Scoring:
        screened = replace(self.scoring.screened, groups=plan.groups)
        return replace(self.scoring, screened=screened, retrained=plan.retrained)

    def _result(
        self, method: Method, outcome: Outcome, beside: list[Performance], p: float | None
    ) -> MethodResult:
        screened = self.scoring.screened
        per_scan, per_patient = self.scoring.both(outcome.repeats)
        labels = np.concatenate([screened.labels[held.scans] for held in outcome.repeats])
        scores = np.concatenate([held.scores for held in outcome.repeats])
        bins = int(np.clip(per_patient.count // 15, 3, 10))
        return MethodResult(
            method=method.name,
            stages=method.describe(),
            split_by=self.protocol.split_by,
            valid_for_new_patients=self.protocol.split_by == "patient",
            given_location=method.uses_boxes and any(e.box for e in screened.cohort.entries),
            optimistic=False,
            per_scan=per_scan,
            per_patient=per_patient,
            without_rare_classes=self.scoring.without(rare_classes(screened), outcome.repeats),
            other_splits=beside,
            subgroups=score_subgroups(self.scoring, outcome.repeats),
            outline_scores={},
            permutation_p=p,
            training_seconds=outcome.training_seconds,
            prediction_seconds=outcome.prediction_seconds,
            roc={
                name: roc_curve(labels == code, scores[:, code]).round(4).tolist()
                for code, name in enumerate(screened.classes)
                if per_scan.auc and name in per_scan.classes
            },
            calibration=calibration_curve(labels, scores, self.training.priors, bins).tolist(),
            folds=outcome.accounts,
        )

    def _permutation_p(
        self, method: Method, outcome: Outcome, count: int, jobs: int | None
    ) -> float:
        """How often shuffled labels score as well as the real ones did in their first repeat."""
        rng = np.random.default_rng([self.protocol.seed, 1])
        real = _balanced_accuracy(self.training, outcome.repeats[0])
        as_good = 0
        for done in range(0, count, _SHUFFLES_AT_ONCE):
            batch = range(min(_SHUFFLES_AT_ONCE, count - done))
            runs = [Run(method, *self._shuffled(rng), self.confounds) for _ in batch]
            nulls = cross_validate(runs, jobs=jobs, title=f"Shuffles {done + 1}-{done + len(runs)}")
            as_good += sum(
                _balanced_accuracy(run.cohort, null.repeats[0]) >= real - 1e-12
                for run, null in zip(runs, nulls, strict=True)
            )
        return (1 + as_good) / (1 + count)

    def _shuffled(self, rng: np.random.Generator) -> tuple[Training, Plan]:
        groups, labels = self.training.groups, self.training.labels.copy()
        if self.protocol.external:
            for side in (self.plan.repeats[0][0].train, self.plan.repeats[0][0].test):
                labels[side] = shuffle_labels(groups[side], labels[side], rng)
            return replace(self.training, labels=labels), self.plan
        labels = shuffle_labels(groups, labels, rng)
        once = replace(self.protocol, repeats=1, usual_folds=len(self.plan.repeats[0]))
        return replace(self.training, labels=labels), once.deal(
            self.plan.groups, labels, patients=1
        )


def _best(results: Sequence[MethodResult]) -> int:
    return int(np.argmax([result.per_scan.balanced_accuracy.value for result in results]))


def _balanced_accuracy(training: Training, held: HeldOut) -> float:
    measures = measure(training.labels[held.scans], held.scores, training.groups[held.scans])
    return measures["balanced_accuracy", None].value
