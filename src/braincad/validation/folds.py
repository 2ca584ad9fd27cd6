"""Splits that keep each group of scans on one side, and each class on every training side."""

from dataclasses import dataclass

import numpy as np

from braincad.errors import InputError

_ATTEMPTS = 100  # only groups that hold several classes can make a deal fail


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    train: np.ndarray
    test: np.ndarray


def groups_per_class(groups: np.ndarray, labels: np.ndarray, classes: int = 0) -> np.ndarray:
    width = int(groups.max(initial=0)) + 1
    return np.bincount(np.unique(labels * width + groups) // width, minlength=classes)


def splits_of(folds: np.ndarray) -> list[Split]:
    """A split for each value of `folds`."""
    return [
        Split(str(fold), np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]


def keeps_classes(split: Split, labels: np.ndarray) -> bool:
    return len(np.unique(labels[split.train])) == len(np.unique(labels))


def k_fold(
    groups: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> list[Split]:
    for _ in range(_ATTEMPTS):
        splits = splits_of(_deal(groups, labels, count, rng))
        if all(keeps_classes(split, labels) for split in splits):
            return splits
    raise InputError(
        f"No {count} folds keep every class on each training side, since patients hold several "
        "classes each. Ask for more --folds, or --merge rare classes."
    )


def hold_out(
    groups: np.ndarray, labels: np.ndarray, fraction: float, rng: np.random.Generator
) -> Split:
    """About `fraction` of each class's groups as the test side, and at least one."""
    for _ in range(_ATTEMPTS):
        held = [
            members[: np.clip(round(fraction * len(members)), 1, len(members) - 1)]
            for members in _strata(groups, labels, rng)
        ]
        test = np.isin(groups, np.concatenate(held))
        split = Split("test", np.flatnonzero(~test), np.flatnonzero(test))
        if test.any() and keeps_classes(split, labels):
            return split
    raise InputError(
        f"No hold-out of {fraction:g} keeps every class on the training side. Hold out less."
    )


def inner_splits(
    groups: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> list[Split]:
    """Folds for tuning. A class's only group stays on every training side.

    There are none if that leaves fewer than two classes to hold out.
    """
    alone = groups_per_class(groups, labels)[labels] == 1
    free = ~np.isin(groups, groups[alone])
    folds = np.zeros(len(groups), int)
    if free.any():
        folds[free] = _deal(groups[free], labels[free], count, rng)
    splits = [s for s in splits_of(folds) if s.name != "0" and keeps_classes(s, labels)]
    held = {label for split in splits for label in labels[split.test].tolist()}
    return splits if len(held) > 1 else []


def _deal(
    groups: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Deal groups like cards, class after class: each scan's fold, from 1."""
    order = np.concatenate(_strata(groups, labels, rng))
    fold_of = np.zeros(groups.max() + 1, int)
    fold_of[order] = np.arange(len(order)) % count + 1
    return fold_of[groups]


def _strata(groups: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The shuffled groups of each class. A group of several classes counts for its rarest."""
    strata = []
    taken = np.zeros(groups.max() + 1, bool)
    for label in np.argsort(groups_per_class(groups, labels), kind="stable"):
        members = np.unique(groups[(labels == label) & ~taken[groups]])
        taken[members] = True
        if len(members):
            strata.append(rng.permutation(members))
    return strata


def shuffle_labels(groups: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels moved between groups at random. Scans that shared a group and a label still do."""
    _, first, units = np.unique(
        np.c_[groups, labels], axis=0, return_index=True, return_inverse=True
    )
    for _ in range(_ATTEMPTS):
        shuffled = rng.permutation(labels[first])[units]
        # Like the real labels, these must leave each class more than one group.
        if (
            groups_per_class(groups, shuffled) >= groups_per_class(groups, labels).clip(0, 2)
        ).all():
            return shuffled
    return labels
