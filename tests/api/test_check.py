import shutil

import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, easy_cohort, evaluate, said, write_cohort
from heads import head
from PIL import Image

import braincad
from braincad.errors import InputError


def check(data):
    return braincad.check(data, jobs=1)


def class_folders(root, save, patients=40):
    """A slice for each patient, the healthy ones written by `save`. No brain tells its label."""
    for number in range(patients):
        path = root / ("healthy", "ill")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = head(number)[4]
        save(pixels, path) if number % 2 == 0 else Image.fromarray(pixels).save(path)
    return root


def test_a_clean_cohort_passes(tmp_path):
    result = check(write_cohort(tmp_path, ["a", "b"] * 10))
    assert not result.findings
    assert result.report().count("<img") == 24


def test_every_bad_file_is_listed_at_once_and_can_be_skipped(tmp_path):
    table = easy_cohort(tmp_path)
    (tmp_path / "0-0.png").write_bytes(b"")
    (tmp_path / "1-0.png").write_bytes((tmp_path / "1-0.png").read_bytes()[:300])
    Image.new("L", (64, 64), 7).save(tmp_path / "2-0.png")
    (tmp_path / "3-0.png").unlink()
    with pytest.raises(
        InputError, match=r"(?s)4 of 24.*0-0.*1-0.*2-0.*3-0.png does not.*--skip-bad"
    ):
        evaluate(table)
    for result in (evaluate(table, skip_bad=True), check(table)):
        assert len(said(result, "Left out 4")[0].items) == 4
        assert result.record.cohort.scans == 20


def test_a_table_with_most_files_missing_is_refused_as_it_is_read(tmp_path):
    moved = shutil.copy(easy_cohort(tmp_path / "data"), tmp_path)
    with pytest.raises(InputError, match=r"not found \(24 of 24\).*row 2.*relative to"):
        braincad.load_cohort(moved)


def test_results_inside_the_data_folder_are_never_read_as_data(tmp_path):
    for number in (0, 1):
        Image.fromarray(head(number)[4]).save(scan := tmp_path / f"{number}.png")
        braincad.segment(scan, box=(30, 30, 60, 60)).save(tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out/masks").iterdir()) == ["0.png", "1.png"]
    entries = braincad.load_scans([tmp_path]).entries
    assert [(entry.image, entry.mask) for entry in entries] == [("0.png", None), ("1.png", None)]


def test_a_mask_that_does_not_fit_is_reported(tmp_path):
    table = easy_cohort(tmp_path, slices=1, mask=["small.png"] + [""] * 11)
    Image.new("L", (5, 5)).save(tmp_path / "small.png")
    assert "small.png" in said(check(table), "1 mask(s)")[0].items[0]


@pytest.mark.parametrize(
    ("shortcut", "save"),
    [
        ("Image shape", lambda pixels, path: Image.fromarray(np.pad(pixels, 9)).save(path)),
        ("File type", lambda pixels, path: Image.fromarray(pixels).save(path.with_suffix(".bmp"))),
        ("The background", lambda pixels, path: Image.fromarray(pixels * (pixels > 9)).save(path)),
    ],
)
def test_a_shortcut_is_found_class_by_class(tmp_path, shortcut, save):
    [finding] = said(check(class_folders(tmp_path, save)), f"{shortcut} alone")
    assert finding.severity == "serious"
    assert "'healthy' (AUC" in finding.text


def test_padding_one_class_does_not_help_the_model(tmp_path):
    folder = class_folders(
        tmp_path, lambda pixels, path: Image.fromarray(np.pad(pixels, 30)).save(path)
    )
    assert not evaluate(folder, "dwt+pca+svm", repeats=2).record.best.per_scan.above_chance


def test_younger_controls_are_pointed_out(tmp_path):
    ages = [30 + 2 * n if n % 2 == 0 else 60 + n for n in range(24)]
    [finding] = said(check(easy_cohort(tmp_path, 24, Age=ages)), "younger")
    assert "'healthy' includes 8 people" in finding.text
    assert '--where "Age>=61"' in finding.text


def test_a_published_split_that_leaks_is_counted(tmp_path):
    class_folders(
        tmp_path / "Training", lambda pixels, path: Image.fromarray(pixels).save(path), 20
    )
    for name in ("healthy/0.png", "ill/1.png", "ill/3.png"):
        (tmp_path / "Testing" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "Training" / name, tmp_path / "Testing" / name)
    for result in (check(tmp_path), evaluate(tmp_path, repeats=1)):
        assert said(result, "3 of 3 test scans (healthy 1, ill 2)")
        assert said(result, "braincad pools them")


def test_the_written_table_gives_the_same_result_and_takes_corrections(tmp_path):
    table = easy_cohort(tmp_path / "data", 20, slices=3, patient=None)
    check(table).save(tmp_path / "out")
    written = tmp_path / "out/scans.csv"
    rows = pd.read_csv(written)
    assert set(rows["patient_source"]) == {"estimated"}
    direct, again = (evaluate(each).predictions.drop(columns="image") for each in (table, written))
    assert direct.equals(again)

    rows.assign(patient=np.arange(60) // 6, patient_source="given").to_csv(written, index=False)
    cohort = evaluate(written).record.cohort
    assert (cohort.patients, cohort.patients_estimated) == (10, False)
    with pytest.raises(InputError, match="edited"):
        check(table).save(tmp_path / "out")


def test_training_runs_the_same_checks_and_the_model_remembers_shortcuts(tmp_path):
    model = braincad.train(easy_cohort(tmp_path, 20, site=["A", "B"] * 10), QUICK, jobs=1)
    assert said(model, "'site' alone")[0].severity == "serious"
    assert "'site'" in repr(model)


def inferred(result):
    return {each.subject: each.value for each in result.inferred}


def test_unlabelled_scans_are_checked_too(tmp_path):
    for number in range(3):
        Image.fromarray(head(number)[4]).save(tmp_path / f"{number}.png")
    shutil.copy(tmp_path / "0.png", tmp_path / "copy.png")
    (tmp_path / "cut.png").write_bytes(b"")
    for data in (tmp_path, sorted(tmp_path.glob("*.png"))):
        result = check(data)
        assert said(result, "are copies") and said(result, "No scan has a label")
        assert inferred(result)["Label"] == "none"
        assert inferred(result)["Left out"].startswith("1 file")
        assert result.report().count("<img") == 4
    result.save(tmp_path / "out")
    assert len(check(tmp_path / "out/scans.csv").cohort) == 4
    for single in (tmp_path / "0.png", head(0)[4]):
        assert len(check(single).cohort) == 1


def test_a_partly_labelled_table_is_scored_on_its_labelled_scans(tmp_path):
    table = easy_cohort(tmp_path, 22, slices=1, site=["A", "B"] * 11)
    rows = pd.read_csv(table)
    rows.loc[:1, "label"] = None
    rows.to_csv(table, index=False)
    result = check(table)
    assert len(said(result, "2 of 22 scans have no label")[0].items) == 2
    assert said(result, "'site' alone") and len(result.cohort) == 22
    assert result.record.cohort.classes["no label"].scans == 2
    assert "no label" not in result.cohort.classes and "no label" in result.report()


def test_a_table_without_labels_offers_its_columns(tmp_path):
    table = easy_cohort(tmp_path)
    table.write_text(table.read_text().replace("label", "diagnosis"))
    assert said(check(table), "--label, from: diagnosis")[0].severity == "warning"


def test_a_folders_only_table_gives_labels_or_the_reason_why_not(tmp_path):
    table = easy_cohort(tmp_path).rename(tmp_path / "people.csv")
    assert check(tmp_path).cohort.classes == ["healthy", "ill"]
    table.write_text("name,age\nal,7\n")
    assert said(check(tmp_path), "people.csv gives no labels")


def test_what_was_inferred_stands_beside_its_option(tmp_path):
    table = easy_cohort(tmp_path, age=list(range(12)), site=[1, 2, 3] * 4)
    result = check(braincad.load_cohort(table, categorical="site"))
    assert inferred(result)["Continuous covariates"] == "age"
    assert inferred(result)["Categorical covariates"] == "site (declared)"
    assert {"Label", "Patient", "Contrasts", "Preprocessing"} < set(inferred(result))
    assert all(each.override in result.report() for each in result.inferred)
