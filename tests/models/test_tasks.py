import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from braincad.models.tasks import ClassificationTask

EQUAL = np.array([0.5, 0.5])


def calibrate(scores, labels, groups, priors):
    task = ClassificationTask(tuple("abc"[: len(priors)]), tuple(priors))
    return task.calibrate(labels, scores, groups)


def scored(seed, lead, count=4000):
    rng = np.random.default_rng(seed)
    labels = (rng.random(count) < 0.2).astype(int)
    margin = lead * labels + rng.normal(0.7, 1, count)
    return np.c_[-margin, margin], labels, np.arange(count)


@pytest.mark.parametrize("priors", [EQUAL, np.array([0.9, 0.1])])
def test_two_classes_match_logistic_regression_shifted_to_the_priors(priors):
    scores, labels, groups = scored(0, 1.5)
    reference = LogisticRegression(C=1e6, class_weight="balanced").fit(scores[:, 1:], labels)
    reference.intercept_ += np.log(priors[1] / priors[0])
    ours = calibrate(scores, labels, groups, priors)(scores)
    assert ours == pytest.approx(reference.predict_proba(scores[:, 1:]), abs=0.01)


def test_scores_that_lean_the_wrong_way_are_not_inverted():
    scores, labels, groups = scored(1, -0.5)
    calibration = calibrate(scores, labels, groups, EQUAL)
    assert calibration.slope > 0
    assert calibration(scores) == pytest.approx(0.5, abs=0.1)


def test_a_few_patients_told_apart_perfectly_give_no_certainty():
    labels = np.repeat([0, 0, 0, 1, 1, 1], 50)
    calibration = calibrate(np.eye(2)[labels], labels, np.repeat(np.arange(6), 50), EQUAL)
    assert calibration(np.eye(2)).diagonal() == pytest.approx(4 / 5, abs=1e-3)


def test_a_class_that_was_never_held_out_can_still_be_predicted():
    scores, labels, groups = scored(2, 2)
    calibration = calibrate(np.c_[scores, -np.ones(len(labels))], labels, groups, np.ones(3) / 3)
    assert calibration(np.array([[-1.0, -1, 3]])).argmax() == 2


def test_calibration_reaches_the_optimum_of_its_smoothed_likelihood():
    rng = np.random.default_rng(0)
    labels, priors = np.repeat([0, 1, 2], [30, 20, 10]), np.ones(3) / 3
    scores = np.eye(3)[labels] + rng.normal(0, 0.7, (60, 3))
    probabilities = calibrate(scores, labels, np.arange(60), priors)(scores)
    sizes = np.bincount(labels)[labels, np.newaxis]
    targets = np.where(np.eye(3)[labels], 1 - 1 / (sizes + 2), 0.5 / (sizes + 2))
    residuals = (probabilities - targets) * priors[labels, np.newaxis] / sizes
    # The gradients for the offsets and for the slope vanish.
    assert [*residuals.sum(axis=0), np.sum(residuals * scores)] == pytest.approx([0] * 4, abs=1e-7)


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (["control", "dementia"], "dementia"),
        (["AD", "CN"], "AD"),
        (["glioma", "no_tumor"], "glioma"),
        (["Demented", "NonDemented"], "Demented"),
        (["abnormal", "normal"], "abnormal"),
        (["no", "yes"], "yes"),
        (["0", "1"], "1"),
        (["+", "-"], "+"),
        (["higher", "lower"], "higher"),
        (["ASD", "TD"], "ASD"),
        (["HGG", "LGG"], "HGG"),
        (["Healthy Controls", "MS"], "MS"),
        (["low grade glioma", "volunteer"], "low grade glioma"),
        (["elderly", "normal pressure hydrocephalus"], None),
        (["non-survivor", "survivor"], None),
    ],
)
def test_disease_is_the_positive_class(classes, positive):
    assert ClassificationTask.of(classes).positive == positive
