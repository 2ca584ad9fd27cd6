"""Which scans train and which test, in each fold of each repeat."""

from dataclasses import dataclass, replace

import numpy as np

from braincad.errors import InputError, listing
from braincad.study.screening import Screened, mixed, number
from braincad.validation.folds import (
    Split,
    groups_per_class,
    hold_out,
    k_fold,
    keeps_classes,
    splits_of,
)

_TESTED_PATIENTS = 500  # by default, a cohort is repeated until about this many were tested


@dataclass(frozen=True, eq=False)
class Plan:
    scheme: str
    repeats: list[list[Split]]
    groups: np.ndarray  # what no fold splits, outer or inner

    @property
    def retrained(self) -> bool:
        """Whether a patient's result comes from models that other tested patients trained."""
        return len(self.repeats) > 1 or len(self.repeats[0]) > 1


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """What the user asked for; None leaves the choice to braincad."""

    folds: int | None = None
    repeats: int | None = None
    holdout: float | None = None
    leave_one_out: bool = False
    external: bool = False
    split_by: str = "patient"
    usual_folds: int = 5
    most_repeats: int = 5  # unless `repeats` is given
    seed: int = 0

    def __post_init__(self) -> None:
        schemes = {
            "--folds": self.folds is not None,
            "--holdout": self.holdout is not None,
            "--leave-one-out": self.leave_one_out,
            "--test": self.external,
        }
        if len(asked := [name for name, given in schemes.items() if given]) > 1:
            raise InputError(f"{' and '.join(asked)} are different ways to split. Choose one.")
        if (self.external or self.leave_one_out) and self.repeats not in (None, 1):
            raise InputError(f"{asked[0]} gives the same split every time. Leave out --repeats.")
        if self.split_by not in ("patient", "image"):
            raise InputError(f"--split-by is '{self.split_by}'. Give patient or image.")
        if self.external and self.split_by == "image":
            raise InputError("--test is always kept apart by patient. Leave out --split-by image.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise InputError(f"--holdout is {self.holdout:g}. Give a fraction, such as 0.3.")
        for name, least in (("folds", 2), ("repeats", 1), ("seed", 0)):
            if getattr(self, name) is not None and getattr(self, name) < least:
                raise InputError(f"--{name} is {getattr(self, name)}. Give {least} or more.")

    def plan(self, screened: Screened) -> Plan:
        labels, groups = screened.labels, screened.groups
        if self.external:
            return _external(screened)
        if self.split_by == "image":
            groups = np.arange(len(labels))
        check_classes(screened, groups, "scan" if self.split_by == "image" else "patient")
        if self._takes_fold_column(screened):
            return Plan("given folds", [given_folds(screened)], groups)
        return self.deal(groups, labels, patients=int(screened.groups.max()) + 1)

    def deal(self, groups: np.ndarray, labels: np.ndarray, *, patients: int) -> Plan:
        """New folds, whatever the table's `fold` column says."""
        if self.leave_one_out:
            return Plan("leave-one-out", [splits_of(groups + 1)], groups)
        rng = np.random.default_rng(self.seed)
        repeats = range(
            self.repeats or np.clip(round(_TESTED_PATIENTS / patients), 1, self.most_repeats)
        )
        if (fraction := self.holdout) is not None:
            return Plan(
                "hold-out", [[hold_out(groups, labels, fraction, rng)] for _ in repeats], groups
            )
        available = int(groups.max()) + 1
        if self.folds and self.folds > available:
            raise InputError(
                f"--folds is {self.folds}, but there are only {available} patients to test. "
                "Ask for fewer, or for --leave-one-out."
            )
        count = self.folds or min(self.usual_folds, available)
        return Plan(
            "cross-validation", [k_fold(groups, labels, count, rng) for _ in repeats], groups
        )

    def companions(self, screened: Screened) -> dict[str, Plan]:
        """The other ways to split whose scores belong beside this one's, where possible."""
        cohorts = {"patient": screened} if self.split_by == "image" else {}
        if screened.merged is not None and not self.external:
            cohorts["merged"] = replace(screened, groups=screened.merged)
        plans = {}
        for name, cohort in cohorts.items():
            fresh = name == "merged" and self._takes_fold_column(screened)
            folds = self.folds and min(self.folds, int(cohort.groups.max()) + 1)
            repeats = 1 if fresh else self.repeats
            protocol = replace(self, split_by="patient", folds=folds, repeats=repeats)
            try:
                plans[name] = protocol.plan(cohort)
            except InputError:
                continue  # too few patients; the report says that the figure is missing
        return plans

    def _takes_fold_column(self, screened: Screened) -> bool:
        asked = self.folds or self.repeats or self.holdout or self.leave_one_out
        given = any(entry.fold is not None for entry in screened.cohort.entries)
        return given and not asked and self.split_by == "patient"


def check_classes(screened: Screened, groups: np.ndarray, unit: str = "patient") -> None:
    classes = screened.classes
    if len(classes) < 2:
        raise InputError(
            f"Every scan has the label '{classes[0]}', so there is nothing to tell apart. Add "
            "scans of another class, or pick another column with --label."
        )
    counts = groups_per_class(groups, screened.labels)
    if lone := [f"'{name}'" for name, count in zip(classes, counts, strict=True) if count == 1]:
        estimated = any(entry.estimated for entry in screened.cohort.entries)
        ways = "Add more, join it to another class with --merge, or leave it out with --where."
        if unit == "patient":
            unit = "estimated patient" if estimated else unit
            ways += " If the estimate is wrong, give patient ids." * estimated
            ways += " To reproduce a paper, `evaluate --split-by image` accepts it."
        raise InputError(
            f"Only one {unit} has the label {listing(lone)}, so it cannot be both learned and "
            f"tested. {ways}"
        )


def given_folds(screened: Screened) -> list[Split]:
    entries = screened.cohort.entries
    remedy = "Correct the column, or ask for new folds with --folds 5."
    if blank := screened.names(np.array([entry.fold is None for entry in entries])):
        raise InputError(f"The fold column is blank for {listing(blank)}. {remedy}")
    folds = np.array([entry.fold for entry in entries])
    if (torn := mixed(screened.groups, number(folds))).any():
        patients = sorted({str(entries[index].patient) for index in np.flatnonzero(torn)})
        raise InputError(
            f"The fold column puts scans of one patient, or copies of one image, in different "
            f"folds: {listing(patients)}. That would inflate the score. {remedy}"
        )
    splits = splits_of(folds)
    for split in splits:
        if not keeps_classes(split, screened.labels):
            lost = set(screened.classes) - {entries[index].label for index in split.train}
            raise InputError(
                f"Fold {split.name} holds every scan of {listing(sorted(lost))}, which leaves none "
                f"to learn from. {remedy}"
            )
    return splits


def _external(screened: Screened) -> Plan:
    test = screened.in_test
    if not test.any():
        raise InputError(
            "Every scan of the test set has its patient id, or a copy, in the training set. Give "
            "an independent set; if different people share ids, make the ids distinct."
        )
    if len(tested := screened.keep(test).classes) < 2:
        raise InputError(
            f"Every usable test scan has the label '{tested[0]}', and one class gives no score. "
            "Add another, or use `train` and `predict` to see what these scans are called."
        )
    training = screened.keep(~test)
    if training.classes != screened.classes:
        lost = sorted(set(screened.classes) - set(training.classes))
        raise InputError(f"No usable training scan has the label {listing(lost)}. Add some.")
    check_classes(training, training.groups)
    split = Split("test", np.flatnonzero(~test), np.flatnonzero(test))
    return Plan("external test", [[split]], screened.groups)
