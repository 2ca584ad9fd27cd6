import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics

from braincad.stats.risk import RISK_THRESHOLDS, Forecasts, score_risks


def forecasts(seed, prevalence=None, count=400):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, count)
    outcomes, risks = rng.random(count) < expit(0.6 * logits - 0.5), expit(logits)
    weights = np.ones(count)
    if prevalence:
        own = outcomes.mean()
        weights = np.where(outcomes, prevalence / own, (1 - prevalence) / (1 - own))
    return Forecasts(outcomes, risks, risks >= 0.5, weights, np.arange(count))


@pytest.mark.parametrize("prevalence", [None, 0.1])
def test_figures_match_scikit_learn_and_statsmodels(prevalence):
    outcomes, risks, called, weights, _ = given = forecasts(0, prevalence)
    found = score_risks([given], retrained=False)
    brier = metrics.brier_score_loss(outcomes, risks, sample_weight=weights)
    assert found.brier.value == pytest.approx(brier)
    assert found.prevalence == pytest.approx(prevalence or outcomes.mean())

    options = {"family": sm.families.Binomial(), "var_weights": weights}
    free = sm.GLM(1.0 * outcomes, sm.add_constant(logit(risks)), **options).fit(cov_type="HC0")
    fixed = sm.GLM(1.0 * outcomes, np.ones(len(risks)), offset=logit(risks), **options).fit()
    assert found.calibration_slope.value == pytest.approx(free.params[1])
    assert found.calibration_slope.high == pytest.approx(free.conf_int()[1, 1], abs=1e-3)
    assert found.calibration_intercept.value == pytest.approx(fixed.params[0])

    sensitivity, specificity = called[outcomes].mean(), 1 - called[~outcomes].mean()
    true, false = sensitivity * found.prevalence, (1 - specificity) * (1 - found.prevalence)
    assert found.positive_predictive_value.value == pytest.approx(true / (true + false))
    negative = metrics.precision_score(~outcomes, ~called, sample_weight=weights)
    assert found.negative_predictive_value.value == pytest.approx(negative)
    half = np.flatnonzero(RISK_THRESHOLDS == 0.5)[0]
    assert found.net_benefit[half] == pytest.approx(true - false, abs=1e-4)


def test_what_the_data_leave_undefined_is_none():
    outcomes = np.arange(20) >= 10
    risks = np.where(outcomes, 0.4, 0.0)
    given = Forecasts(outcomes, risks, risks > 0.5, np.ones(20), np.arange(20))
    found = score_risks([given], retrained=True)
    assert found.calibration_slope is None and found.positive_predictive_value is None
    assert found.negative_predictive_value.value == 0.5
