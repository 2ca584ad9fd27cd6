"""The protocol of an evaluation: which scans train and which test, in each fold of each repeat."""

from dataclasses import dataclass, replace

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.errors import InputError, listing
from braincad.evaluation.preparation import Study
from braincad.evaluation.question import find_covariates
from braincad.qc.external import in_test_set
from braincad.stats.splits import Split, hold_out, in_mixed_group, k_fold, predefined_splits

_TESTED_PATIENTS = 500  # By default, folds are repeated until about this many have been tested.


@dataclass(frozen=True, eq=False)
class Plan:
    """The splits of each repeat, and the groups that no fold parts, whether outer or inner."""

    scheme: str
    repeats: list[list[Split]]
    groups: np.ndarray
    held_out_by: str | None = None  # The covariate whose values are the folds, if any.

    @property
    def retrained(self) -> bool:
        """Whether a patient's result comes from models that other tested patients trained."""
        return len(self.repeats) > 1 or len(self.repeats[0]) > 1


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The options of `evaluate` that choose the folds. None leaves a choice to braincad."""

    folds: int | None = None
    repeats: int | None = None
    holdout: float | None = None
    leave_one_out: bool = False
    external_test: bool = False
    hold_out_by: str | None = None
    split_by: str = "patient"
    seed: int = 0
    default_folds: int = 5
    max_default_repeats: int = 5

    def __post_init__(self) -> None:
        schemes = {
            "--folds": self.folds is not None,
            "--holdout": self.holdout is not None,
            "--leave-one-out": self.leave_one_out,
            "--test": self.external_test,
            "--hold-out-by": self.hold_out_by is not None,
        }
        if len(asked := [name for name, given in schemes.items() if given]) > 1:
            raise InputError(f"{' and '.join(asked)} are different ways to split. Choose one.")
        is_apart = self.external_test or self.hold_out_by is not None
        if (is_apart or self.leave_one_out) and self.repeats not in (None, 1):
            raise InputError(f"{asked[0]} gives the same split every time. Leave out --repeats.")
        if self.split_by not in ("patient", "image"):
            raise InputError(f"--split-by is '{self.split_by}'. Give patient or image.")
        if is_apart and self.split_by == "image":
            raise InputError(f"{asked[0]} always keeps patients apart. Leave out --split-by image.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise InputError(f"--holdout is {self.holdout:g}. Give a fraction, such as 0.3.")
        for name, least in (("folds", 2), ("repeats", 1), ("seed", 0)):
            if getattr(self, name) is not None and getattr(self, name) < least:
                raise InputError(f"--{name} is {getattr(self, name)}. Give {least} or more.")

    def plan(self, study: Study, patients: np.ndarray | None = None) -> Plan:
        """Plan the folds, keeping apart the study's fold groups or else these `patients`."""
        patients = study.groups if patients is None else patients
        if self.external_test:
            return _external_plan(study)
        if self.split_by == "image":
            groups, unit = np.arange(len(patients)), "scan"
        else:
            groups, unit = patients, patient_unit(study.cohort)
        study.label_task.check_learnable(study.targets, groups, unit)
        if self.hold_out_by is not None:
            return _held_out_sites(study, self.hold_out_by, groups)
        if self._uses_fold_column(study.cohort):
            return Plan("given folds", [_given_folds(study, groups)], groups)
        # Coarser groups test the same people, so they need no more repeats than the study's own.
        n_patients = int(study.groups.max()) + 1
        return self.draw(groups, study.task.strata(study.targets), n_patients=n_patients)

    def draw(self, groups: np.ndarray, strata: np.ndarray, *, n_patients: int) -> Plan:
        """Draw new folds, whatever the table's ``fold`` column says."""
        if self.leave_one_out:
            return Plan("leave-one-out", [predefined_splits(groups + 1)], groups)
        rng = np.random.default_rng(self.seed)
        default_repeats = np.clip(round(_TESTED_PATIENTS / n_patients), 1, self.max_default_repeats)
        repeats = range(self.repeats or default_repeats)
        if self.holdout is not None:
            held = [[hold_out(groups, strata, self.holdout, rng)] for _ in repeats]
            return Plan("hold-out", held, groups)
        n_groups = int(groups.max()) + 1
        if self.folds and self.folds > n_groups:
            raise InputError(
                f"--folds is {self.folds}, but there are only {n_groups} patients to test. "
                "Ask for fewer, or for --leave-one-out."
            )
        n_folds = self.folds or min(self.default_folds, n_groups)
        drawn = [k_fold(groups, strata, n_folds, rng) for _ in repeats]
        return Plan("cross-validation", drawn, groups)

    def stricter_plans(self, study: Study) -> dict[str, Plan]:
        """Plan the stricter splits whose scores belong beside this protocol's.

        These are a split by ``patient`` beside one by image, and a split by ``merged`` groups
        beside one by estimated patients. One for which there are too few patients is left out.
        """
        groupings = {"patient": study.groups} if self.split_by == "image" else {}
        if "coarse_group" in study.cohort.table and not self.external_test:
            groupings["merged"] = study.cohort.codes("coarse_group")
        plans = {}
        for name, groups in groupings.items():
            folds = min(self.folds, int(groups.max()) + 1) if self.folds else None
            # The table's folds would part merged groups, and asking for a repeat draws new ones.
            redrawn = name == "merged" and self._uses_fold_column(study.cohort)
            repeats = 1 if redrawn else self.repeats
            protocol = replace(self, split_by="patient", folds=folds, repeats=repeats)
            try:
                plans[name] = protocol.plan(study, groups)
            except InputError:
                continue  # The report says that the figure is missing.
        return plans

    def _uses_fold_column(self, cohort: Cohort) -> bool:
        asked = self.folds or self.repeats or self.holdout or self.leave_one_out or self.hold_out_by
        return bool(cohort.has("fold").any()) and not asked and self.split_by == "patient"


def patient_unit(cohort: Cohort) -> str:
    """Say what a message should call one of the cohort's fold groups."""
    return "estimated patient" if cohort.patients_estimated else "patient"


def _given_folds(study: Study, groups: np.ndarray) -> list[Split]:
    """Make the splits of the table's ``fold`` column, if they give an honest score."""
    cohort, remedy = study.cohort, "Correct the column, or ask for new folds with --folds 5."
    if blank := cohort.names(~cohort.has("fold")):
        raise InputError(f"The fold column is blank for {listing(blank)}. {remedy}")
    if (parted := in_mixed_group(groups, cohort.codes("fold"))).any():
        raise InputError(
            f"The fold column puts scans of one patient, or copies of one image, in different "
            f"folds: {listing(sorted(cohort.take(parted).public_names.values()))}. That would "
            f"inflate the score. {remedy}"
        )
    splits = predefined_splits(cohort["fold"].astype(str))
    _check_training_sides(study, splits, "Fold", remedy)
    return splits


def _held_out_sites(study: Study, column: str, groups: np.ndarray) -> Plan:
    """Test on each site in turn. A patient who was scanned there is not trained on elsewhere."""
    cohort = study.cohort
    [name] = find_covariates(cohort, [column], "--hold-out-by")
    if blank := cohort.names(cohort.covariates[name].isna().to_numpy()):
        raise InputError(
            f"The column '{name}' is blank for {listing(blank)}. Fill it in, or leave those rows "
            "out with --where."
        )
    splits = [
        replace(split, train=np.flatnonzero(~np.isin(groups, groups[split.test])))
        for split in predefined_splits(cohort.covariates[name].to_numpy(str))
    ]
    remedy = f"Then '{name}' cannot be told from the label: add other sites, or --merge classes."
    _check_training_sides(study, splits, f"The {name}", remedy)
    return Plan("held-out sites", [splits], groups, name)


def _check_training_sides(study: Study, splits: list[Split], what: str, remedy: str) -> None:
    for split in splits:
        lost = study.label_task.unlearned(study.targets, split.train)
        if lost or not len(split.train):
            raise InputError(
                f"{what} {split.name} holds every patient of {listing(lost) or 'the cohort'}, "
                f"which leaves none to learn from. {remedy}"
            )


def _external_plan(study: Study) -> Plan:
    in_test, labels = in_test_set(study.cohort), study.cohort["label"]
    if not in_test.any():
        raise InputError(
            "Every scan of the test set has its patient id, a copy or a close match in the "
            "training set, as when slices are split at random. Give an independent set, or "
            "evaluate both together without --test. If different people share ids, make the ids "
            "distinct."
        )
    if len(set(labels[in_test])) < 2:
        raise InputError(
            f"Every usable test scan has the label '{labels[in_test][0]}', and one alone gives no "
            "score. Add another, or use `train` and `predict` to see what these scans are called."
        )
    split = Split("test", np.flatnonzero(~in_test), np.flatnonzero(in_test))
    if lost := study.label_task.unlearned(study.targets, split.train):
        raise InputError(f"No usable training scan has the label {listing(lost)}. Add some.")
    unit = patient_unit(study.cohort.take(split.train))
    study.label_task.check_learnable(study.targets[split.train], study.groups[split.train], unit)
    return Plan("external test", [[split]], study.groups)
