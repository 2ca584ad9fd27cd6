import pickle

import numpy as np
import pytest
from cohorts import changed, easy_cohort, evaluate, predict, probabilities

import braincad
from braincad.errors import InputError
from braincad.features.catalogue import EXTRACTORS
from braincad.models.catalogue import CLASSIFIERS, REDUCERS, SUITES, make_method, parse_method

TESTED_APART = {"dinov2", "regions", "vbm"}  # They need an extra, or T1 heads.
EVERY_STAGE = [
    *(f"{name}+pca+lssvm" for name in EXTRACTORS if name not in TESTED_APART),
    *(f"pixels:size=16+{name}+lssvm:gamma=1,C=10" for name in REDUCERS),
    *(f"pixels:size=16+pca+{name}" for name in CLASSIFIERS),
]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return braincad.load_cohort(easy_cohort(tmp_path_factory.mktemp("easy"), patients=20))


@pytest.mark.parametrize("method", EVERY_STAGE)
def test_every_stage_is_evaluated_trained_explained_and_saved(method, cohort, tmp_path):
    result = evaluate(cohort, method, folds=2, repeats=1)
    assert probabilities(result.predictions).sum(axis=1) == pytest.approx(1)
    assert result.metrics["methods"][0]["per_scan"]["auc"]["value"] > 0.6

    model = braincad.train(cohort, method, jobs=1)
    scan = model.preprocessor.read(cohort.entries[0].source)
    assert np.isfinite(model.fitted.explain(scan, 0)).all()
    model.save(tmp_path / "model")
    loaded, unlabelled = (
        braincad.load_model(tmp_path / "model"),
        changed(cohort, label=lambda _: None),
    )
    assert predict(loaded, unlabelled).equals(predict(model, unlabelled))
    assert len(loaded.predict(unlabelled.take([2]), maps=True, jobs=1).maps) == 1


@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_names_distinct_methods_that_exist(suite):
    cells = SUITES[suite].cells
    assert len({parse_method(method).name for method in cells.values()}) == len(cells)


def test_parameters_are_fixed_or_given_other_candidates():
    method = parse_method("DWT + pca:components=7 + svm:kernel=Linear,c=1e+2/3")
    assert method.transformers[-1].grid == [{"components": 7}]
    assert method.estimator.grid == [{"kernel": "linear", "C": 100}, {"kernel": "linear", "C": 3}]


def test_the_default_search_is_as_wide_as_the_plain_scripts():
    method = parse_method("dwt+pca+svm")
    assert len(method.transformers[-1].grid) * len(method.estimator.grid) >= 27


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("dwt+svm", "FEATURES.REDUCER.CLASSIFIER"),
        ("dwt+pac+svm", "Did you mean pca"),
        ("dwt+pca:size=3+svm", "Choose from: components"),
        ("dwt+pca:components=2.5+svm", "whole number of at least 1"),
        ("dwt+pca:components+svm", "whole number"),
        ("dwt+pca+svm:C=nan", "a number from"),
        ("dwt+pca+svm:kernel=cubic", "linear, quadratic, polynomial, rbf"),
        ("dwt+pca+svm:degree=2", "no effect unless kernel is polynomial"),
        ("dwt:level=2/3+pca+svm", "not tuned"),
    ],
)
def test_a_misspelt_method_gets_its_remedy(method, message):
    with pytest.raises(InputError, match=message):
        parse_method(method)


def test_a_combination_that_makes_no_sense_is_refused(cohort):
    with pytest.raises(InputError, match="picture"):
        evaluate(cohort, "texture+mpca+svm")


@pytest.mark.parametrize("text", [*EVERY_STAGE, "auto", "lesion-guided"])
def test_methods_from_one_text_are_equal_even_in_another_process(text):
    one, other = parse_method(text), pickle.loads(pickle.dumps(parse_method(text)))
    assert one == other
    assert hash(one) == hash(other)


def test_methods_differ_by_their_settings_whatever_their_name():
    one, other = (make_method("dwt", "pca", f"svm:C={cost}", name="mine") for cost in (1, 2))
    assert one != other
    assert repr(one) != repr(other)


def test_a_function_can_be_the_features():
    def row_means(image):
        return image.mean(axis=1)

    method = make_method(row_means, "pca", "svm")
    assert method.name == "row_means+pca+svm"
    assert not method.portable


@pytest.mark.parametrize("stages", [(3, "pca", "svm"), ("dwt", len, "svm"), ("dwt", "pca", None)])
def test_what_is_no_stage_is_refused(stages):
    with pytest.raises(InputError, match="cannot be the"):
        make_method(*stages)
