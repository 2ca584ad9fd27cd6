import numpy as np
import pytest
from scipy import stats
from stage_samples import (
    blobs,
    exported,
    fitted,
    sample_of,
)


@pytest.mark.parametrize(("classes", "test"), [(2, stats.ttest_ind), (3, stats.f_oneway)])
def test_ttest_matches_scipy(classes, test):
    rows, labels = blobs(61, 100, classes)
    p = test(*(rows[labels == label] for label in range(classes))).pvalue
    chosen = exported("ttest", sample_of(rows, labels), features=100).columns
    assert list(chosen) == list(np.argsort(p)[: np.sum(p < 0.1)])


@pytest.mark.parametrize("stage", ["forward", "rfe"])
def test_a_wrapper_finds_the_features_that_matter(stage):
    chosen = exported(stage, sample_of(*blobs(200, 100, 5)), features=4).columns
    assert len(set(chosen) & set(range(5))) == 4


def test_forward_skips_a_copy_of_a_feature():
    rows, labels = blobs()
    chosen = exported("forward", sample_of(np.c_[rows, rows], labels), features=2).columns
    assert len(set(chosen % 16)) == 2


def test_forward_is_not_fooled_by_features_that_only_identify_patients():
    patients = np.repeat(np.arange(30), 10)
    rows = np.eye(30)[patients]
    by_patient = fitted("forward", sample_of(rows, patients % 2, patients=patients), features=20)
    by_row = fitted("forward", sample_of(rows, patients % 2), features=20)
    assert len(by_patient.export().columns) < 10 < len(by_row.export().columns)


def test_mdr_finds_an_interaction_without_main_effects():
    rows = np.random.default_rng(0).uniform(size=(900, 20))
    labels = (rows[:, [4, 11]] * 3).astype(int).sum(axis=1) % 3
    sample = sample_of(rows, labels)
    cells = exported("mdr", sample, components=1)
    assert sorted(cells.columns[0]) == [4, 11]
    assert np.mean(cells(sample.rows).argmax(axis=1) == labels) > 0.9


@pytest.mark.filterwarnings("error")
def test_ttest_ranks_a_perfect_feature_first_and_leaves_out_a_constant():
    for seed in range(10):
        rows, labels = blobs(seed=seed)
        rows[:, 5], rows[:, 9] = 1, (0.1 + seed) * labels
        chosen = exported("ttest", sample_of(rows, labels), p=1.0).columns
        assert chosen[0] == 9
        assert 5 not in chosen
