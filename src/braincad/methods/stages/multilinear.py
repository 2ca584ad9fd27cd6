"""Reducers that project a picture's rows and its columns in turn."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from braincad.errors import InputError
from braincad.methods.stage import Fitted, Learner, Sample, Settings
from braincad.methods.stages.reducing import count, discriminants, weighted_indicators
from braincad.predictors.bilinear import Bilinear

SWEEPS = 2  # MPCA has all but converged by then, and MLDA need never converge

# From fibres shaped (rows, repeats, length) to directions as columns, best first.
Directions = Callable[[Sample, np.ndarray], np.ndarray]


def _most_variance(sample: Sample, fibres: np.ndarray) -> np.ndarray:
    flat = fibres.reshape(-1, fibres.shape[2])
    return np.linalg.eigh(flat.T @ flat)[1][:, ::-1]


def _most_separation(sample: Sample, fibres: np.ndarray) -> np.ndarray:
    directions = discriminants(fibres, weighted_indicators(sample))
    return (directions / np.linalg.norm(directions, axis=0)).astype(np.float32)


def _fit(best: Directions, sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    if sample.layout is None:
        raise InputError(
            "mpca and mlda project the rows and columns of a picture, and these features are "
            "not one. Use them with pixels or dwt, or use pca or lda."
        )
    total, (_, height, width) = len(sample.rows), sample.layout
    pictures = sample.rows.reshape(total, *sample.layout)
    start = _most_variance(sample, pictures.reshape(total, -1, width))
    for settings in grid:
        side, across = settings["components"], start[:, : settings["components"]]
        for _ in range(SWEEPS):
            down = best(sample, (pictures @ across).mT.reshape(total, -1, height))[:, :side]
            across = best(sample, (down.T @ pictures).reshape(total, -1, width))[:, :side]
        yield Fitted(Bilinear(down, across))


_PARAMETERS = {"components": count("components along each side of the picture", 3, 6, 10)}

MPCA = Learner(
    name="mpca",
    summary="multilinear principal components",
    paper="stepwise-lda",
    parameters=_PARAMETERS,
    fit=functools.partial(_fit, _most_variance),
)

MLDA = Learner(
    name="mlda",
    summary="multilinear discriminant analysis",
    paper="stepwise-lda",
    parameters=_PARAMETERS,
    fit=functools.partial(_fit, _most_separation),
)
