"""What a stage of a method is: the interface that every catalogue entry fills."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.predictors.predictor import Predictor

Settings = Mapping[str, Any]
Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Parameter:
    """A setting of a stage. With several `candidates` it is tuned, unless the user fixes it."""

    summary: str
    candidates: tuple[Any, ...]  # simplest first, since ties go to the first
    choices: tuple[str, ...] = ()  # the values allowed, for text
    limits: tuple[float, float] = (1e-12, math.inf)  # the values allowed, for a number
    only_with: tuple[str, tuple[Any, ...]] | None = None  # it matters for these values of another

    def allows(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        return self.limits[0] <= value <= self.limits[1] and value < 1e18


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows that a stage learns from."""

    rows: np.ndarray  # (n, features), centred float32
    labels: np.ndarray  # (n,), with each of 0 .. classes - 1 present
    weights: np.ndarray  # (n,), of mean 1, giving each class its due
    patients: np.ndarray  # (n,) integers, for a stage that holds rows out
    seed: int
    layout: tuple[int, ...] | None = None  # (pictures, rows, columns) while a row is a picture
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def shared(self, key: Hashable, compute: Callable[[], Shared]) -> Shared:
        """Compute something once, such as distances, for all the settings tried on this sample."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]


@dataclass(frozen=True)
class Fitted:
    """A stage fitted with one of its settings.

    A reducer's predictor gives new features. A classifier's gives a score per class, on any
    scale, which calibration turns into probabilities.
    """

    predictor: Predictor
    size: float = 0.0  # a second objective: of two settings that score alike, the smaller wins
    details: Mapping[str, Any] = field(default_factory=dict)  # plain JSON, for the report
    # Stands in for a reducer's predictor in tuning, with work that its other settings share.
    shortcut: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Trial:
    """How one setting of the reducer did on the inner folds, with its best classifier."""

    reducer: Settings
    classifier: Settings
    error: float  # the share of held-out pairs of scans that are ranked wrongly
    size: float


Scorer = Callable[[Sequence[Settings]], list[Trial]]


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    summary: str
    paper: str | None = None
    parameters: Mapping[str, Parameter] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Learner(Stage):
    """A reducer or a classifier.

    `fit` yields one Fitted for each of the settings, in their order. It gets them together so that
    they can share work. It raises InputError, with the reason, for a sample that it cannot serve.
    """

    fit: Callable[[Sample, Sequence[Settings]], Iterable[Fitted]]
    # Picks from a reducer's grid, given a seed, where it is too large to try in full.
    search: Callable[[Sequence[Settings], Scorer, int], Trial] | None = None
    most_rows: float = math.inf  # finite if it holds a matrix of all pairs


@dataclass(frozen=True, kw_only=True)
class Features(Stage):
    """A step from a scan to rows of numbers. It learns nothing, so its rows are cached.

    `extract(view, **settings)` gives (rows, features): a row for each slice that it uses.
    """

    extract: Callable[..., np.ndarray]
    version: int = 1  # raise it whenever `extract` comes to give other numbers
    side: Callable[[Settings], int] | None = None  # if a row is a stack of square pictures
    costly: bool = False  # whether `extract` is too slow to be run many times for one map
    outliner: str = ""  # how `extract` outlines the lesion that it describes, from `view.box`

    @property
    def uses_boxes(self) -> bool:
        return bool(self.outliner)

    def step(self, settings: Settings, frame: Frame | None) -> Step:
        ordered = tuple(sorted(settings.items()))
        frame = None if self.uses_boxes else frame  # a lesion is outlined on the scan's own grid
        return Step(self.name, self.version, self.extract, ordered, frame, self.uses_boxes)


AnyStage = TypeVar("AnyStage", bound=Stage)


@dataclass(frozen=True)
class Choice(Generic[AnyStage]):
    """A stage as a user asked for it: `fixed` values take the place of its candidates."""

    stage: AnyStage
    fixed: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)

    @cached_property
    def grid(self) -> list[Settings]:
        """Every setting to try."""
        parameters = self.stage.parameters
        axes = [self.fixed.get(name, item.candidates) for name, item in parameters.items()]
        grid: dict[tuple[Any, ...], Settings] = {}
        for values in itertools.product(*axes):
            settings = dict(zip(parameters, values, strict=True))
            for name, parameter in parameters.items():
                other, needed = parameter.only_with or (name, (settings[name],))
                if settings[other] not in needed:
                    del settings[name]
            grid[tuple(settings.items())] = settings
        return list(grid.values())

    def describe(self) -> str:
        phrases = []
        for name in self.stage.parameters:
            values = list(dict.fromkeys(spell(each[name]) for each in self.grid if name in each))
            if len(values) > 1:
                phrases.append(f"{name} from {{{', '.join(values)}}}")
            elif values:
                phrases.append(f"{name} = {values[0]}")
        return self.stage.summary + (f" ({'; '.join(phrases)})" if phrases else "")


def spell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
