from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from stage_samples import blobs

from braincad.errors import InputError
from braincad.estimators import C45
from braincad.estimators.catalogue import CLASSIFIERS, REDUCERS
from braincad.features.table import FeatureTable
from braincad.models.catalogue import make_method, parse_method
from braincad.models.method import TrainingSet
from braincad.models.pipeline import fit_classifier
from braincad.models.serialisation import deserialise, serialise
from braincad.models.tasks import ClassificationTask


def training_set(rows, labels, **options):
    task = ClassificationTask.of("abc"[: labels.max() + 1])
    return TrainingSet(FeatureTable.of(rows), labels, np.arange(len(rows)), task, **options)


ROWS, LABELS = blobs()
TRAINING = training_set(ROWS.astype(np.float32), LABELS)
UNSEEN = FeatureTable.of(blobs(seed=1)[0].astype(np.float32))


def probabilities(method, training=TRAINING):
    return method.fit(training)[0].predict(UNSEEN).values


def accuracy(method):
    return np.mean(probabilities(method).argmax(axis=1) == LABELS)


class NearestMean(ClassifierMixin, BaseEstimator):
    """A classifier that gives no scores, and whose fit returns nothing."""

    def fit(self, X, y):
        self.means_ = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])

    def predict(self, X):
        return np.linalg.norm(X[:, np.newaxis] - self.means_, axis=2).argmin(axis=1)


def test_the_diagnostics_use_the_names_that_users_type():
    fitted, diagnostics, _ = parse_method("pixels:size=4+swlda:features=2/3+svm").fit(TRAINING)
    assert {"swlda:features", "swlda:p_enter", "svm:gamma", "svm:C"} <= set(diagnostics.chosen)
    assert [trial.reducer["features"] for trial in diagnostics.trials] == [2, 3]
    assert diagnostics.details["layout"] == (1, 4, 4)
    assert diagnostics.details["selected"] == [s["feature"] for s in diagnostics.details["steps"]]
    np.testing.assert_allclose(fitted.mean_row, ROWS.mean(axis=0), atol=1e-6)


def test_a_search_reports_every_trial_and_the_rows_kept():
    _, diagnostics, _ = parse_method("texture+drkpls+knn").fit(TRAINING)
    assert len(diagnostics.trials) > 10
    assert all(0 < trial.size <= 1 for trial in diagnostics.trials)
    assert 0 < diagnostics.details["kept"] <= diagnostics.details["rows"] == len(ROWS)


@pytest.mark.parametrize("method", ["texture+pca+svm", "texture+drkpls+lssvm"])
def test_threads_change_no_result(method):
    threaded = probabilities(parse_method(method), replace(TRAINING, threads=3))
    np.testing.assert_array_equal(threaded, probabilities(parse_method(method)))


def test_another_transformer_is_one_more_element():
    method = parse_method("texture+pca+lssvm")
    standardisation, reducer = method.transformers
    extra = REDUCERS["ttest"].with_candidates({"features": (3,)})
    longer = replace(method, transformers=(standardisation, extra, reducer))
    assert sorted(longer.fit(TRAINING)[0].scorer.steps[1].columns) == [0, 1, 2]
    assert extra.describe() in longer.describe()
    assert accuracy(longer) > 0.9


@pytest.mark.parametrize(
    "classifier", [LogisticRegression(), ExtraTreesClassifier(20), NearestMean()], ids=repr
)
def test_a_users_estimators_are_cloned_and_seeded_but_not_portable(classifier):
    method = make_method("texture", PCA(8), classifier)
    assert not method.portable
    assert accuracy(method) > 0.8
    assert not hasattr(classifier, "n_features_in_")
    np.testing.assert_array_equal(probabilities(method), probabilities(method))


def test_an_estimator_with_the_export_hook_is_portable():
    method = make_method("texture", "pca", C45())
    assert method.portable
    np.testing.assert_array_equal(
        probabilities(method), probabilities(parse_method("texture+pca+j48"))
    )


def test_classes_are_not_weighed_twice():
    uneven = training_set(ROWS.astype(np.float32), np.minimum(LABELS, 1))
    by_pipeline, by_itself = (
        probabilities(
            make_method("texture", "none", LogisticRegression(class_weight=weight)), uneven
        )
        for weight in (None, "balanced")
    )
    np.testing.assert_allclose(by_pipeline, by_itself, atol=1e-3)


def test_too_few_patients_to_hold_out_get_the_first_settings():
    _, diagnostics, _ = parse_method("texture+pca+knn").fit(TRAINING.take(np.arange(3)))
    assert diagnostics.chosen == {"pca:components": 20, "knn:k": 31}
    assert not diagnostics.trials


def test_fit_classifier_is_a_pipeline_without_a_reducer():
    scorer, calibration, _ = fit_classifier("lssvm:gamma=0.25,C=10", TRAINING)
    expected = probabilities(parse_method("texture+none+lssvm:gamma=0.25,C=10"))
    np.testing.assert_allclose(
        calibration(scorer(UNSEEN.values().astype(float))), expected, atol=1e-6
    )


def fit_on_blank_rows(name, count, width):
    """The rows take no memory, so only a refusal that comes before the tuning is quick."""
    rows = np.broadcast_to(np.float32(0), (count, width))
    return parse_method(name).fit(training_set(rows, np.arange(count) % 2))


@pytest.mark.parametrize(
    ("method", "count"),
    [
        *((f"pixels+{name}+nb", 10_001) for name in ("kpca", "kpls", "isomap", "lle")),
        ("pixels+pca+lssvm", 10_001),
        ("pixels+pca+svm", 20_001),
    ],
)
def test_a_matrix_of_all_pairs_is_refused_before_the_smaller_inner_folds_run(method, count):
    with pytest.raises(InputError, match=f"{count:,} are more than its limit.*Use auto"):
        fit_on_blank_rows(method, count, 4096)


def test_features_that_outgrow_the_memory_granted_are_refused(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    with pytest.raises(InputError, match=r"262,144 pixels features.*SLURM job has 0\.1\. Use auto"):
        fit_on_blank_rows("pixels:size=512+pca+nb", 5000, 512**2)


@pytest.mark.parametrize(
    "stages", [*(f"{name}+nb" for name in REDUCERS), *(f"pca+{name}" for name in CLASSIFIERS)]
)
def test_every_stage_survives_serialisation(stages):
    small = training_set(np.rint(10 * ROWS[:30]).astype(np.int8), LABELS[:30])
    fitted, diagnostics, _ = parse_method(f"pixels:size=4+{stages}").fit(small)
    restored, _ = deserialise(*serialise((fitted, diagnostics)))
    np.testing.assert_allclose(restored.predict(UNSEEN).values, fitted.predict(UNSEEN).values)
