"""Compare methods on shared folds: their scores, subgroups, p-values and paired differences."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from braincad.evaluation.cross_validation import CVResult, OutOfFold, Run, Scorer, cross_validate
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan, Protocol
from braincad.evaluation.shortcuts import restates_label
from braincad.evaluation.summary import level_name
from braincad.models.method import Method
from braincad.report.records import Difference, MethodResult, Performance, Subgroup
from braincad.stats.classification import Scores, Tested
from braincad.stats.intervals import Estimate, paired_difference
from braincad.stats.splits import permute_labels

_MAX_KEPT_FITS = 20  # Over all methods. A kernel machine can take tens of megabytes.
_PERMUTATIONS_AT_ONCE = 100  # This bounds the memory of their folds.
_MAX_ALL_PAIRS = 5  # Of more methods than this, each is compared with the best alone.
_MAX_SUBGROUP_COVARIATES = 12
_MAX_SUBGROUP_LEVELS = 8
_MIN_SUBGROUP_PATIENTS = 6


@dataclass(frozen=True, eq=False)
class Comparison:
    """A study with its folds, on which methods are run and scored."""

    study: Study
    protocol: Protocol
    plan: Plan
    stricter_plans: dict[str, Plan]  # Their scores are shown beside those of `plan`.
    confounds: Sequence[str]  # The names of the covariates to regress out.
    permutations: int  # The number of runs on permuted labels, for a p-value.
    jobs: int | None

    def run(
        self, methods: Sequence[Method], *, keep_fitted: bool
    ) -> tuple[list[MethodResult], list[CVResult]]:
        """Cross-validate the methods, and give each one's figures and its predictions."""
        n_kept = max(1, _MAX_KEPT_FITS // len(methods)) if keep_fitted else 0
        plans = [self.plan, *self.stricter_plans.values()]
        runs = [
            Run(method, plan, confounds=self.confounds, n_kept=n_kept if plan is self.plan else 0)
            for method in methods
            for plan in plans
        ]
        everything = cross_validate(self.study, runs, jobs=self.jobs)
        results = [
            self._result(method, *everything[number * len(plans) : (number + 1) * len(plans)])
            for number, method in enumerate(methods)
        ]
        if len(results) > 1:
            best = _best(results)
            results[best] = replace(results[best], optimistic=True)
        return results, everything[:: len(plans)]

    def differences(
        self, results: Sequence[MethodResult], runs: Sequence[CVResult]
    ) -> list[Difference]:
        """Estimate the paired differences between methods, per scan and per patient."""
        pairs = list(itertools.combinations(range(len(results)), 2))
        if len(results) > _MAX_ALL_PAIRS:
            best = _best(results)
            pairs = [(index, best) for index in range(len(results)) if index != best]
        scans = [self._scorer.scans(run.repeats) for run in runs]
        patients = [self._scorer.patients(run.repeats) for run in runs]
        return [
            Difference(
                results[one].method,
                results[other].method,
                self._difference(scans[one], scans[other]),
                self._difference(patients[one], patients[other]),
            )
            for one, other in pairs
        ]

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.study, self.study.label_task, self.study.groups, self.plan.retrained)

    def _difference(self, first: Sequence[Tested], second: Sequence[Tested]) -> Estimate:
        headline = self.study.label_task.headline
        return paired_difference(
            list(map(headline, first)), list(map(headline, second)), retrained=self.plan.retrained
        )

    def _result(self, method: Method, run: CVResult, *stricter: CVResult) -> MethodResult:
        per_scan, per_patient = self._scorer.score_both(run.repeats)
        beside = []
        for (name, plan), other in zip(self.stricter_plans.items(), stricter, strict=True):
            scorer = replace(self._scorer, groups=plan.groups, retrained=plan.retrained)
            beside.append(Performance(name, True, *scorer.score_both(other.repeats)))
        tested = self._scorer.scans(run.repeats)
        all_repeats = Tested(*map(np.concatenate, zip(*tested, strict=True)))
        return MethodResult(
            method=method.name,
            stages=method.describe(),
            split_by=self.protocol.split_by,
            valid_for_new_patients=self.protocol.split_by == "patient",
            given_location=self.study.is_given_boxes(method),
            optimistic=False,
            per_scan=per_scan,
            per_patient=per_patient,
            without_rare_classes=self._without_rare_classes(tested),
            other_splits=beside,
            subgroups=list(self._subgroups(run.repeats)),
            outline_scores={},
            permutation_p=self._permutation_p(method, run) if self.permutations else None,
            training_seconds=run.training_seconds,
            prediction_seconds=run.prediction_seconds,
            folds=run.diagnostics,
            **self.study.label_task.curves(all_repeats, per_patient.count),
        )

    def _without_rare_classes(self, repeats: Sequence[Tested]) -> Scores | None:
        """Score as if the rare classes did not exist, if there are any and two others remain."""
        rare, rest = self.study.rare_strata, []
        for labels, probabilities, groups in repeats:
            kept = ~np.isin(labels, rare)
            scores = probabilities[kept]
            scores[:, rare] = -1
            rest.append(Tested(labels[kept], scores, groups[kept]))
        enough = all(len(np.unique(each.targets)) > 1 for each in rest)
        return self._scorer.score(rest) if rare and enough else None

    def _subgroups(self, repeats: Sequence[OutOfFold]) -> Iterator[Subgroup]:
        """Score per scan within each subgroup that has a few patients and two classes."""
        study = self.study
        covariates = [name for name in study.covariates if not restates_label(study, name)]
        for covariate in covariates[:_MAX_SUBGROUP_COVARIATES]:
            scored = []
            for name, members in _levels(study, covariate):
                tested = self._scorer.scans([each.take(members[each.scans]) for each in repeats])
                n_patients = min(len(np.unique(each.groups)) for each in tested)
                n_targets = min(len(np.unique(each.targets)) for each in tested)
                if n_patients >= _MIN_SUBGROUP_PATIENTS and n_targets > 1:
                    scored.append(Subgroup(covariate, name, n_patients, self._scorer.score(tested)))
            if len(scored) > 1:
                yield from scored

    def _permutation_p(self, method: Method, run: CVResult) -> float:
        """Measure how often permuted labels score as well as the true ones did in one repeat."""

        def headline(targets: np.ndarray, result: CVResult) -> float:
            scans, _, outputs = result.repeats[0]
            tested = Tested(targets[scans], outputs, self.study.groups[scans])
            return self.study.label_task.headline(tested).value

        rng = np.random.default_rng([self.protocol.seed, 1])
        observed, n_as_good = headline(self.study.targets, run), 0
        for done in range(0, self.permutations, _PERMUTATIONS_AT_ONCE):
            count = min(_PERMUTATIONS_AT_ONCE, self.permutations - done)
            permuted = [self._permute(rng) for _ in range(count)]
            runs = [Run(method, plan, targets, self.confounds) for targets, plan in permuted]
            title = f"Shuffles {done + 1}-{done + count}"
            nulls = cross_validate(self.study, runs, jobs=self.jobs, title=title)
            for (targets, _), null in zip(permuted, nulls, strict=True):
                n_as_good += headline(targets, null) >= observed - 1e-12
        return (1 + n_as_good) / (1 + self.permutations)

    def _permute(self, rng: np.random.Generator) -> tuple[np.ndarray, Plan]:
        """Permute the targets between patients, and plan one repeat of folds that suits them."""
        groups, targets = self.study.groups, self.study.targets.copy()
        splits = self.plan.repeats[0]
        if self.protocol.external_test:
            for side in (splits[0].train, splits[0].test):
                targets[side] = permute_labels(groups[side], targets[side], rng)
            return targets, self.plan
        targets = permute_labels(groups, targets, rng)
        once = replace(self.protocol, repeats=1, default_folds=len(splits))
        strata = self.study.task.strata(targets)
        return targets, once.draw(self.plan.groups, strata, n_patients=int(groups.max()) + 1)


def _best(results: Sequence[MethodResult]) -> int:
    return int(np.argmax([result.per_scan.balanced_accuracy.value for result in results]))


def _levels(study: Study, covariate: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a name and the members for each value of a covariate, or each half of its range."""
    values = study.cohort.covariates[covariate]
    if values.nunique(dropna=False) <= _MAX_SUBGROUP_LEVELS:
        for value in sorted(values.dropna().unique()):
            yield level_name(value), (values == value).to_numpy()
    elif study.cohort.schema.covariates[covariate] == "continuous":
        median = values[~study.cohort.table["fold_group"].duplicated()].median()
        yield f"up to {median:g}", (values <= median).to_numpy()
        yield f"above {median:g}", (values > median).to_numpy()
