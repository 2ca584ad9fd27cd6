import numpy as np
import pytest
from heads import augmented, described, head, of_scan, resized, volume
from scipy.ndimage import rotate
from sklearn.metrics import adjusted_rand_score, homogeneity_score

from braincad.qc.patients import Resemblance, descriptor, find_neighbours

IMAGES = [image for seed in range(12) for image in head(seed, slices=10)]
PATIENTS = np.repeat(np.arange(12), 10)
DESCRIPTORS = described(of_scan(descriptor), IMAGES)


def estimate(descriptors):
    resemblance, nobody = Resemblance(descriptors), np.zeros(len(descriptors), bool)
    groups = resemblance.estimate(np.arange(len(descriptors)), nobody, np.zeros((2, 0), int))
    return groups, resemblance.coarsen(groups, nobody)


def assert_recovers(patients, groups):
    """Few patients are split, and few are merged."""
    assert homogeneity_score(groups, patients) > 0.95
    assert len(set(groups)) >= 0.75 * len(set(patients))


def test_follows_each_stack_from_end_to_end():
    groups, coarser = estimate(DESCRIPTORS)
    assert_recovers(PATIENTS, groups)
    assert homogeneity_score(coarser, groups) == pytest.approx(1)


def test_coarser_groups_mend_stacks_that_were_cut_in_two_unless_both_halves_have_ids():
    resemblance, halves = Resemblance(DESCRIPTORS), np.arange(120) // 5
    np.testing.assert_array_equal(resemblance.coarsen(halves, np.zeros(120, bool)), PATIENTS)
    np.testing.assert_array_equal(resemblance.coarsen(halves, np.ones(120, bool)), halves)


def test_a_coarser_group_holds_at_most_two_groups():
    coarser = Resemblance(DESCRIPTORS).coarsen(np.arange(120), np.zeros(120, bool))
    assert np.bincount(coarser).max() == 2


def test_threads_change_no_match():
    one, several = (Resemblance(DESCRIPTORS, threads=n).strong_pairs() for n in (1, 3))
    assert one.size
    np.testing.assert_array_equal(one, several)


def test_pictures_padded_and_resized_one_by_one():
    rng = np.random.default_rng(0)
    padded = (np.pad(image, rng.integers(25, size=(2, 2))) for image in IMAGES)
    images = [resized(image, *rng.integers(100, 200, 2)) for image in padded]
    assert adjusted_rand_score(PATIENTS, estimate(described(of_scan(descriptor), images))[0]) > 0.8


def test_strangers_stay_apart():
    strangers = [head(seed, slices=3)[1] for seed in range(30)]
    groups, coarser = estimate(described(of_scan(descriptor), strangers))
    assert len(set(groups)) >= 28
    assert len(set(coarser)) >= 24


def test_variants_of_a_slice_are_certain_and_strangers_are_not():
    rng = np.random.default_rng(0)
    variants = [augmented(image, rng) for image in IMAGES[4::10] for _ in range(4)]
    groups = Resemblance(described(of_scan(descriptor), variants)).certain_groups
    np.testing.assert_array_equal(groups, np.repeat(np.arange(12), 4))


def test_follows_stacks_whose_slices_were_augmented_one_by_one():
    rng = np.random.default_rng(0)
    scans = np.repeat(np.flatnonzero(np.isin(np.arange(120) % 10, [3, 4, 5, 6])), 2)
    variants = [augmented(IMAGES[scan], rng) for scan in scans]
    assert_recovers(PATIENTS[scans], estimate(described(of_scan(descriptor), variants))[0])


def test_two_sessions_of_a_volume():
    first = [head(seed, slices=16, side=64) for seed in range(10)]
    second = [rotate(np.roll(stack, 2, axis=1), 3, (1, 2), order=1) for stack in first]
    groups, _ = estimate(np.array([of_scan(descriptor)(volume(stack)) for stack in first + second]))
    assert_recovers(np.tile(np.arange(10), 2), groups)


@pytest.mark.parametrize(
    ("scans", "expected"),
    [([0], [0]), ([5, 15], [0, 1]), ([5, 15, 25], [0, 1, 2])],
)
def test_tiny_cohorts(scans, expected):
    assert [groups.tolist() for groups in estimate(DESCRIPTORS[scans])] == [expected, expected]


def partial_correlations(rows):
    cosines = rows - rows.mean(axis=0)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    precision = np.linalg.inv(cosines @ cosines.T + np.eye(len(rows)) + 4 / len(rows))
    partial = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    np.fill_diagonal(partial, np.nan)
    return partial


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(5, 40), (33, 200), (100, 20)])
def test_neighbours_match_the_inverse_of_the_whole_matrix(shape, threads, monkeypatch):
    monkeypatch.setattr("braincad.qc.matching._BLOCK_ROWS", 16)
    rows = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    partial = partial_correlations(rows)
    partial -= np.nanmedian(partial)
    scores = partial / max(1.4826 * np.nanmedian(np.abs(partial)), 0.3 / len(rows))
    expected = np.argsort(-scores, axis=1)[:, : min(6, len(rows) - 1)]

    found = find_neighbours(rows, max_neighbours=6, threads=threads)
    np.testing.assert_array_equal(found.scans, expected)
    np.testing.assert_allclose(found.scores, np.take_along_axis(scores, expected, 1), atol=1e-3)
