"""The plain features and reducers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from braincad.features.pixels import pixel_features
from braincad.features.wavelets import SIZE, wavelet_features
from braincad.methods.stage import Features, Fitted, Learner, Parameter, Sample, Settings
from braincad.predictors.linear import Affine
from braincad.predictors.predictor import Chain


def _fit_pca(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.principal_axes import principal_axes

    axes = principal_axes(sample.rows, max(settings["components"] for settings in grid))
    for settings in grid:
        leading = np.ascontiguousarray(axes[:, : settings["components"]])
        yield Fitted(Affine(leading, np.zeros(leading.shape[1], leading.dtype)))


DWT = Features(
    name="dwt",
    summary="Haar wavelet approximation of the slice at 256 x 256",
    paper="dwt-pca-classifiers",
    parameters={
        "level": Parameter("of the transform; 3 gives 32 x 32", (3,), limits=(1, 7)),
        "envelope": Parameter(
            "radius, at level 1, of a local maximum and minimum that are added; 0 for none",
            (5,),
            limits=(0, 32),
        ),
    },
    extract=wavelet_features,
    side=lambda settings: SIZE // 2 ** settings["level"],
)

PIXELS = Features(
    name="pixels",
    summary="the pixels of the slice",
    paper="pca-vs-svm",
    parameters={"size": Parameter("of the slice's side", (64,), limits=(4, 512))},
    extract=pixel_features,
    side=lambda settings: settings["size"],
)

PCA = Learner(
    name="pca",
    summary="principal component analysis",
    paper="dwt-pca-classifiers",
    parameters={"components": Parameter("number kept", (20, 50, 100), limits=(1, math.inf))},
    fit=_fit_pca,
)

NONE = Learner(name="none", summary="no reduction", fit=lambda sample, grid: [Fitted(Chain())])
