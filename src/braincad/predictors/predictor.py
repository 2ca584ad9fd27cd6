"""What all predictors share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np


class Predictor(ABC):
    """A fitted map from rows (n, inputs) to rows (n, outputs).

    A subclass is a frozen dataclass of arrays, numbers, text and other predictors. Its `kind` and
    the names of its fields are part of the model file's format.
    """

    kinds: ClassVar[dict[str, type["Predictor"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, *, kind: str) -> None:
        cls.kind = kind
        Predictor.kinds[kind] = cls

    @abstractmethod
    def __call__(self, rows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Chain(Predictor, kind="chain"):
    """Predictors applied in turn. With no steps, rows pass unchanged."""

    steps: tuple[Predictor, ...] = ()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        for step in self.steps:
            rows = step(rows)
        return rows
