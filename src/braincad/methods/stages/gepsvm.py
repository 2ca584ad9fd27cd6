"""The generalised eigenvalue proximal SVM."""

from collections.abc import Iterator, Sequence

import numpy as np

from braincad.errors import InputError
from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings
from braincad.methods.stages.reducing import weighted_indicators
from braincad.predictors.linear import Affine
from braincad.predictors.planes import Proximity

MOST_FEATURES = 1024


def _fit(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    """Each class's plane minimises the ratio of its rows' squared distances to the others'."""
    from scipy.linalg import eigh

    size = sample.rows.shape[1]
    if size > MOST_FEATURES:
        raise InputError(
            f"gepsvm solves an eigenproblem as wide as its input, and {size:,} features are more "
            f"than its limit of {MOST_FEATURES:,}. Put a reducer such as pca before it."
        )
    scale = float(sample.rows.std()) or 1.0
    rows = np.c_[sample.rows / scale, np.ones(len(sample.rows))]
    moments = [
        (rows[weights > 0].T * weights[weights > 0]) @ rows[weights > 0] / weights.sum()
        for weights in weighted_indicators(sample).T
    ]
    for settings in grid:
        ridge = settings["delta"] * np.eye(size + 1)
        problems = ((sum(moments) - own, own + ridge) for own in moments)
        planes = np.hstack([eigh(*pair, subset_by_index=(size, size))[1] for pair in problems])
        planes /= np.maximum(np.linalg.norm(planes[:-1], axis=0), 1e-6)
        yield Fitted(Proximity(Affine(planes[:-1] / scale, planes[-1])))


GEPSVM = Learner(
    name="gepsvm",
    summary="generalised eigenvalue proximal SVM: the class of the nearest plane",
    paper="dwt-pca-classifiers",
    parameters={
        "delta": Parameter("Tikhonov regularisation", (1.0, 0.1, 0.01, 0.001), limits=(1e-9, 1e9))
    },
    fit=_fit,
)
