import numpy as np
from sklearn.ensemble import RandomForestClassifier
from stage_samples import blobs, fitted, sample_of

from braincad.estimators import C45
from braincad.methods.stages.trees import J48, RF


def test_the_forest_predicts_as_scikit_learn_does():
    rows, labels = blobs(100)
    sample, new = sample_of(rows, np.minimum(labels, 1)), blobs(3000, seed=1)[0] - 1
    forest = RandomForestClassifier(30, max_depth=4, min_samples_leaf=2, random_state=0)
    forest.fit(sample.rows, sample.labels, sample.weights)
    ours = fitted(RF, sample, trees=30, depth=4, leaf=2).predictor
    np.testing.assert_allclose(ours(new), forest.predict_proba(new))


def test_j48_weighs_the_classes():
    sample = sample_of(np.zeros((20, 1)), (np.arange(20) < 2).astype(int))
    np.testing.assert_allclose(fitted(J48, sample).predictor(sample.rows), 0.5)
    np.testing.assert_allclose(C45().fit(sample.rows, sample.labels).predict([[0]]), 0)
