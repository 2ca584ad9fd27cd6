import numpy as np
import pytest
from references import stepwise_regression
from sklearn.utils.estimator_checks import check_estimator
from stage_samples import STAGES, blobs, exported, fitted, grid_of, sample_of
from statsmodels.multivariate.manova import MANOVA

from braincad.errors import InputError
from braincad.estimators import StepwiseLDA


def with_a_proxy(seed, classes=2):
    """Feature 0 is a noisy sum of three that matter, so it tends to enter first and then leave."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(150, 12))
    signal = rows[:, 1:4].sum(axis=1)
    rows[:, 0] += signal
    edges = np.quantile(signal, np.arange(1, classes) / classes)
    return rows * random.uniform(0.01, 100, 12) + 50, np.digitize(signal, edges)


@pytest.mark.filterwarnings("ignore:No features were selected")
def test_passes_the_estimator_checks():
    check_estimator(StepwiseLDA(), on_skip=None)


def test_takes_the_steps_of_statsmodels():
    removals = 0
    for seed in range(8):
        rows, labels = with_a_proxy(seed)
        ours, theirs = StepwiseLDA().fit(rows, labels).steps_, stepwise_regression(rows, labels, 99)
        assert [step[1:3] for step in ours] == [step[:2] for step in theirs]
        np.testing.assert_allclose([s[3:] for s in ours], [s[2:] for s in theirs], rtol=1e-6)
        removals += sum(step.action == "remove" for step in ours)
    assert removals >= 4


def test_many_classes_use_the_partial_f_of_wilks_lambda():
    rows, labels = with_a_proxy(0, classes=4)

    def wilks(columns):
        design, contrasts = np.eye(4)[labels], np.diff(np.eye(4), axis=0)
        test = MANOVA(rows[:, sorted(columns)], design).mv_test([("classes", contrasts)])
        return test.results["classes"]["stat"].loc["Wilks' lambda", "Value"]

    steps, chosen = StepwiseLDA().fit(rows, labels).steps_, set()
    for step in steps:
        chosen ^= {step.feature}
        if len(others := chosen - {step.feature}) >= 2:  # MANOVA needs two responses
            ratio = wilks(others) / wilks(others | {step.feature})
            assert step.f == pytest.approx((ratio - 1) * (150 - 4 - len(others)) / 3)
    assert "remove" in [step.action for step in steps]


def test_finds_the_features_of_25_classes_among_many():
    rows, labels = blobs(340, 5000, classes=25)
    found = StepwiseLDA(24).fit(rows, labels).get_support(indices=True)
    assert len(found) == 24
    assert found.max() < 25


def test_copies_and_constants_never_enter():
    rows, labels = blobs()
    rows = np.c_[np.full(90, 0.1), rows, rows * 3]
    selected = StepwiseLDA(p_enter=1, p_remove=1).fit(rows, labels).selected_
    assert 0 not in selected
    assert sorted((selected - 1) % 16) == list(range(16))


def test_a_feature_that_marks_one_class_does_not_end_the_search():
    rows, labels = blobs()
    rows[:, 0] = labels == 0
    model = StepwiseLDA(3).fit(rows, labels)
    assert list(model.get_support(indices=True)) == [0, 1, 2]
    assert all(np.isfinite(step.f) for step in model.steps_)


def test_stops_before_it_runs_out_of_rows():
    for seed in range(20):
        rows, labels = blobs(12, 300, seed=seed)
        model = StepwiseLDA(p_enter=0.5, p_remove=0.5).fit(rows, labels)
        assert 0 < len(model.selected_) <= 12 - 3


def test_refuses_levels_that_would_cycle():
    with pytest.raises(ValueError, match="Raise p_remove"):
        StepwiseLDA(p_enter=0.3).fit(*blobs())


def test_each_cap_of_a_grid_matches_its_own_fit():
    sample = sample_of(*blobs(60, 200))
    grid = grid_of("swlda")
    for settings, result in zip(grid, sample.fit_grid(STAGES["swlda"], grid), strict=True):
        model = StepwiseLDA(settings["features"]).fit(sample.rows, sample.targets)
        assert list(result.export().columns) == list(model.selected_)
        assert [s["feature"] for s in result.details_["steps"]] == [s.feature for s in model.steps_]
    assert list(result.details_["steps"][0]) == ["step", "action", "feature", "f", "p"]


def test_the_stage_refuses_those_levels_as_bad_input():
    with pytest.raises(InputError, match="Raise p_remove"):
        fitted("swlda", sample_of(*blobs()), p_enter=0.5)


def test_only_the_stage_keeps_a_feature_when_none_is_significant():
    rows, labels = blobs()
    sample = sample_of(rows[:, 3:], labels)
    assert not StepwiseLDA(p_enter=1e-9).fit(sample.rows, labels).selected_.size
    assert len(exported("swlda", sample, p_enter=1e-9).columns) == 1
