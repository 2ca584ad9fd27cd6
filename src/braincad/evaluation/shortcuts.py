"""Shortcut baselines: how well the label can be told without looking at the brain.

Each covariate, and each property of the files and their backgrounds, is fitted alone on the same
folds as the methods.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding
from braincad.evaluation.cross_validation import OutOfFold, Scorer
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.qc.measurements import BACKGROUND_COLUMNS, MARGIN_COLUMNS
from braincad.report.records import Baseline
from braincad.report.wording import capitalised
from braincad.stats.regression import design_matrix, linear_spline, ridge_predictions
from braincad.stats.splits import Split, in_mixed_group

# A shortcut's name, its kind, and the columns that its baseline is fitted on.
Shortcut = tuple[str, Literal["covariate", "file", "background", "boxes"], list[np.ndarray]]

# No diagnosis goes by these names, so such a column that matches the label is a confound.
_CIRCUMSTANCE = re.compile(
    r"site|cent(re|er)|hospital|clinic\b|institution|scanner|vendor|manufacturer|tesla|field"
    r"|protocol|sequence|source|dataset|batch|study|year|date|(?<![a-z])(sex|gender|age|m/f)(?![a-z])",
    re.IGNORECASE,
)
_AGE = re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE)
_MAX_GRADES = 10  # A column with more values than this is a measurement, not a diagnosis.


def score_shortcuts(
    study: Study, plan: Plan, *, boxes: bool = False
) -> tuple[tuple[Baseline, ...], list[Finding]]:
    """Score every possible shortcut on the folds of `plan`, and report those that work.

    With `boxes`, the position and size of the lesions' boxes are tried too.
    """
    findings: list[Finding] = []
    shortcuts: list[Shortcut] = []
    for name, column in study.covariates.items():
        if restates_label(study, name):
            text = (
                f"The column '{name}' restates the label, so it is left out of the baselines. If "
                "it is no diagnosis but, say, a site, the score may reflect that and not disease."
            )
            findings.append(Finding("note", text))
        else:
            shortcuts.append((name, "covariate", [column]))
        if _AGE.search(name) and study.cohort.schema.covariates[name] == "continuous":
            findings += _age_gaps(study, name)
    shortcuts += _scan_properties(study.cohort, boxes)

    # Whatever prevalence the methods assume, a baseline weighs the classes equally.
    classes = tuple(study.cohort.classes)
    task = ClassificationTask(classes, (1 / len(classes),) * len(classes))
    scorer = Scorer(study, task, study.groups, plan.retrained)
    baselines = tuple(
        Baseline(name, kind, *scorer.score_both(_cross_validate(study, task, plan, columns)))
        for name, kind, columns in shortcuts
        if any(len(np.unique(column)) > 1 for column in columns)
    )
    return baselines, findings + [found for each in baselines for found in _judge(each)]


def restates_label(study: Study, name: str) -> bool:
    """Tell whether a covariate with a few grades is just the label made finer or coarser."""
    if _CIRCUMSTANCE.search(name):
        return False
    known = ~np.isnan(study.covariates[name])
    grades, labels = study.covariates[name][known], study.targets[known]
    n_patients = len(np.unique(study.groups[known]))
    max_grades = min(max(_MAX_GRADES, len(study.cohort.classes)), n_patients / 2)
    if not 2 <= len(np.unique(grades)) <= max_grades or len(np.unique(labels)) < 2:
        return False
    return not in_mixed_group(grades, labels).any() or not in_mixed_group(labels, grades).any()


def _scan_properties(cohort: Cohort, boxes: bool) -> Iterator[Shortcut]:
    formats = pd.factorize(np.array([source.format for source in cohort["source"]]))[0]
    yield "file type", "file", [formats]
    yield "file size", "file", [np.log1p([source.n_bytes for source in cohort["source"]])]
    sizes = ["n_slices", "n_rows", "n_columns"]
    shapes = cohort.table.groupby(sizes, sort=False).ngroup().to_numpy()
    yield "image shape", "file", [shapes, *cohort[sizes].T.astype(float)]
    yield "the background", "background", list(cohort[BACKGROUND_COLUMNS + MARGIN_COLUMNS].T)
    if boxes:
        corners = np.array([box.numbers[:4] for box in cohort["box"]])
        extent = cohort[["n_columns", "n_rows"]]
        start, end = corners[:, :2] / extent, corners[:, 2:] / extent
        yield "the lesion's box", "boxes", [*(start + end).T, *(end - start).T]


def _cross_validate(
    study: Study, task: LabelTask, plan: Plan, columns: Sequence[np.ndarray]
) -> list[OutOfFold]:
    """Predict the label out of fold, by additive ridge regression on `columns`."""

    def predict(split: Split) -> np.ndarray:
        design = design_matrix(columns, split.train, linear_spline)
        targets = study.targets[split.train]
        # The penalty weighs as much as one patient, however many scans they have.
        penalty = len(targets) / len(np.unique(study.groups[split.train]))
        coded, weights = task.least_squares_targets(targets), task.sample_weights(targets)
        scores = ridge_predictions(design[split.train], coded, weights, penalty, design[split.test])
        return scores.round(9)  # Rounding errors must break no ties.

    with threadpool_limits(1):  # Threads only slow down matrices this small.
        return [OutOfFold.gather(splits, list(map(predict, splits))) for splits in plan.repeats]


def _age_gaps(study: Study, name: str) -> Iterator[Finding]:
    """Report a class of which many are younger, or older, than everyone in the other classes."""
    ages = study.covariates[name]
    for label in study.cohort.classes:
        own = study.cohort["label"] == label
        others = ages[~own & ~np.isnan(ages)]
        if len(others) == 0:
            continue
        for word, beyond, condition in (
            ("younger", ages < others.min(), f"{name}>={others.min():g}"),
            ("older", ages > others.max(), f"{name}<={others.max():g}"),
        ):
            count = len(np.unique(study.groups[own & beyond]))
            if count >= max(5, 0.1 * len(np.unique(study.groups[own]))):
                yield Finding(
                    "warning",
                    f"Class '{label}' includes {count} people {word} than anyone in the other "
                    "classes, and a scan shows age. To compare like with like, add --where "
                    f'"{condition}".',
                )


def _judge(baseline: Baseline) -> Iterator[Finding]:
    """Report a baseline that beats chance, and more seriously one that picks out a class."""
    scores, revealed = baseline.per_scan, baseline.revealed_classes
    if baseline.kind == "boxes":
        return
    text = (
        f"{capitalised(baseline.subject)} alone reaches a balanced accuracy "
        f"of {scores.balanced_accuracy.value:.0%} (chance is {scores.chance:.0%})"
    )
    if revealed:
        classes = ", ".join(f"'{name}' (AUC {auc:.2f})" for name, auc in revealed.items())
        risk = "A model may learn that instead."
        if baseline.kind == "covariate":
            risk = (
                "If it shows in the scans, as a site or age does, a model may learn that instead. "
                "If it measures the disease itself, leave it out with --covariates."
            )
        yield Finding("serious", f"{text} and picks out {classes}. {risk}")
    elif scores.above_chance:
        yield Finding("warning", f"{text}, so the classes differ in it.")
