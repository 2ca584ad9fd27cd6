"""What models say of a scan, and its structures, in Chromium."""

import re
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from simulated_volumes import whole_head
from spot_finder import spotted_cohort
from viewer_page import (
    colours,
    drop,
    expect_pixels,
    go,
    press,
    saved_picture,
    wait_for_scan,
)
from viewer_scans import lesion_picture

from braincad import load_cohort, train
from braincad.cohort.loading import cohort_rows
from braincad.io.scan import Mask
from braincad.io.source import ScanSource
from braincad.models.evidence import _COLOUR_AGAINST, _COLOUR_FOR
from braincad.models.model import Examination, Model
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.runtime.output import csv_text
from braincad.segmentation.anatomy import find_anatomy


@pytest.fixture
def examined(visit, model, tmp_path, monkeypatch):
    """Opens a picture, of which a model says what the test wants."""
    lesion = lesion_picture(path := tmp_path / "head.png")
    grid = ScanSource((path,)).read().grid
    mask = Mask.of(lesion.T[..., np.newaxis], grid)
    usual = Examination({"a": 0.9, "b": 0.1}, "a", False, np.zeros(grid.shape), mask)

    def open_page(model=model, **fields):
        monkeypatch.setattr(Model, "examine", lambda *_, **__: usual._replace(**fields))
        page = visit(path, model=model)
        expect(page.locator("#predicted")).not_to_be_empty()
        return page, lesion

    return open_page


def test_a_models_finding_map_and_outline(visit, model, simulated, tmp_path, monkeypatch):
    entry = next(entry for entry in simulated.entries if entry.label == "tumour")
    path, truth = entry.source.files[0], entry.mask.read(entry.source.read())
    (row,) = model.predict(path, jobs=1).predictions.to_dict("records")
    examine = Model.examine  # This model draws no mask, so the reference stands in for one.
    monkeypatch.setattr(Model, "examine", lambda *given: examine(*given)._replace(mask=truth))
    page = visit(model=model)
    page.set_input_files("#files", path)
    expect(page.locator("#predicted")).to_have_text(row["predicted"])
    shown = re.search(r"(\d+)%", page.locator("#probabilities .chosen").inner_text())[1]
    assert int(shown) == pytest.approx(100 * row[f"p_{row['predicted']}"], abs=1)
    expect(page.locator("#unfamiliar")).to_be_hidden()

    page.get_by_label("Model's outline").uncheck()
    assert np.ptp(colours(page), axis=1).max() > 50
    page.get_by_label("Evidence map").uncheck()
    assert np.ptp(colours(page), axis=1).max() == 0
    page.get_by_role("button", name="Edit it").click()
    expect_pixels(page, truth.voxels.sum())
    page.get_by_role("button", name="Undo").click()

    noise = np.random.default_rng(0).integers(0, 255, (144, 144), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    expect(page.get_by_text("outlines no lesion")).to_be_hidden()
    truth = Mask.of(np.zeros(truth.grid.shape, bool), truth.grid)
    page.set_input_files("#files", tmp_path / "noise.png")
    expect(page.get_by_text("outlines no lesion")).to_be_visible()
    expect(page.locator("#unfamiliar")).to_be_visible()
    expect(page.locator("#predicted")).to_have_text("Unfamiliar scan")
    expect(page.locator("#probabilities .chosen")).to_have_count(0)
    expect(page.locator("#choice")).to_contain_text("chooses among atrophy, healthy and tumour")
    expect(page.locator("#offer")).to_be_hidden()


def test_without_a_model_it_offers_tumours_and_switches_to_it(
    visit, stand_in_tumours, tmp_path, monkeypatch
):
    monkeypatch.setattr(Model, "_unfamiliar", lambda self, cohort: np.zeros(len(cohort), bool))
    page = visit(spotted_cohort(tmp_path, [("glioma", "glioma", None)], first_seed=100))
    wait_for_scan(page)
    expect(page.locator("#finding")).to_be_hidden()
    page.get_by_role("button", name="Use the model tumours").click()
    expect(page.locator("#predicted")).to_have_text("glioma")
    expect(page.locator("#offer")).to_be_hidden()
    expect(page.locator("#choice")).to_contain_text("None of these is named healthy")
    go(page, "n", 2)
    expect(page.locator("#predicted")).to_have_text("no lesion found")
    expect(page.locator("#no-lesion")).to_be_visible()
    expect(page.locator("#probabilities li")).to_have_count(0)
    expect(page.locator("#map-row")).to_be_hidden()


def test_saving_with_the_models_outline_showing_asks_and_saves_that_outline(examined, tmp_path):
    page, lesion = examined()
    page.get_by_role("button", name="Save as having no lesion").click()
    expect(page.get_by_role("dialog")).to_contain_text("Save the model's outline?")
    press(page, "Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert not (tmp_path / "out").exists()
    press(page, "Control+s")
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "Enter")
    np.testing.assert_array_equal(saved_picture(page, tmp_path / "out/masks/head_mask.png"), lesion)
    expect(page.locator("#scans .status")).to_have_text("✓ saved")


def test_a_tie_is_no_finding(examined):
    page, _ = examined(probabilities={"a": 0.462, "b": 0.458, "c": 0.08})
    expect(page.locator("#predicted")).to_have_text("Too close to call: a or b")
    expect(page.locator("#predicted")).to_have_css("font-weight", "400")
    expect(page.locator("#probabilities .chosen")).to_have_count(0)


def test_evidence_has_the_colours_of_the_reports(examined):
    evidence = np.zeros((90, 100, 1))
    evidence[:10, :10], evidence[-10:, :10] = 1, -1
    page, _ = examined(map=evidence, mask=None)
    for colour in (_COLOUR_FOR, _COLOUR_AGAINST):  # The corners of the picture are nearly black.
        assert np.abs(colours(page) - 0.6 * colour).max(axis=1).min() < 4


def test_structures_are_shown_with_their_volumes_or_withheld_with_a_reason(visit, tmp_path):
    scan, _ = whole_head(spacing=(2, 2, 2))
    nibabel.save(nibabel.Nifti1Image(scan.voxels[0], scan.affine), path := tmp_path / "head.nii")
    lesion_picture(tmp_path / "slice.png")
    volumes = find_anatomy(Preprocessor().read(ScanSource((path,)))).volumes
    page = visit(path, tmp_path / "slice.png")
    wait_for_scan(page)
    press(page, "s")
    total = page.get_by_role("row", name="intracranial").locator("td")
    expect(total).to_have_text(f"{volumes['intracranial']:,.1f} mL")
    sides = page.get_by_role("row", name="putamen").locator("td")
    expect(sides).to_have_text([f"{volumes[f'{side}_putamen']:.1f}" for side in ("left", "right")])
    assert np.ptp(colours(page), axis=1).max() > 40

    columns = {}
    for side in ("left", "right"):
        page.get_by_title(f"Go to the {side} putamen").click()
        expect(page.locator("#value")).to_contain_text(f"{side} putamen · Value")
        columns[side] = int(page.get_by_label("Sagittal slice").input_value())
    assert columns["left"] > columns["right"] + 15  # The patient's left is on the screen's right.
    go(page, "n", 2)
    expect(page.locator("#unmeasured")).to_contain_text("Not measured: a slice")
    expect(page.locator("#volumes")).to_be_hidden()


@pytest.fixture(scope="module")
def study(simulated, tmp_path_factory):
    """A table of two classes, with a score that follows the class, and a blank first weight."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    rows = [row for row in cohort_rows(simulated, folder) if row["label"] in simulated.classes[-2:]]
    numbers = {row["patient"]: rng.normal(70, 5, 2).round(1) for row in rows}
    for row in rows:
        score, row["weight"] = numbers[row["patient"]]
        row["score"] = round(score + 30 * (row["label"] == "tumour"), 1)
    rows[0]["weight"] = ""
    (folder / "scans.csv").write_text(csv_text(rows))
    return folder / "scans.csv"


def shown_numbers(page, selector):
    return [float(each) for each in re.findall(r"\d+\.?\d*", page.inner_text(selector))]


def test_a_regression_shows_its_number_interval_and_map(visit, study):
    model = train(load_cohort(study, label="score"), "dwt+pca+lssvm", jobs=1)
    row = model.predict(study, pictures=False, jobs=1).predictions.iloc[0]
    page = visit(study, model=model)
    expect(page.locator("#predicted")).to_contain_text("score")
    assert shown_numbers(page, "#predicted") == pytest.approx([row["predicted"]], rel=0.01)
    expected = [90, row["lower"], row["upper"], float(row["label"])]
    assert shown_numbers(page, "#remarks") == pytest.approx(expected, rel=0.01)
    expect(page.locator(".legend")).to_have_text("lowerhigher")
    page.locator("#show-outline").uncheck()
    assert np.ptp(colours(page), axis=1).max() > 50


def test_a_stored_threshold_decides_and_is_shown(examined, study):
    model = train(study, "dwt+pca+svm", positive="tumour", sensitivity=0.9, jobs=1)
    model = replace(model, provenance=replace(model.provenance, threshold=0.25))
    page, _ = examined(model, probabilities={"other": 0.51, "tumour": 0.49}, predicted="tumour")
    expect(page.locator("#predicted")).to_have_text("tumour")
    expect(page.locator("#probabilities .chosen")).to_contain_text("tumour")
    expect(page.locator("#remarks")).to_contain_text("calls tumour from a probability of 25")


def test_clinical_columns_come_from_the_table_or_are_asked_for(visit, study):
    model = train(study, "dwt+pca+svm", clinical=["weight"], jobs=1)
    cohort = load_cohort(study)
    row = model.predict(cohort, pictures=False, jobs=1).predictions.iloc[1]
    page = visit(study, model=model)
    expect(page.locator("#finding-warnings")).to_contain_text("'weight' is blank")
    go(page, "n", 2)
    expect(page.locator("#remarks")).to_contain_text(f"weight {cohort.covariates['weight'][1]:g}")
    chosen = 100 * row[f"p_{row['predicted']}"]
    assert shown_numbers(page, "#probabilities .chosen") == pytest.approx([chosen], abs=1)
    drop(page, cohort.entries[2].source.files[0])
    expect(page.locator("#unexamined")).to_contain_text("needs weight beside each scan")
    expect(page.locator("#predicted")).to_be_hidden()
