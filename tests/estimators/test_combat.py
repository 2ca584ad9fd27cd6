import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat

from braincad.estimators.combat import ComBat


def sites_of(seed, sizes):
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    shifts, gains = rng.normal(size=(len(sizes), 30)), rng.uniform(0.5, 2, (len(sizes), 30))
    rows = 10 + shifts[codes] + gains[codes] * rng.normal(size=(len(codes), 30))
    return rows, np.array(list("abcd"))[codes]


@pytest.mark.parametrize("sizes", [(40, 25), (8, 30, 5, 12)])
def test_it_agrees_with_neurocombat(sizes):
    rows, sites = sites_of(0, sizes)
    expected = neuroCombat(rows.T, pd.DataFrame({"site": sites}), "site")["data"].T
    assert ComBat.fit(rows, sites).transform(rows, sites) == pytest.approx(expected, abs=1e-3)


def test_an_unseen_or_blank_site_is_unchanged():
    rows, sites = sites_of(1, (20, 20, 20))
    combat = ComBat.fit(rows[:40], sites[:40])
    sites[0] = ""
    changed = (combat.transform(rows, sites) != rows).any(axis=1)
    assert list(changed) == [False] + [True] * 39 + [False] * 20


def test_integers_keep_their_type_and_constant_features_survive():
    rows, sites = sites_of(2, (30, 30))
    rows = (10 * rows).astype(np.uint8)
    rows[:, 0], rows[:, 1] = 0, np.where(sites == "a", 10, 30)
    harmonised = ComBat.fit(rows, sites).transform(rows, sites)
    assert harmonised.dtype == np.uint8
    assert (harmonised[:, :2] == [0, 20]).all()
