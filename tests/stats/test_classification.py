import numpy as np
import pytest
from sklearn import metrics as reference
from statsmodels.stats.proportion import proportion_confint

from braincad.stats import classification
from braincad.stats.classification import (
    FALSE_POSITIVE_RATES,
    calibration_curve,
    ranking_error,
    roc_curve,
    score_classifier,
    statistics,
)
from braincad.stats.intervals import interval, paired_difference


def sample(seed, classes=3, patients=60):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(patients), rng.integers(1, 8, patients))
    labels = groups % classes
    scores = np.eye(classes)[labels] + rng.normal(0, 0.7, (patients, classes))[groups]
    return labels, (scores + rng.normal(0, 0.4, scores.shape)).round(1), groups  # with ties


@pytest.mark.parametrize("seed", range(5))
def test_measures_match_scikit_learn(seed):
    labels, scores, groups = sample(seed)
    predicted = scores.argmax(axis=1)
    ours = {key: each.value for key, each in statistics(labels, scores, groups).items()}
    macro = reference.precision_recall_fscore_support(labels, predicted, average="macro")
    assert [ours[name, None] for name in ("precision", "recall", "f")] == pytest.approx(macro[:3])
    assert ours["accuracy", None] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert ours["balanced_accuracy", None] == pytest.approx(macro[1])
    tested = classification.Tested(labels, scores, groups)
    confusion = score_classifier([tested], "abc", None, retrained=False).confusion
    assert confusion == reference.confusion_matrix(labels, predicted).tolist()
    for label in range(3):
        own = labels == label
        assert ours["auc", label] == pytest.approx(reference.roc_auc_score(own, scores[:, label]))
        assert ours["specificity", label] == pytest.approx(np.mean(predicted[~own] != label))


def test_sensitivity_is_that_of_the_positive_class():
    labels, scores, groups = sample(0, classes=2)
    for positive in (0, 1):
        ours = statistics(labels, scores, groups, positive)["sensitivity", None].value
        assert ours == pytest.approx(np.mean(scores.argmax(axis=1)[labels == positive] == positive))


@pytest.mark.parametrize("key", [("balanced_accuracy", None), ("f", None), ("auc", 1)])
def test_influences_give_the_spread_of_a_bootstrap_of_patients(key):
    labels, scores, groups = sample(1, patients=150)
    rng = np.random.default_rng(0)
    members = [np.flatnonzero(groups == group) for group in range(150)]
    values = []
    for _ in range(400):
        scans = np.concatenate([members[group] for group in rng.integers(150, size=150)])
        values.append(statistics(labels[scans], scores[scans], groups[scans])[key].value)
    influence = statistics(labels, scores, groups)[key].influence
    assert np.linalg.norm(influence) == pytest.approx(np.std(values), rel=0.12)


@pytest.mark.parametrize("right", [0, 120, 200])
def test_one_scan_a_patient_on_a_test_set_gives_wilsons_interval(right):
    labels = np.arange(200) % 2
    scores = np.eye(2)[np.where(np.arange(200) < right, labels, 1 - labels)]
    accuracy = statistics(labels, scores, np.arange(200))["accuracy", None]
    ours, wider = interval([accuracy], retrained=False), interval([accuracy], retrained=True)
    wilson = proportion_confint(right, 200, method="wilson")
    assert (ours.low, ours.high) == pytest.approx(wilson, abs=1e-3)
    assert wider.high - wider.low > 1.35 * (ours.high - ours.low)


def test_more_scans_of_the_same_patients_do_not_narrow_an_interval():
    few = sample(2)
    many = [np.repeat(part, 10, axis=0) for part in few]
    one, other = (
        interval([statistics(*each)["accuracy", None]], retrained=True) for each in (few, many)
    )
    assert (one.low, one.high) == pytest.approx((other.low, other.high))


def test_pairing_narrows_the_difference_of_like_methods():
    labels, scores, groups = sample(3)
    first, second = (
        [statistics(labels, each, groups)["accuracy", None]]
        for each in (scores, scores + np.array([0.05, 0, 0]))
    )
    gap, alone = paired_difference(first, second, retrained=True), interval(first, retrained=True)
    assert gap.value == pytest.approx(first[0].value - second[0].value)
    assert 0 < gap.high - gap.low < 0.6 * (alone.high - alone.low)


def test_ranking_error_is_one_minus_auc_whatever_the_offsets():
    labels, scores, _ = sample(4, classes=2)
    lead = scores[:, 1] - scores[:, 0]
    error = ranking_error(labels, scores)
    assert error == pytest.approx(1 - reference.roc_auc_score(labels, lead))
    assert ranking_error(labels, scores + np.array([4, 0])) == pytest.approx(error, abs=0.01)


def test_ranking_error_averages_the_aucs_of_each_pair_of_classes():
    labels, scores, _ = sample(6)
    errors = []
    for one, other in (0, 1), (0, 2), (1, 2):
        pair = np.isin(labels, [one, other])
        lead = scores[pair, one] - scores[pair, other]
        errors.append(1 - reference.roc_auc_score(labels[pair] == one, lead))
    assert ranking_error(labels, scores) == pytest.approx(np.mean(errors), abs=1e-12)


def test_the_roc_curve_encloses_the_auc():
    labels, scores, _ = sample(5)
    area = np.trapezoid(roc_curve(labels == 0, scores[:, 0]), FALSE_POSITIVE_RATES)
    assert area == pytest.approx(reference.roc_auc_score(labels == 0, scores[:, 0]), abs=0.005)


def test_true_probabilities_lie_on_the_diagonal():
    rng = np.random.default_rng(0)
    probability = rng.random(20_000)
    labels = (rng.random(20_000) < probability).astype(int)
    curve = calibration_curve(labels, np.c_[1 - probability, probability], np.ones(2), 5)
    assert curve[:, 0] == pytest.approx(curve[:, 1], abs=0.02)
