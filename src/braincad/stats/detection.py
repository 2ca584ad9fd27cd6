"""Metrics of a method that may answer "no lesion found", to stand beside those of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from braincad.stats.intervals import Estimate, Statistic, interval


class Searched(NamedTuple):
    """The scans that were searched for a lesion in one repeat, with an element for each."""

    has_lesion: np.ndarray
    no_lesion: np.ndarray  # Whether the answer was "no lesion found".
    classed: np.ndarray  # Whether its label is one of the classes.
    right_class: np.ndarray  # Whether the probabilities name that class.
    groups: np.ndarray


@dataclass(frozen=True)
class Detection:
    """How well lesions were found, per scan. A share of no scans is None."""

    with_lesion: int
    found: Estimate | None  # The share of those in which a lesion was found.
    # The share of those with a class in which a lesion was found and given that class.
    right_overall: Estimate | None
    without_lesion: int
    cleared: Estimate | None  # The share of those in which none was found.


def score_detection(repeats: Sequence[Searched], *, retrained: bool) -> Detection:
    """Compute the three shares as means over repeats, with intervals that count patients."""

    def share(outcomes: list[tuple[np.ndarray, np.ndarray]]) -> Estimate | None:
        statistics = [
            Statistic.mean(hits[among].astype(float), each.groups[among])
            for each, (hits, among) in zip(repeats, outcomes, strict=True)
            if among.any()
        ]
        return interval(statistics, retrained=retrained) if statistics else None

    return Detection(
        with_lesion=round(float(np.mean([np.sum(r.has_lesion) for r in repeats]))),
        found=share([(~r.no_lesion, r.has_lesion) for r in repeats]),
        right_overall=share(
            [(~r.no_lesion & r.right_class, r.has_lesion & r.classed) for r in repeats]
        ),
        without_lesion=round(float(np.mean([np.sum(~r.has_lesion) for r in repeats]))),
        cleared=share([(r.no_lesion, ~r.has_lesion) for r in repeats]),
    )
