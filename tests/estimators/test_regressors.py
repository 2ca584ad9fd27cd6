import numpy as np
import pytest
from sklearn import cross_decomposition, ensemble, feature_selection, neighbors, svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from braincad.estimators import regressors

RNG = np.random.default_rng(0)
ROWS, UNSEEN = np.split(RNG.normal(size=(120, 6)).astype(np.float32), [90])
ROWS -= ROWS.mean(axis=0)
AGES = (50 + 10 * np.sin(ROWS[:, 0]) + 5 * ROWS[:, 1] + RNG.normal(size=90)).round().astype(float)


def test_svr_matches_libsvm():
    centre, scale = AGES.mean(), AGES.std()
    reference = svm.SVR(C=3, gamma=0.2, epsilon=0).fit(ROWS, (AGES - centre) / scale)
    ours = regressors.SVR(3, gamma=0.2).fit(ROWS, AGES).predict(UNSEEN)
    assert ours == pytest.approx(centre + scale * reference.predict(UNSEEN), abs=0.05)


def test_lssvr_is_kernel_ridge_with_an_unpenalised_bias():
    train, test = (rbf_kernel(each.astype(float), ROWS, gamma=0.2) + 1e6 for each in (ROWS, UNSEEN))
    reference = KernelRidge(alpha=1 / 3, kernel="precomputed").fit(train, AGES).predict(test)
    ours = regressors.LSSVR(3, gamma=0.2).fit(ROWS, AGES).predict(UNSEEN)
    assert ours == pytest.approx(reference, abs=1e-3)


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (regressors.NeighboursRegressor(4), neighbors.KNeighborsRegressor(4)),
        (
            regressors.ForestRegressor(trees=5),
            ensemble.RandomForestRegressor(5, max_features=1 / 3, random_state=0),
        ),
    ],
)
def test_exported_regressors_match_scikit_learn(ours, reference):
    weights = {"sample_weight": np.ones(90)} if hasattr(reference, "bootstrap") else {}
    expected = reference.fit(ROWS, AGES, **weights).predict(UNSEEN)
    assert ours.fit(ROWS, AGES).predict(UNSEEN) == pytest.approx(expected)


@pytest.mark.parametrize(
    "ours", [regressors.NumericPLS(2), regressors.NumericKernelPLS(2, kernel="linear")]
)
def test_whole_numbers_are_a_quantity_to_partial_least_squares(ours):
    expected = cross_decomposition.PLSRegression(2, scale=False).fit(ROWS, AGES).transform(UNSEEN)
    for found, column in zip(ours.fit(ROWS, AGES).transform(UNSEEN).T, expected.T, strict=True):
        assert abs(np.corrcoef(found, column)[0, 1]) == pytest.approx(1, abs=1e-4)


def test_the_selector_keeps_what_correlates():
    reference = feature_selection.SelectKBest(feature_selection.f_regression, k=2).fit(ROWS, AGES)
    columns = regressors.CorrelationSelector(2).fit(ROWS, AGES).export().columns
    assert sorted(columns) == list(reference.get_support(indices=True)) == [0, 1]
