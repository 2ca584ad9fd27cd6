"""Results are plain: they need neither the scans, nor the cache, nor a fitted method."""

import pickle
import pickletools
import shutil

import nibabel
import numpy as np
import pytest
from cohorts import QUICK, easy_cohort, evaluate
from heads import head

import braincad


def saved_files(result, folder):
    result.save(folder)
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def run_check(table):
    return braincad.check(table, jobs=1)


def run_evaluate(table):
    return evaluate(table, "pixels:size=16+swlda+knn", repeats=1, pictures=True)


def run_predict(table):
    volume = table.parent / "head.nii.gz"
    nibabel.Nifti1Image(head(0, slices=12).T, np.diag([2.0, 2, 6, 1])).to_filename(volume)
    table.write_text(table.read_text() + "head.nii.gz,healthy,p0\n")
    model = braincad.train(table, QUICK, jobs=1)
    return model.predict([table.parent / "1-0.png", volume], maps=True, jobs=1)


def run_segment(table):
    return braincad.segment(table.parent / "1-0.png", box=(20, 18, 40, 38), method="otsu", jobs=1)


@pytest.mark.parametrize(
    ("run", "files"),
    [
        (run_check, {"scans.csv"}),
        (run_evaluate, {"metrics.json", "figures/selection.svg"}),
        (run_predict, {"maps/1-0.jpg", "maps/head.nii.gz"}),
        (run_segment, {"masks/1-0.png"}),
    ],
)
def test_a_pickled_result_saves_the_same_files_once_its_scans_and_cache_are_gone(
    run, files, tmp_path, monkeypatch
):
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "cache"))
    result = run(easy_cohort(tmp_path / "data"))
    pickled = pickle.dumps(result)
    expected = saved_files(result, tmp_path / "one")
    assert files <= set(expected)
    assert b"data:image/jpeg" in expected["report.html"]
    names = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    assert not [name for name in names if name.startswith(("braincad.models", "sklearn"))]

    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert saved_files(pickle.loads(pickled), tmp_path / "two") == expected
    assert not (tmp_path / "cache").exists()


def test_leaving_out_the_pictures_changes_no_table(tmp_path):
    table = easy_cohort(tmp_path)
    model = braincad.train(table, QUICK, jobs=1)
    for run, name in (
        (lambda **options: evaluate(table, repeats=1, **options), "predictions"),
        (lambda **options: model.predict(table, jobs=1, **options), "predictions"),
        (lambda **options: braincad.segment(tmp_path / "1-0.png", **options), "table"),
    ):
        drawn, bare = run(pictures=True), run(pictures=False)
        assert getattr(bare, name).equals(getattr(drawn, name))
        assert "data:image/jpeg" in drawn.report()
        assert "data:image/jpeg" not in bare.report()
