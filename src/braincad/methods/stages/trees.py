"""Classifiers made of decision trees."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings
from braincad.predictors.trees import Forest


def _fit_j48(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.c45 import C45

    for settings in grid:
        tree = C45(confidence=settings["confidence"], min_samples_leaf=settings["leaf"])
        yield Fitted(tree.fit(sample.rows, sample.labels, sample.weights).predictor_)


def _fit_rf(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from sklearn.ensemble import RandomForestClassifier

    for settings in grid:
        forest = RandomForestClassifier(
            settings["trees"],
            max_depth=settings["depth"] or None,
            min_samples_leaf=settings["leaf"],
            random_state=sample.seed,
        ).fit(sample.rows, sample.labels, sample.weights)
        trees = [
            (np.c_[t.children_left, t.children_right], t.feature, t.threshold, t.value[:, 0])
            for t in (member.tree_ for member in forest)
        ]
        yield Fitted(Forest.of(trees))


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
