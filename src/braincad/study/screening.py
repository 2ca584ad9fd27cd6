"""Settle who is who: copies, patients, conflicting labels and overlap with a test set."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.copies import find_copies
from braincad.cohort.links import connect
from braincad.errors import InputError
from braincad.features.extraction import Step
from braincad.features.survey import LIKENESS, Survey
from braincad.study.reading import Surveyed, read_scans


@dataclass(frozen=True, eq=False)
class Screened:
    """A cohort in an order fixed by its pixels, so that no result depends on rows or names."""

    scans: Surveyed[Survey]
    rows: np.ndarray  # each scan's place in the user's table
    copies: np.ndarray  # equal for copies of one image
    groups: np.ndarray  # equal for the scans of a patient, and of patients who share a copy
    merged: np.ndarray | None  # estimated groups, merged further

    @property
    def cohort(self) -> Cohort:
        return self.scans.cohort

    @cached_property
    def classes(self) -> list[str]:
        return self.cohort.classes

    @cached_property
    def labels(self) -> np.ndarray:
        codes = {name: code for code, name in enumerate(self.classes)}
        return np.array([codes[entry.label or ""] for entry in self.cohort.entries])

    @cached_property
    def in_test(self) -> np.ndarray:
        return np.array([entry.split == "test" for entry in self.cohort.entries])

    @cached_property
    def covariates(self) -> dict[str, np.ndarray]:
        """Numbers as floats, with NaN for blanks, and text as integer categories."""
        columns = {}
        for name in self.cohort.entries[0].covariates:
            values = [entry.covariates[name] for entry in self.cohort.entries]
            text = any(isinstance(value, str) for value in values)
            columns[name] = number(values) if text else np.array(values, dtype=float)
        return columns

    def keep(self, kept: np.ndarray, *findings: Finding) -> "Screened":
        return Screened(
            self.scans.take(np.flatnonzero(kept), *findings),
            self.rows[kept],
            number(self.copies[kept]),
            number(self.groups[kept]),
            None if self.merged is None else number(self.merged[kept]),
        )

    def names(self, which: np.ndarray) -> tuple[str, ...]:
        return tuple(sorted(self.cohort.entries[index].image for index in np.flatnonzero(which)))

    def by_class(self, which: np.ndarray) -> dict[str, int]:
        counts = Counter(self.labels[which].tolist())
        return {name: counts[code] for code, name in enumerate(self.classes)}


def number(keys: Iterable[Hashable]) -> np.ndarray:
    """Number keys from 0, in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)


def mixed(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each scan, whether its group holds more than one of `values`."""
    first = np.unique(groups, return_index=True)[1]
    return np.isin(groups, groups[values != values[first][groups]])


def screen(
    cohort: Cohort, *, ahead: Sequence[Step] = (), skip_bad: bool, jobs: int | None
) -> Screened:
    """Read the scans and group them. Labels play no part in the grouping."""
    if unlabelled := [entry.image for entry in cohort.entries if entry.label is None]:
        raise InputError(f"{len(unlabelled)} scans, such as {unlabelled[0]}, have no label.")
    estimating = any(entry.patient is None or entry.estimated for entry in cohort.entries)
    ahead = [*ahead, LIKENESS] if estimating else ahead
    scans = read_scans(cohort, Survey, ahead=ahead, skip_bad=skip_bad, jobs=jobs)
    keys = [
        (digest.tobytes(), entry.label, entry.patient or "", entry.image)
        for digest, entry in zip(scans.survey.digests, scans.cohort.entries, strict=True)
    ]
    rows = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    scans = scans.take(rows)

    entries = scans.cohort.entries
    copies = number(find_copies(scans.survey.fingerprints))
    ids = number(entry.patient or index for index, entry in enumerate(entries))
    screened = Screened(scans, rows, copies, _join(ids, copies), None)
    screened = _note(screened, *_about_copies(screened, ids))
    return _estimate(screened, jobs) if estimating else screened


def _note(screened: Screened, *findings: Finding) -> Screened:
    return screened.keep(np.ones(len(screened.rows), bool), *findings)


def _join(*groupings: np.ndarray) -> np.ndarray:
    """The finest grouping that splits none of `groupings`."""
    firsts = [np.unique(each, return_index=True)[1][each] for each in groupings]
    count = len(firsts[0])
    return connect(count, np.tile(np.arange(count), len(firsts)), np.concatenate(firsts))


def _about_copies(screened: Screened, ids: np.ndarray) -> Iterable[Finding]:
    copies = screened.copies
    if extra := len(copies) - len(np.unique(copies)):
        text = f"{extra} scan(s) are copies of others. Copies always stay on one side of a fold."
        yield Finding("note", text, _sets(screened, np.bincount(copies)[copies] > 1))
    named = np.array([entry.patient is not None for entry in screened.cohort.entries])
    across = np.zeros(len(copies), bool)
    across[named] = mixed(number(copies[named]), ids[named])
    if across.any():
        text = (
            f"{len(np.unique(ids[across]))} patient ids share images with other ids. Those who "
            "share an image count as one patient."
        )
        yield Finding("warning", text, _sets(screened, across))


def _sets(screened: Screened, which: np.ndarray) -> tuple[str, ...]:
    """A line for each set of copies among `which`."""
    sets: dict[int, list[str]] = {}
    for index in np.flatnonzero(which):
        entry = screened.cohort.entries[index]
        sets.setdefault(screened.copies[index], []).append(f"{entry.image} ({entry.label})")
    return tuple(sorted(" = ".join(sorted(names)) for names in sets.values()))


def _estimate(screened: Screened, jobs: int | None) -> Screened:
    from braincad.cohort.lookalikes import estimate_patients

    scans, entries = screened.scans, screened.cohort.entries
    likenesses = scans.stacked(LIKENESS, jobs=jobs)
    groups, merged = map(number, estimate_patients(likenesses, screened.groups))
    if all(entry.patient for entry in entries):
        groups = screened.groups  # estimated before, and perhaps corrected by the user since
    # Named after their pixels, so that groups estimated in two cohorts never share a name.
    names: dict[int, str] = {}
    for group, entry in zip(groups, entries, strict=True):
        if entry.patient:
            names.setdefault(group, entry.patient)
    for group, digest in zip(groups, scans.survey.digests, strict=True):
        names.setdefault(group, f"estimated-{digest[:4].tobytes().hex()}")
    filled = [
        entry if entry.patient else replace(entry, patient=names[group], estimated=True)
        for group, entry in zip(groups, entries, strict=True)
    ]
    text = (
        f"{sum(entry.estimated for entry in filled):,} scans have no patient id, so patients were "
        f"estimated from how alike the scans look ({len(names):,} groups). Scans of one person "
        "that look unalike may still lie on both sides of a fold: give ids if you have them."
    )
    cohort = scans.cohort.with_entries(filled, Finding("warning", text))
    return replace(screened, scans=replace(scans, cohort=cohort), groups=groups, merged=merged)


def drop_conflicts(screened: Screened) -> Screened:
    """Leave out every image that appears under two labels."""
    torn = mixed(screened.copies, screened.labels)
    if not torn.any():
        return screened
    if torn.all():
        raise InputError("Every image appears under two or more labels. Check the label column.")
    text = (
        f"{torn.sum()} scans are copies with conflicting labels. They are left out of training "
        "and scoring until their labels agree."
    )
    return screened.keep(~torn, Finding("warning", text, _sets(screened, torn)))


def with_test_set(cohort: Cohort, test: Cohort) -> Cohort:
    """One cohort whose `split` tells the two apart, with the covariates that they share."""
    if unknown := sorted(set(test.classes) - set(cohort.classes)):
        raise InputError(
            f"The test set has classes that the training set lacks: {', '.join(unknown)}. The "
            f"training set has {', '.join(cohort.classes)}. Use --merge or --where to match them."
        )
    shared = [name for name in cohort.entries[0].covariates if name in test.entries[0].covariates]

    for name in shared:
        kinds = {type(entry.covariates[name]) for entry in (*cohort.entries, *test.entries)}
        if str in kinds and kinds - {str, type(None)}:
            raise InputError(
                f"The column '{name}' holds numbers in one set and text in the other. Make them "
                "alike, or leave it out with --covariates."
            )

    def moved(entry: Entry, to_test: bool) -> Entry:
        covariates = {name: entry.covariates[name] for name in shared}
        return replace(
            entry, split="test" if to_test else "train", covariates=covariates, fold=None
        )

    entries = [moved(entry, False) for entry in cohort.entries]
    entries += [moved(entry, True) for entry in test.entries]
    return cohort.with_entries(entries, *test.findings)


def overlapping(screened: Screened) -> np.ndarray:
    """The test scans whose patient, or a copy of whose patient's scans, is also in training."""
    in_training = np.array([entry.split == "train" for entry in screened.cohort.entries])
    return screened.in_test & np.isin(screened.groups, screened.groups[in_training])


def spell_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())
