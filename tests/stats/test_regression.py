import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import pearsonr
from sklearn import metrics

from braincad.stats import intervals
from braincad.stats.regression import conformal_margin, correlation, score_regression, statistics


def sample(seed, count=200):
    rng = np.random.default_rng(seed)
    targets = rng.uniform(20, 90, count)
    predicted = 0.8 * targets + 10 + rng.normal(0, 8, count)
    outputs = predicted[:, None] + [0, -14, 14]
    return intervals.Tested(targets, outputs, np.arange(count) // 2)


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn(seed):
    tested = sample(seed)
    scores, pair = score_regression([tested], retrained=False), (tested[0], tested[1][:, 0])
    assert scores.mae.value == pytest.approx(metrics.mean_absolute_error(*pair))
    assert scores.rmse.value == pytest.approx(metrics.root_mean_squared_error(*pair))
    assert scores.r2.value == pytest.approx(metrics.r2_score(*pair))
    assert scores.correlation.value == pytest.approx(pearsonr(*pair).statistic)
    assert scores.coverage.value == np.mean(np.abs(pair[0] - pair[1]) <= 14)
    assert scores.constant_mae == pytest.approx(
        scores.mae.value / (1 - metrics.d2_absolute_error_score(*pair))
    )


@pytest.mark.parametrize("name", ["mae", "rmse", "r2", "correlation"])
def test_influences_match_the_jackknife_over_patients(name):
    tested = sample(3, 600)
    whole = statistics(*tested)[name]
    without = [
        statistics(*(part[tested.groups != group] for part in tested))[name].value
        for group in range(300)
    ]
    error = np.linalg.norm(whole.value - np.array(without) - whole.influence)
    assert error < 0.05 * np.linalg.norm(whole.influence)


def test_a_correlation_within_strata_is_that_of_least_squares_residuals():
    rng = np.random.default_rng(0)
    sites = rng.integers(4, size=100)
    x, y = 3 * sites + rng.normal(size=(2, 100))
    residuals = [sm.OLS(each, np.eye(4)[sites]).fit().resid for each in (x, y)]
    found = correlation(x[:, None], y[:, None], np.arange(100), sites)
    assert found.value == pytest.approx(pearsonr(*residuals).statistic)
    assert correlation(x[:, None], 0.1 * sites[:, None], np.arange(100), sites).value == 0


def test_the_conformal_margin_covers_new_patients_however_many_scans_each_has():
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        errors = rng.exponential(size=20)
        counts = np.where(errors < 0.5, 10, 1)  # The easy patients have most of the scans.
        margin = conformal_margin(errors.repeat(counts), np.arange(20).repeat(counts))
        covered.append(1 - np.exp(-margin))
    assert 0.9 <= np.mean(covered) < 0.96
