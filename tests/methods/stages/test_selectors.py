import numpy as np
import pytest
from scipy import stats
from stage_samples import blobs, fitted, sample_of

from braincad.errors import InputError
from braincad.estimators import StepwiseLDA
from braincad.methods.stage import Choice
from braincad.methods.stages.mdr import MDR
from braincad.methods.stages.selectors import FORWARD, RFE, SWLDA, TTEST


def test_each_cap_of_swlda_matches_the_estimator():
    sample = sample_of(*blobs(60, 200))
    grid = Choice(SWLDA).grid
    for settings, result in zip(grid, SWLDA.fit(sample, grid), strict=True):
        model = StepwiseLDA(settings["features"]).fit(sample.rows, sample.labels)
        assert list(result.predictor.columns) == list(model.selected_)
        assert [s["feature"] for s in result.details["steps"]] == [s.feature for s in model.steps_]
    assert list(result.details["steps"][0]) == ["step", "action", "feature", "f", "p"]


def test_swlda_refuses_levels_that_would_cycle():
    with pytest.raises(InputError, match="Raise p_remove"):
        fitted(SWLDA, sample_of(*blobs()), p_enter=0.5)


@pytest.mark.parametrize(("classes", "test"), [(2, stats.ttest_ind), (3, stats.f_oneway)])
def test_ttest_matches_scipy(classes, test):
    rows, labels = blobs(61, 100, classes)
    p = test(*(rows[labels == label] for label in range(classes))).pvalue
    chosen = fitted(TTEST, sample_of(rows, labels), features=100).predictor.columns
    assert list(chosen) == list(np.argsort(p)[: np.sum(p < 0.1)])


@pytest.mark.parametrize("stage", [FORWARD, RFE], ids=lambda stage: stage.name)
def test_a_wrapper_finds_the_features_that_matter(stage):
    chosen = fitted(stage, sample_of(*blobs(200, 100, 5)), features=4).predictor.columns
    assert len(set(chosen) & set(range(5))) == 4


def test_forward_skips_a_copy_of_a_feature():
    rows, labels = blobs()
    chosen = fitted(FORWARD, sample_of(np.c_[rows, rows], labels), features=2).predictor.columns
    assert len(set(chosen % 16)) == 2


def test_forward_is_not_fooled_by_features_that_only_identify_patients():
    patients = np.repeat(np.arange(30), 10)
    rows = np.eye(30)[patients]
    by_patient = fitted(FORWARD, sample_of(rows, patients % 2, patients=patients), features=20)
    by_row = fitted(FORWARD, sample_of(rows, patients % 2), features=20)
    assert len(by_patient.predictor.columns) < 10 < len(by_row.predictor.columns)


def test_mdr_finds_an_interaction_without_main_effects():
    rows = np.random.default_rng(0).uniform(size=(900, 20))
    labels = (rows[:, [4, 11]] * 3).astype(int).sum(axis=1) % 3
    sample = sample_of(rows, labels)
    cells = fitted(MDR, sample, components=1).predictor
    assert sorted(cells.columns[0]) == [4, 11]
    assert np.mean(cells(sample.rows).argmax(axis=1) == labels) > 0.9
