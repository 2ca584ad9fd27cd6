"""Linear reducers other than PCA."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from braincad.methods.stage import Fitted, Learner, Sample, Settings
from braincad.methods.stages.reducing import (
    components,
    count,
    discriminants,
    largest,
    principal,
    projection,
    weighted_indicators,
)
from braincad.predictors.linear import Affine


def _fit_lda(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    freedom = max(1, len(sample.rows) - sample.classes)  # past it, the classes have no scatter
    for settings in grid:
        axes, scores = principal(sample, min(settings["principal"], freedom))
        directions = discriminants(scores[:, np.newaxis], weighted_indicators(sample))
        size = min(settings["components"], sample.classes - 1)
        yield Fitted(projection(axes @ directions[:, :size]))


def _fit_pls(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.pls import primal_rotations

    rows = sample.rows
    rotations = primal_rotations(
        lambda vector: (rows @ vector.astype(rows.dtype)) @ rows,
        rows.T @ weighted_indicators(sample).astype(rows.dtype),
        min(largest(grid, "components"), len(rows) - 1, rows.shape[1]),
    )
    for settings in grid:
        yield Fitted(projection(rotations[:, : settings["components"]]))


def _fit_ica(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    for settings in grid:
        axes, scores = principal(sample, settings["components"])
        spread = scores.std(axis=0)
        if not spread.all():  # all the rows are the same
            yield Fitted(projection(axes))
            continue
        with warnings.catch_warnings():
            # Gaussian directions have no best rotation, so FastICA need not settle among them.
            warnings.simplefilter("ignore", ConvergenceWarning)
            ica = FastICA(whiten=False, max_iter=100, random_state=sample.seed)
            rotation = ica.fit((scores / spread).astype(np.float32)).components_.T
        yield Fitted(projection(axes / spread @ rotation))


def _fit_lsa(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.principal_axes import principal_axes

    lowest = sample.rows.min(axis=0)  # LSA factors counts, which are neither centred nor negative
    axes = principal_axes(sample.rows - lowest, largest(grid, "components"))
    for settings in grid:
        leading = axes[:, : settings["components"]]
        yield Fitted(Affine(leading, -lowest @ leading))


LDA = Learner(
    name="lda",
    summary="Fisher's linear discriminants of the leading principal components",
    paper="dr-kpls",
    parameters={
        "principal": count("principal components that it starts from", 10, 20, 50),
        "components": count("most discriminants; there is one fewer than classes", 100),
    },
    fit=_fit_lda,
)

PLS = Learner(
    name="pls",
    summary="partial least squares",
    paper="dr-kpls",
    parameters={"components": components(2, 5, 10, 20)},
    fit=_fit_pls,
)

ICA = Learner(
    name="ica",
    summary="independent components, by FastICA",
    paper="contour-ica-ksvm",
    parameters={"components": components(10, 20, 50)},
    fit=_fit_ica,
)

LSA = Learner(
    name="lsa",
    summary="latent semantic analysis: an uncentred SVD of the features, shifted to start at 0",
    paper="stepwise-lda",
    parameters={"components": components(10, 20, 50)},
    fit=_fit_lsa,
)
