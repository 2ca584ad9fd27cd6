"""`evaluate`: how well methods tell the classes apart on patients that they have not seen."""

import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from braincad.errors import InputError, look_up
from braincad.methods.catalogue import DEFAULT_METHOD, parse_method
from braincad.methods.method import Method
from braincad.methods.suites import SUITES
from braincad.results.evaluation import Design, EvaluationRecord
from braincad.results.outlines import averages
from braincad.study import preparing
from braincad.study.checkpoints import library_versions
from braincad.study.classes import class_priors, positive_class
from braincad.study.comparison import Comparison
from braincad.study.confounds import confounds_of
from braincad.study.evaluation import Evaluation
from braincad.study.explaining import HeldOutModels
from braincad.study.preparing import Data
from braincad.study.protocol import Protocol
from braincad.study.scoring import Scoring
from braincad.study.screening import drop_conflicts, screen, with_test_set
from braincad.study.shortcuts import find_shortcuts
from braincad.study.summary import summarise
from braincad.version import VERSION


def evaluate(
    cohort: Data,
    methods: str | Method | Sequence[str | Method] = (),
    *,
    suite: str | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    holdout: float | None = None,
    leave_one_out: bool = False,
    test: Data | None = None,
    split_by: str = "patient",
    permutations: int = 0,
    regress: str | Sequence[str] = (),
    positive: str | None = None,
    prevalence: Mapping[str, float] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> Evaluation:
    """Score `methods`, and those of `suite`, by nested cross-validation over patients.

    The outer folds come from the table's `fold` column unless `folds`, `repeats`, `holdout`,
    `leave_one_out` or `test` (an external cohort) asks for others. `permutations` reruns each
    method that many times on labels shuffled between patients, for a p-value. `regress` names
    covariates to regress out inside each fold. `prevalence` gives classes unequal weight in tuning
    and calibration. `split_by="image"` reproduces the papers, and its figures do not hold for new
    patients.
    """
    suite = suite and look_up(suite, SUITES, "suite")
    chosen = _parse_all(methods, suite)
    protocol = Protocol(
        folds=folds,
        repeats=repeats,
        holdout=holdout,
        leave_one_out=leave_one_out,
        external=test is not None,
        split_by=split_by,
        usual_folds=SUITES[suite].folds if suite else 5,
        most_repeats=1 if any(method.outlines for method in chosen) else 5,  # minutes a fold
        seed=seed,
    )
    if permutations < 0:
        raise InputError(f"--permutations is {permutations}. Give 0 or more.")
    scans = preparing.as_cohort(cohort)
    external = None if test is None else preparing.as_cohort(test)

    started = time.perf_counter()
    joined = with_test_set(scans, external) if external else scans
    screened = screen(joined, ahead=preparing.steps_of(chosen), skip_bad=skip_bad, jobs=jobs)
    screened, excluded = preparing.exclude_overlap(screened) if external else (screened, {})
    screened = drop_conflicts(screened)
    plan = protocol.plan(screened)
    positive = positive_class(screened.classes, positive)
    confounds = confounds_of(screened, regress)
    priors = class_priors(screened.classes, prevalence)
    in_test = screened.in_test if external else np.zeros(len(screened.rows), bool)
    frame = screened.scans.scan_set().take(np.flatnonzero(~in_test)).frame
    training = preparing.training_on(screened, chosen, priors, seed=seed, jobs=jobs, frame=frame)
    feature_seconds = time.perf_counter() - started

    companions = protocol.companions(screened)
    boxes = any(m.uses_boxes for m in chosen) and any(e.box for e in screened.cohort.entries)
    baselines, shortcuts = find_shortcuts(screened, companions.get("patient", plan), boxes=boxes)
    code = None if positive is None else screened.classes.index(positive)
    scoring = Scoring(screened, plan.retrained, code)
    comparison = Comparison(training, protocol, plan, scoring, tuple(confounds.values()))
    results, outcomes = comparison.run(chosen, companions, permutations=permutations, jobs=jobs)

    drawn = [comparison.outlines(outcome, jobs=jobs) for outcome in outcomes]
    results = [
        replace(result, outline_scores={each.measure: each.mean for each in averages(outlines)})
        for result, outlines in zip(results, drawn, strict=True)
    ]

    findings = [*screened.cohort.findings, *preparing.about_classes(screened), *shortcuts]
    findings += (preparing.about_test_set if external else preparing.about_halves)(screened)
    record = EvaluationRecord(
        cohort=summarise(screened.keep(~in_test)),
        test_cohort=summarise(screened.keep(in_test), external.name) if external else None,
        excluded_from_test=excluded,
        classes=screened.classes,
        rare_classes=[screened.classes[code] for code in preparing.rare_classes(screened)],
        findings=preparing.by_severity(findings),
        design=Design(
            scheme=plan.scheme,
            split_by=split_by,
            folds=len(plan.repeats[0]),
            repeats=len(plan.repeats),
            holdout=holdout,
            permutations=permutations,
            regressed_out=list(confounds),
            positive=positive,
            prevalence=dict(zip(screened.classes, priors.tolist(), strict=True))
            if prevalence
            else None,
            seed=seed,
        ),
        suite=suite,
        methods=results,
        differences=comparison.differences(results, outcomes),
        baselines=baselines,
        feature_seconds=feature_seconds,
        versions={"braincad": VERSION, "python": platform.python_version(), **library_versions()},
    )
    held_out = [
        HeldOutModels(comparison.predicted(result, outcome), outcome.models, outlines)
        for result, outcome, outlines in zip(results, outcomes, drawn, strict=True)
    ]
    return Evaluation(record, held_out, frame, screened.scans.volumes, jobs)


def _parse_all(methods: str | Method | Sequence[str | Method], suite: str | None) -> list[Method]:
    asked = [methods] if isinstance(methods, str | Method) else list(methods)
    asked += SUITES[suite].cells.values() if suite else []
    named: dict[str, Method] = {}
    for method in map(parse_method, asked or [DEFAULT_METHOD]):
        if named.setdefault(method.name, method) != method:
            raise InputError(
                f"Two different methods are called {method.name}. Give make_method a name for each."
            )
    return list(named.values())
