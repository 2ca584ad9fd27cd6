"""Scores within the groups that covariates form, such as sites, sexes and halves by age."""

from collections.abc import Iterator, Sequence

import numpy as np

from braincad.results.evaluation import Subgroup
from braincad.study.crossval import HeldOut
from braincad.study.scoring import Scoring
from braincad.study.screening import Screened
from braincad.study.shortcuts import restates_label

_MOST_LEVELS = 8
_MOST_COVARIATES = 12
_FEWEST_PATIENTS = 6


def score_subgroups(scoring: Scoring, repeats: Sequence[HeldOut]) -> list[Subgroup]:
    """Per scan. A subgroup needs a few patients and two classes in every repeat."""
    screened = scoring.screened
    covariates = [name for name in screened.covariates if not restates_label(name, screened)]
    subgroups = []
    for covariate in covariates[:_MOST_COVARIATES]:
        scored = []
        for name, members in _levels(screened, covariate):
            parts = [held.keep(members[held.scans]) for held in repeats]
            patients = min(len(np.unique(screened.groups[part.scans])) for part in parts)
            classes = min(len(np.unique(screened.labels[part.scans])) for part in parts)
            if patients >= _FEWEST_PATIENTS and classes > 1:
                scores = scoring.scores(scoring.scans(parts))
                scored.append(Subgroup(covariate, name, patients, scores))
        subgroups += scored if len(scored) > 1 else []
    return subgroups


def _levels(screened: Screened, covariate: str) -> Iterator[tuple[str, np.ndarray]]:
    column = screened.covariates[covariate]
    levels, first = np.unique(column, return_index=True)
    if len(levels) <= _MOST_LEVELS:
        values = [screened.cohort.entries[index].covariates[covariate] for index in first]
        known = [pair for pair in zip(values, levels, strict=True) if pair[0] is not None]
        for value, level in sorted(known, key=lambda pair: (isinstance(pair[0], str), pair[0])):
            yield value if isinstance(value, str) else f"{value:g}", column == level
    elif column.dtype.kind == "f":
        middle = np.nanmedian(column[np.unique(screened.groups, return_index=True)[1]])
        yield f"up to {middle:g}", column <= middle
        yield f"above {middle:g}", column > middle
