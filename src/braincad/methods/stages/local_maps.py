"""The parts of `auto`, as stages of their own."""

from collections.abc import Iterator, Sequence

import numpy as np

from braincad.errors import InputError
from braincad.features.cells import SIDE, SIZE
from braincad.features.hog import hog_features
from braincad.features.local import local_features
from braincad.features.tissue import tissue_features
from braincad.methods.stage import Features, Fitted, Learner, Parameter, Sample, Settings
from braincad.predictors.descriptors import Patches
from braincad.predictors.linear import Scaling
from braincad.predictors.predictor import Chain

_REACH = 2.0  # standard deviations of a feature that half the slice's side is worth
_PICTURES = 200  # that a dictionary is learned from


def _fit_fisher(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.dictionary import learn_fisher_vectors

    if not sample.layout:
        raise InputError("fisher needs features that are pictures, such as hog, local or pixels.")
    some = sample.rows[:: -(-len(sample.rows) // _PICTURES)]
    for settings in grid:
        encoder = learn_fisher_vectors(
            some.reshape(-1, *sample.layout),
            np.arange(sample.layout[0]),
            Patches(reach=_REACH, window=min(settings["window"], sample.layout[-1])),
            words=settings["words"],
            seed=sample.seed,
        )
        codes = encoder(some)
        yield Fitted(Chain((encoder, Scaling(codes.mean(axis=0), np.ones_like(codes[0])))))


HOG = Features(
    name="hog",
    summary="histograms of oriented gradients at 128 x 128, normalised for local contrast",
    parameters={"cell": Parameter("side of a cell, in pixels", (8,), limits=(2, 32))},
    extract=hog_features,
    side=lambda settings: SIZE // settings["cell"],
)

TISSUE = Features(
    name="tissue",
    summary="soft maps of fluid, grey and white matter, ventricles and asymmetry",
    extract=tissue_features,
    side=lambda settings: SIDE,
)

LOCAL = Features(
    name="local",
    summary="maps of morphology, roughness, depth, gradients and tissue, in 32 x 32 cells",
    extract=local_features,
    side=lambda settings: SIDE,
)

FISHER = Learner(
    name="fisher",
    summary="Fisher vectors of patches",
    parameters={
        "words": Parameter("size of the dictionary", (32,), limits=(1, 512)),
        "window": Parameter("side of a patch, in cells", (3,), limits=(1, 5)),
    },
    fit=_fit_fisher,
)
