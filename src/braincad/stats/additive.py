"""Additive models on a few columns, such as covariates: as baselines, and to regress them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

# From a continuous column and its known training values, to the terms that stand for it.
Basis = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]

_SPLINE_KNOTS = 5
# Taking a quantity for codes only adds a little noise, whereas the opposite mistake hides a site.
_CODES_P_VALUE = 0.05
_MAX_CODES_PER_PATIENT = 0.9  # Numbers that hardly any two patients share are a quantity.


class Regressor(NamedTuple):
    """A value for each scan: floats, with NaN where it is unknown, or integer codes of categories.

    Floats `may_be_codes` if nobody has said what they are, as with sites that are numbered.
    """

    values: np.ndarray
    may_be_codes: bool = False

    def take(self, scans: np.ndarray) -> Self:
        """Keep the values of some scans."""
        return self._replace(values=self.values[scans])


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """Weighted ridge regression on smooth terms and on a level for each category, however many."""

    smooth: np.ndarray  # Shaped (scans, terms). The first term is the intercept.
    categories: list[np.ndarray]  # For each categorical column, every scan's code from 0.
    train: np.ndarray  # The positions of the scans that it is fitted on.
    weights: np.ndarray  # For each of those.
    penalty: float

    @classmethod
    def of(
        cls,
        regressors: Sequence[Regressor],
        train: np.ndarray,
        targets: np.ndarray,
        *,
        weights: np.ndarray,
        groups: np.ndarray,
        basis: Basis,
        penalty: float,
    ) -> Self:
        """Choose the terms. `targets`, `weights` and `groups` are those of the scans `train`.

        Floats get the terms of `basis`. If they may be codes, and patients who share a value agree
        in their targets beyond those terms, they get levels as well.
        """
        terms = [np.ones(len(regressors[0].values))]
        categories, undecided = [], []
        for values, may_be_codes in regressors:
            if values.dtype.kind == "i":
                categories.append(_codes(values))
            else:
                terms += _smooth_terms(values, values[train], basis)
                undecided += [_codes(values)] if may_be_codes else []
        model = cls(np.column_stack(terms), categories, train, weights, penalty)
        if not undecided:
            return model
        residuals = targets - model.fit_predict(targets)[train]
        codes = [each for each in undecided if _levels_differ(each[train], residuals, groups)]
        return replace(model, categories=categories + codes)

    @property
    def unseen(self) -> np.ndarray:
        """Whether each scan is in a category that no training scan is in."""
        unseen = np.zeros(len(self.smooth), bool)
        for codes in self.categories:
            unseen |= ~np.isin(codes, codes[self.train])
        return unseen

    def fit_predict(self, targets: np.ndarray) -> np.ndarray:
        """Fit the training scans' `targets`, shaped (scans, outputs), and predict every scan."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        n_terms = self.smooth.shape[1] + sum(codes.max() + 1 for codes in self.categories)
        penalties = np.r_[0.0, np.full(n_terms - 1, self.penalty)]
        if not self.categories:  # Dense algebra is several times faster on so few terms.
            weighted = self.smooth[self.train].T * self.weights
            gram = weighted @ self.smooth[self.train] + np.diag(penalties)
            return self.smooth @ np.linalg.solve(gram, weighted @ targets)
        levels = [sparse.eye_array(each.max() + 1, format="csr")[each] for each in self.categories]
        design = sparse.hstack([sparse.csr_array(self.smooth), *levels], format="csr")
        weighted = design[self.train].T * self.weights
        gram = weighted @ design[self.train] + sparse.diags_array(penalties)
        return design @ splu(gram.tocsc()).solve(weighted @ targets)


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


def _codes(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0. Unknown is a value too."""
    return np.unique(values, return_inverse=True)[1]


def _levels_differ(values: np.ndarray, residuals: np.ndarray, groups: np.ndarray) -> bool:
    """Test by one-way analysis of variance whether `residuals` differ between distinct `values`.

    Its units are patients, since the scans of one patient agree whatever the column means.
    """
    from scipy.special import fdtri

    levels = _codes(values)
    n_levels = levels.max() + 1
    keys, units = np.unique(groups * n_levels + levels, return_inverse=True)
    if not 1 < n_levels <= _MAX_CODES_PER_PATIENT * len(keys):
        return False
    unit_means, unit_levels = _means(residuals, units), keys % n_levels
    level_means = _means(unit_means, unit_levels)[unit_levels]
    between = np.sum((level_means - unit_means.mean(axis=0)) ** 2) / (n_levels - 1)
    within = np.sum((unit_means - level_means) ** 2) / (len(keys) - n_levels)
    return bool(between > within * fdtri(n_levels - 1, len(keys) - n_levels, 1 - _CODES_P_VALUE))


def _means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Average the rows that share each code."""
    return np.column_stack([np.bincount(codes, column) / np.bincount(codes) for column in rows.T])
