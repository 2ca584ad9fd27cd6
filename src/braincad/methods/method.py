"""What the commands need of any method, before and after it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.scanset import ScanSet
from braincad.features.view import View
from braincad.methods.stage import Trial
from braincad.methods.training import Training


@dataclass(frozen=True, eq=False)
class Output:
    probabilities: np.ndarray  # (scans, classes)
    outlines: list[np.ndarray] | None = None  # for each scan, np.packbits of a Mask's voxels


@dataclass(frozen=True)
class Account:
    """What a fit chose, for the report. All of it is plain JSON."""

    chosen: Mapping[str, Any]
    trials: tuple[Trial, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


class FittedMethod(ABC):
    """The whole recipe from a scan to its probabilities. No label or mask can reach it.

    A subclass is a frozen dataclass of what a model file can hold: arrays, numbers, text, tuples,
    dicts, steps and predictors. Its `kind` and its fields' names are part of that file's format.
    """

    kinds: ClassVar[dict[str, type["FittedMethod"]]] = {}
    steps: tuple[Step, ...]  # extracted ahead of `predict`, in parallel
    costly: bool = False  # whether a map takes seconds, so that a report should show few

    def __init_subclass__(cls, *, kind: str) -> None:
        FittedMethod.kinds[kind] = cls

    @property
    def frame(self) -> Frame | None:
        return next((step.frame for step in self.steps if step.frame), None)

    @abstractmethod
    def predict(self, scans: ScanSet) -> Output: ...

    @abstractmethod
    def explain(self, view: View, label: int) -> np.ndarray:
        """How much each place speaks for the class `label`, or if negative against it.

        Shaped (slices, size, size), on `view.slices(size)`, at a size of the method's choosing.
        """

    @abstractmethod
    def probe(self, view: View, saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What the model makes of a synthetic scan; a model file checks this when it is opened.

        `saved` is what this gave when the file was written, or empty while it is being written.
        """


class Method(ABC):
    name: str

    @property
    def uses_boxes(self) -> bool:
        return False

    @property
    def outlines(self) -> bool:
        """Whether it learns from masks to outline lesions."""
        return False

    @property
    def pretrained(self) -> str:
        """The hash of any weights that `fit` starts from."""
        return ""

    @abstractmethod
    def steps(self, frame: Frame | None) -> tuple[Step, ...]:
        """What `fit` will ask of scans in `frame`. It is extracted once, for all the folds."""

    @abstractmethod
    def fit(self, training: Training) -> tuple[FittedMethod, Account]:
        """Learn everything, from the frame to the calibration, from `training` alone."""

    @abstractmethod
    def describe(self) -> list[str]:
        """A phrase for each of its steps, with their settings, for the methods paragraph."""
