"""No side is named for a file that does not tell left from right."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from labelled_heads import AFFINE, in_place, painted_head
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.io.source import ScanSource
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.segmentation.anatomy import find_anatomy
from braincad.web import structures
from braincad.web.display import Display


@pytest.fixture(scope="module")
def analyze(tmp_path_factory):
    path = tmp_path_factory.mktemp("analyze") / "head.hdr"
    nibabel.AnalyzeImage(painted_head().voxels[0], AFFINE).to_filename(path)
    return path


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    """Spare the search. The template is symmetric, so it fits whichever way x points."""
    found = in_place(painted_head()).registration
    monkeypatch.setattr(PreprocessedScan, "registration", found)


def test_measure_gives_only_the_volumes_that_need_no_side(analyze, tmp_path):
    run = CliRunner().invoke(app, ["measure", str(analyze), "--out", str(tmp_path), "--jobs", "1"])
    assert "Left and right volumes are withheld for 1 scan" in run.stdout
    [row] = pd.read_csv(tmp_path / "volumes.csv").to_dict("records")
    assert row["quality"].startswith("unknown sides") and "--orientation" in row["quality"]
    blank = {name for name, value in row.items() if pd.isna(value)}
    assert blank == {"labels", *(name for name in row if name.startswith(("left_", "right_")))}
    assert not (tmp_path / "labels").exists()
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "sides unknown" in report and ">nan" not in report.replace("\n", "")

    declared = braincad.measure(braincad.load_scans(analyze, orientation="RAS"), jobs=1).volumes
    assert declared["quality"][0] == "ok" and declared["left_hippocampus"][0] > 1
    assert declared["brain"][0] == pytest.approx(row["brain"], rel=0.01)


def test_the_viewer_shows_each_pair_as_one(analyze):
    scan = ScanSource((analyze,)).read()
    anatomy, display = find_anatomy(scan), Display.of(scan)
    shown = {each["title"]: each for each in structures.describe(anatomy, display)["structures"]}
    both = anatomy.volumes["left_thalamus"] + anatomy.volumes["right_thalamus"]
    assert shown["thalamus"]["volume"] == pytest.approx(both) and len(shown) == 22
    assert structures.label_map(anatomy, display).values == [e["value"] for e in shown.values()]


def test_orientation_goes_to_the_identity_and_spares_a_real_affine(tmp_path):
    voxels = np.random.default_rng(0).random((8, 8, 8))
    for name, affine in (("bare.nii", np.eye(4)), ("real.nii", AFFINE)):
        nibabel.Nifti1Image(voxels, affine).to_filename(tmp_path / name)
    cohort = braincad.load_scans(tmp_path, orientation="LAS")
    assert [source.orientation for source in cohort["source"]] == ["LAS", None]
