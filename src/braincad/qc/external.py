"""A test set beside a training set: joining the two, and finding where they overlap.

The column ``split`` tells the two sides apart, whether they came as two cohorts or as the halves
of one published data set.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort, CovariateKind
from braincad.errors import Finding, InputError


def in_test_set(cohort: Cohort) -> np.ndarray:
    """Tell for each scan whether it lies on the test side."""
    return cohort["split"] == "test"


def join_test_set(training: Cohort, test: Cohort) -> Cohort:
    """Make one cohort of both, with the covariates that they share."""
    if unknown := sorted(set(test.classes) - set(training.classes)):
        raise InputError(
            f"The test set has classes that the training set lacks: {', '.join(unknown)}. The "
            f"training set has {', '.join(training.classes)}. Use --merge or --where to match them."
        )
    kinds = {
        name: _shared_kind(name, training, test)
        for name in training.schema.covariates
        if name in test.schema.covariates
    }
    covariates = {}
    for name in kinds:
        values = [*training.covariates[name], *test.covariates[name]]
        covariates[name] = [None if pd.isna(value) else value for value in values]
    joined = Cohort.from_entries(
        training.name,
        [entry._replace(split="train", fold=None) for entry in training.entries]
        + [entry._replace(split="test", fold=None) for entry in test.entries],
        covariates=covariates,
        schema=replace(training.schema, covariates=kinds),
        findings=training.findings + test.findings,
    )
    return replace(joined, simulated=training.simulated, origin=training.origin)


def exclude_overlap(cohort: Cohort) -> tuple[Cohort, dict[str, int]]:
    """Leave out the test scans that overlap the training set, and count them by class."""
    leaked = _overlapping(cohort)
    counts = _count_by_class(cohort, leaked)
    if not leaked.any():
        return cohort, counts
    text = (
        f"{leaked.sum()} of {in_test_set(cohort).sum()} test scans{_spell(counts)} are "
        "excluded: their patient is in the training set, by id or as the pixels show."
    )
    finding = Finding("warning", text, cohort.names(leaked))
    return cohort.take(~leaked).with_findings(finding), counts


def split_findings(cohort: Cohort, *, external: bool) -> Iterator[Finding]:
    """Report what is wrong with an `external` test set, or with the data's own split."""
    in_test = in_test_set(cohort)
    if external:
        counts = _count_by_class(cohort, in_test)
        if absent := [repr(name) for name, count in counts.items() if not count]:
            yield Finding(
                "warning",
                f"The test set has no scan of {', '.join(absent)}. Scores are over its other "
                "classes, and chance is that of guessing among these.",
            )
    elif in_test.any() and not in_test.all():
        yield Finding(
            "note",
            "The data comes split into training and test halves. braincad pools them, so a model "
            "that it trains has seen both. To keep them apart, give the training half as DATA and "
            "the other as --test.",
        )
    if (leaked := _overlapping(cohort)).any():
        sets = cohort["duplicate_set"]
        duplicated = in_test & np.isin(sets, sets[~in_test])
        yield Finding(
            "warning",
            f"The data's own split leaks: {leaked.sum()} of {in_test.sum()} test scans"
            f"{_spell(_count_by_class(cohort, leaked))} belong to a patient on the training "
            f"side, and {duplicated.sum()} are copies of training scans.",
            cohort.names(leaked),
        )


def _shared_kind(name: str, training: Cohort, test: Cohort) -> CovariateKind:
    """Find the kind of a covariate in both cohorts. A column of blanks suits either kind."""
    filled = [each for each in (training, test) if each.covariates[name].notna().any()]
    kinds = {each.schema.covariates[name] for each in filled or [training]}
    if len(kinds) > 1:
        raise InputError(
            f"The column '{name}' holds numbers in one set and text in the other. Make them "
            "alike, or leave it out with --covariates."
        )
    return kinds.pop()


def _overlapping(cohort: Cohort) -> np.ndarray:
    """Select the test scans whose fold group has a scan on the training side."""
    groups = cohort["fold_group"]
    return in_test_set(cohort) & np.isin(groups, groups[cohort["split"] == "train"])


def _count_by_class(cohort: Cohort, selected: np.ndarray) -> dict[str, int]:
    labels = cohort["label"][selected]
    return {name: int(np.sum(labels == name)) for name in cohort.classes}


def _spell(counts: dict[str, int]) -> str:
    listed = ", ".join(f"{name} {count}" for name, count in counts.items())
    return f" ({listed})" if listed else ""
