"""Run methods on the folds of a plan, and score their out-of-fold predictions."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from braincad.errors import InputError
from braincad.evaluation.fold import Fold, FoldResult
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan
from braincad.io.scan import Mask
from braincad.models.auto_anatomy import AutoWithAnatomy
from braincad.models.catalogue import parse_method
from braincad.models.covariates import covariate_values
from braincad.models.method import FittedMethod, Method, Output, TrainingSet
from braincad.models.predictions import average_by_patient, patient_codes
from braincad.models.tasks import LabelTask
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc.reading import fit_preprocessor
from braincad.report.records import AnyScores
from braincad.runtime.run_record import versions
from braincad.runtime.workers import cores, map_tasks
from braincad.stats.detection import Detection, Searched, score_detection
from braincad.stats.diagnostics import Diagnostics
from braincad.stats.intervals import Tested
from braincad.stats.splits import Split


@dataclass(frozen=True, eq=False)
class Run:
    """One method on every fold of a plan."""

    method: Method
    plan: Plan
    targets: np.ndarray | None = None  # In place of the study's own, such as permuted ones.
    confounds: Sequence[str] = ()  # The names of the covariates to regress out.
    n_kept: int = 0  # How many of the first repeat's fits to keep, for evidence maps.


class OutOfFold(NamedTuple):
    """The predictions of one repeat: each tested scan's position, fold and outputs."""

    scans: np.ndarray
    folds: np.ndarray
    outputs: np.ndarray
    no_lesion: np.ndarray  # Whether the answer was "no lesion found".

    @classmethod
    def gather(cls, splits: Sequence[Split], outputs: Sequence[Output]) -> Self:
        """Join the `outputs` for the test sides of `splits`."""
        return cls(
            np.concatenate([split.test for split in splits]),
            np.repeat([split.name for split in splits], [len(split.test) for split in splits]),
            np.concatenate([each.values for each in outputs]),
            np.concatenate([each.found_none for each in outputs]),
        )

    def take(self, selected: np.ndarray) -> Self:
        """Keep some of the predictions, or put them in another order."""
        return type(self)(*(column[selected] for column in self))


@dataclass(frozen=True, eq=False)
class CVResult:
    """What one run gives. Its masks and fitted methods are those of the first repeat."""

    repeats: list[OutOfFold]
    masks: dict[int, Mask]  # By the scan's position, if the method segments.
    fitted: dict[str, tuple[Preprocessor, FittedMethod]]  # By the fold's name.
    diagnostics: list[Diagnostics]
    training_seconds: float  # For one fold.
    prediction_seconds: float  # For one scan.
    can_find_none: bool = False  # Whether any of its fits could answer "no lesion found".


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores out-of-fold predictions, with intervals that suit the plan that they came from."""

    study: Study
    task: LabelTask
    groups: np.ndarray  # The units that are independent of each other.
    retrained: bool

    def scans(self, repeats: Sequence[OutOfFold]) -> list[Tested]:
        """Put each scan's target beside its outputs."""
        targets = self.study.targets
        return [Tested(targets[r.scans], r.outputs, self.groups[r.scans]) for r in repeats]

    def patients(self, repeats: Sequence[OutOfFold]) -> list[Tested]:
        """Put each patient's target beside the mean of their scans' outputs."""
        tested = []
        for repeat in repeats:
            patients = self._patients[repeat.scans]
            first, means = average_by_patient(patients, repeat.outputs, repeat.no_lesion)
            scans = repeat.scans[first]
            tested.append(Tested(self.study.targets[scans], means, self.groups[scans]))
        return tested

    def score(self, tested: Sequence[Tested]) -> AnyScores:
        """Compute every metric of scans or of patients."""
        return self.task.score(tested, retrained=self.retrained)

    def score_both(self, repeats: Sequence[OutOfFold]) -> tuple[AnyScores, AnyScores]:
        """Compute every metric per scan, and per patient."""
        return self.score(self.scans(repeats)), self.score(self.patients(repeats))

    def detection(self, repeats: Sequence[OutOfFold], has_lesion: np.ndarray) -> Detection:
        """Measure how well lesions were found, given which of the study's scans have one."""
        searched = []
        for each in repeats:
            is_right = self.task.decide(each.outputs) == self.study.targets[each.scans]
            own, classed = has_lesion[each.scans], np.ones(len(each.scans), bool)
            searched.append(
                Searched(own, each.no_lesion, classed, is_right, self.groups[each.scans])
            )
        return score_detection(searched, retrained=self.retrained)

    @cached_property
    def _patients(self) -> np.ndarray:
        return patient_codes(self.study.cohort)


def cross_validate(
    study: Study, runs: Sequence[Run], *, jobs: int | None, title: str = "Fitting folds"
) -> list[CVResult]:
    """Carry out each run. The folds of all of them share one queue, so that no core idles."""
    planned = [list(_folds(study, run)) for run in runs]
    folds = _with_spare_cores([fold for own in planned for _, fold in own], cores(jobs))
    finished = []
    for result in map_tasks(Fold.run, folds, jobs=jobs, title=title):
        finished.append(result)
        if len(finished) == len(folds) - 1 and runs[0].n_kept:
            # A report will follow, and the last fold often leaves a core free to load Matplotlib.
            import_module("braincad.report.plots")
    remaining = iter(finished)
    return [
        _gather(run.plan, [each for each, _ in own], [next(remaining) for _ in own])
        for run, own in zip(runs, planned, strict=True)
    ]


def _with_spare_cores(folds: list[Fold], n_cores: int) -> list[Fold]:
    """Give the cores that the last round of folds would leave idle to those folds, as threads."""
    n_last = len(folds) % n_cores
    last = [
        replace(fold, training=replace(fold.training, threads=n_cores // n_last))
        for fold in folds[len(folds) - n_last :]
    ]
    return folds[: len(folds) - n_last] + last


def _folds(study: Study, run: Run) -> Iterator[tuple[Preprocessor, Fold]]:
    """Yield each fold of a run, with the preprocessing that its training side calls for."""
    targets = study.targets if run.targets is None else run.targets
    confounds = [study.regressor(name) for name in run.confounds]
    run_key = _run_key(study, run, targets)

    @cache
    def everything(preprocessor: Preprocessor) -> TrainingSet:
        whole = study.training_set(run.method, preprocessor)
        return replace(whole, targets=targets, groups=run.plan.groups)

    for repeat, splits in enumerate(run.plan.repeats):
        for number, split in enumerate(splits):
            preprocessor = fit_preprocessor(study.cohort, split.train)
            whole = everything(preprocessor)
            covariates = [each.take(np.r_[split.train, split.test]) for each in confounds]
            keep = repeat == 0 and number < run.n_kept
            key = _hash(run_key, split.train, split.test, keep) if run_key else None
            training, test = whole.take(split.train), whole.features.take(split.test)
            yield preprocessor, Fold(run.method, training, test, covariates, keep, key)


def _gather(plan: Plan, preprocessors: list[Preprocessor], results: list[FoldResult]) -> CVResult:
    outputs = (result.output for result in results)
    repeats = [OutOfFold.gather(splits, [next(outputs) for _ in splits]) for splits in plan.repeats]
    masks: dict[int, Mask] = {}
    fitted = {}
    for split, preprocessor, result in zip(plan.repeats[0], preprocessors, results, strict=False):
        masks.update(zip(split.test.tolist(), result.output.masks, strict=False))
        if result.fitted:
            fitted[split.name] = preprocessor, result.fitted
    return CVResult(
        repeats,
        masks,
        fitted,
        [result.diagnostics for result in results],
        # These are medians, since a worker's first fold also pays for its imports.
        float(np.median([result.training_seconds for result in results])),
        float(np.median([result.prediction_seconds for result in results])),
        any(result.output.no_lesion for result in results),
    )


def _run_key(study: Study, run: Run, targets: np.ndarray) -> str | None:
    """Hash all that decides a run's folds, or give None if its method's name does not define it."""
    method, cohort = run.method, study.cohort
    if not _is_built_in(method.core, regression=cohort.schema.numeric_label):
        return None
    masks = [mask.digest() if mask else None for mask in cohort["mask"]] if method.segments else []
    settings = method.extractor.resolved().settings if method.extractor else None
    return _hash(
        (method.name, method.describe(), settings, method.pretrained_hash(), _code_stamp()),
        (cohort[["digest", "box"]].tolist(), masks, study.task, study.seed),
        targets,
        run.plan.groups,
        *(covariate_values(cohort, name) for name in method.covariates),
        *(part for name in run.confounds for part in study.regressor(name)),
    )


def _is_built_in(method: Method, *, regression: bool) -> bool:
    """Tell whether a method is what braincad makes of its name, and so runs no user's code."""
    if method == AutoWithAnatomy():  # It is called auto too, but its description differs.
        return True
    try:
        named = parse_method(method.name)
        return method == (named.for_regression() if regression else named)
    except InputError:
        return False


@cache
def _code_stamp() -> str:
    """Hash the state of braincad's files and the libraries' versions, so that any edit shows."""
    files = map(Path.stat, sorted(Path(__file__).parents[1].rglob("*.py")))
    stamps = [(file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
    return _hash(stamps, versions())


def _hash(*parts: object) -> str:
    whole = hashlib.sha256()
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()
