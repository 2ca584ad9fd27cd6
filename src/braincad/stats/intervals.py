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
from dataclasses import dataclass

import numpy as np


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


def paired_difference(
    first: Sequence[Statistic], second: Sequence[Statistic], *, retrained: bool
) -> Estimate:
    """Estimate `first` minus `second`, for two methods that were tested on the same folds."""
    pairs = list(zip(first, second, strict=True))
    value = float(np.mean([one.value - other.value for one, other in pairs]))
    variance = np.mean([np.sum((one.influence - other.influence) ** 2) for one, other in pairs])
    # One more patient on whom they disagree, so that a few agreements cannot prove a tie.
    variance += 1 / first[0].n_patients ** 2
    inflation = 2 if retrained else 1
    margin = float(_t_quantile(first[0].n_patients) * np.sqrt(inflation * variance))
    return Estimate(value, max(value - margin, -1), min(value + margin, 1))


def _t_quantile(n_patients: float) -> float:
    """Return the 97.5% point of Student's t, since the variance is itself an estimate."""
    from scipy.special import stdtrit

    return float(stdtrit(max(n_patients - 1, 1), 0.975))
