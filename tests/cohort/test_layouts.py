import os
import sys
import tempfile
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scan_files import (
    PIXELS,
    VOXELS,
    assert_loads_back,
    column,
    covariates,
    figshare_mat,
    picture,
    reported,
    table,
    tree,
    volume,
)

from braincad.cohort.layouts import catalogue
from braincad.cohort.loading import load_cohort, load_scans
from braincad.errors import InputError, ScanError
from braincad.io.scan import Box


def patients_by_image(root, *names):
    cohort = load_cohort(tree(root, *names))
    patients = {entry.image: entry.patient for entry in cohort.entries}
    return [patients[name] for name in names]


def mask_names(cohort):
    return [mask and mask.files[0].name for mask in column(cohort, "mask")]


def test_class_folders_without_clutter(tmp_path):
    clutter = [".DS_Store", "no/Thumbs.db", "no/._1.png", "__MACOSX/no/1.png", "README.md"]
    root = tree(tmp_path / "d", "no/10.png", "no/2.JPG", "yes/1.png", "yes/1_mask.png", *clutter)
    (root / "yes/loop").symlink_to(root)
    cohort = load_cohort(root)
    assert column(cohort, "image") == ["no/2.JPG", "no/10.png", "yes/1.png"]
    assert column(cohort, "label") == ["no", "no", "yes"]
    assert column(cohort, "patient") == [None] * 3
    assert mask_names(cohort) == [None, None, "1_mask.png"]
    assert_loads_back(cohort, tmp_path / "out")


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, and names that are not UTF-8")
def test_odd_directory_entries(tmp_path):
    tree(tmp_path, "no/1.png", "yes/1.png", f"yes/{'t1_' * 80}!/1.png")
    os.mkfifo(tmp_path / "no/pipe.dcm")
    (tmp_path / "no/loop").symlink_to("loop")
    (tmp_path / "no/gone.mhd").symlink_to("nowhere")
    (tmp_path / "no/cut.hdr.gz").write_bytes(b"\x1f\x8b\x08" + b"junk" * 99)
    cohort = load_cohort(tmp_path)
    assert column(cohort, "image")[:4] == ["no/1.png", "no/cut.hdr.gz", "no/gone.mhd", "yes/1.png"]
    for source in column(cohort, "source")[1:3]:
        with pytest.raises(ScanError):
            source.read()
    with pytest.raises(InputError, match=r"caf.*not UTF-8"):
        load_cohort(tree(tmp_path, os.fsdecode(b"no/caf\xe9.png")))


def test_endless_trees_are_refused(tmp_path):
    with pytest.raises(InputError, match="over 100 deep"):
        load_scans([tree(tmp_path / "deep", "a/" * 101 + "1.png")])
    root = tree(tmp_path / "linked", *(f"{name}/1.png" for name in "abcdefg"))
    for one, other in permutations(list(root.iterdir()), 2):
        (one / other.name).symlink_to(other)
    with pytest.raises(InputError, match="over and over"):
        load_scans([root])


def test_two_slices_of_one_number_are_both_kept(tmp_path):
    cohort = load_scans([tree(tmp_path, *(f"TCGA_a/TCGA_a_{n}.tif" for n in ("1", "01", "2")))])
    assert len(cohort) == 3 and reported(cohort, "missing or repeated")


def test_a_wildcard_stacks_by_either_end_of_the_names(tmp_path):
    tree(tmp_path, *(f"{n}_{who}.png" for n in (1, 2, 10) for who in "ab"))
    cohort = load_scans([table(tmp_path / "t.csv", "image", "*_b.png", "1_*")])
    stacks = [[file.stem for file in source.files] for source in column(cohort, "source")]
    assert stacks == [["1_b", "2_b", "10_b"], ["1_a", "1_b"]]


def test_training_and_testing_are_pooled(tmp_path):
    names = ["Testing/Glioma/al/1.png", "Training/glioma/al/2.png", "Training/none/bo/1.png"]
    cohort = load_cohort(tree(tmp_path / "d/archive", *names).parent)
    assert column(cohort, "split") == ["test", "train", "train"]
    assert column(cohort, "label") == ["glioma", "glioma", "none"]
    assert column(cohort, "patient") == ["al", "al", "bo"]
    assert reported(cohort, "one patient's") == ("al", "bo")
    assert_loads_back(cohort, tmp_path / "out")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["axial/no/1.png", "axial/yes/1.png", "coronal/no/1.png"], ["no", "yes", "no"]),
        (["0/1/a.png", "0/2/a.png", "1/0/a.png", "2/a.png"], ["0", "0", "1", "2"]),
        (["control/1.png", "MSA/1.png", "PD/1.png"], ["control", "MSA", "PD"]),
        (["T1/a.png", "T2/a.png"], ["T1", "T2"]),
        (["all/no/1.png", "all/yes/1.png", "no/1.png", "yes/1.png"], ["no", "yes", "no", "yes"]),
    ],
)
def test_which_folders_are_classes(tmp_path, names, labels):
    assert column(load_cohort(tree(tmp_path, *names)), "label") == labels


@pytest.mark.parametrize(
    "names",
    [
        ("a/patient01/1.png", "b/patient01/1.png"),
        ("a/Alice/1.png", "b/alice/1.png"),
        ("a/axial/al/1.png", "a/coronal/al/1.png"),
        ("a/al_axiale/1.png", "a/al_T2/1.png"),
        ("a/al/visit1/1.png", "a/al/2020-01-01/1.png"),
        ("a/leeds/p1/1.png", "a/york/P1/1.png"),
        ("a/OAS1_0061_MR1/1.png", "b/OAS1_0061_MR2/1.png"),
        ("a/OAS1_0028_MR1_mpr-1_100.jpg", "a/OAS1_0028_MR1_mpr-2_101.jpg"),
        ("a/patient7_slice1.png", "a/Patient7_slice2.png"),
    ],
)
def test_one_person_is_never_split(tmp_path, names):
    first, second, other = patients_by_image(tmp_path, *names, "c/p99/1.png")
    assert first == second and first not in (None, other)


def test_folders_of_views_or_batches_are_no_patients(tmp_path):
    names = [
        "a/axial/1.png",
        "a/Coronal/1.png",
        "b/b/1.png",
        "b/batch_2/1.png",
        "b/T1_images/1.png",
    ]
    assert patients_by_image(tmp_path, *names) == [None] * 5


def test_patient_folders_are_no_classes(tmp_path):
    tree(tmp_path, "patient01/1.png", "patient01/2.png", "patient02/1.png")
    with pytest.raises(InputError, match=r"no class folders.*--images"):
        load_cohort(tmp_path)
    for cohort in (load_cohort(tmp_path, labelled=False), load_scans([tmp_path])):
        assert cohort.classes == []
        assert column(cohort, "patient") == ["patient01", "patient01", "patient02"]


def test_a_table_without_patients_takes_them_from_its_paths(tmp_path):
    names = ["case1/a/p1/1.png", "case1/b/p1/2.png", "case1/b/sub-7_x.png", "case1/b/3.png"]
    path = table(tree(tmp_path, *names) / "t.csv", "image,label", *(f"{n},x" for n in names))
    assert column(load_cohort(path), "patient") == ["p1", "p1", "sub-7", None]


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("images/a.png", "masks/a_mask.png"),
        ("imagesTr/a.nii", "labelsTr/a.nii"),
        ("image_7.png", "mask_7.png"),
        ("volume-1.nii", "segmentation-1.nii"),
        ("a_flair.nii.gz", "a_mask.nii.gz"),
        ("p1_mprage.nii", "p1_seg.nii"),
        ("a/scan.nii", "a/seg.nii"),
    ],
)
def test_masks_are_paired(tmp_path, scan, mask):
    cohort = load_scans([tree(tmp_path, scan, mask, "z/other.png", "z/more.png")])
    assert column(cohort, "mask")[0].files == (tmp_path / mask,)
    assert column(cohort, "mask")[1:] == [None, None]


def test_a_mask_never_goes_to_another_scan(tmp_path):
    cohort = load_scans([tree(tmp_path, "a/1.png", "a/10_mask.png", "b/1.nii", "b/10_mask.nii")])
    assert mask_names(cohort) == [None, None]
    assert reported(cohort, "named like masks") == ("a/10_mask.png", "b/10_mask.nii")


def test_bids(tmp_path):
    sessions = ["sub-01/ses-1", "sub-01/ses-2", "sub-02"]
    root = tree(
        tmp_path / "d",
        *(f"{s}/anat/{s.replace('/', '_')}_{c}.nii.gz" for s in sessions for c in ("T1w", "FLAIR")),
        "sub-02/anat/sub-02_acq-fast_T2w.nii.gz",
        "sub-02/anat/sub-02_angio.nii.gz",
        "sub-02/anat/sub-02_T1w.json",
        "sub-02/func/sub-02_task-rest_bold.nii.gz",
        "derivatives/x/sub-02/anat/sub-02_T1w.nii.gz",
    )
    table(root / "participants.tsv", "participant_id\tdx\tage", "sub-01\tAD\t70", "sub-02\tCN\tn/a")
    cohort = load_cohort(root, label="dx")
    assert column(cohort, "patient") == ["sub-01", "sub-01", "sub-02"]
    assert column(cohort, "label") == ["AD", "AD", "CN"]
    assert covariates(cohort) == [{"age": 70}, {"age": 70}, {"age": None}]
    assert cohort.entries[2].image.count("|") == 1 and cohort.schema.series == "t1|flair"
    assert cohort.entries[0].source.read().voxels.shape == (2, *VOXELS.shape)
    assert_loads_back(cohort, tmp_path / "out")
    only_t2 = load_cohort(root, label="dx", series="T2w")
    assert column(only_t2, "image") == ["sub-02/anat/sub-02_acq-fast_T2w.nii.gz"]
    assert reported(only_t2, "lack of") == ("sub-01",)
    with pytest.raises(InputError, match="participant_id, dx, age"):
        load_cohort(root)


@pytest.mark.parametrize(
    ("cases", "parts", "patients"),
    [
        (["BraTS19_CBICA_AAB_1", "BraTS19_2013_0_1"], "_t1 _t1ce _t2 _flair _seg", 2),
        (["BraTS-GLI-00008-000", "BraTS-GLI-00008-001"], "-t1n -t1c -t2w -t2f -seg", 1),
    ],
)
def test_brats(tmp_path, cases, parts, patients):
    for grade, case in zip(("HGG", "LGG"), cases, strict=True):
        for value, part in enumerate(parts.split(), 1):
            volume(tmp_path / "d" / grade / case / f"{case}{part}.nii.gz", VOXELS % 5 * value)
    cohort = load_cohort(tmp_path / "d", mask_labels=[5, 20])
    assert column(cohort, "label") == ["HGG", "LGG"]
    assert len(set(column(cohort, "patient")) - {None}) == patients
    scan = cohort.entries[0].source.read()
    assert scan.voxels.max(axis=(1, 2, 3)).tolist() == [4, 8, 12, 16]
    assert np.array_equal(cohort.entries[0].mask.read(scan).voxels, np.isin(VOXELS % 5, (1, 4)))
    assert_loads_back(cohort, tmp_path / "out")


def test_case_folder_with_a_brain_mask(tmp_path):
    names = ["Flair_z.nii.gz", "T1c_z.nii.gz", "OTMultiClass.nii.gz", "brainmask.nii.gz"]
    cohort = load_scans([tree(tmp_path, *names)])
    assert column(cohort, "image") == ["T1c_z.nii.gz|Flair_z.nii.gz"]
    assert mask_names(cohort) == ["OTMultiClass.nii.gz"]


def test_a_tcga_patient_with_only_flair_has_three_contrasts_like_the_others(tmp_path):
    root, grey = tmp_path / "d", np.dstack([PIXELS] * 3)
    cases = {"TCGA_CS_0001_1": grey, "TCGA_CS_0002_1": np.dstack([PIXELS // 2, PIXELS, PIXELS])}
    for case, pixels in cases.items():
        for n in (1, 2):
            picture(root / case / f"{case}_{n}.tif", pixels)
    stacks = table(tmp_path / "stacks.csv", "image", *(f"d/{c}/{c}_*.tif" for c in cases))
    slices = table(tmp_path / "slices.csv", "image", *(f"d/{c}/{c}_1.tif" for c in cases))
    for data in (root, stacks, slices):
        assert [len(source.read().voxels) for source in load_scans(data)["source"]] == [3, 3]


def test_a_stack_of_grey_slices_saved_as_rgb_has_one_contrast(tmp_path):
    for n in (1, 2):
        picture(tmp_path / f"a_{n}.tif", np.dstack([PIXELS] * 3))
    [source] = load_scans(table(tmp_path / "scans.csv", "image", "a_*.tif"))["source"]
    assert source.read().voxels.shape == (1, *PIXELS.T.shape, 2)


def test_tcga_slices_are_stacked_in_numeric_order(tmp_path):
    case, root = "TCGA_CS_4941_19960909", tmp_path / "d"
    for n in range(1, 12):
        picture(root / case / f"{case}_{n}.tif", np.dstack([PIXELS, PIXELS * 0 + n, PIXELS // 2]))
        picture(root / case / f"{case}_{n}_mask.tif", (PIXELS > 99) * np.uint8(n == 10))
    table(root / "data.csv", "Patient,grade", "TCGA_CS_4941,2")
    cohort = load_cohort(root, label="grade")
    (entry,) = cohort.entries
    scan = entry.source.read()
    assert (entry.patient, entry.label, entry.source.stem) == ("TCGA_CS_4941", "2", case)
    assert scan.voxels[1, 0, 0].tolist() == list(range(1, 12))
    assert np.flatnonzero(entry.mask.read(scan).voxels.any(axis=(0, 1))).tolist() == [9]
    assert_loads_back(cohort, tmp_path / "out")
    (root / case / f"{case}_5.tif").unlink()
    with_gap = load_cohort(root, label="grade")
    assert len(with_gap) == 10 and reported(with_gap, "slices are missing")


def test_figshare_mat_files(tmp_path):
    for name, label, patient in [("1", 1, "100360"), ("2", 2, "MR04"), ("3", 3, "MR04B")]:
        figshare_mat(tmp_path / f"d/part{name}/{name}.mat", label, patient)
    cohort = load_cohort(tree(tmp_path / "d", "cvind.mat"))
    assert column(cohort, "label") == ["meningioma", "glioma", "pituitary"]
    assert column(cohort, "patient") == ["100360", "MR04", "MR04"]
    assert mask_names(cohort) == ["1.mat", "2.mat", "3.mat"]
    assert_loads_back(cohort, tmp_path / "out")


def test_a_listed_adapter_combines_with_the_others(tmp_path, monkeypatch):
    def label_by_initial(rows, root, findings):
        return [replace(row, label=row.stem[0]) for row in rows]

    monkeypatch.setattr(catalogue, "LAYOUTS", (label_by_initial, *catalogue.LAYOUTS))
    cohort = load_cohort(tree(tmp_path, "a1.png", "a1_mask.png", "b1.png"))
    assert column(cohort, "label") == ["a", "b"] and mask_names(cohort) == ["a1_mask.png", None]


def test_analyze_is_reported_until_its_orientation_is_set(tmp_path):
    root = tree(tmp_path / "d", "b/1.nii")
    (root / "a").mkdir()
    nibabel.AnalyzeImage(VOXELS, None).to_filename(root / "a/1.img")
    nibabel.Nifti1Pair(VOXELS, np.diag([2, 2, 2, 1])).to_filename(root / "a/2.img")
    assert reported(load_cohort(root), "--orientation") == ("a/1.hdr",)
    cohort = load_cohort(root, orientation="asl")
    assert [source.orientation for source in column(cohort, "source")] == ["ASL", None, None]
    assert not cohort.findings
    assert_loads_back(cohort, tmp_path / "out")


def test_scans_from_files_folders_and_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "b.png", "a.png", "a_mask.png", "x/1.png", "y/1.png", "t.png"))
    table(tmp_path / "t.csv", "image,x0,y0,x1,y1,age", "t.png,1,1,5,5,60")
    cohort = load_scans(["b.png", "a.png", "a_mask.png", "x", "y", "t.csv"])
    assert column(cohort, "image") == ["b.png", "a.png", "x/1.png", "y/1.png", "t.png"]
    assert mask_names(cohort) == [None, "a_mask.png", None, None, None]
    assert column(cohort, "box")[-1] == Box(1, 1, 5, 5)
    assert covariates(cohort) == [{}] * 5
    assert column(load_scans(["a_mask.png"]), "image") == ["a_mask.png"]
    with pytest.raises(InputError, match=r"c\.png does not exist"):
        load_scans(["c.png"])


FOLDERS = st.sampled_from(
    [
        "a",
        "B",
        "b",
        "train",
        "Test",
        "masks",
        "images",
        "p1",
        "sub-1",
        "anat",
        "axial",
        "0",
        "TCGA_a",
        " é ",
        "x.png",
    ]
)
STEMS = st.sampled_from(
    ["1", "1_mask", "mask", "a_t1", "a_flair", "a_seg", "sub-1_T1w", "TCGA_a_1", "TCGA_a_2", "-x"]
)
SUFFIXES = st.sampled_from(
    [".png", ".png", ".nii", ".nii.gz", ".hdr", ".img", ".mat", ".dcm", ".mhd", ".csv", ".xlsx"]
)
FILES = st.builds(lambda f, s, e: Path(*f, s + e), st.lists(FOLDERS, max_size=3), STEMS, SUFFIXES)


@settings(derandomize=True, deadline=None, database=None, max_examples=250)
@given(files=st.lists(FILES, max_size=8), labelled=st.booleans())
def test_any_tree_gives_a_cohort_that_loads_back_or_an_input_error(files, labelled):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, "d")
        root.mkdir()
        for file in files:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text("id,label\n1,x\np1,y\n")
        try:
            cohort = load_cohort(root, labelled=labelled)
        except InputError:
            return
        assert len(set(column(cohort, "image"))) == len(cohort) > 0
        assert not labelled or None not in column(cohort, "label")
        assert_loads_back(cohort, Path(name, "out"))
