"""Fold groups where ids are missing, wrong or spelt differently, and beside a test set."""

import numpy as np
import pandas as pd
from heads import augmented, head
from PIL import Image
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import braincad
from braincad.cohort.simulated import simulate_patient
from braincad.evaluation.preparation import prepare

STACKS = [head(seed, slices=10)[3:7] for seed in range(20)]
IMAGES = [image for stack in STACKS[:12] for image in stack]
PEOPLE = np.repeat(np.arange(12), 4)
IDS = [f"P{person:03}" for person in PEOPLE]


def load(images, ids=None):
    table = pd.DataFrame({"image": images, "label": np.resize(["a", "b"], len(images))})
    return braincad.load_cohort(table if ids is None else table.assign(patient=ids))


def grouped(cohort, test=None):
    return prepare(cohort, test=test, skip_bad=False, seed=0, jobs=1).as_read.in_table_order()


def texts(cohort):
    return " ".join(finding.text for finding in cohort.findings)


def test_honest_ids_are_the_fold_groups():
    cohort = grouped(load(IMAGES, IDS))
    assert adjusted_rand_score(PEOPLE, cohort["fold_group"]) == 1
    assert "coarse_group" not in cohort.table
    assert "same head" not in texts(cohort)


def test_heads_simulated_from_one_template_stay_apart():
    rng = np.random.default_rng(0)
    images = [pixels for _ in range(30) for pixels, _ in simulate_patient("healthy", 2, rng)]
    cohort = grouped(load(images, [f"p{scan // 2}" for scan in range(60)]))
    assert len(set(cohort["fold_group"])) == 30
    assert not cohort["unreliable_id"].any()


def test_a_variant_under_a_new_id_is_joined_and_keeps_its_id():
    variant = augmented(IMAGES[5], np.random.default_rng(0))
    cohort = grouped(load([*IMAGES, variant], [*IDS, "new"]))
    assert adjusted_rand_score([*PEOPLE, 1], cohort["fold_group"]) == 1
    assert list(cohort["patient"]) == [*IDS, "new"]
    assert ("P001 = new",) in [finding.items for finding in cohort.findings]
    assert "coarse_group" not in cohort.table


def test_ids_that_name_slices_are_unreliable():
    ids = [f"s{scan}" for scan in range(len(IMAGES))]
    cohort = grouped(load(IMAGES, ids))
    assert homogeneity_score(cohort["fold_group"], PEOPLE) > 0.999
    assert list(cohort["patient"]) == ids
    assert cohort["unreliable_id"].all()
    assert not cohort["estimated"].any()
    assert "coarse_group" in cohort.table
    assert "name scans rather than people" in texts(cohort)


def test_one_blank_id_merges_no_given_ids():
    cohort = grouped(load(IMAGES, [None, *IDS[1:]]))
    for column in ("fold_group", "coarse_group"):
        assert adjusted_rand_score(PEOPLE, cohort[column]) == 1


def test_names_link_what_the_pixels_cannot(tmp_path):
    paths = [str(tmp_path / f"{name}.png") for name in ["0_aug1", *range(19)]]
    for path, stack in zip(paths, STACKS, strict=True):
        Image.fromarray(stack[0]).save(path)
    groups = grouped(load(paths))["fold_group"]
    assert groups[0] == groups[1]
    assert len(set(grouped(load(paths, [f"p{n}" for n in range(20)]))["fold_group"])) == 20


def test_a_test_set_changes_no_training_group_and_shares_only_what_overlaps():
    rng = np.random.default_rng(0)
    between = STACKS[3][1:3].mean(axis=0).astype(np.uint8)
    leaked = [augmented(IMAGES[0], rng), augmented(IMAGES[9], rng), between]
    test = load([*leaked, *(stack[0] for stack in STACKS[12:])])
    for ids in (IDS, None):
        alone = grouped(load(IMAGES, ids))["fold_group"]
        training, tested = np.split(grouped(load(IMAGES, ids), test)["fold_group"], [len(IMAGES)])
        np.testing.assert_array_equal(training, alone)
        assert np.isin(tested, training).tolist() == [True] * 3 + [False] * 8


def test_ids_match_across_sets_in_any_case_and_spacing():
    test = load([stack[0] for stack in STACKS[12:16]], ["p001", "P 002", "P100", "P101"])
    training, tested = np.split(grouped(load(IMAGES, IDS), test)["fold_group"], [len(IMAGES)])
    assert np.isin(tested, training).tolist() == [True, True, False, False]


def test_the_order_of_the_rows_changes_no_group():
    order = np.random.default_rng(0).permutation(len(IMAGES))
    ordered, shuffled = grouped(load(IMAGES)), grouped(load([IMAGES[scan] for scan in order]))
    for column in ("fold_group", "coarse_group"):
        np.testing.assert_array_equal(ordered[column][order], shuffled[column])


def test_a_test_set_that_was_split_by_slice_loses_the_slices_that_match_only_weakly():
    rng = np.random.default_rng(0)
    slices = [pixels for _ in range(24) for pixels, _ in simulate_patient("healthy", 4, rng)]
    shuffled = [slices[scan] for scan in rng.permutation(len(slices))]
    training, test = shuffled[24:], shuffled[:24]
    cohort = grouped(load(training), load(test + [np.fliplr(pixels) for pixels in training[:3]]))
    groups, in_test = cohort["fold_group"], cohort["split"] == "test"
    # Copies and strong matches alone would exclude about a tenth.
    assert np.isin(groups[in_test], groups[~in_test]).mean() > 0.7
