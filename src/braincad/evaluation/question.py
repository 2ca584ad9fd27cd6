"""The question that a study asks: what is to be predicted, from what, and at which threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import name_key
from braincad.cohort.tables import heading_key
from braincad.cohort.targets import with_target
from braincad.errors import InputError, listing, look_up
from braincad.models.clinical import Clinical, WithClinical
from braincad.models.covariates import covariate_values, match_covariates
from braincad.models.external_score import with_model_target
from braincad.models.harmonised import Harmonised
from braincad.models.method import Covariate, Method
from braincad.models.tasks import ClassificationTask, RegressionTask, SegmentationTask, Task


@dataclass(frozen=True, kw_only=True)
class Question:
    """The options of `evaluate` and `train` that have these names."""

    task: str | None = None
    positive: str | None = None
    prevalence: Mapping[str, float] | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    clinical: str | Sequence[str] = ()
    harmonise: str | None = None
    hold_out_by: str | None = None
    regress: str | Sequence[str] = ()

    def declare(self, cohort: Cohort) -> Cohort:
        """Settle whether the label is a number, and take the columns of sites as categories."""
        for option, name in (("--harmonise", self.harmonise), ("--hold-out-by", self.hold_out_by)):
            if name is not None:
                cohort = cohort.with_categorical(*find_covariates(cohort, [name], option))
        return with_target(cohort, self.task)

    def declare_test_set(self, test: Cohort, training: Cohort) -> Cohort:
        """Declare a test set as `training` is. It must have the columns that the methods see."""
        needed = clinical = find_covariates(training, self.clinical, "--clinical")
        needed += find_covariates(training, self.regress, "--regress")
        if self.harmonise is not None:
            needed += find_covariates(training, [self.harmonise], "--harmonise")
        test = _spelt_as(training, test)
        for name in needed:
            if name not in test.schema.covariates:
                raise InputError(f"The test set lacks the column '{name}'. Add it to its table.")
            if training.schema.covariates[name] == "categorical":
                test = test.with_categorical(name)
        for name in clinical:
            if test.covariates[name].isna().all():
                raise InputError(f"'{name}' is blank throughout the test set. Fill it in.")
            known = Covariate.of(name, covariate_values(training, name))
            test = test.with_findings(*match_covariates(test, [known])[1])
        if not training.schema.numeric_label:
            return with_target(test, "classification")
        test = with_model_target(test, RegressionTask(training.schema.label or "label"))
        if not test.has("label").all():
            raise InputError(
                f"Not every scan of the test set has a number for {training.schema.label}. Load it "
                "with that column as its label."
            )
        return test

    def make_task(self, cohort: Cohort) -> Task:
        """Make the task for a cohort that `declare` gave."""
        if cohort.classes:
            return ClassificationTask.of(
                cohort.classes,
                prevalence=self.prevalence,
                positive=self.positive,
                sensitivity=self.sensitivity,
                specificity=self.specificity,
            )
        for_classes = ("positive", "prevalence", "sensitivity", "specificity")
        if given := [f"--{name}" for name in for_classes if getattr(self, name) is not None]:
            why = "the label is a number" if cohort.labelled else "the scans have no labels"
            raise InputError(
                f"{listing(given)} needs classes, and {why}. Leave it out, or make classes with "
                "--merge or --task classification."
            )
        if cohort.labelled:
            return RegressionTask(cohort.schema.label or "label")
        if self.clinical:
            raise InputError("--clinical needs labels, and the scans have none. Leave it out.")
        return SegmentationTask()

    def adapt(self, methods: Sequence[Method], cohort: Cohort) -> list[Method]:
        """Suit the methods to the target, and add the steps and the rivals that were asked for.

        With `clinical`, the list ends with the method of that name, and then each joint method.
        """
        if cohort.schema.numeric_label:
            methods = [method.for_regression() for method in methods]
        if self.harmonise is not None:
            [site] = find_covariates(cohort, [self.harmonise], "--harmonise")
            methods = [Harmonised.of(method, site) for method in methods]
        if not (columns := find_covariates(cohort, self.clinical, "--clinical")):
            return list(methods)
        return [*methods, Clinical(columns), *(WithClinical(each, columns) for each in methods)]


def _spelt_as(training: Cohort, test: Cohort) -> Cohort:
    """Spell the test set's classes and covariates as the training set does, whatever their case."""
    classes = {name_key(name): name for name in training.classes}
    labels = [label and classes.get(name_key(label), label) for label in test["label"]]
    test = test.with_columns(label=labels)
    spellings = {heading_key(name): name for name in training.schema.covariates}
    names = {name: spellings.get(heading_key(name), name) for name in test.schema.covariates}
    kinds = {names[name]: kind for name, kind in test.schema.covariates.items()}
    schema = replace(test.schema, covariates=kinds)
    return replace(test, covariates=test.covariates.rename(columns=names), schema=schema)


def find_covariates(cohort: Cohort, names: str | Sequence[str], option: str) -> tuple[str, ...]:
    """Look up the covariates that an `option` names, as in "age,sex". Each must vary."""
    asked = names.split(",") if isinstance(names, str) else names
    known = cohort.schema.covariates
    found = tuple(dict.fromkeys(look_up(name, known, f"covariate for {option}") for name in asked))
    for name in found:
        if cohort.covariates[name].nunique(dropna=False) < 2:
            raise InputError(f"The column '{name}' is the same for all scans. Leave out {option}.")
    return found
