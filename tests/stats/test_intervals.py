import numpy as np
import pytest
from scipy import stats

from braincad.stats.intervals import Statistic, interval, paired_difference


@pytest.mark.parametrize("patients", [2, 3, 10, 200])
def test_an_interval_is_wilsons_with_the_exact_quantile_of_students_t(patients):
    share, t = 2 / 3, stats.t.ppf(0.975, patients - 1)
    variance = share * (1 - share) / patients
    found = interval([Statistic(share, np.sqrt([variance]), patients)], retrained=False)
    # Wilson's ends are the rates from which the share lies exactly t standard errors away.
    for end in found.low, found.high:
        assert abs(share - end) == pytest.approx(t * np.sqrt(end * (1 - end) / patients), rel=1e-9)
    assert found.low < found.value == share < found.high


def test_a_difference_on_three_patients_uses_students_t_with_two_degrees_of_freedom():
    first, second = Statistic(0.9, np.zeros(3), 3), Statistic(0.1, np.zeros(3), 3)
    found = paired_difference([first], [second], retrained=False)
    assert found.low == pytest.approx(0.8 - stats.t.ppf(0.975, 2) / 3, rel=1e-9)
    assert found.high == 1
