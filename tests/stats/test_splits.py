import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from braincad.errors import InputError
from braincad.stats.splits import hold_out, inner_splits, k_fold, permute_labels

cohorts = st.tuples(st.lists(st.integers(2, 9), min_size=2, max_size=5), st.integers(0, 999))
quick = settings(derandomize=True, deadline=None, max_examples=60)


def cohort(sizes, seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(sum(sizes)), rng.integers(1, 5, sum(sizes))))
    return groups, np.repeat(np.arange(len(sizes)), sizes)[groups], rng


def assert_honest(split, groups, labels):
    assert len(split.test)
    assert sorted([*split.train, *split.test]) == list(range(len(groups)))
    assert not set(groups[split.train]) & set(groups[split.test])
    assert set(labels[split.train]) == set(labels)


@quick
@given(cohorts, st.integers(2, 4))
def test_folds_test_everyone_once_and_keep_patients_and_classes(drawn, count):
    groups, labels, rng = cohort(*drawn)
    splits = k_fold(groups, labels, count, rng)
    assert len(splits) == count
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(groups)))
    for split in splits:
        assert_honest(split, groups, labels)
        for inner in inner_splits(groups[split.train], labels[split.train], 3, rng):
            assert_honest(inner, groups[split.train], labels[split.train])


@quick
@given(cohorts, st.floats(0.01, 0.99))
def test_a_hold_out_has_every_class_on_both_sides(drawn, fraction):
    groups, labels, rng = cohort(*drawn)
    split = hold_out(groups, labels, fraction, rng)
    assert_honest(split, groups, labels)
    assert set(labels[split.test]) == set(labels)


def test_the_only_patient_of_a_class_stays_in_every_inner_training_side():
    labels = np.array([0] * 6 + [1] * 6 + [2])
    splits = inner_splits(np.arange(13), labels, 3, np.random.default_rng(0))
    assert len(splits) == 3
    assert all(12 in split.train for split in splits)


def test_impossible_folds_are_refused():
    # Each pair of three patients shares a class, and two folds must put one pair together.
    groups, labels = np.array([0, 1, 1, 2, 2, 0]), np.array([0, 0, 1, 1, 2, 2])
    with pytest.raises(InputError, match="more --folds"):
        k_fold(groups, labels, 2, np.random.default_rng(0))


def test_shuffling_moves_whole_patients():
    groups, labels, rng = cohort([10, 10], 0)
    shuffled = permute_labels(groups, labels, rng)
    assert (shuffled != labels).any()
    assert len(set(zip(groups, shuffled, strict=True))) == 20
    assert len(set(groups[shuffled == 1])) == 10


def test_labels_that_cannot_be_permuted_are_refused_rather_than_returned_as_they_are():
    class Sorting:
        """A generator whose every draw gives each class to a single patient."""

        permutation = staticmethod(np.sort)

    groups, labels = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    with pytest.raises(InputError, match=r"cannot be shuffled.*--permutations"):
        permute_labels(groups, labels, Sorting())
