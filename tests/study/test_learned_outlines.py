"""What the commands do around a method that outlines, shown with a very simple one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, changed, easy_cohort, evaluate, said
from PIL import Image
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.errors import InputError
from braincad.methods.method import Account, FittedMethod, Method, Output
from braincad.io.source import MaskSource


@dataclass(frozen=True, eq=False)
class Threshold(FittedMethod, kind="test-threshold"):
    level: float
    classes: int
    steps: tuple = ()

    def predict(self, scans):
        masks = [case.source.read().voxels[0] > self.level for case in scans.own_cases]
        called = [int(mask.sum() > 50) * (self.classes - 1) for mask in masks]
        return Output(np.eye(self.classes)[called], [np.packbits(mask) for mask in masks])

    def explain(self, view, label):
        return view.slices(16)[:, 0]

    def probe(self, view, saved):
        return {"level": np.array([self.level])}


class LearnThreshold(Method):
    name, outlines = "threshold", True

    def steps(self, frame):
        return ()

    def describe(self):
        return ["a threshold"]

    def fit(self, training):
        inside = []
        for case, mask in zip(training.scans.own_cases, training.masks, strict=True):
            scan = case.source.read()
            inside += scan.voxels[0][mask.read(scan).voxels].tolist()
        return Threshold(np.mean(inside) - 5, len(training.priors)), Account({})


@pytest.fixture
def cohort(tmp_path):
    lesion = np.zeros((64, 64), np.uint8)
    Image.fromarray(lesion).save(tmp_path / "none.png")
    lesion[22:34, 24:36] = 1
    Image.fromarray(lesion).save(tmp_path / "spot.png")
    Image.fromarray(1 - lesion).save(tmp_path / "wrong.png")
    table = easy_cohort(tmp_path, mask=["none.png", "spot.png"] * 6, fold=[1, 1, 2, 2] * 3)
    return braincad.load_cohort(table)


def test_evaluate_writes_and_scores_out_of_fold_outlines(cohort, tmp_path):
    result = evaluate(cohort, [LearnThreshold(), QUICK])
    page = result.save(tmp_path / "out").read_text("utf-8")
    table = pd.read_csv(tmp_path / "out/outlines.csv")
    assert list(table["image"]) == [entry.image for entry in cohort.entries]
    assert result.metrics["methods"][0]["outline_scores"]["Dice"] == table["dice"].mean() == 1
    assert np.count_nonzero(Image.open(tmp_path / "out" / table["mask"][2])) == 144
    assert "False outlines: 0 of 12" in page
    assert "lesion-guided" not in page
    assert "lesion-guided" in evaluate(cohort).report()


def test_a_test_scans_reference_mask_changes_its_dice_and_no_prediction(cohort, tmp_path):
    wrong = MaskSource((tmp_path / "wrong.png",))
    altered = changed(cohort, mask=lambda entry: wrong if entry.fold == "1" else entry.mask)
    results = [evaluate(each, LearnThreshold()) for each in (cohort, altered)]
    before, after = ([o for o in r.held_out[0].outlines if o.entry.fold == "1"] for r in results)
    assert [each.file for each in before] == [each.file for each in after]
    assert [each.dice for each in after] == [0] * 12
    assert (
        results[0]
        .predictions.query("fold == '1'")
        .equals(results[1].predictions.query("fold == '1'"))
    )


def test_predict_outlines_too(cohort, tmp_path):
    partly = changed(cohort, label=lambda entry: None if entry.patient == "p0" else entry.label)
    model = braincad.train(partly, LearnThreshold(), jobs=1)
    assert said(model, "2 scan(s) with no label")
    model.predict(tmp_path / "1-0.png", jobs=1).save(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/outlines.csv")["voxels"].tolist() == [144]


def test_a_model_from_masks_alone_segments_and_does_not_classify(cohort, tmp_path):
    model = braincad.train(changed(cohort, label=lambda entry: None), LearnThreshold(), jobs=1)
    model.save(tmp_path / "model")
    command = ["segment", tmp_path / "scans.csv", "--model", tmp_path / "model", "--jobs", 1]
    ran = CliRunner().invoke(app, [*map(str, command), "--out", str(tmp_path / "out")])
    assert "Mean Dice 1.000 over 12 scans" in ran.stdout
    with pytest.raises(InputError, match="segment --model"):
        model.predict(cohort)
    with pytest.raises(InputError, match="Leave out --box"):
        braincad.segment(cohort, model=model, box=(1, 1, 9, 9))
