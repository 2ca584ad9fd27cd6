"""Models that release 0.2.0 saved must open in every later version, and predict as they did.

The folder 0.2.0 holds the models, scans that they have not seen, and what the release gave for
those. All the scans, and those that the models were trained on, are simulated. Never regenerate
these files: they stand for the models that users have saved.

A model's name tells its stages. Together they hold every feature step, every classifier and every
kind of object that a file of format 1 can contain. Those that need a backbone were trained on the
tiny random one in 0.2.0/backbone, which is kept because a model accepts no other weights.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import braincad

RELEASE = Path(__file__).parent / "0.2.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def _tiny_backbone(monkeypatch):
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(RELEASE / "backbone"))


def open_model(name):
    if "dinov2" in name or name == "lesion-guided":
        pytest.importorskip("torch")
        pytest.importorskip("transformers")
    return braincad.load_model(RELEASE / f"{name}.braincad")


def test_every_model_has_expected_results():
    assert {path.stem for path in RELEASE.glob("*.braincad")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_model_predicts_as_it_did(name):
    expected = EXPECTED[name]
    found = open_model(name).predict(RELEASE / expected["scans"], jobs=1).predictions
    for label, probabilities in expected["probabilities"].items():
        assert list(found[f"p_{label}"]) == pytest.approx(probabilities, abs=expected["tolerance"])
    assert list(found["unfamiliar"]) == expected["unfamiliar"]
    assert set(found["method"]) == {expected["method"]}


def test_a_released_model_outlines_as_it_did():
    with np.load(RELEASE / "lesion-guided-masks.npz") as saved:
        expected = saved["masks"]
    model = open_model("lesion-guided")
    outlines = braincad.segment(RELEASE / "scans/slices.csv", model=model, jobs=1)
    for mask, before in zip(outlines.masks, expected, strict=True):
        assert mask.voxels.shape == before.shape
        # This asks for a Dice of 0.98, and for an empty mask to stay empty.
        assert (mask.voxels != before).sum() <= 0.02 * (mask.voxels.sum() + before.sum())


def test_a_released_model_keeps_its_score():
    assert open_model("hog-ttest-knn").score is not None
    assert open_model("atlas-auto").score is None


def test_a_released_model_that_was_trained_with_boxes_asks_for_them():
    with pytest.raises(braincad.InputError, match="boxes"):
        open_model("boxes-lgdf-ica-svm").predict(RELEASE / "scans/slices.csv", jobs=1)
