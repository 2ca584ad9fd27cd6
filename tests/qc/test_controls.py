import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import OLSInfluence

import braincad
from braincad.qc.controls import Controls
from braincad.segmentation.anatomy_structures import VOLUME_NAMES
from braincad.stats.normative import z_scores


def test_controls_get_externally_studentised_residuals():
    rng = np.random.default_rng(0)
    design, values = rng.normal(size=(25, 2)), rng.normal(size=(25, 1))
    scores = z_scores(values, design, np.arange(25) < 20, np.arange(25))[:, 0]
    terms = sm.add_constant(design)
    fit = sm.OLS(values[:20], terms[:20]).fit()
    np.testing.assert_allclose(scores[:20], OLSInfluence(fit).resid_studentized_external)
    others = fit.get_prediction(terms[20:])
    np.testing.assert_allclose(scores[20:], (values[20:, 0] - others.predicted) / others.se_obs)


def test_no_scan_of_a_patient_is_in_their_own_fit():
    rng = np.random.default_rng(0)
    design, values, patients = (
        rng.normal(size=(30, 1)),
        rng.normal(size=(30, 1)),
        np.arange(30) // 3,
    )
    is_control = np.arange(30) != 0  # The first patient has since fallen ill.
    before = z_scores(values, design, is_control, patients)
    values[2] += 100
    np.testing.assert_allclose(z_scores(values, design, is_control, patients)[:2], before[:2])


def people(count=60, **columns):
    """A table and its volumes. The last ten have hippocampi that are a quarter too small."""
    rng = np.random.default_rng(0)
    age, male, ill = (
        rng.uniform(50, 90, count).round(),
        np.arange(count) % 2,
        np.arange(count) >= 50,
    )
    size = rng.normal(0.1 * male, 0.08)
    logs = (size - 0.01 * age + 0.1 * male)[:, None] + rng.normal(0, 0.03, (count, 43))
    volumes = pd.DataFrame(np.exp(logs + 2), columns=VOLUME_NAMES)
    volumes["intracranial"] = 1500 * np.exp(size)
    volumes.loc[ill, "left_hippocampus"] *= 0.75
    images = [rng.random((8, 8)) for _ in range(count)]
    table = {"image": images, "CDR": 0.5 * ill, "Age": age, "M/F": np.array(["F", "M"])[male]}
    return pd.DataFrame(table | columns), volumes


def compare(table, volumes, condition="CDR=0", adjust=None, **options):
    cohort = braincad.load_scans(table, **options)
    scores, findings = Controls.select(cohort, condition, adjust).compare(volumes)
    return scores, " ".join(each.text for each in findings)


def test_disease_stands_out_from_age_sex_and_head_size():
    scores, said = compare(*people())
    assert "50 controls, adjusted for Age, M/F and head size" in said
    assert scores["control"].sum() == 50
    assert scores["left_hippocampus"][50:].max() < -4
    others = scores[list(VOLUME_NAMES)].drop(columns="left_hippocampus").to_numpy()
    assert (others.mean(), others.std()) == pytest.approx((0, 1), abs=0.1)


def test_the_condition_may_name_the_label_and_sexes_may_be_spelt_out():
    table, volumes = people()
    expected, _ = compare(table, volumes)
    table.loc[:3, "M/F"] = ["female", "Male", "f", "m"]
    scores, _ = compare(table, volumes, "cdr<0.5", label="CDR")
    pd.testing.assert_frame_equal(scores, expected)


def test_a_scan_that_cannot_be_compared_gets_blanks():
    table, volumes = people(site=["A"] * 59 + ["B"])
    table.loc[1, "Age"], volumes.iloc[2] = np.nan, np.nan
    scores, said = compare(table, volumes, adjust="age,site")
    assert np.flatnonzero(scores["brain"].isna()).tolist() == [1, 2, 59]
    assert "2 scan(s) have no z-scores" in said


def test_missing_columns_and_extrapolation_are_told():
    table, volumes = people()
    table.loc[55, "Age"] = 30
    _, said = compare(table.drop(columns="M/F"), volumes)
    assert "No column is named like sex" in said
    assert "outside the controls' range" in said


def test_too_few_measured_controls_give_no_scores():
    table, volumes = people()
    volumes.iloc[:45] = np.nan
    assert compare(table, volumes) == (
        None,
        "Only 5 control(s) could be measured, and z-scores need 10.",
    )


@pytest.mark.parametrize(
    ("condition", "adjust", "message"),
    [
        ("group=CN", None, "no column 'group'.*--controls"),
        ("CDR=3", None, "after --controls 'CDR=3'"),
        ("CDR", None, "--controls 'CDR' is not understood"),
        ("Age>88", None, "need at least 10"),
        ("CDR=0", "height", "no column 'height'.*--adjust"),
    ],
)
def test_a_mistake_gets_its_remedy(condition, adjust, message):
    with pytest.raises(braincad.InputError, match=message):
        compare(*people(), condition, adjust)


def test_a_blank_is_never_a_control():
    images = [np.eye(4) * (number + 1) for number in range(14)]
    cohort = braincad.load_scans(pd.DataFrame({"image": images, "CDR": [0] * 12 + [1, np.nan]}))
    assert list(Controls.select(cohort, "CDR!=1", None).is_control) == [True] * 12 + [False] * 2
