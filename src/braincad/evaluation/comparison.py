"""Compare methods on shared folds: their scores, subgroups, p-values and paired differences."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from braincad.errors import Finding, InputError
from braincad.evaluation.cross_validation import CVResult, OutOfFold, Run, Scorer, cross_validate
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan, Protocol
from braincad.evaluation.shortcuts import restates_label, score_shortcuts
from braincad.evaluation.summary import level_name
from braincad.models.clinical import CLINICAL
from braincad.models.method import Method
from braincad.models.tasks import ClassificationTask
from braincad.qc.reading import holds_lesion
from braincad.report.records import (
    AnyScores,
    Baseline,
    Difference,
    Inputs,
    MethodResult,
    Performance,
    Subgroup,
)
from braincad.stats.detection import Detection
from braincad.stats.intervals import Estimate, Tested, paired_difference, t_interval
from braincad.stats.regression import correlation
from braincad.stats.splits import in_mixed_group, permute_labels

_MAX_KEPT_FITS = 20  # Over all methods. A kernel machine can take tens of megabytes.
_PERMUTATIONS_AT_ONCE = 100  # This bounds the memory of their folds.
_MAX_ALL_PAIRS = 5  # Of more methods than this, each is compared with the best alone.
_MAX_SUBGROUP_COVARIATES = 12
_MAX_SUBGROUP_LEVELS = 8
_MIN_SUBGROUP_PATIENTS = 6


class MethodSummary(NamedTuple):
    """What the results say of a method besides its scores."""

    name: str
    stages: list[str]
    given_location: bool
    permutation_p: float | None = None
    inputs: Inputs = "scans"
    detection: Detection | None = None


@dataclass(frozen=True, eq=False)
class Comparison:
    """The out-of-fold predictions of some methods on the same folds. `compare` makes one."""

    study: Study
    protocol: Protocol
    plan: Plan
    methods: list[MethodSummary]
    runs: list[CVResult]  # One for each method.
    # Other plans whose scores are shown beside these, by name, each with its runs.
    beside: dict[str, tuple[Plan, list[CVResult]]] = field(default_factory=dict)
    confounds: Sequence[str] = ()  # The covariates that were regressed out.
    permutations: int = 0
    has_probabilities: bool = True  # If not, the outputs are bare decisions, and no risks.

    @cached_property
    def results(self) -> list[MethodResult]:
        """The figures of each method."""
        results = [self._result(number) for number in range(len(self.methods))]
        if len(rivals := [each for each in results if each.inputs == "scans"]) > 1:
            best = _best(rivals)  # These come first, so it has the same place in both lists.
            results[best] = replace(results[best], optimistic=True)
        return results

    def shortcuts(self) -> tuple[tuple[Baseline, ...], list[Finding]]:
        """Score the shortcuts on folds that keep patients apart, and gather every finding."""
        plan = self.beside["patient"][0] if "patient" in self.beside else self.plan
        boxes = any(method.given_location for method in self.methods)
        baselines, findings = score_shortcuts(self.study, plan, boxes=boxes)
        return baselines, [*self.study.findings(), *findings]

    def differences(self) -> list[Difference]:
        """Estimate the paired differences between methods, per scan and per patient."""
        names = [method.name for method in self.methods]
        count = sum(method.inputs == "scans" for method in self.methods)  # These come first.
        pairs = list(itertools.combinations(range(count), 2))
        if count > _MAX_ALL_PAIRS:
            best = _best(self.results[:count])
            pairs = [(index, best) for index in range(count) if index != best]
        if CLINICAL in names:
            clinical = names.index(CLINICAL)
            for alone in range(count):
                joint = names.index(f"{names[alone]}+{CLINICAL}")
                pairs += [(joint, clinical), (joint, alone), (alone, clinical)]
        scans = [self._scorer.scans(run.repeats) for run in self.runs]
        patients = [self._scorer.patients(run.repeats) for run in self.runs]
        return [
            Difference(
                self.methods[one].name,
                self.methods[other].name,
                self._difference(scans[one], scans[other]),
                self._difference(patients[one], patients[other]),
                self._auc_difference(patients[one], patients[other]),
            )
            for one, other in pairs
        ]

    @cached_property
    def _scorer(self) -> Scorer:
        return _scorer(self.study, self.protocol, self.plan)

    def _difference(self, first: Sequence[Tested], second: Sequence[Tested]) -> Estimate:
        task = self.study.label_task
        return paired_difference(
            list(map(task.headline, first)),
            list(map(task.headline, second)),
            retrained=self.plan.retrained,
            shares=isinstance(task, ClassificationTask),
        )

    def _auc_difference(self, first: Sequence[Tested], second: Sequence[Tested]) -> Estimate | None:
        if not isinstance(task := self.study.task, ClassificationTask):
            return None
        one, other = (list(filter(None, map(task.auc, each))) for each in (first, second))
        return paired_difference(one, other, retrained=self.plan.retrained) if one else None

    def _result(self, number: int) -> MethodResult:
        method, run, task = self.methods[number], self.runs[number], self.study.label_task
        scans, patients = self._scorer.scans(run.repeats), self._scorer.patients(run.repeats)
        beside = []
        for name, (plan, runs) in self.beside.items():
            scorer = replace(self._scorer, groups=plan.groups, retrained=plan.retrained)
            beside.append(Performance(name, True, *scorer.score_both(runs[number].repeats)))
        risks, thresholds = {}, []
        if isinstance(task, ClassificationTask):
            if self.has_probabilities:
                risks = task.risks(patients, retrained=self.plan.retrained)
            if task.operating_point:
                thresholds = sorted({value for each in scans for value in each.outputs[:, -1]})
        return MethodResult(
            method=method.name,
            inputs=method.inputs,
            stages=method.stages,
            split_by=self.protocol.split_by,
            valid_for_new_patients=self.protocol.split_by == "patient",
            given_location=method.given_location,
            merit=float(np.mean([task.merit(each) for each in scans])),
            optimistic=False,
            detection=method.detection,
            per_scan=self._scorer.score(scans),
            per_patient=self._scorer.score(patients),
            without_rare_classes=self._without_rare_classes(scans),
            other_splits=beside,
            subgroups=list(self._subgroups(run.repeats)),
            sites=list(self._sites(run.repeats[0])),
            within_sites=self._within_sites(run.repeats[0]),
            risks=risks,
            thresholds=thresholds,
            outline_scores={},
            permutation_p=method.permutation_p,
            training_seconds=run.training_seconds,
            prediction_seconds=run.prediction_seconds,
            folds=run.diagnostics,
            **task.curves(scans, patients),
        )

    def _sites(self, repeat: OutOfFold) -> Iterator[Subgroup]:
        """Score each site that was held out, however small. One model was tested on each."""
        scorer = replace(self._scorer, retrained=False)
        for split in self.plan.repeats[0] if self.plan.held_out_by else ():
            per_scan, per_patient = scorer.score_both([repeat.take(repeat.folds == split.name)])
            column = str(self.plan.held_out_by)
            yield Subgroup(column, split.name, per_patient.count, per_scan, per_patient)

    def _within_sites(self, repeat: OutOfFold) -> Estimate | None:
        """Correlate the outputs with the targets within held-out sites, if these vary in any.

        Pooled over a few sites, a model can score well by luck, as it gives each site one answer.
        """
        task, targets = self.study.label_task, self.study.targets[repeat.scans]
        if not self.plan.held_out_by or not in_mixed_group(repeat.folds, targets).any():
            return None
        coded, groups = task.least_squares_targets(targets), self.plan.groups[repeat.scans]
        within = correlation(coded, repeat.outputs[:, : task.n_scores], groups, repeat.folds)
        return t_interval([within], -1, 1, retrained=True)

    def _without_rare_classes(self, repeats: Sequence[Tested]) -> AnyScores | None:
        """Score as if the rare classes did not exist, if there are any and two others remain."""
        rare, rest = self.study.rare_strata, []
        for labels, probabilities, groups in repeats:
            kept = ~np.isin(labels, rare)
            scores = probabilities[kept]
            scores[:, rare] = 0
            rest.append(Tested(labels[kept], scores, groups[kept]))
        learned = len(self.plan.repeats[0][0].train) > 0  # A saved model did not learn them here.
        enough = all(len(np.unique(each.targets)) > 1 for each in rest)
        return self._scorer.score(rest) if rare and enough and learned else None

    def _subgroups(self, repeats: Sequence[OutOfFold]) -> Iterator[Subgroup]:
        """Score within each subgroup that has a few patients, and more than one target."""
        study = self.study
        covariates = [name for name in study.covariates if not restates_label(study, name)]
        covariates = [name for name in covariates if name != self.plan.held_out_by]
        for covariate in covariates[:_MAX_SUBGROUP_COVARIATES]:
            scored = []
            for name, members in _levels(study, covariate):
                own = [each.take(members[each.scans]) for each in repeats]
                tested = self._scorer.scans(own)
                n_patients = min(len(np.unique(each.groups)) for each in tested)
                n_targets = min(len(np.unique(each.targets)) for each in tested)
                if n_patients >= _MIN_SUBGROUP_PATIENTS and n_targets > 1:
                    scored.append(
                        Subgroup(covariate, name, n_patients, *self._scorer.score_both(own))
                    )
            if len(scored) > 1:
                yield from scored


def compare(
    study: Study,
    protocol: Protocol,
    methods: Sequence[Method],
    *,
    confounds: Sequence[str] = (),
    permutations: int = 0,
    keep_fitted: bool = False,
    jobs: int | None,
) -> Comparison:
    """Cross-validate `methods` on the protocol's folds, and on any stricter ones.

    Estimated patients may still leak. So they are also merged into coarser groups, and whichever
    of the two groupings scores lower is the one that the results report first.
    """
    plans = {"asked": protocol.plan(study), **protocol.stricter_plans(study)}
    contested = "merged" in plans and protocol.split_by == "patient"
    candidates = ["asked", "merged"] if contested else ["asked"]
    n_kept = max(1, _MAX_KEPT_FITS // len(methods) // len(candidates)) if keep_fitted else 0
    requests = [
        Run(method, plan, confounds=confounds, n_kept=n_kept if name in candidates else 0)
        for name, plan in plans.items()
        for method in methods
    ]
    finished = iter(cross_validate(study, requests, jobs=jobs))
    runs = {name: (plan, [next(finished) for _ in methods]) for name, plan in plans.items()}

    def best_score(name: str) -> float:
        own = [
            run
            for run, each in zip(runs[name][1], methods, strict=True)
            if each.inputs != "clinical"
        ]
        return np.mean([[_merit(study, r) for r in run.repeats] for run in own], axis=1).max()

    plan, own_runs = runs.pop(min(candidates, key=best_score))
    beside = {"estimated" if name == "asked" else name: other for name, other in runs.items()}
    summaries, scorer = [], _scorer(study, protocol, plan)
    has_lesion = cache(partial(holds_lesion, study.cohort, jobs=jobs))
    for method, run in zip(methods, own_runs, strict=True):
        test = Run(method, plan, confounds=confounds)
        p = _permutation_p(study, protocol, test, run, permutations, jobs) if permutations else None
        given = study.is_given_boxes(method)
        found = scorer.detection(run.repeats, has_lesion()) if run.can_find_none else None
        summaries.append(
            MethodSummary(method.name, method.describe(), given, p, method.inputs, found)
        )
    return Comparison(study, protocol, plan, summaries, own_runs, beside, confounds, permutations)


def audit(study: Study, *, learning: bool = True) -> tuple[tuple[Baseline, ...], list[Finding]]:
    """Gather every finding, with shortcuts scored on the folds that `evaluate` would use.

    Unless a method is `learning` from the study, it is no fault that no folds can be drawn.
    """
    findings = study.findings() if learning else list(study.cohort.findings)
    default = Protocol(seed=study.seed)
    # Asking for a repeat draws new folds, so the second try gets past a faulty fold column.
    for protocol in (default, replace(default, repeats=1)):
        try:
            baselines, shortcut_findings = score_shortcuts(study, protocol.plan(study))
        except InputError as error:
            findings += [Finding("serious", str(error))] if learning else []
        else:
            return baselines, findings + shortcut_findings
    return (), findings


def _scorer(study: Study, protocol: Protocol, plan: Plan) -> Scorer:
    # Even if folds part a patient's images, those are not independent of each other.
    groups = study.groups if protocol.split_by == "image" else plan.groups
    return Scorer(study, study.label_task, groups, plan.retrained)


def _merit(study: Study, repeat: OutOfFold, targets: np.ndarray | None = None) -> float:
    """Score one repeat per scan, against the study's targets or else against permuted ones."""
    targets = study.targets if targets is None else targets
    tested = Tested(targets[repeat.scans], repeat.outputs, study.groups[repeat.scans])
    return study.label_task.merit(tested)


def _permutation_p(
    study: Study, protocol: Protocol, run: Run, result: CVResult, count: int, jobs: int | None
) -> float:
    """Measure how often permuted labels score as well as the true ones did in one repeat."""
    rng = np.random.default_rng([protocol.seed, 1])
    observed, n_as_good = _merit(study, result.repeats[0]), 0
    for done in range(0, count, _PERMUTATIONS_AT_ONCE):
        batch = range(min(_PERMUTATIONS_AT_ONCE, count - done))
        permuted = [_permute(study, protocol, run, rng) for _ in batch]
        title = f"Shuffles {done + 1}-{done + len(batch)}"
        nulls = cross_validate(study, permuted, jobs=jobs, title=title)
        for each, null in zip(permuted, nulls, strict=True):
            n_as_good += _merit(study, null.repeats[0], each.targets) >= observed - 1e-12
    return (1 + n_as_good) / (1 + count)


def _permute(study: Study, protocol: Protocol, run: Run, rng: np.random.Generator) -> Run:
    """Permute the targets between patients, and plan one repeat of folds that suits them."""
    groups, targets, splits = study.groups, study.targets.copy(), run.plan.repeats[0]
    if protocol.external_test or run.plan.held_out_by:  # Each side, or each site, keeps its labels.
        sides = [split.test for split in splits]
        for side in [splits[0].train, *sides] if protocol.external_test else sides:
            targets[side] = permute_labels(groups[side], targets[side], rng)
        return replace(run, targets=targets)
    targets = permute_labels(groups, targets, rng)
    # Merged groups may allow fewer folds than were asked for, so the plan tells their number.
    once = replace(protocol, folds=None, repeats=1, default_folds=len(splits))
    plan = once.draw(run.plan.groups, study.task.strata(targets), n_patients=len(set(groups)))
    return replace(run, targets=targets, plan=plan)


def _best(results: Sequence[MethodResult]) -> int:
    return int(np.argmax([result.merit for result in results]))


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
