"""Measures of a classifier, each with how much every patient moves it.

A patient's influence is what the measure would lose without them. Squared and summed, influences
give the variance that a bootstrap of patients would, with no resampling; and as they add up, the
difference of two methods needs nothing more.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from braincad.validation.folds import groups_per_class

Key = tuple[str, int | None]  # a measure's name, and its class or None for all


@dataclass(frozen=True, eq=False)
class Measure:
    value: float
    influence: np.ndarray  # (groups,)
    patients: float  # how many independent patients it rests on
    of_one_class: bool = False  # such a rate moves when a model leans towards another class


def measure(
    labels: np.ndarray, scores: np.ndarray, groups: np.ndarray, positive: int | None = None
) -> dict[Key, Measure]:
    """Every measure of `scores` (n, classes), for the classes that `labels` holds.

    Sensitivity and specificity are those of the `positive` class if there is one, and else, like
    precision, recall, F and AUC, the mean over classes.
    """
    classes = scores.shape[1]
    sizes = groups_per_class(groups, labels, classes)
    present = np.flatnonzero(sizes).tolist()
    everyone = len(np.unique(groups))
    predicted = scores.argmax(axis=1)
    hits, actual, called = (
        _counts(groups, column, classes, weights)
        for column, weights in ((labels, labels == predicted), (labels, None), (predicted, None))
    )
    total = actual.sum(axis=1)

    measures: dict[Key, Measure] = {("accuracy", None): _ratio(hits.sum(axis=1), total, everyone)}
    for label in present:
        hit, real, said, size = hits[:, label], actual[:, label], called[:, label], sizes[label]
        others = max(1, everyone - size)
        measures["recall", label] = _ratio(hit, real, size)
        measures["precision", label] = _ratio(hit, said, max(1, int(np.count_nonzero(said))))
        measures["f", label] = _ratio(2 * hit, real + said, size)
        measures["specificity", label] = _ratio(total - real - said + hit, total - real, others)
        for name in ("recall", "precision", "f", "specificity"):
            measures[name, label] = replace(measures[name, label], of_one_class=True)
        if len(present) > 1:
            patients = 4 / (1 / size + 1 / others)
            measures["auc", label] = _auc(labels == label, scores[:, label], groups, patients)

    for name in ("recall", "precision", "f", "specificity", "auc"):
        if (name, present[0]) in measures:
            measures[name, None] = _mean([measures[name, label] for label in present])
    measures["balanced_accuracy", None] = measures["sensitivity", None] = measures["recall", None]
    if positive is not None and len(present) > 1:
        measures["sensitivity", None] = measures["recall", positive]
        measures["specificity", None] = measures["specificity", positive]
        measures["auc", None] = measures["auc", positive]
    return measures


def confusion(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Counts, shaped (true class, predicted class)."""
    counts = np.zeros((scores.shape[1],) * 2)
    np.add.at(counts, (labels, scores.argmax(axis=1)), 1)
    return counts


def _counts(
    groups: np.ndarray, column: np.ndarray, classes: int, weights: np.ndarray | None
) -> np.ndarray:
    cells = (int(groups.max()) + 1) * classes
    return np.bincount(groups * classes + column, weights, cells).reshape(-1, classes)


def _ratio(parts: np.ndarray, wholes: np.ndarray, patients: float) -> Measure:
    """sum(parts) / sum(wholes) over groups, with the jackknife's influences."""
    value = parts.sum() / max(wholes.sum(), 1)
    rest = wholes.sum() - wholes
    without = np.where(rest > 0, (parts.sum() - parts) / np.maximum(rest, 1), value)
    return Measure(float(value), value - without, float(patients))


def _auc(positive: np.ndarray, scores: np.ndarray, groups: np.ndarray, patients: float) -> Measure:
    """With DeLong's placements summed by patient (Obuchowski, Biometrics 53, 1997)."""
    placements = np.empty(len(scores))
    placements[positive] = _share_below(scores[positive], scores[~positive])
    placements[~positive] = 1 - _share_below(scores[~positive], scores[positive])
    value = placements[positive].mean()
    sides = np.where(positive, positive.sum(), (~positive).sum())
    return Measure(float(value), np.bincount(groups, (placements - value) / sides), patients)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (others.searchsorted(values) + others.searchsorted(values, "right")) / (2 * len(others))


def _mean(parts: list[Measure]) -> Measure:
    return Measure(
        float(np.mean([part.value for part in parts])),
        np.mean([part.influence for part in parts], axis=0),
        min(
            len(parts) ** 2 / sum(1 / part.patients for part in parts),
            len(parts[0].influence),
        ),
    )


def ranking_error(labels: np.ndarray, scores: np.ndarray, priors: np.ndarray) -> float:
    """How often two scans of different classes are in the wrong order: 1 - Hand and Till's AUC.

    It guides tuning. Unlike the error rate it ignores the offsets that calibration will set
    anyway, and as it rests on pairs of scans, it is less noisy.
    """
    pairs = list(itertools.combinations(np.unique(labels), 2))
    errors = []
    for one, other in pairs:
        lead = scores[:, one] - scores[:, other]
        errors.append(_share_below(np.sort(lead[labels == other]), lead[labels == one]).mean())
    return float(np.average(errors, weights=[priors[one] * priors[other] for one, other in pairs]))
