"""What the commands do around a method that segments, shown with a very simple one."""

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
from braincad.io.scan import Mask
from braincad.io.source import MaskSource
from braincad.models import serialisation
from braincad.models.method import Fit, FittedMethod, Method, Output
from braincad.models.tasks import LabelTask
from braincad.stats.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False)
class Threshold(FittedMethod):
    level: float
    classes: int
    extractor = None

    def predict(self, features):
        scans = [source.read() for source in features.sources]
        masks = tuple(Mask.of(scan.voxels[0] > self.level, scan.grid) for scan in scans)
        called = [int(mask.count > 50) * (self.classes - 1) for mask in masks]
        return Output(np.eye(self.classes)[called], masks)

    def explain(self, scan, output):
        return scan.slices(16)[:, 0]

    def probe(self, scan, saved):
        return {"level": np.array([self.level])}


class LearnThreshold(Method):
    name, extractor, segments = "threshold", None, True

    def describe(self):
        return ["a threshold"]

    def _fit(self, training):
        inside = []
        for source, mask in zip(training.features.sources, training.masks, strict=True):
            scan = source.read()
            inside += scan.voxels[0][mask.read(scan).voxels].tolist()
        classes = training.task.n_outputs if isinstance(training.task, LabelTask) else 1
        return Fit(Threshold(float(np.mean(inside)) - 5, classes), Diagnostics({}))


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
    result = evaluate(cohort, [LearnThreshold(), QUICK], pictures=True)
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
    in_fold = np.flatnonzero(cohort["fold"] == "1")
    before, after = ([result.measured_masks[at] for at in in_fold] for result in results)
    for one, other in zip(before, after, strict=True):
        assert np.array_equal(one.mask.voxels, other.mask.voxels)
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
    assert pd.read_csv(tmp_path / "out/lesions.csv")["size"].tolist() == [144]


def test_a_model_from_masks_alone_segments_and_does_not_classify(cohort, tmp_path, monkeypatch):
    monkeypatch.setitem(serialisation.KINDS, "test", serialisation.Kind(Threshold, "level classes"))
    monkeypatch.setitem(serialisation._KIND_NAMES, Threshold, "test")
    model = braincad.train(changed(cohort, label=lambda entry: None), LearnThreshold(), jobs=1)
    model.save(tmp_path / "model")
    command = ["segment", tmp_path / "scans.csv", "--model", tmp_path / "model", "--jobs", 1]
    ran = CliRunner().invoke(app, [*map(str, command), "--out", str(tmp_path / "out")])
    assert "Mean Dice 1.000 over 12 scans" in ran.stdout
    with pytest.raises(InputError, match="segment --model"):
        model.predict(cohort)
    with pytest.raises(InputError, match="Leave out --box"):
        braincad.segment(cohort, model=model, box=(1, 1, 9, 9))
