"""Classifiers made of decision trees."""

import math
from collections.abc import Iterator, Sequence

from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings


def _fit_j48(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.c45_tree import c45_tree

    for settings in grid:
        yield Fitted(c45_tree(sample.rows, sample.labels, sample.weights, **settings))


def _fit_rf(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.random_forest import random_forest

    for settings in grid:
        yield Fitted(
            random_forest(sample.rows, sample.labels, sample.weights, **settings, seed=sample.seed)
        )


J48 = Learner(
    name="j48",
    summary="C4.5 decision tree, as in Weka's J48",
    paper="dwt-pca-classifiers",
    parameters={
        "confidence": Parameter("of pruning; lower prunes more", (0.25,), limits=(1e-6, 0.5)),
        "leaf": Parameter("fewest scans in a leaf", (2,), limits=(1, math.inf)),
    },
    fit=_fit_j48,
)

RF = Learner(
    name="rf",
    summary="random forest",
    paper="dwt-pca-classifiers",
    parameters={
        "trees": Parameter("number of trees", (100,), limits=(1, 10_000)),
        "depth": Parameter("greatest depth, or 0 for no limit", (0,), limits=(0, math.inf)),
        "leaf": Parameter("fewest scans in a leaf", (1,), limits=(1, math.inf)),
    },
    fit=_fit_rf,
)
