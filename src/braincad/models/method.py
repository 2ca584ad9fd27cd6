"""What the commands need of any method, before and after it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from braincad.estimators.predictors import Predictor
from braincad.features.extractor import Extractor
from braincad.features.table import FeatureTable
from braincad.io.scan import Mask
from braincad.io.source import MaskSource
from braincad.models import occlusion
from braincad.models.tasks import LabelTask, Task
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.report.records import Inputs
from braincad.runtime.threads import one_thread
from braincad.stats.diagnostics import Diagnostics

INNER_FOLDS = 3

_BATCH_SCANS = 256  # The features of this many scans are in memory at once.
_BLOCK_NUMBERS = 2**22  # This many features are scored at once.
_EXPLAINED_SLICES = 8


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """All that a method may learn from. Every array has an element for each scan."""

    features: FeatureTable
    targets: np.ndarray  # The labels, as the task encodes them.
    groups: np.ndarray  # No inner fold may part the scans of a group.
    task: Task
    n_contrasts: int = 1
    seed: int = 0
    masks: tuple[MaskSource | None, ...] = ()  # Only for a method that learns to segment.
    threads: int = 1  # The fit may use this many, but they must not change its result.

    @property
    def label_task(self) -> LabelTask:
        """The task, for a method that cannot learn from masks alone."""
        assert isinstance(self.task, LabelTask)
        return self.task

    def calibrate(self, scores: np.ndarray) -> tuple[Predictor, np.ndarray]:
        """Fit the calibration to held-out `scores`, and give it with the outputs for those.

        A scan that could not be held out has NaN for its scores, and so for its outputs.
        """
        task, known = self.label_task, ~np.isnan(scores[:, 0])
        if known.any():
            calibration = task.calibrate(self.targets[known], scores[known], self.groups[known])
        else:
            calibration = task.default_calibration()
        return calibration, calibration(scores)

    def take(self, indices: np.ndarray) -> Self:
        """Keep the scans at `indices`."""
        return replace(
            self,
            features=self.features.take(indices),
            targets=self.targets[indices],
            groups=self.groups[indices],
            masks=tuple(self.masks[index] for index in indices) if self.masks else (),
        )


@dataclass(frozen=True, eq=False)
class Output:
    """What a fitted method gives for some scans."""

    values: np.ndarray  # The task's outputs, such as probabilities, shaped (scans, outputs).
    masks: tuple[Mask, ...] = ()  # One for each scan, if the method segments.
    # For each scan, whether the answer is "no lesion found", if the method can give that answer.
    # The scan's mask is then empty, and its values say what a lesion would be if there were one.
    no_lesion: tuple[bool, ...] = ()

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the outputs for several batches of scans end to end."""
        return cls(
            np.concatenate([part.values for part in parts]),
            tuple(mask for part in parts for mask in part.masks),
            tuple(bool(each) for part in parts for each in part.no_lesion),
        )

    @property
    def found_none(self) -> np.ndarray:
        """`no_lesion` as an array, which is all False if the method cannot give that answer."""
        return np.array(self.no_lesion or [False] * len(self.values), bool)

    def take(self, indices: np.ndarray) -> Self:
        """Keep the outputs for the scans at `indices`."""
        return type(self)(
            self.values[indices],
            tuple(self.masks[index] for index in indices) if self.masks else (),
            tuple(self.no_lesion[index] for index in indices) if self.no_lesion else (),
        )


@dataclass(frozen=True)
class Covariate:
    """A column of the user's table that a fitted method needs beside each scan."""

    name: str
    levels: tuple[str, ...] | None  # The categories that it knows, or None for a number.
    harmonises: bool = False  # Whether it names sites for ComBat, rather than being a predictor.

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> Self:
        """Describe a covariate by its training values."""
        is_number = values.dtype.kind == "f"
        return cls(name, None if is_number else tuple(np.unique(values[values != ""]).tolist()))


class FittedMethod(ABC):
    """A fitted method: the whole way from a preprocessed scan to its outputs.

    A subclass is a frozen dataclass, and is listed in `braincad.models.serialisation`.
    """

    extractor: Extractor | None
    uses_anatomy: ClassVar[bool] = False  # Whether its tables must have `FeatureTable.anatomy`.
    # The contrasts to pick, best first, if scans offer a choice and the model names none.
    prefers: ClassVar[tuple[str, ...]] = ()

    @property
    def costly(self) -> bool:
        """Whether an evidence map takes seconds, so that a report should show only a few."""
        return self.extractor is not None and self.extractor.costly

    @property
    def can_find_none(self) -> bool:
        """Whether it can answer "no lesion found", and so fills in `Output.no_lesion`."""
        return False

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        """The columns that the tables given to `predict` must have."""
        return ()

    @property
    def core(self) -> "FittedMethod":
        """The part that sees the scans alone."""
        return self

    @abstractmethod
    def predict(self, features: FeatureTable) -> Output:
        """Apply the method to each scan of `features`."""

    @abstractmethod
    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        """Map how much each place raises the output numbered `output`, or lowers it if negative.

        The map is shaped (slices, size, size) and lies on ``scan.slices(size)``, for a size that
        the method chooses.
        """

    def explain_structures(self, scan: PreprocessedScan, output: int) -> dict[str, float]:
        """Tell how much each brain structure raises that output, if the method measures them."""
        return {}

    @abstractmethod
    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Give the intermediate and final results for a synthetic scan, by name.

        A model file stores these, and checks them when it is opened. `saved` is what was stored,
        and is empty while the file is being written.
        """


class Fit(NamedTuple):
    """What fitting a method gives."""

    fitted: FittedMethod
    diagnostics: Diagnostics
    # The outputs for each training scan while its patient was held out, as from
    # `TrainingSet.calibrate`. A method without them cannot be joined with clinical columns.
    held_out: np.ndarray | None = None


class Method(ABC):
    """A way to learn from scans, such as ``auto`` or ``dwt+pca+svm``. `make_method` makes one.

    Attributes
    ----------
    name
        What results and model files call it.
    extractor
        What turns scans into the features that it is fitted on. It is None for a method that reads
        the voxels itself.
    """

    name: str
    extractor: Extractor | None
    inputs: ClassVar[Inputs] = "scans"
    uses_anatomy: ClassVar[bool] = False  # Whether its tables must have `FeatureTable.anatomy`.

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns of the user's table that it may see. By default, it sees scans alone."""
        return ()

    @property
    def core(self) -> "Method":
        """The method as users name it, without any steps that options have added."""
        return self

    def for_regression(self) -> "Method":
        """Give the method as it is fitted to a numeric target, or raise InputError."""
        return self

    @property
    def uses_boxes(self) -> bool:
        """Whether it is told where the lesion lies, for scans that have a box."""
        return self.extractor is not None and self.extractor.uses_boxes

    @property
    def segments(self) -> bool:
        """Whether it learns from masks to segment lesions, besides any labels or without them."""
        return False

    @property
    def portable(self) -> bool:
        """Whether a model file can hold it, which none can if it runs a user's own code."""
        return True

    def pretrained_hash(self) -> str:
        """Return the hash of any pretrained weights that it needs, and fetch them if need be."""
        return ""

    def fit(self, training: TrainingSet) -> Fit:
        """Learn everything, from the scaling to the calibration, from `training` alone."""
        import scipy.linalg  # noqa: F401  (The limit reaches only a BLAS that is loaded.)

        # With one BLAS thread, no sum depends on the number of cores or processes.
        with one_thread("blas"):
            return self._fit(training)

    @abstractmethod
    def _fit(self, training: TrainingSet) -> Fit: ...

    @abstractmethod
    def describe(self) -> list[str]:
        """Give a phrase for each of its steps, with their settings, for the methods paragraph."""


class MethodWrapper(Method):
    """A method that adds a step before or after an `inner` one, and is otherwise like it."""

    inner: Method
    suffix: ClassVar[str] = ""  # What it adds to the name.

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.inner.name + self.suffix)
        object.__setattr__(self, "extractor", self.inner.extractor)

    @property
    def core(self) -> Method:
        return self.inner.core

    @property
    def segments(self) -> bool:
        return self.inner.segments

    @property
    def portable(self) -> bool:
        return self.inner.portable

    def pretrained_hash(self) -> str:
        return self.inner.pretrained_hash()


class FittedWrapper(FittedMethod):
    """A fitted `MethodWrapper`. Its maps are those of the inner method, on the scan as it is."""

    inner: FittedMethod

    def __post_init__(self) -> None:
        object.__setattr__(self, "extractor", self.inner.extractor)

    @property
    def core(self) -> FittedMethod:
        return self.inner.core

    @property
    def costly(self) -> bool:
        return self.inner.costly

    @property
    def can_find_none(self) -> bool:
        return self.inner.can_find_none

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        return self.inner.explain(scan, output)


@dataclass(frozen=True, eq=False)
class FittedPipeline(FittedMethod):
    """A fitted method that scores each row of features, pools by scan, and calibrates."""

    extractor: Extractor
    scorer: Predictor  # From a row to its raw scores, through the transformers and the estimator.
    calibration: Predictor  # From a scan's pooled scores to its outputs.
    mean_row: np.ndarray | None = None  # For occlusion, if a row is images or a whole brain.

    def predict(self, features: FeatureTable) -> Output:
        return Output(self.calibration(self.pooled_scores(features)))

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        """Map by occlusion, on the slices of a volume that speak most for the output."""
        if self.extractor.region:
            return self.extractor.region(scan)
        if self.extractor.parts:
            return self._occlude_structures(scan, output).on_slices(scan)
        margin, rows = partial(self._margin, output), self.rows(scan)
        n_slices, n_patches = (1, 4) if self.costly else (_EXPLAINED_SLICES, 7)
        maps = {}
        for index in np.argsort(-margin(rows), kind="stable")[:n_slices].tolist():
            if self.mean_row is not None and self.extractor.image_side:
                side = self.extractor.image_side(self.extractor.settings)
                maps[index] = occlusion.occlude_features(margin, rows[index], self.mean_row, side)
            else:
                maps[index] = occlusion.occlude_pixels(margin, self.rows, scan, index, n_patches)
        blank = np.zeros_like(next(iter(maps.values())))
        return np.array([maps.get(index, blank) for index in range(len(rows))])

    def explain_structures(self, scan: PreprocessedScan, output: int) -> dict[str, float]:
        return self._occlude_structures(scan, output).by_name if self.extractor.parts else {}

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        if self.extractor.parts:  # A synthetic slice has no structures, so the mean stands in.
            rows = np.asarray(self.mean_row).reshape(1, len(self.extractor.parts().of_column))
        else:
            rows = self.rows(scan)
        if self.mean_row is not None and self.mean_row.shape != rows.shape[1:]:
            raise ValueError("its mean row is not as long as its features")
        # The scorer gets the saved rows, as rounding on another machine may tip a tree's branch.
        scored = saved.get("features", rows)
        outputs = self.predict(FeatureTable.of(scored, np.zeros(len(scored), int))).values
        return {"features": rows, "probabilities": outputs}

    def rows(self, scan: PreprocessedScan) -> np.ndarray:
        """Extract the features of one scan, as floats."""
        return np.asarray(self.extractor(scan), np.float32)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Give the raw scores of each row, shaped (rows, outputs)."""
        # In double precision, a scan's result does not depend on the others in its batch.
        block = max(1, _BLOCK_NUMBERS // rows.shape[1])
        starts = range(0, len(rows), block)
        return np.concatenate([self.scorer(rows[at : at + block].astype(float)) for at in starts])

    def pooled_scores(self, features: FeatureTable) -> np.ndarray:
        """Give the raw scores of each scan, shaped (scans, outputs)."""
        batches = features.batches(_BATCH_SCANS)
        return np.concatenate([each.pool(self.scores(each.values())) for each in batches])

    def _margin(self, output: int, rows: np.ndarray) -> np.ndarray:
        scores = self.scores(rows)
        return scores[:, output] - (scores.mean(axis=1) if scores.shape[1] > 1 else 0)

    def _occlude_structures(
        self, scan: PreprocessedScan, output: int
    ) -> occlusion.StructureEvidence:
        assert self.mean_row is not None
        margin, [row] = partial(self._margin, output), self.rows(scan)
        return occlusion.occlude_structures(margin, row, self.mean_row, [self.extractor])
