"""Additive models on a few columns, such as covariates: as baselines, and to regress them out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

# From a continuous column and its known training values, to the terms that stand for it.
Basis = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]

_SPLINE_KNOTS = 5
# Taking a quantity for codes only adds a little noise, whereas the opposite mistake hides a site.
_CODES_P_VALUE = 0.05


class Regressor(NamedTuple):
    """A value for each scan: floats, with NaN where it is unknown, or integer codes of categories.

    Floats `may_be_codes` if nobody has said what they are, as with sites that are numbered.
    """

    values: np.ndarray
    may_be_codes: bool = False

    def take(self, scans: np.ndarray) -> Self:
        """Keep the values of some scans."""
        return self._replace(values=self.values[scans])


def fit_additive(
    regressors: Sequence[Regressor],
    train: np.ndarray,
    targets: np.ndarray,
    *,
    weights: np.ndarray,
    groups: np.ndarray,
    basis: Basis,
    penalty: float,
) -> np.ndarray:
    """Fit weighted ridge regression on the scans `train`, and give its values for every scan.

    `targets`, shaped (scans, outputs), `weights` and `groups` are those of `train` alone. Each
    category gets a level of its own, however many there are. Floats get the terms of `basis`. If
    they may be codes, and patients who share a value agree beyond those terms, they get both.
    """
    terms = [np.ones(len(regressors[0].values))]
    categories = []
    for values, _ in regressors:
        if values.dtype.kind == "i":
            categories.append(values)
        else:
            terms += _smooth_terms(values, values[train], basis)
    smooth = np.column_stack(terms)
    fitted = _ridge(smooth, categories, train, targets, weights, penalty)
    codes = [
        values
        for values, may_be_codes in regressors
        if may_be_codes and _levels_differ(values[train], targets - fitted[train], groups)
    ]
    return _ridge(smooth, categories + codes, train, targets, weights, penalty) if codes else fitted


def linear_spline(column: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """Give the hat functions of a piecewise linear fit, with knots at quantiles."""
    knots = np.unique(np.quantile(known, np.linspace(0, 1, _SPLINE_KNOTS)))
    return [np.interp(column, knots, peak) for peak in np.eye(len(knots))]


def quadratic(column: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """Give the standardised column and its square."""
    # Clipped, since a parabola that was fitted in training says nothing of what lies beyond.
    scaled = (column.clip(known.min(), known.max()) - known.mean()) / (known.std() or 1)
    return [scaled, scaled**2]


def _smooth_terms(column: np.ndarray, seen: np.ndarray, basis: Basis) -> list[np.ndarray]:
    """Give the terms of `basis`, which are 0 where a value is unknown, and an indicator of that."""
    unknown, known = np.isnan(column), seen[~np.isnan(seen)]
    terms = basis(column, known) if len(known) else []
    return [unknown, *(np.where(unknown, 0, term) for term in terms)]


def _ridge(
    smooth: np.ndarray,
    categories: Sequence[np.ndarray],
    train: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """Fit the columns `smooth`, of which the first is the intercept, and a level per category."""
    if not categories:
        weighted = smooth[train].T * weights
        penalties = np.diag(np.r_[0, np.full(len(weighted) - 1, penalty)])
        return smooth @ np.linalg.solve(weighted @ smooth[train] + penalties, weighted @ targets)

    from scipy import sparse
    from scipy.sparse.linalg import splu

    levels = [np.unique(column, return_inverse=True)[1] for column in categories]
    indicators = [sparse.eye_array(each.max() + 1, format="csr")[each] for each in levels]
    design = sparse.hstack([sparse.csr_array(smooth), *indicators], format="csr")
    weighted = design[train].T * weights
    penalties = sparse.diags_array(np.r_[0.0, np.full(design.shape[1] - 1, penalty)])
    return design @ splu((weighted @ design[train] + penalties).tocsc()).solve(weighted @ targets)


def _levels_differ(values: np.ndarray, residuals: np.ndarray, groups: np.ndarray) -> bool:
    """Test by one-way analysis of variance whether `residuals` differ between distinct `values`.

    Its units are patients, since the scans of one patient agree whatever the column means.
    """
    from scipy.special import fdtri

    levels = np.unique(values, return_inverse=True)[1]
    n_levels = levels.max() + 1
    keys, units = np.unique(groups * n_levels + levels, return_inverse=True)
    if not 1 < n_levels < len(keys):
        return False
    unit_means, unit_levels = _means(residuals, units), keys % n_levels
    level_means = _means(unit_means, unit_levels)[unit_levels]
    between = np.sum((level_means - unit_means.mean(axis=0)) ** 2) / (n_levels - 1)
    within = np.sum((unit_means - level_means) ** 2) / (len(keys) - n_levels)
    return bool(between > within * fdtri(n_levels - 1, len(keys) - n_levels, 1 - _CODES_P_VALUE))


def _means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Average the rows that share each code."""
    return np.column_stack([np.bincount(codes, column) / np.bincount(codes) for column in rows.T])
