"""Splits that keep each group of scans on one side, and each stratum on every training side.

Groups and strata are integer codes from 0, with one for each scan. In classification the strata
are the classes.
"""

from dataclasses import dataclass

import numpy as np

from braincad.errors import InputError

_ATTEMPTS = 100  # An attempt can fail only if some groups hold several strata.


@dataclass(frozen=True, eq=False)
class Split:
    """One fold: its name, and the positions of its training scans and of its test scans."""

    name: str
    train: np.ndarray
    test: np.ndarray

    def trains_on_all(self, strata: np.ndarray) -> bool:
        """Tell whether every stratum has a scan on the training side."""
        return len(np.unique(strata[self.train])) == len(np.unique(strata))


def groups_per_stratum(groups: np.ndarray, strata: np.ndarray, n_strata: int = 0) -> np.ndarray:
    """Count the groups that have a scan in each stratum, for at least `n_strata` strata."""
    width = int(groups.max(initial=0)) + 1
    return np.bincount(np.unique(strata * width + groups) // width, minlength=n_strata)


def in_mixed_group(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell for each scan whether the scans of its group differ in `values`."""
    _, first, dense = np.unique(groups, return_index=True, return_inverse=True)
    return np.isin(groups, groups[values != values[first][dense]])


def predefined_splits(folds: np.ndarray) -> list[Split]:
    """Make a split for each value of `folds`, whose scans are its test side."""
    return [
        Split(str(fold), np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]


def k_fold(
    groups: np.ndarray, strata: np.ndarray, n_folds: int, rng: np.random.Generator
) -> list[Split]:
    """Draw stratified, grouped folds."""
    for _ in range(_ATTEMPTS):
        splits = predefined_splits(_assign_folds(groups, strata, n_folds, rng))
        if all(split.trains_on_all(strata) for split in splits):
            return splits
    raise InputError(
        f"No {n_folds} folds keep every class on each training side, since patients hold several "
        "classes each. Ask for more --folds, or --merge rare classes."
    )


def hold_out(
    groups: np.ndarray, strata: np.ndarray, fraction: float, rng: np.random.Generator
) -> Split:
    """Draw one split that tests about `fraction` of each stratum's groups, and at least one."""
    for _ in range(_ATTEMPTS):
        held = [
            members[: np.clip(round(fraction * len(members)), 1, len(members) - 1)]
            for members in _shuffled_groups(groups, strata, rng)
        ]
        test = np.isin(groups, np.concatenate(held))
        split = Split("test", np.flatnonzero(~test), np.flatnonzero(test))
        if test.any() and split.trains_on_all(strata):
            return split
    raise InputError(
        f"No hold-out of {fraction:g} keeps every class on the training side. Hold out less."
    )


def inner_splits(
    groups: np.ndarray, strata: np.ndarray, n_folds: int, rng: np.random.Generator
) -> list[Split]:
    """Draw folds for tuning, in which a stratum's only group stays on every training side.

    The list is empty if that leaves fewer than two strata to hold out.
    """
    alone = groups_per_stratum(groups, strata)[strata] == 1
    free = ~np.isin(groups, groups[alone])
    folds = np.zeros(len(groups), int)  # Fold 0 is never tested.
    if free.any():
        folds[free] = _assign_folds(groups[free], strata[free], n_folds, rng)
    splits = [
        split
        for split in predefined_splits(folds)
        if split.name != "0" and split.trains_on_all(strata)
    ]
    held_out = {stratum for split in splits for stratum in strata[split.test].tolist()}
    return splits if len(held_out) > 1 else []


def permute_labels(groups: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move labels between groups at random. Scans that shared a group and a label still do."""
    values, labels = np.unique(labels, return_inverse=True)
    _, first, units = np.unique(
        np.c_[groups, labels], axis=0, return_index=True, return_inverse=True
    )
    # Like the true labels, the permuted ones must leave each class more than one group.
    needed = groups_per_stratum(groups, labels).clip(0, 2)
    for _ in range(_ATTEMPTS):
        permuted = rng.permutation(labels[first])[units]
        if (groups_per_stratum(groups, permuted) >= needed).all():
            return values[permuted]
    raise InputError(
        "The labels cannot be shuffled so that each class keeps two patients, since a few "
        "patients hold most of the classes. Leave out --permutations, or --merge rare classes."
    )


def _assign_folds(
    groups: np.ndarray, strata: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Give groups to the folds in rotation, stratum by stratum. Folds are numbered from 1."""
    order = np.concatenate(_shuffled_groups(groups, strata, rng))
    fold_of_group = np.zeros(groups.max() + 1, int)
    fold_of_group[order] = np.arange(len(order)) % n_folds + 1
    return fold_of_group[groups]


def _shuffled_groups(
    groups: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """List each stratum's groups in random order. A group of several counts for the rarest."""
    shuffled = []
    taken = np.zeros(groups.max() + 1, bool)
    for stratum in np.argsort(groups_per_stratum(groups, strata), kind="stable"):
        members = np.unique(groups[(strata == stratum) & ~taken[groups]])
        taken[members] = True
        if len(members):
            shuffled.append(rng.permutation(members))
    return shuffled
