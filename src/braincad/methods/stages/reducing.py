"""What several learners have in common."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from braincad.methods.stage import Parameter, Sample, Settings
from braincad.predictors.linear import Affine

MOST_PAIRWISE_ROWS = 10_000  # one double-precision matrix of all pairs then takes 0.8 GB


def count(summary: str, *candidates: int, most: float = math.inf) -> Parameter:
    return Parameter(summary, candidates, limits=(1, most))


def components(*candidates: int) -> Parameter:
    return count("number of components", *candidates)


def largest(grid: Sequence[Settings], name: str) -> int:
    return max(settings[name] for settings in grid)


def apart_from(settings: Settings, name: str) -> tuple[tuple[str, Any], ...]:
    """A key for the fit that serves every value of one setting."""
    return tuple(item for item in settings.items() if item[0] != name)


def projection(axes: np.ndarray) -> Affine:
    """The map of centred rows on to the columns of `axes`."""
    return Affine(axes.astype(np.float32), np.zeros(axes.shape[1], np.float32))


def principal(sample: Sample, most: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal axes (features, axes), and the rows' scores on them."""
    from braincad.estimators.solvers.principal_axes import principal_axes

    def compute() -> tuple[np.ndarray, np.ndarray]:
        axes = principal_axes(sample.rows, size)
        return axes, (sample.rows @ axes).astype(float)

    size = max(most, 50)  # one decomposition serves all the usual sizes
    axes, scores = sample.shared(("principal", size), compute)
    return axes[:, :most], scores[:, :most]


def weighted_indicators(sample: Sample) -> np.ndarray:
    """(rows, classes): each row's weight, in the column of its class."""
    return np.eye(sample.classes)[sample.labels] * sample.weights[:, np.newaxis]


def discriminants(rows: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Fisher's directions, best first, for `rows` shaped (rows, repeats, features).

    Scatter is summed over the repeats. Each direction has unit variance within the classes.
    """
    from scipy.linalg import eigh

    def scatter(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
        flat = (deviations * np.sqrt(weights)[:, None, None]).reshape(-1, rows.shape[2])
        return flat.T @ flat / weights.sum()

    sizes = indicators.sum(axis=0)
    means = np.tensordot((indicators / sizes).T, rows, axes=1)
    within = scatter(rows - means[indicators.argmax(axis=1)], indicators.sum(axis=1))
    between = scatter(means - np.average(means, axis=0, weights=sizes), sizes)
    ridge = 1e-6 * np.trace(within + between) / len(within) or 1.0
    return eigh(between, within + ridge * np.eye(len(within)))[1][:, ::-1]


def by_significance(sample: Sample, level: float = 1.0) -> np.ndarray:
    """The columns whose one-way ANOVA has p < `level`, best first; failing any, the best one.

    For two classes that is the two-tailed t-test with equal variances.
    """
    from scipy.special import fdtrc

    def compute() -> tuple[np.ndarray, np.ndarray]:
        sizes, members = np.bincount(sample.labels), weighted_indicators(sample) > 0
        means = (members / sizes).T.astype(np.float32) @ sample.rows
        between = sizes @ np.square(means - sizes @ means / sizes.sum())
        deviations = sample.rows - means[sample.labels]
        within = np.einsum("ij,ij->j", deviations, deviations)
        freedom = sample.classes - 1, max(1, len(sample.rows) - sample.classes)
        f = between / np.maximum(within, 1e-9) * freedom[1] / freedom[0]
        return np.argsort(-f, kind="stable"), fdtrc(*freedom, f)

    order, p_values = sample.shared("anova", compute)
    return order[: max(1, np.count_nonzero(p_values < level))]
