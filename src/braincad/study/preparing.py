"""The checks that `check`, `evaluate` and `train` all run before anything is fitted."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from braincad.cohort.cohort import Cohort, Finding
from braincad.cohort.loading import load_cohort
from braincad.errors import InputError
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.methods.method import Method
from braincad.methods.training import Training
from braincad.study.screening import Screened, mixed, overlapping, spell_counts
from braincad.validation.folds import groups_per_class

Data = Cohort | str | Path


def as_cohort(data: Data, *, labelled: bool = True) -> Cohort:
    cohort = data if isinstance(data, Cohort) else load_cohort(data, labelled=labelled)
    if not len(cohort):
        raise InputError(f"{cohort.name} holds no scans.")
    return cohort


def steps_of(methods: Sequence[Method], frame: Frame | None = None) -> list[Step]:
    return list(dict.fromkeys(step for method in methods for step in method.steps(frame)))


def training_on(
    screened: Screened,
    methods: Sequence[Method],
    priors: np.ndarray,
    *,
    seed: int,
    jobs: int | None,
    frame: Frame | None,
) -> Training:
    """The whole cohort, with the features that its folds will ask for if they are in `frame`."""
    scans = screened.scans.scan_set()
    scans = scans.with_features(steps_of(methods, frame), jobs=jobs)
    masks = tuple(entry.mask for entry in screened.cohort.entries)
    wanted = any(method.outlines for method in methods)
    return Training(scans, screened.labels, screened.groups, priors, seed, masks if wanted else ())


def rare_classes(screened: Screened) -> list[int]:
    """Classes of which a training side may hold a single patient."""
    return np.flatnonzero(groups_per_class(screened.groups, screened.labels) <= 2).tolist()


def about_classes(screened: Screened) -> Iterator[Finding]:
    if rare := [f"'{screened.classes[code]}'" for code in rare_classes(screened)]:
        yield Finding(
            "warning",
            f"At most two patients have the label {', '.join(rare)}: too few to learn or measure "
            "it. --merge can join it to another class.",
        )
    changing = mixed(screened.groups, screened.labels)
    if changing.any():
        entries = screened.cohort.entries
        patients = sorted({str(entries[index].patient) for index in np.flatnonzero(changing)})
        estimated = any(entries[index].estimated for index in np.flatnonzero(changing))
        yield Finding(
            "note",
            f"{len(np.unique(screened.groups[changing]))} {'estimated ' * estimated}patient(s) "
            f"have scans under more than one label{', so may be several people' * estimated}. "
            "They stay on one side of each fold, and are scored once for each label.",
            tuple(patients),
        )


def about_halves(screened: Screened, *, pooled: bool = True) -> Iterator[Finding]:
    """What is wrong with the train/test split that the data came with."""
    if pooled and screened.in_test.any() and not screened.in_test.all():
        yield Finding(
            "note",
            "The data comes split into training and test halves. braincad pools them, so a model "
            "that it trains has seen both. To keep them apart, give the training half as DATA and "
            "the other as --test.",
        )
    if (leaked := overlapping(screened)).any():
        copied = screened.in_test & np.isin(screened.copies, screened.copies[~screened.in_test])
        yield Finding(
            "warning",
            f"The data's own split leaks: {leaked.sum()} of {screened.in_test.sum()} test scans "
            f"({spell_counts(screened.by_class(leaked))}) belong to a patient on the training "
            f"side, and {copied.sum()} are copies of training scans.",
            screened.names(leaked),
        )


def about_test_set(screened: Screened) -> Iterator[Finding]:
    if absent := [repr(n) for n, count in screened.by_class(screened.in_test).items() if not count]:
        yield Finding(
            "warning",
            f"The test set has no scan of {', '.join(absent)}. Scores are over its other classes, "
            "and chance is that of guessing among these.",
        )


def exclude_overlap(screened: Screened) -> tuple[Screened, dict[str, int]]:
    """Without the test scans that overlap the training set, and their count by class."""
    leaked = overlapping(screened)
    counts = screened.by_class(leaked)
    if not leaked.any():
        return screened, counts
    text = (
        f"{leaked.sum()} of {screened.in_test.sum()} test scans ({spell_counts(counts)}) are "
        "excluded: their patient, or a copy of one of that patient's scans, is in the training set."
    )
    return screened.keep(~leaked, Finding("warning", text, screened.names(leaked))), counts


def by_severity(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    order = ["serious", "warning", "note"]
    return tuple(sorted(dict.fromkeys(findings), key=lambda found: order.index(found.severity)))
