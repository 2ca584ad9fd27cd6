"""`train`: one model from a whole cohort."""

from collections.abc import Mapping
from dataclasses import replace

from braincad.cohort.cohort import Cohort, Finding
from braincad.features.survey import APPEARANCE
from braincad.methods.catalogue import DEFAULT_METHOD, parse_method
from braincad.methods.familiarity import fit_familiarity
from braincad.methods.method import Method
from braincad.methods.model_file import ModelRecord
from braincad.methods.provenance import Provenance
from braincad.methods.training import Training
from braincad.runtime.workers import cores
from braincad.study import preparing
from braincad.study.check import run_checks
from braincad.study.classes import class_priors
from braincad.study.crossval import Run, cross_validate
from braincad.study.model import Model
from braincad.study.preparing import Data
from braincad.study.protocol import Protocol, check_classes
from braincad.study.scoring import Scoring
from braincad.study.screening import Screened, drop_conflicts, screen
from braincad.study.summary import summarise
from braincad.validation.intervals import Estimate


def train(
    cohort: Data,
    method: str | Method | None = None,
    *,
    score: bool = False,
    prevalence: Mapping[str, float] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> Model:
    """Tune, fit and calibrate `method` on all of `cohort`.

    With `score`, it is also cross-validated as by `evaluate`, and the model keeps that score. A
    method that outlines also trains on masks alone, with no labels.
    """
    chosen = parse_method(method or DEFAULT_METHOD)
    protocol = Protocol(most_repeats=1 if chosen.outlines else 5, seed=seed)
    scans = preparing.as_cohort(cohort, labelled=not chosen.outlines)
    classes = scans.classes
    if chosen.outlines:
        scans = _for_outlining(scans)
    screened = screen(scans, ahead=[*chosen.steps(None), APPEARANCE], skip_bad=skip_bad, jobs=jobs)
    screened = drop_conflicts(screened)
    if classes or score or not chosen.outlines:
        check_classes(screened, screened.groups)
    baselines, findings = (
        run_checks(screened, seed) if classes else ((), [*screened.cohort.findings])
    )
    frame = screened.scans.scan_set().frame
    priors = class_priors(screened.classes, prevalence)
    training = preparing.training_on(screened, [chosen], priors, seed=seed, jobs=jobs, frame=frame)

    scores = _score(chosen, training, screened, protocol, jobs) if score else (None, None)
    fitted, account = replace(training, threads=cores(jobs)).fit(chosen)
    summary, slices = summarise(screened), screened.scans.survey.shapes[:, 0]
    record = ModelRecord(
        method=chosen.name,
        classes=tuple(screened.classes if classes else ()),
        contrasts=training.scans.contrasts,
        fitted=fitted,
        familiarity=fit_familiarity(screened.scans.stacked(APPEARANCE, jobs=jobs), screened.groups),
        series=scans.series,
        training=Provenance(
            scans=summary.scans,
            patients=summary.patients,
            patients_estimated=summary.patients_estimated,
            simulated=summary.simulated,
            pictures=bool((slices == 1).any()),
            volumes=bool((slices > 1).any()),
            given_location=chosen.uses_boxes and any(entry.box for entry in scans.entries),
            outlines=chosen.outlines,
            shortcuts=tuple(each.subject for each in baselines if each.gives_away),
            priors=tuple(priors.tolist()),
            seed=seed,
            chosen=dict(account.chosen),
            per_scan=scores[0],
            per_patient=scores[1],
        ),
    )
    return Model(record, preparing.by_severity(findings))


def _for_outlining(cohort: Cohort) -> Cohort:
    """Without labels, all scans form one class. With some, the rest cannot be used."""
    if not cohort.classes:
        return cohort.with_entries([replace(entry, label="unlabelled") for entry in cohort.entries])
    blank = tuple(entry.image for entry in cohort.entries if entry.label is None)
    findings = (
        [Finding("warning", f"Left out {len(blank)} scan(s) with no label.", blank)]
        if blank
        else []
    )
    return cohort.with_entries([entry for entry in cohort.entries if entry.label], *findings)


def _score(
    method: Method, training: Training, screened: Screened, protocol: Protocol, jobs: int | None
) -> tuple[Estimate, Estimate]:
    plan = protocol.plan(screened)
    [outcome] = cross_validate([Run(method, training, plan)], jobs=jobs, title="Fitting folds")
    per_scan, per_patient = Scoring(screened, plan.retrained).both(outcome.repeats)
    return per_scan.balanced_accuracy, per_patient.balanced_accuracy
