"""How good one class's probability is as a risk: its calibration, and its use in decisions.

These depend on how common the class is. So patients are weighted to stand for a population in
which it has a stated prevalence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from braincad.stats.intervals import Estimate, Statistic, interval, t_interval

RISK_THRESHOLDS = np.arange(1, 100) / 100  # The points at which decision curves are recorded.

_PATIENTS_PER_BIN, _MIN_BINS, _MAX_BINS = 20, 3, 10
_MAX_LOGIT = 15  # A probability that rounds to 0 or 1 counts as this sure.
_NEWTON_STEPS = 50


class Forecasts(NamedTuple):
    """What was said of one class for the patients of one repeat, and what was true."""

    outcomes: np.ndarray  # Whether each has the class.
    risks: np.ndarray  # The probability that each was given.
    called: np.ndarray  # Whether each was given the class as their result.
    weights: np.ndarray  # These have a mean of 1.
    groups: np.ndarray


@dataclass(frozen=True)
class RiskScores:
    """The figures of one class against the rest. One is None if the data leave it undefined."""

    prevalence: float
    brier: Estimate
    constant_brier: float  # That of giving everyone the prevalence.
    calibration_slope: Estimate | None  # Below 1, the risks are too extreme.
    calibration_intercept: Estimate | None  # With a slope of 1. Below 0, the risks are too high.
    positive_predictive_value: Estimate | None
    negative_predictive_value: Estimate | None
    observed: list[list[float]]  # Pairs of a mean risk and the share who had the class.
    net_benefit: list[float]  # Of acting on risks of at least 0.01, 0.02 ... 0.99.


def score_risks(repeats: Sequence[Forecasts], *, retrained: bool) -> RiskScores:
    """Compute every figure, as a mean over repeats. `retrained` is as in `intervals.interval`."""

    def share(found: Sequence[Statistic | None]) -> Estimate | None:
        known = [each for each in found if each]
        return interval(known, retrained=retrained) if known else None

    def coefficient(free_slope: bool) -> Estimate | None:
        known = [found for each in repeats if (found := _recalibration(each, free_slope))]
        return t_interval(known, retrained=retrained) if len(known) == len(repeats) else None

    pooled = Forecasts(*map(np.concatenate, zip(*repeats, strict=True)))
    prevalence = float(np.average(pooled.outcomes, weights=pooled.weights))
    briers = [Statistic.mean((f.risks - f.outcomes) ** 2, f.groups, f.weights) for f in repeats]
    n_bins = np.clip(len(repeats[0].risks) // _PATIENTS_PER_BIN, _MIN_BINS, _MAX_BINS)
    return RiskScores(
        prevalence=prevalence,
        brier=t_interval(briers, 0, 1, retrained=retrained),
        constant_brier=prevalence * (1 - prevalence),
        calibration_slope=coefficient(free_slope=True),
        calibration_intercept=coefficient(free_slope=False),
        positive_predictive_value=share([_predictive_value(each, True) for each in repeats]),
        negative_predictive_value=share([_predictive_value(each, False) for each in repeats]),
        observed=_observed_against_predicted(pooled, int(n_bins)).round(4).tolist(),
        net_benefit=net_benefit(pooled.outcomes, pooled.risks, pooled.weights).round(4).tolist(),
    )


def net_benefit(outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give the decision curve at `RISK_THRESHOLDS` (Vickers and Elkin, Med Decis Making 26, 2006).

    It counts true positives per patient, less false positives weighted by the threshold's odds.
    """
    acted = risks >= RISK_THRESHOLDS[:, np.newaxis]
    true, false = (acted @ (weights * side) / weights.sum() for side in (outcomes, ~outcomes))
    return true - false * RISK_THRESHOLDS / (1 - RISK_THRESHOLDS)


def _predictive_value(forecasts: Forecasts, result: bool) -> Statistic | None:
    """Compute the share of the patients with this `result` for whom it is right."""
    outcomes, _, called, weights, groups = forecasts
    given = called == result
    if not given.any():
        return None
    return Statistic.mean(outcomes[given] == result, groups[given], weights[given])


def _recalibration(forecasts: Forecasts, free_slope: bool) -> Statistic | None:
    """Regress the outcomes on the risks' logits, and give the slope or else the intercept.

    Influences are those of the sandwich estimator. If the risks part the outcomes perfectly, or are
    all alike, there is no finite slope.
    """
    from scipy.special import expit, logit

    outcomes, risks, _, weights, groups = forecasts
    logits = logit(risks).clip(-_MAX_LOGIT, _MAX_LOGIT)
    cases, others = logits[outcomes], logits[~outcomes]
    if free_slope and (cases.min() >= others.max() or cases.max() <= others.min()):
        return None
    ones = np.ones((len(logits), 1))
    design, offset = (np.c_[ones, logits], 0) if free_slope else (ones, logits)
    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        fitted = expit(design @ coefficients + offset)
        information = (design.T * weights * fitted * (1 - fitted)) @ design
        steps = (design.T * weights * (outcomes - fitted)).T @ np.linalg.pinv(information)
        step = steps.sum(axis=0)
        if np.abs(step).max() < 1e-8:
            return Statistic.of(coefficients[-1], steps[:, -1] * len(steps), groups)
        coefficients += step if free_slope else step.clip(-1, 1)  # An offset can make it overshoot.
    return None


def _observed_against_predicted(forecasts: Forecasts, n_bins: int) -> np.ndarray:
    """Average the risks and the outcomes in bins of equal numbers of patients, as (bins, 2)."""
    pairs = np.c_[forecasts.risks, forecasts.outcomes]
    bins = np.array_split(np.argsort(forecasts.risks, kind="stable"), min(n_bins, len(pairs)))
    return np.array([np.average(pairs[at], axis=0, weights=forecasts.weights[at]) for at in bins])
