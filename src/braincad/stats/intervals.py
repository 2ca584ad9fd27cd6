"""95% confidence intervals that allow for the variation of training as well as of test patients.

A metric comes with each patient's influence: what it would lose without them. Squared and summed,
influences give the variance that a bootstrap of patients would, with no resampling. As they add
up, the difference between two methods needs nothing more.

In cross-validation two patients meet twice: each is on the other's training side. That correlates
their errors, and without signal it doubles the variance of the score. So the variance over
patients is doubled. A single class's rates also move with where each model happens to draw the
line between classes, and in simulation need it tripled. Repeats reuse the same patients, and are
not allowed to narrow an interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np


class Tested(NamedTuple):
    """The scans, or the patients, that were tested in one repeat of cross-validation."""

    targets: np.ndarray
    outputs: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """A figure with the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Statistic:
    """A metric's value in one repeat of cross-validation."""

    value: float
    influence: np.ndarray  # For each group of scans, how much lower the value would be without it.
    n_patients: float  # The effective number of independent patients on which it rests.
    of_one_class: bool = False  # Such a rate moves when a model leans towards another class.

    @classmethod
    def of(cls, value: float, terms: np.ndarray, groups: np.ndarray) -> Self:
        """Make one from the value of its influence function at each scan."""
        return cls(float(value), np.bincount(groups, terms) / len(terms), len(np.unique(groups)))

    @classmethod
    def mean(
        cls, values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """Make that of the mean of some `values`."""
        weights = np.ones(len(values)) if weights is None else weights / weights.mean()
        value = np.mean(weights * values)
        return cls.of(value, weights * (values - value), groups)


def interval(repeats: Sequence[Statistic], *, retrained: bool) -> Estimate:
    """Compute Wilson's interval, with the variance over patients in place of the binomial one.

    It stays between 0 and 1, and keeps a width where no patient was misjudged. `retrained` is
    False for one model on one test set.
    """
    inflation = (3 if repeats[0].of_one_class else 2) if retrained else 1
    n_patients = float(np.mean([each.n_patients for each in repeats]))
    quantile = _t_quantile(n_patients)
    value = float(np.mean([each.value for each in repeats]))
    variance = inflation * np.mean([each.influence @ each.influence for each in repeats])
    shrinkage = quantile**2 * inflation / n_patients
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    margin = np.sqrt(quantile**2 * variance + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(value, float(max(centre - margin, 0)), float(min(centre + margin, 1)))


def t_interval(
    repeats: Sequence[Statistic], low: float = -np.inf, high: float = np.inf, *, retrained: bool
) -> Estimate:
    """Compute a symmetric interval for a figure that is no share, within `low` and `high`."""
    value = float(np.mean([each.value for each in repeats]))
    variance = np.mean([each.influence @ each.influence for each in repeats])
    inflation = 2 if retrained else 1
    margin = float(_t_quantile(repeats[0].n_patients) * np.sqrt(inflation * variance))
    return Estimate(value, max(value - margin, low), min(value + margin, high))


def paired_difference(
    first: Sequence[Statistic], second: Sequence[Statistic], *, retrained: bool, shares: bool = True
) -> Estimate:
    """Estimate `first` minus `second`, for two methods that were tested on the same folds."""
    differences = []
    for one, other in zip(first, second, strict=True):
        influence = one.influence - other.influence
        if shares:  # One more patient on whom they disagree, so a few agreements prove no tie.
            influence = np.append(influence, 1 / first[0].n_patients)
        differences.append(replace(one, value=one.value - other.value, influence=influence))
    limit = 1 if shares else np.inf
    return t_interval(differences, -limit, limit, retrained=retrained)


def _t_quantile(n_patients: float) -> float:
    """Return the 97.5% point of Student's t, since the variance is itself an estimate."""
    from scipy.special import stdtrit

    return float(stdtrit(max(n_patients - 1, 1), 0.975))
