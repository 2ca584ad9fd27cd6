"""Models and cohorts know their contrasts by name, and whether they are of slices or volumes."""

from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from cohorts import QUICK, easy_cohort, evaluate, predict, probabilities, said
from dicom_files import dicom_image, save_dicom
from heads import head
from scan_files import volume

import braincad
from braincad import InputError
from braincad.io.scan import Scan

PATIENTS = range(12)
TRAINING, NEW = PATIENTS[:8], PATIENTS[8:]


def contrasts_of(number):
    """Give one slice in several contrasts. Only FLAIR shows the lesion of every second patient."""
    t1 = head(number, side=64)[4].astype("f4")
    flair = np.sqrt(t1) * 10
    flair[22:34, 24:36] += 120 * (number % 2)
    return {"t1": t1, "t1ce": t1**1.1, "t2": (t1 > 15) * (255 - t1), "flair": flair}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Write each patient's contrasts, with FLAIR on a grid of its own, and copies with no names."""
    root = tmp_path_factory.mktemp("contrasts")
    for number in PATIENTS:
        for index, (name, pixels) in enumerate(contrasts_of(number).items()):
            step = 2 if name == "flair" else 1
            voxels, affine = pixels[::step, ::step].T[..., None], np.diag([-step, -step, 1, 1.0])
            volume(root / f"named/sub-{number:02}/sub-{number:02}_{name}.nii", voxels, affine)
            volume(root / f"unnamed/{number}-{'abcd'[index]}.nii", voxels, affine)
    return root


@pytest.fixture(scope="module")
def table(root):
    """Make a table whose cells list contrasts such as flair|t1. Single letters are unnamed ones."""

    def path(number, name):
        stem = f"sub-{number:02}"
        file = f"unnamed/{number}-{name}" if len(name) == 1 else f"named/{stem}/{stem}_{name}"
        return f"{root / file}.nii"

    def make(cells, patients=TRAINING):
        cells = [cells] * len(patients) if isinstance(cells, str) else cells
        pairs = zip(patients, cells, strict=True)
        images = ["|".join(path(n, name) for name in cell.split("|")) for n, cell in pairs]
        labels = [["healthy", "ill"][number % 2] for number in patients]
        return pd.DataFrame({"image": images, "label": labels, "patient": patients})

    return make


@pytest.fixture(scope="module")
def both(table, root):
    braincad.train(table("flair|t1"), QUICK, jobs=1).save(root / "both.braincad")
    return braincad.load_model(root / "both.braincad")


@pytest.fixture(scope="module")
def flair(table):
    return braincad.train(table("flair"), QUICK, jobs=1)


def scores(model, scans):
    return probabilities(predict(model, scans)).tolist()


def test_a_model_says_what_it_takes(both, flair, table):
    assert both.takes == "2D slices with the contrasts flair and t1"
    assert flair.takes == "2D slices with the contrast flair"
    assert braincad.train(table("d|a"), QUICK, jobs=1).takes == "2D slices with 2 contrasts"


@pytest.mark.parametrize("cell", ["t1|flair", "t2|t1|flair", "d|a"])
def test_the_order_of_named_contrasts_does_not_matter(both, table, cell):
    assert scores(both, table(cell, NEW)) == scores(both, table("flair|t1", NEW))


@pytest.mark.parametrize(("model", "cell"), [("both", "flair|t1"), ("flair", "flair")])
def test_a_model_takes_its_own_contrasts_from_a_folder(request, root, table, model, cell):
    model = request.getfixturevalue(model)
    expected = scores(model, table(cell, PATIENTS))
    assert scores(model, root / "named") == expected
    assert scores(model, braincad.load_scans(root / "named")) == expected
    assert scores(model, sorted(root.glob("named/*/*.nii"))) == expected


def test_a_contrast_that_some_patients_lack_is_still_found(flair, root, table, tmp_path):
    for file in [*root.glob("named/sub-0[01]/*_t1.nii"), root / "named/sub-01/sub-01_flair.nii"]:
        (tmp_path / file.name).write_bytes(file.read_bytes())
    result = flair.predict(tmp_path, pictures=False, jobs=1)
    assert probabilities(result.predictions).tolist() == scores(flair, table("flair", [1]))
    assert said(result, "left out for lack")[0].items == ("sub-00",)


def test_a_model_takes_its_own_dicom_series(flair, tmp_path):
    for number, (name, description) in enumerate({"t1": "AX T1", "flair": "AX T2 FLAIR"}.items()):
        tags = {"SeriesDescription": description, "SeriesInstanceUID": f"1.2.{number}"}
        data = dicom_image(contrasts_of(9)[name], PatientID="p9", **tags)
        save_dicom(data, tmp_path / f"{number}.dcm")
    assert scores(flair, tmp_path) == scores(flair, tmp_path / "1.dcm")
    with pytest.raises(InputError, match="named as t1"):
        predict(flair, tmp_path / "0.dcm")


def test_contrasts_within_one_file_or_in_memory_are_reordered(both, tmp_path):
    pixels = contrasts_of(9)
    stack = np.dstack([pixels[name] for name in ("t1", "t2", "flair")])
    expected = scores(both, Scan.from_picture(stack[..., [2, 0]]))
    named = replace(Scan.from_picture(stack), contrast_names=("T1w", "T2w", "FLAIR"))
    assert scores(both, named) == expected
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb")
    cell = f"{tmp_path / 'a.tif'}?contrasts=t1,t2,flair"
    assert scores(both, pd.DataFrame({"image": [cell]})) == expected


def test_the_viewer_gets_the_same_result_in_any_order(both, table):
    one, other = (both.load_scans(table(cell, [9])) for cell in ("flair|t1", "t1|flair"))
    assert one.entries[0].source == other.entries[0].source
    swapped = braincad.load_scans(table("t1|flair", [9])).entries[0].source
    assert both.examine(swapped).probabilities == both.examine(one.entries[0].source).probabilities


def test_a_box_is_not_carried_to_another_grid(table):
    boxed = table(["t1|flair"] + ["flair|t1"] * 7).assign(x0=24, y0=22, x1=30, y1=30)
    with pytest.raises(InputError, match="box on the grid of t1"):
        braincad.train(boxed, QUICK, jobs=1)


def test_other_named_contrasts_are_bad_scans(both, flair, table, root):
    with pytest.raises(InputError, match=r"named as t1 and t2, but the model takes flair and t1"):
        predict(both, table("t1|t2", NEW))
    with pytest.raises(InputError, match="named as t1, but"):
        predict(flair, nibabel.load(root / "named/sub-09/sub-09_t1.nii"))
    mixed = table(["flair", "t1", "d", "t2"], NEW)
    with pytest.raises(InputError, match=r"(?s)2 of 4 scans.*\?contrasts=flair.*--skip-bad"):
        predict(flair, mixed)
    kept = flair.predict(mixed, skip_bad=True, pictures=False, jobs=1).predictions
    assert probabilities(kept).tolist() == scores(flair, table("flair", [8, 10]))


def test_post_contrast_t1_is_not_t1_unless_declared(table):
    model, enhanced = braincad.train(table("t1"), QUICK, jobs=1), table("t1ce", NEW)
    with pytest.raises(InputError, match="named as t1ce, but the model takes t1"):
        predict(model, enhanced)
    assert len(predict(model, enhanced.assign(image=enhanced["image"] + "?contrasts=t1"))) == 4


def test_an_assumed_order_is_said(both, flair, table):
    assert said(both.predict(table("d|a", NEW), pictures=False, jobs=1), "assumed to be flair|t1")
    assert not said(both.predict(table("t1|flair", NEW), pictures=False, jobs=1), "assumed")
    assert not said(flair.predict(table("d", NEW), pictures=False, jobs=1), "assumed")


@pytest.mark.parametrize("name", ["t1/scan.nii", "sub-1_ses-t1_FLAIR.nii", "p1_t1_flair.nii"])
def test_a_folder_or_a_time_point_is_no_contrast(flair, root, table, tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes((root / "unnamed/9-d.nii").read_bytes())
    assert scores(flair, path) == scores(flair, table("flair", [9]))


@pytest.mark.parametrize("cells", [["t1", "t2"] * 4, ["t1"] * 5 + ["a"] * 3])
def test_mixed_or_few_names_are_not_remembered(table, cells):
    model = braincad.train(table(cells), QUICK, jobs=1)
    assert model.contrasts == ()
    assert len(predict(model, table("flair", NEW))) == 4


def test_t1_and_t2_beside_t0_are_time_points(flair, root, tmp_path):
    paths = [tmp_path / f"p9_t{visit}.nii" for visit in range(3)]
    for path in paths:
        path.write_bytes((root / "unnamed/9-d.nii").read_bytes())
    assert len(predict(flair, pd.DataFrame({"image": paths}))) == 3


def test_one_unnamed_contrast_is_told_from_the_named_ones(both, table):
    expected = scores(both, table("flair|t1", NEW))
    assert scores(both, table("t1|d", NEW)) == expected
    model = braincad.train(table("d|t1"), QUICK, jobs=1)
    assert scores(model, table("t1|d", NEW)) == scores(model, table("t1|flair", NEW)) == expected


def test_a_dicom_series_whose_description_tells_nothing_is_taken(flair, tmp_path):
    save_dicom(dicom_image(contrasts_of(9)["flair"], SeriesDescription="HEAD"), tmp_path / "a.dcm")
    assert len(predict(flair, tmp_path)) == 1


def test_a_cohort_is_put_in_its_commonest_order(both, table):
    cells = ["t1|flair"] * 3 + ["flair|t1"] * 5
    model = braincad.train(table(cells), QUICK, jobs=1)
    assert scores(model, table("flair|t1", NEW)) == scores(both, table("flair|t1", NEW))
    with pytest.raises(InputError, match="1 of 8 scans"):
        braincad.train(table(["flair|t2", *cells[1:]]), QUICK, jobs=1)


def test_an_order_that_ties_does_not_depend_on_the_rows(table):
    tied = table(["t1|flair"] * 4 + ["flair|t1"] * 4)
    one, other = (braincad.check(rows, jobs=1).cohort for rows in (tied, tied[::-1]))
    assert one.schema.contrasts == other.schema.contrasts == ("flair", "t1")


def test_a_test_set_is_read_as_the_training_set_even_if_it_is_larger(table):
    training, patients = table("flair|t1", PATIENTS[:4]), PATIENTS[4:]
    same, swapped = (
        probabilities(evaluate(training, test=table(cell, patients)).predictions).tolist()
        for cell in ("flair|t1", "t2|t1|flair")
    )
    assert same == swapped
    with pytest.raises(InputError, match="named as t1, but the training scans have flair"):
        evaluate(table("flair"), test=table("t1", NEW))


@pytest.mark.parametrize("skip_bad", [False, True])
def test_a_test_set_that_is_wholly_of_another_contrast_is_not_skipped(table, skip_bad):
    with pytest.raises(InputError, match="named as t1"):
        evaluate(table("flair"), test=table("t1", NEW), skip_bad=skip_bad)


def test_check_lists_test_scans_of_another_contrast(table):
    test = table(["flair", "flair", "t1", "t1"], NEW)
    [finding] = said(braincad.check(table("flair"), test=test, jobs=1), "Left out 2")
    assert "named as t1" in finding.items[0]


def test_mixed_contrasts_are_reported_and_tried_as_a_shortcut(table):
    result = braincad.check(table(["t1", "t2"] * 6, PATIENTS), jobs=1)
    assert list(result.cohort["contrast"]) == ["t1", "t2"] * 6
    assert said(result, "names show different contrasts")
    assert said(result, "The contrast alone reaches")


def test_scan_features_reorder_and_refuse(table):
    features = braincad.ScanFeatures("pixels:size=8").fit(table("flair|t1")["image"])
    rows = [features.transform(table(cell, NEW)["image"]) for cell in ("flair|t1", "t1|flair")]
    assert np.array_equal(*rows)
    with pytest.raises(InputError, match="named as t1 and t2"):
        features.transform(table("t1|t2", NEW)["image"])


def test_slices_and_volumes_do_not_stand_in_for_each_other(tmp_path):
    slices = easy_cohort(tmp_path)
    model, stack = braincad.train(slices, QUICK, jobs=1), head(20, side=32).T
    with pytest.raises(InputError, match="is a volume, but the model takes only 2D slices"):
        predict(model, stack)
    kept = model.predict([stack, tmp_path / "0-0.png"], skip_bad=True, pictures=False, jobs=1)
    assert scores(model, tmp_path / "0-0.png") == probabilities(kept.predictions).tolist()
    with pytest.raises(InputError, match="is a volume, but the training scans have only 2D"):
        evaluate(slices, test=pd.DataFrame({"image": [stack], "label": ["ill"]}))
    of_volumes = replace(model, provenance=replace(model.provenance, pictures=False, volumes=True))
    with pytest.raises(InputError, match="is a 2D slice, but the model takes only volumes"):
        predict(of_volumes, tmp_path / "0-0.png")


def test_a_model_of_format_1_knows_its_kind_but_no_names(table):
    model = braincad.load_model(Path(__file__).parents[1] / "models/format-1-svm.braincad")
    assert model.takes == "2D slices with one contrast"
    assert len(predict(model, table(["t1", "flair"], [8, 9]))) == 2
    with pytest.raises(InputError, match="is a volume"):
        predict(model, head(20, side=32).T)
