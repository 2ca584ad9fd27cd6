"""Shortcut baselines: how well the label can be told without looking at the brain.

Each covariate, and each property of the files and of their acquisition, is fitted alone on the
same folds as the methods. A column's name may excuse it, but no test depends on one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding
from braincad.evaluation.cross_validation import OutOfFold, Scorer
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan
from braincad.models.method import Output
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.preprocessing.registration import RegistrationStatus
from braincad.qc.acquisition import MEASURES
from braincad.qc.measurements import BACKGROUND_COLUMNS, MARGIN_COLUMNS
from braincad.report.records import Baseline, BaselineKind
from braincad.report.wording import amount, capitalised
from braincad.runtime.threads import one_thread
from braincad.stats.additive import AdditiveModel, Regressor, linear_spline
from braincad.stats.regression import RegressionScores
from braincad.stats.splits import Split, in_mixed_group

_DIAGNOSIS = re.compile(
    r"(?<![a-z])(cdr|dx|diagnos|disease|grade|stage|severity|label|class|subtype|patholog|histolog)",
    re.IGNORECASE,
)
_DISEASE_MEASURE = re.compile(
    r"(?<![a-z])(cdr|mmse|moca|adas|n?wbv|atrophy|(brain|hippocamp\w*|lesion|tumou?r)[\W_]*vol)",
    re.IGNORECASE,
)
# These overrule the two above, as in "diagnosing centre" or "scanner class".
_CIRCUMSTANCE = re.compile(
    r"site|cent(re|er)|hospital|clinic\b|institution|scanner|vendor|manufacturer|protocol|source"
    r"|dataset|batch|cohort|study|year|date|(?<![a-z])(age|lab|by)(?![a-z])",
    re.IGNORECASE,
)
_AGE = re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE)
_MIN_REPORTED_R2 = 0.1
_MAX_GRADES = 10  # A column with more values than this is a measurement, not a diagnosis.
_FULL_COVERAGE = 0.95  # Above this share of the brain, coverage follows the size of the head.
_MEASUREMENT_RISK = (
    "A model may learn that instead. If the disease itself does not explain it, the scans were "
    "taken or processed differently: look at their pictures."
)
_RISKS = {
    "covariate": "If it shows in the scans, as a site or age does, a model may learn that instead. "
    "If it is the diagnosis or measures the disease itself, leave it out with --covariates.",
    "acquisition": _MEASUREMENT_RISK,
    "registration": _MEASUREMENT_RISK,
}


class Shortcut(NamedTuple):
    """What a baseline is fitted on."""

    name: str
    kind: BaselineKind
    regressors: Sequence[Regressor]
    # For each regressor, how to say that scans are low in it, and high.
    phrases: Sequence[tuple[str, str]] = ()


def score_shortcuts(
    study: Study, plan: Plan, *, boxes: bool = False
) -> tuple[tuple[Baseline, ...], list[Finding]]:
    """Score every possible shortcut on the folds of `plan`, and report those that work.

    With `boxes`, the position and size of the lesions' boxes are tried too.
    """
    findings: list[Finding] = []
    shortcuts: list[Shortcut] = []
    for name in study.covariates:
        if restates_label(study, name):
            text = (
                f"The column '{name}' restates the label and seems to be a diagnosis, so it is "
                "left out of the baselines. If it is, say, a site, the score may reflect that and "
                "not disease."
            )
            findings.append(Finding("note", text))
            continue
        shortcuts.append(Shortcut(name, "covariate", [study.regressor(name)]))
        if study.cohort.schema.covariates[name] == "continuous" and not _measures_disease(name):
            findings += _range_gaps(study, name)
    shortcuts += [*_file_properties(study.cohort, boxes), *_acquisition_properties(study.cohort)]

    # Whatever prevalence the methods assume, a baseline weighs the classes equally.
    task = ClassificationTask.of(study.cohort.classes) if study.cohort.classes else study.label_task
    scorer = Scorer(study, task, study.groups, plan.retrained)
    baselines = []
    for shortcut in shortcuts:
        name, kind, regressors, phrases = shortcut
        if all(len(np.unique(each.values)) == 1 for each in regressors):
            continue
        scores = scorer.score_both(_cross_validate(study, task, plan, regressors))
        excused = kind == "covariate" and _measures_disease(name)
        baseline = Baseline(name, kind, *scores, measures_disease=excused)
        if phrases and (baseline.informative or baseline.revealed_classes):
            baseline = replace(baseline, difference=_difference(study, shortcut))
        baselines.append(baseline)
        findings += _judge(baseline)
    return tuple(baselines), findings


def restates_label(study: Study, name: str) -> bool:
    """Tell whether a covariate is the label made finer or coarser, and seems to be a diagnosis.

    A site with one class each looks the same, so its name or its cells must hint at a diagnosis.
    """
    if not study.cohort.classes:
        return False
    known = ~np.isnan(study.covariates[name])
    grades, labels = study.covariates[name][known], study.targets[known]
    n_patients = len(np.unique(study.groups[known]))
    max_grades = min(max(_MAX_GRADES, len(study.cohort.classes)), n_patients / 2)
    if not 2 <= len(np.unique(grades)) <= max_grades or len(np.unique(labels)) < 2:
        return False
    if in_mixed_group(grades, labels).any() and in_mixed_group(labels, grades).any():
        return False
    cells = zip(study.cohort.covariates[name], study.cohort["label"], strict=True)
    # Sites are called 1 or A as readily as classes are.
    names_a_class = any(
        str(cell).casefold() == label.casefold() and sum(map(str.isalpha, label)) > 1
        for cell, label in set(cells)
    )
    return bool(names_a_class or _DIAGNOSIS.search(name)) and not _CIRCUMSTANCE.search(name)


def _measures_disease(name: str) -> bool:
    """Tell whether a column is named as a test score or a volume, which the disease changes."""
    return bool(_DISEASE_MEASURE.search(name)) and not _CIRCUMSTANCE.search(name)


def _file_properties(cohort: Cohort, boxes: bool) -> Iterator[Shortcut]:
    def shortcut(name: str, kind: BaselineKind, *columns: np.ndarray) -> Shortcut:
        return Shortcut(name, kind, [Regressor(column) for column in columns])

    formats = pd.factorize(np.array([source.format for source in cohort["source"]]))[0]
    yield shortcut("file type", "file", formats)
    yield shortcut("the contrast", "file", cohort.codes("contrast"))
    yield shortcut("file size", "file", np.log1p([source.n_bytes for source in cohort["source"]]))
    sizes = ["n_slices", "n_rows", "n_columns"]
    shapes = cohort.table.groupby(sizes, sort=False).ngroup().to_numpy()
    yield shortcut("image shape", "file", shapes, *cohort[sizes].T.astype(float))
    yield shortcut("the background", "background", *cohort[BACKGROUND_COLUMNS + MARGIN_COLUMNS].T)
    if boxes:
        corners = np.array([box.numbers[:4] for box in cohort["box"]])
        extent = cohort[["n_columns", "n_rows"]]
        start, end = corners[:, :2] / extent, corners[:, 2:] / extent
        yield shortcut("the lesion's box", "boxes", *(start + end).T, *(end - start).T)


def _acquisition_properties(cohort: Cohort) -> Iterator[Shortcut]:
    measured = np.stack(list(cohort["acquisition"])).T  # Shaped (measures, contrasts, scans).
    for name in dict.fromkeys(measure.property for measure in MEASURES):
        own = [
            (Regressor(values), (measure.low, measure.high))
            for measure, contrasts in zip(MEASURES, measured, strict=True)
            for values in contrasts
            if measure.property == name and np.ptp(values) > 0
        ]
        yield Shortcut(name, "acquisition", [each for each, _ in own], [each for _, each in own])

    failed = np.isin(cohort["registration"], [each for each in RegistrationStatus if each.problem])
    phrases = "fail to register less often", "fail to register more often"
    yield Shortcut("failed registration", "registration", [Regressor(1.0 * failed)], [phrases])
    coverage = cohort["brain_coverage"].clip(max=_FULL_COVERAGE)
    phrases = "hold less of the brain", "hold more of the brain"
    yield Shortcut("brain coverage", "registration", [Regressor(coverage)], [phrases])


def _cross_validate(
    study: Study, task: LabelTask, plan: Plan, regressors: Sequence[Regressor]
) -> list[OutOfFold]:
    """Predict the label out of fold, by additive ridge regression."""

    def predict(split: Split) -> np.ndarray:
        targets, groups = study.targets[split.train], study.groups[split.train]
        coded = task.least_squares_targets(targets)
        model = AdditiveModel.of(
            regressors,
            split.train,
            coded,
            weights=task.sample_weights(targets),
            groups=groups,
            basis=linear_spline,
            penalty=len(groups) / len(np.unique(groups)),  # As much as one patient weighs.
        )
        # Rounding errors must break no ties.
        return task.uncalibrated(model.fit_predict(coded)[split.test].round(9))

    with one_thread():  # Threads only slow down matrices this small.
        return [
            OutOfFold.gather(splits, [Output(predict(each)) for each in splits])
            for splits in plan.repeats
        ]


def _difference(study: Study, shortcut: Shortcut) -> str:
    """Say which class stands out most from the others, in which regressor, and in which way."""
    cohort = study.cohort
    values = np.column_stack([each.values for each in shortcut.regressors])
    ranks = pd.DataFrame(values).rank().to_numpy()
    if not cohort.classes:
        trends = (study.targets - study.targets.mean()) @ ranks
        low, high = shortcut.phrases[np.abs(trends).argmax()]
        phrase = high if trends[np.abs(trends).argmax()] > 0 else low
        return f"Scans with a higher {cohort.schema.label or 'label'} {phrase} than the others."
    members = [cohort["label"] == label for label in cohort.classes]
    # Each of two classes differs from the other by as much, and `argmax` takes the first.
    gaps = np.array([ranks[own].mean(axis=0) - ranks[~own].mean(axis=0) for own in members])
    label, column = np.unravel_index(np.abs(gaps).argmax(), gaps.shape)
    low, high = shortcut.phrases[column]
    others = f"those of '{cohort.classes[1 - label]}'" if len(members) == 2 else "the others"
    phrase = high if gaps[label, column] > 0 else low
    return f"Scans of '{cohort.classes[label]}' {phrase} than {others}."


def _range_gaps(study: Study, name: str) -> Iterator[Finding]:
    """Report a class of which many lie below, or above, everyone in the other classes."""
    values, groups = study.covariates[name], study.groups
    known = ~np.isnan(values)
    if len(np.unique(values[known])) <= _MAX_GRADES:
        return
    below, above = ("younger", "older") if _AGE.search(name) else ("lower", "higher")
    for label in study.cohort.classes:
        own = known & (study.cohort["label"] == label)
        others = values[known & ~own]
        if len(others) == 0:
            continue
        n_own, n_all = len(np.unique(groups[own])), len(np.unique(groups[known]))
        for word, beyond, condition in (
            (below, values < others.min(), f"{name}>={others.min():g}"),
            (above, values > others.max(), f"{name}<={others.max():g}"),
        ):
            count = len(np.unique(groups[own & beyond]))
            by_chance = np.prod((n_own - np.arange(count)) / (n_all - np.arange(count)))
            if count >= max(5, 0.1 * n_own) and by_chance < 0.01:
                yield Finding(
                    "warning",
                    f"Class '{label}' includes {count} people {word} than anyone in the other "
                    f"classes, by the column '{name}'. If that shows in a scan, as age does, "
                    f'compare like with like: add --where "{condition}".',
                    doubt=f"In training, only the class '{label}' had people {word} than the rest "
                    f"by '{name}'. It may call such people '{label}' for that reason alone.",
                )


def _judge(baseline: Baseline) -> Iterator[Finding]:
    """Report a baseline that beats chance, and more seriously one that picks out a class."""
    scores, revealed = baseline.per_patient, baseline.revealed_classes
    if baseline.kind == "boxes" or not (baseline.informative or revealed):
        return
    text = f"{capitalised(baseline.subject)} alone reaches "
    if isinstance(scores, RegressionScores):
        if scores.r2.value < _MIN_REPORTED_R2:
            return
        text += f"a mean error of {amount(scores.mae.value)} (a constant's is "
        text += f"{amount(scores.constant_mae)})"
        ranking, meaning = f"an R² of {scores.r2.value:.2f}", "it goes with the label"
    else:
        text += (
            f"a balanced accuracy of {scores.headline.value:.0%} (chance is {scores.chance:.0%})"
        )
        ranking, meaning = f"an AUC of {0.5 + scores.lead:.2f}", "the classes differ in it"
    risk = _RISKS.get(baseline.kind, "A model may learn that instead.")
    advice = f"{baseline.difference} {risk}".strip()
    if revealed:
        classes = ", ".join(f"'{name}' (AUC {auc:.2f})" for name, auc in revealed.items())
        yield Finding("serious", f"{text} and picks out {classes}. {advice}")
        return
    text += f" and {ranking}"
    if baseline.measures_disease:
        yield Finding("note", f"{text}. By its name it measures the disease, so it casts no doubt.")
    else:
        yield Finding("warning", f"{text}, so {meaning}. {advice}")
