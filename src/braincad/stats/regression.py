"""Linear models on a few columns, such as covariates: as baselines, and to regress them out.

A column holds either floats, with NaN where the value is unknown, or integer codes of categories.
"""

from collections.abc import Callable, Sequence

import numpy as np

# From a continuous column and its known training values, to the terms that stand for it.
Basis = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]

_MAX_CATEGORIES = 30  # Only the commonest get a term of their own.
_SPLINE_KNOTS = 5


def design_matrix(columns: Sequence[np.ndarray], train: np.ndarray, basis: Basis) -> np.ndarray:
    """Code `columns` as regressors for every scan, from the values of the scans `train` alone.

    A category gets an indicator. A continuous column gets the terms of `basis`, which are 0 where
    its value is unknown, and an indicator of that.
    """
    terms = []
    for column in columns:
        seen = column[train]
        if column.dtype.kind == "i":
            levels, counts = np.unique(seen, return_counts=True)
            commonest = levels[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
            terms += [column == level for level in commonest]
            continue
        unknown, known = np.isnan(column), seen[~np.isnan(seen)]
        terms.append(unknown)
        if len(known):
            terms += [np.where(unknown, 0, term) for term in basis(column, known)]
    return np.column_stack(terms).astype(float)


def linear_spline(column: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """Give the hat functions of a piecewise linear fit, with knots at quantiles."""
    knots = np.unique(np.quantile(known, np.linspace(0, 1, _SPLINE_KNOTS)))
    return [np.interp(column, knots, peak) for peak in np.eye(len(knots))]


def quadratic(column: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """Give the standardised column and its square."""
    # Clipped, since a parabola that was fitted in training says nothing of what lies beyond.
    scaled = (column.clip(known.min(), known.max()) - known.mean()) / (known.std() or 1)
    return [scaled, scaled**2]


def ridge_predictions(
    train: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float, test: np.ndarray
) -> np.ndarray:
    """Fit weighted ridge regression on the design `train`, and predict the design `test`.

    The predictions leave out the intercept, so they are relative to the targets' weighted mean.
    """
    centre = np.average(train, axis=0, weights=weights)
    weighted = (train - centre).T * weights
    gram = weighted @ (train - centre) + penalty * np.eye(len(centre))
    return (test - centre) @ np.linalg.solve(gram, weighted @ targets)


def fit_linear_effect(
    design: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit `values` by weighted least squares with an intercept, and return the fitted function."""

    def with_intercept(rows: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(rows)), rows]

    roots = np.sqrt(weights)[:, np.newaxis]
    slopes = np.linalg.lstsq(with_intercept(design) * roots, values * roots, rcond=1e-8)[0]
    return lambda rows: with_intercept(rows) @ slopes
