"""Data frames and images in memory, wherever a path can go."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from scan_files import AFFINE, PIXELS, VOXELS, column, covariates, read, reported, tree

from braincad.cohort.loading import cohort_rows, load_cohort, load_scans
from braincad.errors import InputError

PATHS = ["s/a.png", "s/b.png", "s/c.png"]


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, *PATHS, "sub-01/t1.nii.gz", "sub-02/t1.nii.gz"))


def frame(**columns):
    return pd.DataFrame({"image": PATHS, "label": ["x", "y", "y"]} | columns)


class CustomPath(os.PathLike):
    def __init__(self, name):
        self.name = name

    def __fspath__(self):
        return self.name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"labelled": False},
        {"label": "cdr", "merge": "ill=0.5,1"},
        {"where": ["age>60", "site!=B"]},
        {"patient": "site", "covariates": ["age", "seen"]},
        {"images": "s", "id": "name"},
    ],
)
def test_a_data_frame_reads_as_its_csv_file(options):
    data = frame(
        image=[Path(PATHS[0]), *PATHS[1:]],
        label=[1.0, np.nan, 2.0],
        patient=pd.array([2**60 + 1, 2**60 + 1, None], dtype="Int64"),
        name=list("abc"),
        cdr=pd.Categorical([0.0, 0.5, 1.0]),
        age=np.float32([61.1, 70, np.nan]),
        site=pd.Categorical(["A", None, "B"]),
        note=[" Left ", pd.NA, None],
        seen=pd.to_datetime(["2020-01-31", None, "2021-02-01"]),
        smoker=[True, False, True],
    ).set_axis([7, 7, 3])
    data.to_csv("t.csv")
    ours, saved = load_cohort(data, **options), load_cohort("t.csv", **options)
    assert ours.entries == saved.entries and ours.schema == saved.schema
    assert covariates(ours) == covariates(saved) and ours.findings == saved.findings


def test_whole_floats_are_read_without_their_point():
    cohort = load_cohort(frame(label=[1.0, "ill", 1], patient=[5.0, np.nan, 1e15]))
    assert column(cohort, "label") == ["1", "ill", "1"]
    assert column(cohort, "patient") == ["5", None, "1000000000000000"]


def test_headings_need_not_be_text_and_a_named_index_is_a_column():
    data = frame(patient=list("ppq")).rename(columns={"label": 0}).set_index("patient")
    data[2.5] = [1, 2, 3]
    cohort = load_cohort(data, label=0, covariates=[2.5])
    assert (cohort.schema.label, cohort.schema.patient) == ("0", "patient")
    assert cohort.schema.covariates == {"2.5": "continuous"}
    assert column(cohort, "patient") == list("ppq")
    assert load_cohort(frame().set_index("image", drop=False)).schema.covariates == {}


def test_image_and_mask_cells_may_be_in_memory():
    nifti = nibabel.Nifti1Image(VOXELS, AFFINE)
    data = frame(image=[PIXELS, nifti, PATHS[0]], mask=[PIXELS > 99, None, PIXELS > 9])
    data["embedding"] = [np.zeros(4)] * 3
    cohort = load_cohort(data, images=".")
    assert column(cohort, "image") == ["array-1", "image-1", PATHS[0]]
    scan = cohort.entries[0].source.read()
    assert np.array_equal(scan.voxels, read(Path(PATHS[0])).voxels)
    assert cohort.entries[0].mask.read(scan).count == (PIXELS > 99).sum()
    assert not cohort.schema.covariates and reported(cohort, "embedding holds arrays") == ()
    rows = cohort_rows(cohort, Path("out"))
    assert [row["image"] for row in rows] == ["array-1", "image-1", "../s/a.png"]
    assert [row["mask"] for row in rows] == ["mask-1", "", "mask-2"]
    assert column(load_cohort(data, where="label=y"), "image") == ["image-1", PATHS[0]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pd.DataFrame(), "is empty"),
        (frame().iloc[:0], "no rows"),
        (frame().rename(columns={"image": "path"}), "no column 'image'. Its columns are path"),
        (frame(Label=1), "same name: label, Label"),
        (frame(image=[PIXELS, None, PIXELS]).set_axis([4, 5, 6]), "row 5: the image is blank"),
        (frame(image=[PIXELS, [[1, 2]], PIXELS]), "row 1: the image is of type list"),
        (frame(image=[PIXELS, np.zeros(3), PIXELS]), r"row 1: array-2 .* shaped \(3,\)"),
        (frame(mask=[{}, None, None]), "row 0: the mask is of type dict"),
    ],
)
def test_unusable_data_frames_are_refused_with_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        load_cohort(data)


@pytest.mark.parametrize("container", [list, tuple, iter, pd.Series])
def test_files_and_images_keep_their_order(container):
    scan = read(Path(PATHS[0]))
    given = [PATHS[2], PIXELS, Path(PATHS[0]), PIXELS, scan, CustomPath(PATHS[1])]
    cohort = load_scans(container(given))
    names = [PATHS[2], "array-1", PATHS[0], "array-2", "scan-1", PATHS[1]]
    assert column(cohort, "image") == names and len(set(column(cohort, "source"))) == len(names)


def test_a_bare_array_is_one_scan_unless_it_holds_paths():
    assert len(load_scans(PIXELS)) == len(load_scans(VOXELS)) == 1
    assert column(load_scans(np.array(PATHS)), "image") == PATHS
    assert column(load_scans(frame()["image"].to_numpy()), "image") == PATHS


def test_data_frames_mix_with_other_inputs():
    cohort = load_scans([frame(image=[PIXELS] * 3), PIXELS, "sub-01"])
    assert len(set(column(cohort, "image"))) == 5
    assert column(cohort, "label") == [None, "x", "y", "y", None]


def test_nibabel_images_are_named_after_their_files_which_may_tell_the_patient():
    cohort = load_scans([nibabel.load(f"sub-0{number}/t1.nii.gz") for number in (1, 2)])
    assert column(cohort, "image") == ["t1.nii.gz", "t1.nii.gz (2)"]
    assert column(cohort, "patient") == ["sub-01", "sub-02"] and not cohort.findings


def test_a_path_is_never_taken_for_an_image_of_the_same_name():
    image = nibabel.load(tree(Path(), "t1.nii.gz") / "t1.nii.gz")
    both = load_scans(pd.DataFrame({"image": [image, "t1.nii.gz"]}))
    assert column(both, "image") == ["t1.nii.gz (2)", "t1.nii.gz"]
    apart = load_scans([pd.DataFrame({"image": [each]}) for each in (image, "t1.nii.gz")])
    assert [source.in_memory for source in column(apart, "source")] == [True, False]


def test_assumed_axes_are_reported_until_an_orientation_is_given():
    colour = np.dstack([PIXELS] * 3)
    images = [nibabel.Nifti1Image(VOXELS, AFFINE), nibabel.AnalyzeImage(VOXELS, None)]
    given = [PIXELS, VOXELS, colour, *images]
    cohort = load_scans(given)
    assert reported(cohort, "(RAS)") == ("array-2",) and reported(cohort, "(LAS)") == ("image-2",)
    assert {finding.severity for finding in cohort.findings} == {"warning"}
    oriented = load_scans(given, orientation="asl", spacing=(1, 1, 5))
    codes = [source.orientation for source in column(oriented, "source")]
    assert codes == [None, "ASL", None, None, "ASL"] and not oriented.findings


@pytest.mark.parametrize("load", [load_cohort, load_scans])
class TestArguments:
    def test_a_cohort_is_returned_unless_there_are_options(self, load):
        cohort = load_cohort(frame())
        assert load(cohort) is cohort is load(cohort, label=None, where=[])
        with pytest.raises(InputError, match="already loaded, so where cannot apply"):
            load(cohort, where="label=x")

    def test_any_path_like_is_taken(self, load):
        Path("t.csv").write_text("id,label\na,x\n")
        assert len(load(CustomPath("t.csv"), images=CustomPath("s"))) == 1

    @pytest.mark.parametrize(
        "value", [None, 3, 2.5, b"s", {"s": 1}, [], [None], [[1, 2], [3, 4]], np.zeros(3)]
    )
    def test_anything_else_is_told_what_is_accepted(self, load, value):
        with pytest.raises(InputError, match=r"Give .*path.*nibabel"):
            load(value)

    def test_an_unknown_keyword_is_named(self, load):
        with pytest.raises(TypeError, match=rf"{load.__name__}\(\) .* 'lable'"):
            load(frame(), lable=None)


def test_a_data_frame_is_left_as_it_was():
    data = frame(image=[PIXELS] * 3, embedding=[np.zeros(4)] * 3)
    load_cohort(data)
    assert all(cell is PIXELS for cell in data["image"]) and "embedding" in data


def test_the_levels_of_a_heading_are_joined():
    data = frame(age=[1, 2, 3])
    data.columns = pd.MultiIndex.from_tuples([("image", ""), ("label", ""), ("age", 2)])
    assert load_cohort(data).schema.covariates == {"age_2": "continuous"}
