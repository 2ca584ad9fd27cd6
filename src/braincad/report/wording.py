"""How numbers, lists and names are written, on pages and in the terminal alike."""

import re
from collections.abc import Sequence

from braincad.stats.classification import Scores
from braincad.stats.intervals import Estimate
from braincad.stats.regression import RegressionScores

METRIC_TITLES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision (macro)",
    "recall": "Recall (macro)",
    "f": "F (macro)",
    "auc": "AUC",
}
REGRESSION_TITLES = {
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "correlation": "Correlation",
    "coverage": "Within their 90% interval",
}


def percent(share: float) -> str:
    """Write a share as in ``92.9%``."""
    return f"{share:.1%}"


def with_interval(estimate: Estimate) -> str:
    """Write a share with its interval, as in ``92.9% (88.1–95.8)``."""
    return f"{percent(estimate.value)} ({100 * estimate.low:.1f}–{100 * estimate.high:.1f})"


def amount(value: float) -> str:
    """Write a number of any size with about three digits, as in ``7.25`` or ``1,344``."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if value else "0"


def amount_with_interval(estimate: Estimate) -> str:
    """Write a number with its interval, as in ``7.25 (6.50 to 8.00)``."""
    return f"{amount(estimate.value)} ({amount(estimate.low)} to {amount(estimate.high)})"


def headline(scores: Scores | RegressionScores) -> str:
    """Write the balanced accuracy, or else the mean absolute error, with its interval."""
    spell = with_interval if isinstance(scores, Scores) else amount_with_interval
    return spell(scores.headline)


def signed(difference: Estimate) -> str:
    """Write a difference in its own unit, as in ``+0.020 (-0.010 to +0.050)``."""
    ends = difference.value, difference.low, difference.high
    places = 3 if max(map(abs, ends)) < 1 else 2
    value, low, high = (f"{each:+.{places}f}" for each in ends)
    return f"{value} ({low} to {high})"


def in_points(difference: Estimate) -> str:
    """Write a difference between shares in percentage points, as in ``+2.0 (-1.0 to +5.0)``."""
    value, low, high = (100 * each for each in (difference.value, difference.low, difference.high))
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f})"


def duration(seconds: float) -> str:
    """Write a time in minutes, seconds or milliseconds, whichever suits it."""
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def count_scans(count: int) -> str:
    """Write ``1 scan`` or ``3,064 scans``."""
    return "1 scan" if count == 1 else f"{count:,} scans"


def and_list(items: Sequence[str]) -> str:
    """Join items as in ``a, b and c``."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def slug(text: str) -> str:
    """Reduce text to a piece of a file name that every system accepts."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text)[:60].strip("-")


def capitalised(text: str) -> str:
    """Put the first letter in upper case, and leave the others as they are."""
    return text[:1].upper() + text[1:]
