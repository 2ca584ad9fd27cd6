"""Training with a user's own code, and with boxes."""

import warnings

import pytest
from cohorts import QUICK, changed, easy_cohort, evaluate, predict, said
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from stand_in_methods import bright_area

import braincad
from braincad import Box, InputError

BOXED_METHOD = "otsu-texture+pca+lssvm"
BOX = Box.of((20, 18, 40, 38))


OWN_CODE = {
    "classifier": ("pixels:size=16", "pca:components=8", LogisticRegression()),
    "reducer": ("pixels:size=16", PCA(4), "lssvm"),
    "function": (bright_area, "none", "lssvm"),
    "lambda": (lambda image: bright_area(image), "none", "lssvm"),
}


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    return braincad.load_cohort(easy_cohort(tmp_path_factory.mktemp("easy")))


@pytest.mark.parametrize("own", OWN_CODE)
def test_a_model_with_own_code_predicts_and_cannot_be_saved(own, easy, tmp_path):
    method = braincad.make_method(*OWN_CODE[own])
    with pytest.warns(UserWarning, match="can predict but cannot be saved"):
        model = braincad.train(easy, method, jobs=1)
    result = model.predict(easy_cohort(tmp_path / "new", 4, first_seed=70), jobs=1)
    assert list(result.predictions["predicted"]) == list(result.predictions["label"])
    with pytest.raises(InputError, match=r"your own (estimator|function).*not saved"):
        model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("own", OWN_CODE)
def test_the_warning_comes_before_the_cohort_is_even_looked_for(own, tmp_path):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="be saved"):
        braincad.train(tmp_path / "absent.csv", braincad.make_method(*OWN_CODE[own]))


def test_braincads_own_stages_give_no_warning(easy):
    with warnings.catch_warnings(action="error"):
        braincad.train(easy, QUICK, jobs=1)


def test_a_function_and_a_lambda_are_evaluated_alike_in_workers_and_never_mixed_up(easy):
    def predictions(function, jobs):
        method = braincad.make_method(function, "none", "lssvm", name="mine")
        return braincad.evaluate(easy, method, repeats=1, pictures=False, jobs=jobs).predictions

    expected = predictions(bright_area, 1)
    assert (expected["predicted"] == expected["label"]).all()
    assert predictions(lambda image: bright_area(image), 2).equals(expected)
    # Another function of the same name must get neither cached features nor cached folds.
    assert not predictions(lambda image: image[200, 100:104], 1).equals(expected)


def test_a_model_whose_training_lacked_some_boxes_ignores_them_all(easy, tmp_path):
    partly = changed(easy, box=lambda entry: BOX if entry.label == "ill" else None)
    model = braincad.train(partly, BOXED_METHOD, jobs=1)
    assert said(model, "12 of 24 scans have no box")
    assert "location" not in repr(model)
    expected = predict(braincad.train(easy, BOXED_METHOD, jobs=1), easy)
    model.save(tmp_path / "model")
    for each in (model, braincad.load_model(tmp_path / "model")):
        for cohort in (partly, easy, changed(easy, box=lambda entry: BOX)):
            assert predict(each, cohort).equals(expected)


def test_a_model_that_was_trained_with_boxes_uses_and_requires_them(easy):
    boxed = changed(easy, box=lambda entry: BOX)
    model = braincad.train(boxed, BOXED_METHOD, jobs=1)
    assert "given the lesion's location" in repr(model)
    moved = changed(easy, box=lambda entry: Box.of((28, 36, 44, 50)))
    assert not predict(model, boxed).equals(predict(model, moved))
    with pytest.raises(InputError, match="trained with boxes"):
        predict(model, easy)


def test_the_score_in_a_model_is_that_of_evaluate(easy):
    model = braincad.train(easy, QUICK, score=True, jobs=1)
    assert model.score == evaluate(easy).record.best.per_scan.balanced_accuracy
