"""Fit diagnostics: what a method chose in one fold. All of it goes into metrics.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict


@dataclass(frozen=True)
class Trial:
    """How one setting of a reducer did on the inner folds, with its best classifier."""

    reducer: Mapping[str, Any]
    classifier: Mapping[str, Any]
    error: float  # The task's loss on the held-out scans.
    size: float  # A second objective: of two settings with equal errors, the smaller wins.


class Details(TypedDict, total=False):
    """What particular stages and methods report about their fit."""

    kept: int  # The number of rows in a downsized kernel basis,
    rows: int  # and the number that it was chosen from.
    selected: list[int]  # The features that a selector kept,
    layout: tuple[int, ...]  # and the images, rows and columns that they index.
    steps: list[dict[str, Any]]  # The entries and removals of stepwise selection.
    weights: dict[str, float]  # The stacking weight of each base learner,
    ranking_errors: dict[str, float]  # and its loss on held-out patients.
    backbone_sha256: str  # The hash of a pretrained network's weights.
    masks: int  # The number of training masks.


@dataclass(frozen=True)
class Diagnostics:
    """The settings that one fit chose, those that it tried, and details for the report."""

    chosen: Mapping[str, Any]
    trials: tuple[Trial, ...] = ()
    details: Details = field(default_factory=lambda: Details())
