"""How well the label can be told without looking at the brain."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from braincad.cohort.cohort import Finding
from braincad.features.extraction import file_bytes
from braincad.results.scores import Baseline
from braincad.study.crossval import HeldOut
from braincad.study.protocol import Plan
from braincad.study.scoring import Scoring
from braincad.study.screening import Screened, mixed, number
from braincad.validation.baseline import baseline_scores

# No diagnosis goes by these names, so such a column that matches the label is a confound.
_CIRCUMSTANCE = re.compile(
    r"site|cent(re|er)|hospital|clinic\b|institution|scanner|vendor|manufacturer|tesla|field"
    r"|protocol|sequence|source|dataset|batch|study|year|date|(?<![a-z])(sex|gender|age|m/f)(?![a-z])",
    re.IGNORECASE,
)
_AGE = re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE)
_MOST_GRADES = 10  # a column with more values is a measurement, not a diagnosis


def find_shortcuts(
    screened: Screened, plan: Plan, *, boxes: bool = False
) -> tuple[tuple[Baseline, ...], list[Finding]]:
    """A baseline on the plan's folds for each possible shortcut, and what they amount to."""
    findings: list[Finding] = []
    candidates = []
    for name, column in screened.covariates.items():
        if restates_label(name, screened):
            text = (
                f"The column '{name}' restates the label, so it is left out of the baselines. If "
                "it is no diagnosis but, say, a site, the score may reflect that and not disease."
            )
            findings.append(Finding("note", text))
        else:
            candidates.append((name, "covariate", [column]))
        if _AGE.search(name) and column.dtype.kind == "f":
            findings += _age_gaps(name, column, screened)
    candidates += _properties(screened, boxes)

    scoring = Scoring(screened, plan.retrained)
    baselines = tuple(
        Baseline(name, kind, *scoring.both(_held_out(columns, screened, plan)))
        for name, kind, columns in candidates
        if any(len(np.unique(column)) > 1 for column in columns)
    )
    return baselines, findings + [found for each in baselines for found in _judge(each)]


def _properties(screened: Screened, boxes: bool) -> Iterator[tuple[str, str, list[np.ndarray]]]:
    entries, survey = screened.cohort.entries, screened.scans.survey
    sizes = survey.shapes[:, [0, 2, 3]]
    yield "file type", "file", [number(entry.source.format for entry in entries)]
    yield "file size", "file", [np.log1p([file_bytes(entry.source) for entry in entries])]
    yield "image shape", "file", [number(map(tuple, sizes.tolist())), *sizes.T.astype(float)]
    yield "the background", "background", [*survey.backgrounds.T, *survey.margins.T]
    if boxes:
        corners = np.array([(entry.box or [np.nan] * 4)[:4] for entry in entries], dtype=float)
        start, end = corners[:, :2] / sizes[:, :0:-1], corners[:, 2:] / sizes[:, :0:-1]
        yield "the lesion's box", "boxes", [*(start + end).T, *(end - start).T]


@threadpool_limits.wrap(1)  # threads only slow down matrices this small
def _held_out(columns: Sequence[np.ndarray], screened: Screened, plan: Plan) -> list[HeldOut]:
    return [
        HeldOut.gather(
            splits,
            [baseline_scores(columns, screened.labels, screened.groups, split) for split in splits],
        )
        for splits in plan.repeats
    ]


def restates_label(name: str, screened: Screened) -> bool:
    """Whether a column of a few grades is the label made finer or coarser."""
    if _CIRCUMSTANCE.search(name):
        return False
    column = screened.covariates[name]
    known = ~np.isnan(column)
    grades, labels = number(column[known].tolist()), number(screened.labels[known])
    patients = len(np.unique(screened.groups[known]))
    if (
        not 2
        <= len(np.unique(grades))
        <= min(max(_MOST_GRADES, len(screened.classes)), patients / 2)
    ):
        return False
    return bool(labels.any()) and not (mixed(grades, labels).any() and mixed(labels, grades).any())


def _age_gaps(name: str, ages: np.ndarray, screened: Screened) -> Iterator[Finding]:
    for code, label in enumerate(screened.classes):
        own = screened.labels == code
        others = ages[~own & ~np.isnan(ages)]
        if len(others) == 0:
            continue
        for word, sign, limit in (("younger", ">=", others.min()), ("older", "<=", others.max())):
            beyond = own & (ages < limit if word == "younger" else ages > limit)
            count = len(np.unique(screened.groups[beyond]))
            if count >= max(5, 0.1 * len(np.unique(screened.groups[own]))):
                yield Finding(
                    "warning",
                    f"Class '{label}' includes {count} people {word} than anyone in the other "
                    f"classes, and a scan shows age. To compare like with like, add --where "
                    f'"{name}{sign}{limit:g}".',
                )


def _judge(baseline: Baseline) -> Iterator[Finding]:
    scores = baseline.per_scan
    if baseline.kind == "boxes" or not (scores.above_chance or baseline.gives_away):
        return
    text = (
        f"{baseline.subject[0].upper()}{baseline.subject[1:]} alone reaches a balanced accuracy "
        f"of {scores.balanced_accuracy.value:.0%} (chance is {scores.chance:.0%})"
    )
    if baseline.gives_away:
        found = ", ".join(f"'{name}' (AUC {auc:.2f})" for name, auc in baseline.gives_away.items())
        risk = "A model may learn that instead."
        if baseline.kind == "covariate":
            risk = (
                "If it shows in the scans, as a site or age does, a model may learn that instead. "
                "If it measures the disease itself, leave it out with --covariates."
            )
        yield Finding("serious", f"{text} and picks out {found}. {risk}")
    else:
        yield Finding("warning", f"{text}, so the classes differ in it.")
