"""The rules that make a score honest, each shown on made-up scans."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from cohorts import (
    QUICK,
    balanced_accuracy,
    changed,
    easy_cohort,
    evaluate,
    predict,
    probabilities,
    said,
    write_cohort,
)
from PIL import Image
from stand_in_methods import NearestMean, Watched
from threadpoolctl import threadpool_limits

import braincad
from braincad.cohort.simulated import simulated_files
from braincad.errors import InputError
from braincad.evaluation.comparison import compare
from braincad.evaluation.preparation import prepare
from braincad.evaluation.protocol import Protocol
from braincad.io.scan import Box
from braincad.runtime.output import OutputFolder

MEMORISER = "pixels:size=32+none+knn:k=1"
NO_SCORES = ("scans.csv", "run.json")


def test_shuffled_labels_score_at_chance_unless_split_by_image(tmp_path):
    OutputFolder(tmp_path).write("test", simulated_files(patients=30, slices=10))
    labels = np.random.default_rng(0).permutation(["a", "b"] * 15).tolist()
    table = braincad.load_cohort(tmp_path / "scans.csv")
    table = changed(table, label=lambda entry: labels[int(entry.patient[-3:]) - 1])
    honest = evaluate(table, MEMORISER)
    assert balanced_accuracy(honest).low < 0.5 < balanced_accuracy(honest).high
    assert repr(honest).startswith("No evidence")

    inflated = evaluate(table, MEMORISER, split_by="image", pictures=True)
    assert balanced_accuracy(inflated).value > 0.9
    assert inflated.record.best.other_splits[0].per_scan == honest.record.best.per_scan
    inflated.save(tmp_path / "out")
    outputs = [path for path in (tmp_path / "out").rglob("[!.]*.*") if path.name not in NO_SCORES]
    assert len(outputs) >= 8
    assert all("not valid for new patients" in path.read_text("utf-8") for path in outputs)


def test_p_values_without_signal_are_spread_evenly(tmp_path):
    method, rng = NearestMean(), np.random.default_rng(0)
    cohort = braincad.load_cohort(easy_cohort(tmp_path, 30, slices=4))
    study = prepare(cohort, [method], skip_bad=False, seed=0, jobs=1)
    found = []
    for seed in range(100):
        labels = rng.permutation(["healthy", "ill"] * 15)[study.groups].tolist()
        null = replace(study, cohort=study.cohort.with_columns(label=labels), seed=seed)
        protocol = Protocol(folds=2, repeats=1, seed=seed)
        [result] = compare(null, protocol, [method], permutations=9, jobs=1).methods
        found.append(result.permutation_p)
    # With nine permutations, each tenth should be equally likely. Of 100 draws, the distribution
    # function strays by 0.136 only once in 20 times (Kolmogorov). A constant strays by 0.5 or more.
    levels = np.arange(1, 11) / 10
    shares = np.mean(np.array(found)[:, np.newaxis] <= levels + 1e-9, axis=0)
    assert shares == pytest.approx(levels, abs=0.136)


def test_real_signal_beats_every_permutation(tmp_path):
    result = evaluate(easy_cohort(tmp_path, 20), permutations=19)
    assert result.record.best.permutation_p == pytest.approx(0.05)


@pytest.mark.parametrize("method", ["dwt+pca+svm", "pixels:size=16+swlda+knn", "auto"])
def test_nothing_about_a_test_patient_reaches_the_model(tmp_path, method):
    table = easy_cohort(tmp_path, 18, fold=[1, 1, 2, 2, 3, 3] * 3)
    cohort = braincad.load_cohort(table)
    before = evaluate(cohort, method).predictions.query("fold == '1' and patient != 'p0'")
    Image.fromarray(np.asarray(Image.open(tmp_path / "0-0.png")).T // 2).save(tmp_path / "0-0.png")
    flip = {"healthy": "ill", "ill": "healthy"}
    cohort = changed(cohort, label=lambda e: flip[e.label] if e.fold == "1" else e.label)
    after = evaluate(cohort, method).predictions.loc[before.index]
    assert probabilities(after) == pytest.approx(probabilities(before), abs=1e-9)


@pytest.mark.usefixtures("own_cache")
def test_results_depend_on_neither_cores_nor_order_nor_names(simulated, tmp_path, monkeypatch):
    with threadpool_limits(2):  # Workers have one BLAS thread, and a user's own process has more.
        expected = evaluate(simulated, "dwt+pca+svm", repeats=1).predictions
    order = np.random.default_rng(0).permutation(len(simulated))
    shuffled = braincad.Cohort.from_entries("shuffled", [simulated.entries[at] for at in order])
    renamed = changed(shuffled, patient=lambda e: e.patient[::-1], image=lambda e: e.image[::-1])
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path))  # or the folds would be remembered
    found = braincad.evaluate(renamed, "dwt+pca+svm", repeats=1, pictures=False, jobs=2).predictions
    assert list(found["fold"]) == list(expected["fold"][order])
    assert (probabilities(found) == probabilities(expected)[order]).all()
    other = evaluate(simulated, "dwt+pca+svm", repeats=1, seed=1).predictions
    assert list(other["fold"]) != list(expected["fold"])


def test_a_copy_under_another_id_joins_both_patients_in_outer_and_inner_folds(tmp_path):
    table = easy_cohort(tmp_path)
    copy = Image.open(tmp_path / "0-0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    copy.resize((128, 128), Image.Resampling.BICUBIC).save(tmp_path / "2-0.png")
    seen = []
    result = evaluate(table, Watched(seen.append))
    assert said(result, "share images with other ids")
    assert (result.record.cohort.patients, result.record.cohort.fold_groups) == (12, 11)
    joined = result.predictions.query("patient in ('p0', 'p2')")
    assert (joined.groupby("repeat")["fold"].nunique() == 1).all()

    # A method is not told the scans' names, so they are recognised by their features.
    features = braincad.extract_features(table, "pixels:size=16", jobs=1)
    names = {
        row.tobytes(): name
        for name, row in zip(
            features["image"], features.filter(like="pixels_").to_numpy(), strict=True
        )
    }
    trained_on_both = 0
    for training in seen:
        files = [names[row.tobytes()] for row in training.features.values()]
        groups = dict(zip(files, training.groups, strict=True))
        assert groups.get("0-1.png") == groups.get("2-1.png")
        trained_on_both += "0-1.png" in groups
    assert trained_on_both == 4 / 5 * len(seen) > 0


def test_copies_with_conflicting_labels_are_left_out(tmp_path):
    table = easy_cohort(tmp_path)
    shutil.copy(tmp_path / "0-0.png", tmp_path / "1-0.png")
    result = evaluate(table)
    assert said(result, "conflicting labels")[0].items == ("0-0.png (healthy) = 1-0.png (ill)",)
    assert not {"0-0.png", "1-0.png"} & set(result.predictions["image"])


def test_missing_ids_are_estimated_and_called_so_everywhere(tmp_path):
    table = write_cohort(tmp_path, ["a", "b"] * 20, slices=4, patient=None)
    result = evaluate(table, MEMORISER, pictures=True)
    assert balanced_accuracy(result).low < 0.5
    [other] = result.record.best.other_splits
    assert other.split_by in ("merged", "estimated")
    assert balanced_accuracy(result).value <= other.per_scan.balanced_accuracy.value
    result.save(tmp_path / "out")
    for path in (tmp_path / "out").rglob("[!.]*.*"):
        assert "estimated" in path.read_text("utf-8") or path.name == "run.json", path


def test_a_fold_column_sets_the_folds_once_unless_new_ones_are_asked_for(tmp_path):
    table = easy_cohort(tmp_path, fold=list("xxyyzz") * 2)
    given = evaluate(table).predictions
    assert list(given["fold"]) == [fold for fold in "xxyyzz" * 2 for _ in range(2)]
    assert set(evaluate(table, folds=4).predictions["fold"]) == set("1234")
    assert set(evaluate(table, repeats=2).predictions["repeat"]) == {1, 2}


@pytest.mark.parametrize(
    ("fold", "message"),
    [
        (lambda entry: entry.image[-5], "one patient.*p0.*--folds 5"),
        (lambda entry: entry.label, "holds every patient of healthy"),
        (lambda entry: None if entry.patient == "p3" else entry.patient, "blank for 3-0"),
    ],
)
def test_a_faulty_fold_column_is_refused(tmp_path, fold, message):
    cohort = changed(braincad.load_cohort(easy_cohort(tmp_path)), fold=fold)
    with pytest.raises(InputError, match=message):
        evaluate(cohort)
    assert said(braincad.check(cohort, jobs=1), "--folds 5")[0].severity == "serious"


def test_a_class_of_two_patients_is_kept_and_the_headline_given_without_it(tmp_path):
    table = write_cohort(tmp_path, ["a", "b"] * 6 + ["rare"] * 2, marked=range(1, 12, 2))
    result = evaluate(table, "pixels:size=16+pca+svm")
    assert result.record.rare_classes == ["rare"]
    assert result.record.best.without_rare_classes.chance == 0.5
    assert result.record.best.without_rare_classes.accuracy.value > 0.9
    assert "Without the rare 'rare'" in repr(result)


def test_a_class_of_one_patient_is_refused_unless_split_by_image(tmp_path):
    table = write_cohort(tmp_path, ["a", "b"] * 4 + ["lone"], slices=3)
    with pytest.raises(InputError, match=r"'lone'.*--merge.*--where.*--split-by image"):
        evaluate(table)
    result = evaluate(table, split_by="image")
    assert not result.record.best.other_splits
    assert "too few patients" in repr(result)


def test_an_external_set_loses_its_overlap_counted_by_class(tmp_path):
    training = easy_cohort(tmp_path / "training")
    test = easy_cohort(tmp_path / "test", 8, first_seed=50, patient=["p0", *"abcdefg"])
    shutil.copy(tmp_path / "training/3-0.png", tmp_path / "test/51-0.png")
    shutil.copy(tmp_path / "training/4-0.png", tmp_path / "test/53-0.png")  # under another label
    result = evaluate(training, test=test)
    assert result.metrics["excluded_from_test"] == {"healthy": 2, "ill": 4}
    assert set(result.predictions["patient"]) == set("bdefg")
    # The very model that `train` makes, and the same predictors.
    alone = predict(braincad.train(training, QUICK, jobs=1), test)
    alone = alone.set_index("image").loc[result.predictions["image"]]
    assert probabilities(result.predictions) == pytest.approx(probabilities(alone), abs=1e-9)
    with pytest.raises(InputError, match="independent set"):
        evaluate(training, test=training)


def test_classes_weigh_equally_unless_a_prevalence_is_given(tmp_path):
    table = write_cohort(tmp_path, ["common"] * 24 + ["scarce"] * 6)
    assert evaluate(table).predictions["p_scarce"].mean() == pytest.approx(0.5, abs=0.1)
    weighed = evaluate(table, prevalence={"scarce": 0.1})
    assert weighed.predictions["p_scarce"].mean() < 0.25


def test_a_score_that_used_boxes_says_so_beside_what_they_achieve_alone(tmp_path):
    cohort = braincad.load_cohort(easy_cohort(tmp_path))
    boxes = {"ill": (20, 18, 40, 38), "healthy": (28, 30, 44, 44)}
    boxed = changed(cohort, box=lambda entry: Box.of(boxes[entry.label]))
    result = evaluate(boxed, "otsu-texture+pca+lssvm", repeats=1)
    assert "given the lesion's location" in repr(result)
    assert "The boxes alone reach 100.0%" in repr(result)
    assert "location" not in repr(evaluate(boxed, repeats=1))


def test_having_a_box_cannot_tell_the_class(tmp_path):
    # Nothing in the scans tells the classes apart, and only the ill have a box.
    plain = braincad.load_cohort(write_cohort(tmp_path, ["healthy", "ill"] * 10))
    box, method = Box.of((20, 18, 40, 38)), "otsu-texture+pca+lssvm"
    partly = changed(plain, box=lambda entry: box if entry.label == "ill" else None)
    result = evaluate(partly, method, repeats=1)
    [finding] = said(result, "no box is used")
    assert finding.items == plain.names(plain["label"] == "healthy")
    assert result.predictions.equals(evaluate(plain, method, repeats=1).predictions)
    assert not result.record.best.per_scan.above_chance
    assert "location" not in repr(result)
    assert not said(evaluate(partly, repeats=1), "no box is used")  # This method needs none.
