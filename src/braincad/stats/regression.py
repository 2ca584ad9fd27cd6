"""Metrics of a regression, with confidence intervals that count patients rather than scans.

Outputs are shaped (scans, 3): the prediction, and the ends of its prediction interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.stats.intervals import Estimate, Statistic, Tested, interval, t_interval

COVERAGE = 0.9  # Prediction intervals are meant to hold this share of the true values.


@dataclass(frozen=True)
class RegressionScores:
    """The metrics of a regression, as means over repeats. Errors are in the target's unit."""

    count: int  # The number of scans or patients in one repeat.
    mae: Estimate
    rmse: Estimate
    r2: Estimate
    correlation: Estimate
    coverage: Estimate  # The share of the true values that lie in their prediction intervals.
    interval_width: float
    # The least errors that any constant has on these targets: their median's, and their mean's.
    constant_mae: float
    constant_rmse: float

    @property
    def headline(self) -> Estimate:
        """The figure that results lead with."""
        return self.mae

    @property
    def lead(self) -> float:
        """How far it ranks above chance: the share of the variance that it could explain."""
        return max(self.correlation.value, 0) ** 2

    @property
    def ranks_above_chance(self) -> bool:
        """Whether the correlation's whole interval is positive, and it beats a constant."""
        return self.correlation.low > 0 and self.r2.value > 0


def score_regression(repeats: Sequence[Tested], *, retrained: bool) -> RegressionScores:
    """Compute every metric with its interval. `retrained` is as in `intervals.interval`."""
    found = [statistics(*tested) for tested in repeats]

    def estimate(name: str, low: float, high: float) -> Estimate:
        return t_interval([each[name] for each in found], low, high, retrained=retrained)

    targets = [each.targets for each in repeats]
    return RegressionScores(
        count=round(np.mean([len(each) for each in targets])),
        mae=estimate("mae", 0, np.inf),
        rmse=estimate("rmse", 0, np.inf),
        r2=estimate("r2", -np.inf, 1),
        correlation=estimate("correlation", -1, 1),
        coverage=interval([each["coverage"] for each in found], retrained=retrained),
        interval_width=float(np.mean([np.ptp(each.outputs, axis=1).mean() for each in repeats])),
        constant_mae=float(np.mean([np.abs(each - np.median(each)).mean() for each in targets])),
        constant_rmse=float(np.mean([each.std() for each in targets])),
    )


def statistics(
    targets: np.ndarray, outputs: np.ndarray, groups: np.ndarray
) -> dict[str, Statistic]:
    """Compute every metric in one repeat, with influences by the delta method."""
    predicted, lower, upper = outputs.T
    squares, spread = (predicted - targets) ** 2, (targets - targets.mean()) ** 2
    mse, variance = squares.mean(), spread.mean() or np.inf
    rmse, covered = np.sqrt(mse), (lower <= targets) & (targets <= upper)
    r2_terms = (spread * mse / variance - squares) / variance
    return {
        "mae": Statistic.mean(np.abs(predicted - targets), groups),
        "rmse": Statistic.of(rmse, (squares - mse) / (2 * rmse or 1), groups),
        "r2": Statistic.of(1 - mse / variance if spread.any() else 0, r2_terms, groups),
        "correlation": correlation(targets[:, None], predicted[:, None], groups),
        "coverage": Statistic.mean(covered.astype(float), groups),
    }


def correlation(
    first: np.ndarray, second: np.ndarray, groups: np.ndarray, strata: np.ndarray | None = None
) -> Statistic:
    """Compute Pearson's correlation of two arrays shaped (scans, columns), over all columns.

    With `strata`, each is centred within every stratum, which gives the partial correlation. It is
    0 if either is constant.
    """
    strata = np.zeros(len(groups), int) if strata is None else strata
    x, y = (_standardised(values, strata) for values in (first, second))
    products = (x * y).sum(axis=1)
    value = products.mean()
    return Statistic.of(value, products - value * (x**2 + y**2).sum(axis=1) / 2, groups)


def conformal_margin(errors: np.ndarray, groups: np.ndarray) -> float:
    """Find the absolute error that `COVERAGE` of new patients' scans will stay within.

    This is split conformal prediction on held-out `errors`. Each patient weighs the same, and the
    level is raised to allow for the new patient, who is not among them.
    """
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    level = min(1.0, COVERAGE * (len(counts) + 1) / len(counts))
    weights = 1 / counts[codes]
    return float(np.quantile(np.abs(errors), level, weights=weights, method="inverted_cdf"))


def _standardised(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Centre the rows within each stratum, and give them a mean squared length of 1."""
    codes = np.unique(strata, return_inverse=True)[1]
    means = np.column_stack([np.bincount(codes, each) / np.bincount(codes) for each in values.T])
    centred = values - means[codes]
    length = np.sqrt((centred**2).sum(axis=1).mean())
    is_constant = length <= 1e-12 * np.abs(values).max()  # What is left is rounding error.
    return np.zeros_like(centred) if is_constant else centred / length
