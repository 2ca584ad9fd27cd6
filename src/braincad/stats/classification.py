"""Metrics of a classifier, with confidence intervals that count patients rather than scans.

Labels and groups are integer codes, and scores are shaped (scans, classes).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from braincad.stats.intervals import Estimate, Statistic, Tested, interval
from braincad.stats.splits import groups_per_stratum

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)  # The points at which ROC curves are recorded.

_RATES = ("recall", "specificity", "precision", "f")
_OVERALL = ("balanced_accuracy", "accuracy", "sensitivity", *_RATES)


@dataclass(frozen=True)
class ClassScores:
    """The metrics of one class against all the others. There is no AUC without another class."""

    recall: Estimate
    specificity: Estimate
    precision: Estimate
    f: Estimate
    auc: Estimate | None


@dataclass(frozen=True)
class Scores:
    """The metrics of a classifier, as means over repeats.

    Sensitivity, specificity and AUC are those of the positive class if there is one. Otherwise
    they are macro averages, as precision, recall and F always are.
    """

    count: int  # The number of scans or patients in one repeat.
    balanced_accuracy: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    precision: Estimate
    recall: Estimate
    f: Estimate
    auc: Estimate | None
    chance: float  # The balanced accuracy of guessing.
    majority: float  # The accuracy of always naming the commonest class.
    classes: dict[str, ClassScores]
    confusion: list[list[float]]  # Counts by true class and predicted class.

    @property
    def headline(self) -> Estimate:
        """The figure that results lead with."""
        return self.balanced_accuracy

    @property
    def lead(self) -> float:
        """How far it ranks above chance: its AUC less a half."""
        return self.auc.value - 0.5 if self.auc else 0.0

    @property
    def above_chance(self) -> bool:
        """Whether the whole interval of the balanced accuracy lies above chance."""
        return self.balanced_accuracy.low > self.chance

    @property
    def ranks_above_chance(self) -> bool:
        """Whether the whole interval of the AUC lies above chance. No threshold moves this."""
        return self.auc is not None and self.auc.low > 0.5


def score_classifier(
    repeats: Sequence[Tested],
    classes: Sequence[str],
    positive: int | None,
    *,
    retrained: bool,
    ranks: Sequence[np.ndarray] | None = None,
) -> Scores:
    """Compute every metric with its interval. `retrained` is as in `intervals.interval`.

    The highest of a scan's outputs gives its class. The AUCs are those of each repeat's `ranks`,
    which by default are the outputs too.
    """
    by_metric: dict[tuple[str, int | None], list[Statistic]] = {}
    for tested, own in zip(repeats, ranks or [each.outputs for each in repeats], strict=True):
        for key, statistic in statistics(*tested, positive, own).items():
            by_metric.setdefault(key, []).append(statistic)
    estimates = {key: interval(values, retrained=retrained) for key, values in by_metric.items()}
    by_class = {
        name: ClassScores(
            **{rate: estimates[rate, code] for rate in _RATES}, auc=estimates.get(("auc", code))
        )
        for code, name in enumerate(classes)
        if ("recall", code) in estimates
    }
    counts = np.mean([_confusion(each.targets, each.outputs) for each in repeats], axis=0)
    return Scores(
        count=round(counts.sum()),
        **{name: estimates[name, None] for name in _OVERALL},
        auc=estimates.get(("auc", None)),
        chance=1 / len(by_class),
        majority=float(counts.sum(axis=1).max() / counts.sum()),
        classes=by_class,
        confusion=counts.tolist(),
    )


def statistics(
    labels: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    positive: int | None = None,
    ranks: np.ndarray | None = None,
) -> dict[tuple[str, int | None], Statistic]:
    """Compute every metric in one repeat, keyed by its name and its class, or None for overall.

    The AUCs are those of `ranks`, which by default are the `scores` themselves.
    """
    ranks = scores if ranks is None else ranks
    n_classes = scores.shape[1]
    sizes = groups_per_stratum(groups, labels, n_classes)
    present = np.flatnonzero(sizes).tolist()
    n_groups = len(np.unique(groups))
    predicted = scores.argmax(axis=1)
    hits = _count_by_group(groups, labels, n_classes, weights=labels == predicted)
    actuals = _count_by_group(groups, labels, n_classes)
    calls = _count_by_group(groups, predicted, n_classes)
    total = actuals.sum(axis=1)

    found: dict[tuple[str, int | None], Statistic] = {}
    found["accuracy", None] = _ratio(hits.sum(axis=1), total, n_groups)
    for label in present:
        hit, actual, called = hits[:, label], actuals[:, label], calls[:, label]
        n_own, n_others = sizes[label], max(1, n_groups - sizes[label])
        rates = {
            "recall": _ratio(hit, actual, n_own),
            "precision": _ratio(hit, called, max(1, int(np.count_nonzero(called)))),
            "f": _ratio(2 * hit, actual + called, n_own),
            "specificity": _ratio(total - actual - called + hit, total - actual, n_others),
        }
        found |= {(name, label): replace(rate, of_one_class=True) for name, rate in rates.items()}
        if len(present) > 1:
            n_effective = 4 / (1 / n_own + 1 / n_others)
            found["auc", label] = _auc(labels == label, ranks[:, label], groups, n_effective)

    for name in (*_RATES, "auc"):
        if (name, present[0]) in found:
            found[name, None] = _macro_average([found[name, label] for label in present])
    found["balanced_accuracy", None] = found["sensitivity", None] = found["recall", None]
    if positive is not None and len(present) > 1:
        found["sensitivity", None] = found["recall", positive]
        found["specificity", None] = found["specificity", positive]
        found["auc", None] = found["auc", positive]
    return found


def without_priors(probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Give the probabilities that would hold if all classes were equally common."""
    if np.ptp(priors) == 0:
        return probabilities
    likelihoods = probabilities / priors
    return likelihoods / likelihoods.sum(axis=1, keepdims=True).clip(1e-300)


def class_weights(labels: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Give each label a weight, with a mean of 1, such that classes weigh as their `priors`."""
    weights = priors[labels] / np.bincount(labels)[labels]
    return weights / weights.mean()


def ranking_error(labels: np.ndarray, scores: np.ndarray) -> float:
    """Measure how often two scans of different classes are ranked in the wrong order.

    For each pair of classes this is 1 - AUC of the difference between their two scores, and pairs
    weigh equally. Hand and Till's AUC ranks by each score alone, which suits probabilities but not
    the raw scores that tuning sees. Unlike the error rate, this ignores the offsets that
    calibration will set anyway, and it is less noisy.
    """
    errors = []
    for one, other in itertools.combinations(np.unique(labels), 2):
        margin = scores[:, one] - scores[:, other]
        errors.append(_share_below(np.sort(margin[labels == other]), margin[labels == one]).mean())
    return float(np.mean(errors))


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the true positive rate at each of `FALSE_POSITIVE_RATES`."""
    _, ranks = np.unique(-scores, return_inverse=True)
    true, false = (np.r_[0, np.bincount(ranks, side).cumsum()] for side in (positive, ~positive))
    # Just past each rate, so that a vertical run of the curve is read at its top.
    return np.interp(FALSE_POSITIVE_RATES + 1e-12, false / false[-1], true / true[-1])


def calibration_curve(
    labels: np.ndarray, probabilities: np.ndarray, priors: np.ndarray, n_bins: int
) -> np.ndarray:
    """Return the mean confidence and the share of right predictions in each bin, as (bins, 2).

    Bins hold equal numbers of scans. Classes weigh as the `priors` that the probabilities assume.
    """
    confidence = probabilities.max(axis=1)
    outcomes = np.c_[confidence, probabilities.argmax(axis=1) == labels]
    weights = class_weights(labels, priors)
    bins = np.array_split(np.argsort(confidence, kind="stable"), min(n_bins, len(labels)))
    return np.array([np.average(outcomes[each], axis=0, weights=weights[each]) for each in bins])


def _confusion(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    counts = np.zeros((scores.shape[1], scores.shape[1]))
    np.add.at(counts, (labels, scores.argmax(axis=1)), 1)
    return counts


def _count_by_group(
    groups: np.ndarray, labels: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Count each group's scans of each class, as an array shaped (groups, classes)."""
    n_cells = (int(groups.max()) + 1) * n_classes
    return np.bincount(groups * n_classes + labels, weights, n_cells).reshape(-1, n_classes)


def _ratio(parts: np.ndarray, wholes: np.ndarray, n_patients: float) -> Statistic:
    """Compute sum(parts) / sum(wholes) over groups, with the jackknife's influences."""
    value = parts.sum() / max(wholes.sum(), 1)
    rest = wholes.sum() - wholes
    without = np.where(rest > 0, (parts.sum() - parts) / np.maximum(rest, 1), value)
    return Statistic(float(value), value - without, float(n_patients))


def _auc(
    positive: np.ndarray, scores: np.ndarray, groups: np.ndarray, n_patients: float
) -> Statistic:
    """Compute the AUC, with DeLong's placements summed by patient.

    See Obuchowski, Biometrics 53, 1997.
    """
    placements = np.empty(len(scores))
    placements[positive] = _share_below(scores[positive], scores[~positive])
    placements[~positive] = 1 - _share_below(scores[~positive], scores[positive])
    value = placements[positive].mean()
    sizes = np.where(positive, positive.sum(), (~positive).sum())
    return Statistic(float(value), np.bincount(groups, (placements - value) / sizes), n_patients)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `values`, give the share of `others` that lie below it. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(values) + others.searchsorted(values, "right")) / (2 * len(others))


def _macro_average(parts: list[Statistic]) -> Statistic:
    n_effective = len(parts) ** 2 / sum(1 / part.n_patients for part in parts)
    return Statistic(
        float(np.mean([part.value for part in parts])),
        np.mean([part.influence for part in parts], axis=0),
        min(n_effective, len(parts[0].influence)),
    )
