"""Shortcuts cast doubt whatever a column is called, and however it is coded."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cohorts import balanced_accuracy, easy_cohort, evaluate, said
from heads import head
from scipy.ndimage import gaussian_filter

import braincad
from braincad.errors import InputError
from braincad.evaluation.preparation import prepare
from braincad.evaluation.protocol import Protocol
from braincad.evaluation.shortcuts import score_shortcuts
from braincad.preprocessing.registration import RegistrationStatus

Y, X = np.mgrid[-1:1:64j, -1:1:64j]


def frame(images, ill, **columns):
    labels, patients = np.where(ill, "ill", "healthy"), [f"p{n}" for n in range(len(ill))]
    return pd.DataFrame({"image": images, "label": labels, "patient": patients, **columns})


def doubts(result):
    scores = result.record.best.per_scan
    return [each.name for each in result.record.baselines if each.casts_doubt(scores)]


def sites(n_sites, each, code):
    """Only the make of scanner shows in the pixels, and nine in ten at a site share a label."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(n_sites), each)
    make = (rng.permutation(n_sites) % 2 == 1)[site]
    images = [
        head(n, side=64)[4] * (1 + 0.2 * np.sin(9 * (X if m else Y))) for n, m in enumerate(make)
    ]
    return frame(images, make ^ (rng.random(len(site)) < 0.1), origin=[code(n) for n in site])


@pytest.mark.parametrize(
    ("n_sites", "each", "code"),
    [(10, 20, lambda n: n + 1), (40, 5, lambda n: 1001 + n / 4), (40, 5, lambda n: f"S{n}")],
)
def test_a_site_casts_doubt_and_is_regressed_out_however_it_is_coded(n_sites, each, code):
    table = sites(n_sites, each, code)
    fooled = evaluate(table, repeats=1)
    assert balanced_accuracy(fooled).value > 0.8
    assert "origin" in doubts(fooled)
    assert balanced_accuracy(evaluate(table, repeats=1, regress="origin")).value < 0.6


def test_sites_too_small_to_reach_every_training_side_leave_no_score():
    result = evaluate(sites(150, 2, lambda n: n), folds=2, repeats=1, regress="origin")
    assert not result.record.best.per_scan.ranks_above_chance


def test_categories_that_patients_do_not_share_cannot_be_regressed_out():
    with pytest.raises(InputError, match=r"20 patients share their 'origin' with no other.*Join"):
        evaluate(sites(20, 1, lambda n: f"S{n}"), regress="origin")


def test_a_column_that_restates_the_label_is_excused_only_by_a_hint(tmp_path):
    grades = [0, 1, 0, 2] * 5
    excused = {"CDR": grades, "dx_bl": grades, "kind": ["Healthy", "mild", "Healthy", "bad"] * 5}
    suspect = {"cohort": grades, "group": grades, "x": list("AB") * 10, "diagnosis site": grades}
    result = evaluate(easy_cohort(tmp_path, 20, **excused, **suspect), repeats=1)
    assert len(said(result, "restates the label")) == len(excused)
    assert [name for name in doubts(result) if name in excused | suspect] == list(suspect)
    assert "--covariates" in said(result, "'group' alone")[0].text
    assert not {each.covariate for each in result.record.best.subgroups} & set(excused)


def test_a_measure_of_the_disease_is_scored_but_casts_no_doubt(tmp_path):
    values = [20 + n / 10 if n % 2 else 28 + n / 10 for n in range(24)]
    result = evaluate(easy_cohort(tmp_path, 24, MMSE=values, weight=values), repeats=1)
    assert said(result, "'MMSE' alone")[0].severity == "note"
    assert "weight" in doubts(result)
    assert "MMSE" not in doubts(result)


def test_a_gap_in_range_is_pointed_out_under_any_name(tmp_path):
    ages = [30 + 2 * n if n % 2 == 0 else 60 + n for n in range(24)]
    assert said(braincad.check(easy_cohort(tmp_path, 24, Alter=ages), jobs=1), '"Alter>=61"')


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("contrast", lambda p: p**1.2, "have paler fluid or bone"),
        ("shading", lambda p: p * (1 + 0.3 * X), "are darker on the image's right"),
        ("sharpness", lambda p: gaussian_filter(p, 0.6), "are sharper"),
        ("noise", lambda p: p + np.random.default_rng(0).normal(0, 5, p.shape), "are less noisy"),
        (None, lambda p: p, None),
    ],
)
def test_a_class_that_was_scanned_differently_is_described(name, change, words):
    ill = np.arange(60) % 2 == 1
    brains = [head(n, side=64)[4].astype(float) for n in range(60)]
    for pixels in brains:
        pixels[26:38, 28:36] = 20  # A ventricle.
    inside = np.hypot(X / 0.7, Y / 0.85) < 0.75
    images = [inside * (change(p) if own else p) for p, own in zip(brains, ill, strict=True)]
    result = evaluate(frame(images, ill), repeats=1)
    if name:
        assert name in doubts(result)
        assert f"Scans of 'healthy' {words}" in said(result, f"{name.capitalize()} alone")[0].text
    else:
        assert not doubts(result)


@pytest.mark.parametrize(
    ("name", "column", "usual", "odd", "words"),
    [
        (
            "Failed registration",
            "registration",
            RegistrationStatus.ALIGNED,
            RegistrationStatus.NO_MATCH,
            "fail to register less often",
        ),
        ("Brain coverage", "brain_coverage", 1.0, 0.6, "hold more of the brain"),
    ],
)
def test_registration_is_tried_as_a_shortcut(tmp_path, name, column, usual, odd, words):
    study = prepare(braincad.load_cohort(easy_cohort(tmp_path, 24)), skip_bad=False, seed=0, jobs=1)
    values = np.where(study.cohort["label"] == "ill", odd, usual)
    study = replace(study, cohort=study.cohort.with_columns(**{column: values}))
    _, findings = score_shortcuts(study, Protocol(repeats=1).plan(study))
    [finding] = [each for each in findings if each.text.startswith(name)]
    assert finding.severity == "serious"
    assert f"Scans of 'healthy' {words} than those of 'ill'" in finding.text
