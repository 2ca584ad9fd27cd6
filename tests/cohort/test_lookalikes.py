import numpy as np
import pytest
from heads import described, head, recompressed, resized, volume
from scipy.ndimage import rotate
from sklearn.metrics import adjusted_rand_score, homogeneity_score

from braincad.cohort.lookalikes import estimate_patients
from braincad.features.likeness import likeness

PICTURES = [picture for seed in range(12) for picture in head(seed, slices=10)]
PATIENTS = np.repeat(np.arange(12), 10)
LIKENESSES = described(likeness, PICTURES)


def estimate(likenesses):
    return estimate_patients(likenesses, np.arange(len(likenesses)))


def assert_recovers(patients, groups):
    """No patient is split, and few are merged."""
    assert homogeneity_score(groups, patients) == pytest.approx(1)
    assert len(set(groups)) >= 0.75 * len(set(patients))


def test_follows_each_stack_from_end_to_end_in_any_order():
    groups, coarser = estimate(LIKENESSES)
    assert_recovers(PATIENTS, groups)
    assert homogeneity_score(coarser, groups) == pytest.approx(1)
    assert 0.5 <= len(set(coarser)) / len(set(groups)) <= 0.7

    order = np.random.default_rng(0).permutation(len(PATIENTS))
    assert adjusted_rand_score(groups[order], estimate(LIKENESSES[order])[0]) == 1


def test_pictures_padded_and_resized_one_by_one():
    rng = np.random.default_rng(0)
    padded = (np.pad(picture, rng.integers(25, size=(2, 2))) for picture in PICTURES)
    pictures = [resized(picture, *rng.integers(100, 200, 2)) for picture in padded]
    assert adjusted_rand_score(PATIENTS, estimate(described(likeness, pictures))[0]) > 0.8


def test_strangers_stay_apart():
    strangers = [head(seed, slices=3)[1] for seed in range(30)]
    assert len(set(estimate(described(likeness, strangers))[0])) >= 28


def test_copies_do_not_break_the_chains():
    resaved = described(likeness, map(recompressed, PICTURES))
    scans = np.arange(len(PICTURES))
    known = np.concatenate([scans, scans, scans + len(scans)])  # the exact ones are not known
    groups, _ = estimate_patients(np.concatenate([LIKENESSES, resaved, LIKENESSES]), known)
    assert_recovers(np.tile(PATIENTS, 3), groups)


def test_what_is_known_is_kept():
    known = np.arange(len(PATIENTS)) * 7
    known[[3, 55]] = -1
    for groups in estimate_patients(LIKENESSES, known):
        assert len(set(groups[np.isin(PATIENTS, [0, 5])])) == 1


def test_two_sessions_of_a_volume():
    first = [head(seed, slices=16, side=64) for seed in range(10)]
    second = [rotate(np.roll(stack, 2, axis=1), 3, (1, 2), order=1) for stack in first]
    groups, _ = estimate(np.array([likeness(volume(stack)) for stack in first + second]))
    assert_recovers(np.tile(np.arange(10), 2), groups)


@pytest.mark.parametrize(
    ("scans", "expected"),
    [([], []), ([0], [0]), ([0, 0], [0, 0]), ([5, 15], [0, 1]), ([5, 15, 25], [0, 1, 2])],
)
def test_tiny_cohorts(scans, expected):
    assert [groups.tolist() for groups in estimate(LIKENESSES[scans])] == [expected, expected]
