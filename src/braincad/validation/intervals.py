"""95% intervals that allow for the variation of training as well as of the test patients.

In cross-validation two patients meet twice: each is in the other's training side. That correlates
their errors, and without signal it doubles the variance of the score. So the variance over
patients is doubled. A single class's rates also move with where each model happens to draw the
line between classes, and in simulation need it tripled. Repeats reuse the same patients, and are
not allowed to narrow an interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.validation.metrics import Measure


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def interval(repeats: Sequence[Measure], *, retrained: bool) -> Estimate:
    """Wilson's interval, with the variance over patients in place of the binomial one.

    It stays between 0 and 1, and keeps a width where no patient was misjudged. `retrained` is
    False for one model on one test set.
    """
    inflation = (3 if repeats[0].of_one_class else 2) if retrained else 1
    patients = float(np.mean([measure.patients for measure in repeats]))
    quantile = _quantile(patients)
    value = float(np.mean([measure.value for measure in repeats]))
    variance = inflation * np.mean([measure.influence @ measure.influence for measure in repeats])
    pull = quantile**2 * inflation / patients
    centre = (value + pull / 2) / (1 + pull)
    reach = np.sqrt(quantile**2 * variance + pull**2 / 4) / (1 + pull)
    return Estimate(value, float(max(centre - reach, 0)), float(min(centre + reach, 1)))


def _quantile(patients: float) -> float:
    """Student's 97.5% point, to first order: the variance is itself an estimate."""
    return 1.96 + 2.37 / max(patients - 1, 1)


def difference(first: Sequence[Measure], second: Sequence[Measure], *, retrained: bool) -> Estimate:
    """Of two methods on the same folds, pairing their results patient by patient."""
    pairs = list(zip(first, second, strict=True))
    value = float(np.mean([one.value - other.value for one, other in pairs]))
    variance = np.mean([np.sum((one.influence - other.influence) ** 2) for one, other in pairs])
    # One more patient on whom they disagree, so that a few agreements cannot prove a tie.
    variance += 1 / first[0].patients ** 2
    reach = float(_quantile(first[0].patients) * np.sqrt((2 if retrained else 1) * variance))
    return Estimate(value, max(value - reach, -1), min(value + reach, 1))
