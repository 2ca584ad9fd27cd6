import numpy as np
import pytest
from sklearn.linear_model import Ridge

from braincad.stats.additive import AdditiveModel, Regressor, linear_spline, quadratic


def fit(regressors, targets, train, groups=None, weights=None, basis=quadratic, penalty=1e-6):
    groups = np.arange(len(targets)) if groups is None else groups
    weights = np.ones(len(train)) if weights is None else weights
    options = {"weights": weights, "groups": groups[train], "basis": basis, "penalty": penalty}
    model = AdditiveModel.of(regressors, train, targets[train], **options)
    return model.fit_predict(targets[train])


@pytest.mark.parametrize("n_categories", [0, 2])
def test_the_fit_is_that_of_scikit_learn(n_categories):
    rng = np.random.default_rng(0)
    age, codes = rng.uniform(50, 90, 200), rng.integers(0, 40, (n_categories, 200))
    targets, train, weights = rng.normal(size=(200, 3)), np.arange(150), rng.uniform(1, 2, 150)
    design = np.column_stack([*linear_spline(age, age[train]), *(np.eye(40)[c] for c in codes)])
    expected = Ridge(2).fit(design[train], targets[train], weights).predict(design)
    regressors = [Regressor(age), *map(Regressor, codes)]
    found = fit(regressors, targets, train, weights=weights, basis=linear_spline, penalty=2)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("n_sites", [5, 60, 5000])
def test_numbers_that_are_codes_get_a_level_each_unless_declared_continuous(n_sites):
    rng = np.random.default_rng(0)
    sites = np.tile(np.arange(n_sites), 8)
    effects = (sites % 2.0)[:, np.newaxis]
    targets, train = effects + rng.normal(0, 0.05, effects.shape), np.arange(6 * n_sites)
    codes = np.where(sites == 1, np.nan, 1000.5 + sites)
    assert np.abs(fit([Regressor(codes, True)], targets, train) - effects).max() < 0.15
    assert np.abs(fit([Regressor(codes, False)], targets, train) - effects).max() > 0.3


def test_ages_are_seldom_taken_for_codes_though_each_patients_scans_agree():
    n_taken = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        ages, groups = rng.integers(55, 90, 100) * 1.0, np.repeat(np.arange(100), 10)
        targets = (ages / 20 + rng.normal(size=100))[groups, np.newaxis]
        guessed, declared = (
            fit([Regressor(ages[groups], guess)], targets, np.arange(800), groups)
            for guess in (True, False)
        )
        n_taken += not np.allclose(guessed, declared)
    assert n_taken <= 4
