from dataclasses import replace

import numpy as np
import pytest
from cohorts import QUICK, evaluate, write_cohort
from heads import head
from PIL import Image
from scan_files import volume
from spot_finder import spotted_cohort
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.cohort.label_meanings import match_classes
from braincad.models.model import Model
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.registration import Registration, RegistrationStatus
from braincad.report.answers import choice, unfamiliar_warning


@pytest.mark.parametrize("name", ["Healthy", "controls", "CN", "no_tumor", "normal"])
def test_a_class_named_healthy_is_recognised(name):
    assert "None of these" not in choice("It", [name, "ill"], False)


@pytest.mark.parametrize("name", ["glioma", "benign", "non-enhancing", "0", "negative", "no"])
def test_any_other_name_may_be_a_disease(name):
    assert "None of these is named healthy" in choice("It", [name, "ill"], False)


def test_labels_name_a_class_only_where_that_is_unambiguous():
    labels = ["Glioma_Tumor", "gliomas", "pituitary-tumour", "no_tumor", "glioblastoma"]
    assert match_classes(labels, ["glioma", "pituitary", "notumour"]) == {
        "Glioma_Tumor": "glioma",
        "gliomas": "glioma",
        "pituitary-tumour": "pituitary",
        "no_tumor": "notumour",
    }
    assert match_classes(["-1", "ER-", "1-2"], ["1", "ER", "12"]) == {}
    assert match_classes(["a_tumor", "A"], ["a", "a tumour"]) == {"A": "a"}


@pytest.mark.parametrize(("flagged", "count", "covers"), [(1, 2, 0), (3, 100, 0), (30, 100, 1)])
def test_the_warning_covers_the_batch_when_much_of_it_is_unfamiliar(flagged, count, covers):
    assert ("whole batch" in unfamiliar_warning(np.arange(count) < flagged)) == covers


def test_every_result_names_the_classes_and_unfamiliar_scans_lead_with_that(tmp_path):
    table = write_cohort(tmp_path / "old", ["glioma", "meningioma"] * 10, marked=range(1, 20, 2))
    result = evaluate(table, repeats=1)
    braincad.train(table, QUICK, jobs=1).save(file := tmp_path / "model.braincad")
    scans = [tmp_path / "old/0-0.png", tmp_path / "a.png", tmp_path / "b.png"]
    for seed, path in enumerate(scans[1:]):
        Image.fromarray(np.random.default_rng(seed).integers(256, size=(99, 99), dtype="u1")).save(
            path
        )
    prediction = braincad.load_model(file).predict(scans, jobs=1)
    arguments = ["predict", file, *scans, "--out", tmp_path / "out", "--jobs", 1]
    console = CliRunner().invoke(app, list(map(str, arguments))).stdout

    for text in (repr(result), result.report(), repr(prediction), prediction.report(), console):
        assert "chooses among glioma and meningioma. None of these is named healthy" in text
    for text in (repr(prediction), console):
        assert text.startswith("2 of 3 scans are unlike") and "whole batch" in text
        lines = [line.split(".png")[1].split()[0] for line in text.splitlines() if ".png" in line]
        assert lines == ["glioma", "unfamiliar", "unfamiliar"]
    captions = [each.lstrip() for each in prediction.report().split("<figcaption>")[1:]]
    assert captions[0].startswith('<span class="tag warning">unfamiliar')
    assert "batch in doubt" in captions[2]
    assert set(prediction.predictions["predicted"]) <= {"glioma", "meningioma"}


@pytest.mark.usefixtures("stand_in_tumours")
@pytest.mark.parametrize("spot", ["glioma", None])
def test_one_slice_gets_its_lesion_and_then_short_paragraphs(spot, tmp_path):
    scan = spotted_cohort(tmp_path, [("any", spot)], first_seed=100).with_name("100-0.png")
    arguments = ["predict", "tumours", scan, "--out", tmp_path / "out", "--jobs", 1]
    console = CliRunner().invoke(app, list(map(str, arguments))).stdout
    result, _, about = console.partition("What it can answer\n")
    assert ("144 pixels" if spot else "That does not rule out disease") in result
    assert "healthy" not in result
    assert "Side" not in result and "not known" not in result  # A picture has no side or region.
    answers, _, rest = about.partition("What it is for\n")
    assert "chooses among glioma and meningioma. None of these is named healthy" in answers
    assert rest.startswith("  It finds spots.") and "How well it does\n" in rest


def test_the_report_on_one_scan_leads_with_its_answer_unless_it_is_unfamiliar(
    stand_in_tumours, tmp_path, monkeypatch
):
    scan = spotted_cohort(tmp_path, [("any", "glioma")], first_seed=100).with_name("100-0.png")
    for flag, opening in ((False, "answer is glioma (90%)."), (True, "This scan is unlike")):
        monkeypatch.setattr(Model, "_unfamiliar", lambda *_, flag=flag: np.array([flag]))
        page = braincad.load_model(stand_in_tumours).predict(scan, jobs=1).report()
        assert opening in page.split("<strong>")[1].split("</strong>")[0]
        assert ("answer is glioma" in page) != flag
        assert "come first" not in page


@pytest.mark.parametrize("status", [RegistrationStatus.NO_MATCH, RegistrationStatus.TURNED])
def test_a_model_that_needs_no_registration_tells_only_of_a_turned_head(
    status, stand_in_tumours, monkeypatch, tmp_path
):
    spots = braincad.load_model(stand_in_tumours)
    failed = Registration(status, np.eye(4), coverage=1.0)
    monkeypatch.setattr(PreprocessedScan, "registration", failed)
    model = replace(spots, provenance=replace(spots.provenance, volumes=True))
    voxels = head(int(status), slices=8, side=64).T
    result = model.predict(volume(tmp_path / "head.nii", voxels), jobs=1)
    turned = ["1 volume(s) do not lie the way that their headers say. Pass --orientation."]
    assert [each.text for each in result.findings] == turned * (status is RegistrationStatus.TURNED)
    assert "Alignment" not in result.report()
