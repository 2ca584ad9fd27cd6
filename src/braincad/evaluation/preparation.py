"""The preparation that `check`, `evaluate` and `train` share, before anything is fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding, InputError
from braincad.evaluation.question import Question, find_covariates
from braincad.features.extraction import Measurement
from braincad.features.whole_brain import anatomy_rows
from braincad.models.auto import Auto
from braincad.models.auto_anatomy import AutoWithAnatomy, unmeasured_scans
from braincad.models.covariates import covariate_values
from braincad.models.method import Method, TrainingSet
from braincad.models.tasks import ClassificationTask, LabelTask, Task
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc import external, grouping
from braincad.qc.measurements import SCREENING
from braincad.qc.reading import FeatureStore, fit_preprocessor, read_cohort, without_unusable_masks
from braincad.stats.additive import Regressor
from braincad.stats.splits import groups_per_stratum, in_mixed_group

_MAX_ALONE = 0.2  # The share of patients who may be alone in a category that is regressed out.
_MIN_MEASURED = 0.8  # The share of scans that must be measurable for auto to use their structures.
_PILOT_SCANS = 8


@dataclass(frozen=True, eq=False)
class Study:
    """A cohort that is ready to be learned from. Every array follows the order of its scans."""

    cohort: Cohort  # The usable scans, grouped, and sorted by a hash of their pixels.
    task: Task
    features: FeatureStore | None  # There are none if a saved model is scored.
    seed: int
    # Before scans were left out for their labels, or for overlapping the training set.
    as_read: Cohort
    external_test: bool  # Whether the test side is a cohort of its own.
    excluded_from_test: dict[str, int]  # The test scans of each class that overlapped training.
    n_loaded: int = 0  # The scans that were given, before any was read.
    methods: Sequence[Method] = ()  # Those that the question calls for.

    @property
    def label_task(self) -> LabelTask:
        """The task, for steps that score predictions of a label."""
        if not isinstance(self.task, LabelTask):
            raise InputError("The scans have no labels, so there is nothing to score.")
        return self.task

    @cached_property
    def targets(self) -> np.ndarray:
        """The labels, as the task encodes them."""
        return self.task.encode(self.cohort["label"])

    @cached_property
    def groups(self) -> np.ndarray:
        """The fold group of each scan, numbered from 0."""
        return self.cohort.codes("fold_group")

    @cached_property
    def covariates(self) -> dict[str, np.ndarray]:
        """Each covariate as floats if it is continuous, and else as integer codes."""
        columns = {}
        for name, kind in self.cohort.schema.covariates.items():
            values = self.cohort.covariates[name]
            if kind == "continuous":
                columns[name] = values.to_numpy(float)
            else:
                columns[name] = pd.factorize(values, use_na_sentinel=False)[0]
        return columns

    @cached_property
    def rare_strata(self) -> list[int]:
        """The classes of which a training side may hold a single patient."""
        if not isinstance(self.task, ClassificationTask):
            return []
        counts = groups_per_stratum(self.groups, self.task.strata(self.targets))
        return np.flatnonzero((counts > 0) & (counts <= 2)).tolist()

    @property
    def in_external_test(self) -> np.ndarray:
        """Whether each scan belongs to an external test set."""
        return external.in_test_set(self.cohort) & self.external_test

    def is_given_boxes(self, method: Method) -> bool:
        """Tell whether `method` is told where the lesions lie."""
        return method.uses_boxes and bool(self.cohort.has("box").any())

    def training_set(self, method: Method, preprocessor: Preprocessor) -> TrainingSet:
        """Give all that `method` may learn from, for every scan. A fold takes its own part."""
        assert self.features is not None
        extractor = method.extractor.resolved() if method.extractor else None
        table = self.features.table(self.cohort, extractor, preprocessor)
        covariates = {name: covariate_values(self.cohort, name) for name in method.covariates}
        anatomy = np.stack(list(self.cohort["anatomy"])) if method.core.uses_anatomy else None
        return TrainingSet(
            replace(table, covariates=covariates, anatomy=anatomy),
            self.targets,
            self.groups,
            self.task,
            n_contrasts=int(self.cohort["n_contrasts"][0]),
            seed=self.seed,
            masks=tuple(self.cohort["mask"]) if method.segments else (),
        )

    def preprocessor(self) -> Preprocessor:
        """Fit the preprocessing to all scans but those of an external test set."""
        return fit_preprocessor(self.cohort, ~self.in_external_test)

    def regressor(self, name: str) -> Regressor:
        """Give a covariate for a regression. Numbers of undeclared kind may be codes of sites."""
        schema = self.cohort.schema
        guessed = schema.covariates[name] == "continuous" and name not in schema.declared
        return Regressor(self.covariates[name], may_be_codes=guessed)

    def confounds(self, names: str | Sequence[str], option: str = "--regress") -> list[str]:
        """Look up covariates whose effect is to be learned and removed, as `option` asks."""
        found = find_covariates(self.cohort, names, option)
        for name in found:
            if any(name in each.covariates for each in self.methods if each.inputs == "clinical"):
                raise InputError(
                    f"'{name}' cannot be both a predictor and removed. Leave it out of --clinical "
                    f"or of {option}."
                )
            if self.cohort.schema.covariates[name] == "categorical":
                sizes = groups_per_stratum(self.groups, self.covariates[name])
                if (sizes == 1).sum() > _MAX_ALONE * sizes.sum():
                    raise InputError(
                        f"{(sizes == 1).sum()} patients share their '{name}' with no other, so its "
                        "effect on them cannot be learned. Join its values into larger groups, "
                        f"such as scanner models, or leave out {option}."
                    )
        return list(found)

    def findings(self) -> list[Finding]:
        """List what was found about the files, the groups, the classes and any test set."""
        findings = list(self.cohort.findings)
        if isinstance(self.task, ClassificationTask):
            findings += self._class_findings(self.task)
        if isinstance(self.task, LabelTask):
            findings += external.split_findings(self.cohort, external=self.external_test)
        return findings

    def _class_findings(self, task: ClassificationTask) -> Iterator[Finding]:
        if rare := [f"'{task.classes[code]}'" for code in self.rare_strata]:
            yield Finding(
                "warning",
                f"At most two patients have the label {', '.join(rare)}: too few to learn or "
                "measure it. --merge can join it to another class.",
                doubt=f"At most two training patients had the label {', '.join(rare)}, so do not "
                "rely on it to recognise that class.",
            )
        changing = in_mixed_group(self.groups, self.targets)
        if changing.any():
            who, doubt = "patient(s)", ""
            if self.cohort.take(changing).patients_estimated:
                who, doubt = "estimated patient(s)", ", so may be several people"
            yield Finding(
                "note",
                f"{len(np.unique(self.groups[changing]))} {who} have scans under more than one "
                f"label{doubt}. They stay on one side of each fold, and are scored once for each "
                "label.",
                tuple(sorted(self.cohort.take(changing).public_names.values())),
            )


def prepare(
    cohort: Cohort,
    methods: Sequence[Method] = (),
    question: Question | None = None,
    *,
    test: Cohort | None = None,
    exclude_overlap: bool = True,
    read_unlabelled: bool = False,
    measurements: Sequence[Measurement] = (),
    skip_bad: bool,
    seed: int,
    jobs: int | None,
) -> Study:
    """Read every scan once, settle who is who, and extract the features of `methods`.

    A `test` cohort is joined to the other, and unless `exclude_overlap` is False its scans that
    overlap the training set are left out. `measurements` are taken besides the usual ones. The
    other options are those of `evaluate`. With `read_unlabelled`, scans need no label, and where
    only some have one the rest are kept in `as_read` alone.
    """
    question = question or Question()
    cohort = question.declare(cohort)
    if test is not None:
        cohort = external.join_test_set(cohort, question.declare_test_set(test, cohort))
    n_loaded = len(cohort)
    masks_suffice = bool(methods) and all(method.segments for method in methods)
    if not (read_unlabelled and len(cohort)):
        cohort = _with_labels_settled(cohort, masks_suffice)
    if any(method.uses_boxes for method in methods):
        cohort = _with_boxes_for_all_or_none(cohort)
    # These refuse options that do not fit, and a missing extra, before any work.
    question.make_task(cohort)
    given, methods = methods, question.adapt(methods, cohort)
    for method in methods:
        method.pretrained_hash()

    extractors = [method.extractor.resolved() for method in methods if method.extractor]
    cohort, features = read_cohort(
        cohort,
        [SCREENING, *measurements],
        list(dict.fromkeys(extractors)),
        external_test=test is not None,
        skip_bad=skip_bad,
        jobs=jobs,
    )
    if skip_bad and any(method.segments for method in methods):
        cohort = without_unusable_masks(cohort, jobs=jobs)
    cohort = as_read = grouping.group_scans(cohort, external_test=test is not None, jobs=jobs)
    if read_unlabelled and cohort.labelled:
        cohort = cohort.take(cohort.has("label"))
    excluded: dict[str, int] = {}
    if test is not None and exclude_overlap:
        cohort, excluded = external.exclude_overlap(cohort)
    cohort = grouping.drop_conflicting_duplicates(cohort)

    task = question.make_task(cohort)
    # ComBat adjusts only a method's own features, so the whole brain's would bring the site back.
    if Auto() in given and question.harmonise is None:
        cohort = _with_anatomy(cohort, external_test=test is not None, jobs=jobs)
        if "anatomy" in cohort.table:
            given = [AutoWithAnatomy() if method == Auto() else method for method in given]
            methods = question.adapt(given, cohort)
    study = Study(
        cohort, task, features, seed, as_read, test is not None, excluded, n_loaded, methods
    )
    if question.harmonise is not None:
        study.confounds([question.harmonise], "--harmonise")
    return study


def _with_anatomy(cohort: Cohort, *, external_test: bool, jobs: int | None) -> Cohort:
    """Add the column ``anatomy`` if most training scans are T1 heads that can be measured."""
    training = ~(external.in_test_set(cohort) & external_test)
    sources = cohort["source"][training & (cohort["n_slices"] > 1)]
    if len(sources) < _MIN_MEASURED * training.sum():
        return cohort
    # A few scans spare a cohort of another contrast the wait. Their order is that of their pixels.
    if np.isnan(anatomy_rows(list(sources[:_PILOT_SCANS]), jobs=jobs)).all():
        return cohort
    rows = anatomy_rows(list(cohort["source"]), jobs=jobs)
    if np.isfinite(rows[training, 0]).mean() < _MIN_MEASURED:
        return cohort
    findings = unmeasured_scans(cohort["image"], rows)
    return cohort.with_columns(anatomy=list(rows)).with_findings(*findings)


def _with_labels_settled(cohort: Cohort, masks_suffice: bool) -> Cohort:
    """Require a label for every scan, unless the methods can learn from masks alone."""
    if not len(cohort):
        raise InputError(f"{cohort.name} holds no scans.")
    labelled = cohort.has("label")
    if labelled.all() or (masks_suffice and not labelled.any()):
        return cohort
    blank = tuple(cohort["image"][~labelled])
    if not masks_suffice:
        raise InputError(f"{len(blank)} scans, such as {blank[0]}, have no label.")
    finding = Finding("warning", f"Left out {len(blank)} scan(s) with no label.", blank)
    return cohort.take(labelled).with_findings(finding)


def _with_boxes_for_all_or_none(cohort: Cohort) -> Cohort:
    """Drop the boxes if some scans lack one, since having a box could give the class away."""
    boxed = cohort.has("box")
    if boxed.all() or not boxed.any():
        return cohort
    text = (
        f"{(~boxed).sum()} of {len(cohort)} scans have no box. Whether a scan has one could give "
        "its class away, so no box is used and every lesion is searched for. To use the boxes, "
        "give one for every scan."
    )
    finding = Finding("warning", text, cohort.names(~boxed))
    return cohort.with_columns(box=None).with_findings(finding)
