"""Layouts that have a specification: BIDS, nnU-Net, the Decathlon, COCO, YOLO and one-hot."""

import json

import numpy as np
import pytest
from scan_files import (
    PIXELS,
    VOXELS,
    assert_loads_back,
    column,
    covariates,
    reported,
    table,
    tree,
    volume,
)

from braincad.cohort.loading import load_cohort, load_scans
from braincad.errors import InputError
from braincad.io.scan import Box

LESION = (VOXELS > 950).astype(np.uint8)
HEIGHT, WIDTH = PIXELS.shape


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("names", "scans", "has_mask"),
    [
        ("T1w T1w_label-lesion_roi desc-brain_mask", ["T1w"], True),
        ("T1w label-L_desc-T1lesion_mask label-GM_probseg", ["T1w"], True),
        ("ses-T1_T1w ses-T1_FLAIR", ["ses-T1_T1w|ses-T1_FLAIR"], False),
        ("part-mag_T1w part-phase_T1w", ["part-mag_T1w"], False),
        ("desc-preproc_T1w space-MNI_desc-preproc_T1w space-T1w_dseg", ["desc-preproc_T1w"], False),
        ("UNIT1 inv-1_MP2RAGE inv-2_MP2RAGE T1map", ["UNIT1"], False),
        ("T1w ce-gad_T1w angio", ["T1w|ce-gad_T1w"], False),
        ("acq-T2like_FLAIR acq-mprage_T1w", ["acq-mprage_T1w|acq-T2like_FLAIR"], False),
        ("run-1_T1w run-2_T1w T2w lesion", ["run-1_T1w|T2w", "run-2_T1w|T2w"], True),
        ("T1w rec-norm_T1w mod-T1w_defacemask", ["T1w"], False),
    ],
)
def test_in_bids_the_suffix_and_entities_say_what_a_file_is(tmp_path, names, scans, has_mask):
    tree(tmp_path / "d", *(f"sub-1/anat/sub-1_{name}.nii" for name in names.split()))
    cohort = load_scans(tree(tmp_path / "d", "sub-1/mrs/sub-1_svs.nii"))
    found = ["|".join(file.stem[6:] for file in source.files) for source in cohort["source"]]
    assert found == scans and cohort.schema.layout == "BIDS"
    assert cohort.has("mask").tolist() == [has_mask] * len(scans)
    assert reported(cohort, "BIDS folders") == ("sub-1/mrs",)
    assert_loads_back(cohort, tmp_path / "out")


def test_bids_sessions_have_their_own_labels(tmp_path):
    sessions = ["sub-1/ses-a", "sub-1/ses-b", "sub-1/ses-c", "sub-2/ses-a", "sub-3"]
    raw = tree(tmp_path / "rawdata", *(f"{s}/anat/{s.replace('/', '_')}_T1w.nii" for s in sessions))
    tree(tmp_path, "derivatives/x/sub-1/ses-a/anat/sub-1_ses-a_desc-preproc_T1w.nii")
    table(raw / "participants.tsv", "participant_id\tdx", "sub-1\tMCI", "sub-2\tCN", "sub-3\tAD")
    table(raw / "sub-1/sub-1_sessions.tsv", "session_id\tdx\tage", "ses-a\tCN\t70", "ses-b\tAD\t72")
    sheet = raw / "participants.tsv"
    for cohort in (
        load_cohort(tmp_path, label="dx"),
        load_scans(raw, label="dx"),
        load_cohort(sheet, images=raw, label="dx"),
    ):
        assert column(cohort, "label") == ["CN", "AD", "MCI", "CN", "AD"]
        assert column(cohort, "patient") == ["sub-1"] * 3 + ["sub-2", "sub-3"]
        assert [each["age"] for each in covariates(cohort)] == [70, 72, None, None, None]


@pytest.mark.parametrize("suffix", [".nii.gz", ".png"])
def test_nnunet_channels_are_the_contrasts_of_one_scan(tmp_path, suffix):
    cases, root = ["imagesTr/c_001", "imagesTr/c_002", "imagesTs/c_003"], tmp_path / "d"
    tree(root, *(f"{case}_000{n}{suffix}" for case in cases for n in range(3)))
    tree(root, f"labelsTr/c_001{suffix}", f"labelsTr/c_002{suffix}")
    write(root / "dataset.json", {"channel_names": {"0": "FLAIR", "1": "T1w", "2": "ADC"}})
    cohort = load_scans(root)
    assert cohort.schema.contrasts == ("t1", "flair", "adc") and cohort.schema.layout == "nnU-Net"
    assert [file.name[6:10] for file in cohort.entries[0].source.files] == ["0001", "0000", "0002"]
    assert cohort.has("mask").tolist() == [True, True, False]
    assert column(cohort, "split") == ["train", "train", "test"] and not cohort.classes
    assert load_scans(root, series="flair").schema.contrasts == ("flair",)
    assert len(load_scans(root, defaults={"series": cohort.schema.series})) == 3
    assert_loads_back(cohort, tmp_path / "out")
    (root / "dataset.json").unlink()
    unnamed = load_scans(root)
    assert [len(source.files) for source in unnamed["source"]] == [3, 3, 3]
    assert len(load_scans(root, defaults={"series": unnamed.schema.series})) == 3


def test_cases_numbered_like_channels_stay_apart(tmp_path):
    tree(tmp_path, "imagesTr/amos_0000.nii", "imagesTr/amos_0001.nii", "labelsTr/amos_0001.nii")
    write(tmp_path / "dataset.json", {"modality": {"0": "MRI"}})
    assert load_scans(tmp_path).has("mask").tolist() == [False, True]


def test_the_decathlon_has_contrasts_on_a_fourth_axis(tmp_path):
    root = tmp_path / "d"
    for name in ("a_1.nii.gz", "a_2.nii.gz"):
        volume(root / "imagesTr" / name, np.stack([VOXELS, VOXELS * 2, VOXELS * 3], -1))
        volume(root / "labelsTr" / name, LESION)
    write(root / "dataset.json", {"modality": {"0": "FLAIR", "1": "T1w", "2": "t1gd"}})
    cohort = load_scans(root)
    assert cohort.schema.contrasts == ("flair", "t1", "t1ce") and cohort.has("mask").all()
    assert load_scans(root / "imagesTr/a_1.nii.gz")["source"][0] == cohort["source"][0]
    one = load_scans(root, series="t1ce")
    assert np.array_equal(one.entries[0].source.read().voxels, [VOXELS * 3])
    assert_loads_back(one, tmp_path / "out")
    write(root / "dataset.json", "{")
    with pytest.raises(InputError, match=r"dataset\.json cannot be read"):
        load_scans(root)


def test_one_hot_tables(tmp_path):
    tree(tmp_path, "train/a.jpg", "train/b.jpg", "train/c.jpg", "valid/a.jpg", "valid/d.jpg")
    header = "filename, Unlabeled, no, yes"
    table(
        tmp_path / "train/_classes.csv", header, "a.jpg, 0, 1, 0", "b.jpg, 0, 1, 1", "c.jpg,1,0,0"
    )
    table(tmp_path / "valid/_classes.csv", header, "a.jpg, 0, 0, 1", "d.jpg, 0, 1, 0")
    cohort = load_cohort(tmp_path)
    assert column(cohort, "label") == ["no", "yes", "no"]
    assert column(cohort, "split") == ["train", "test", "test"]
    assert reported(cohort, "several classes") == ("train/b.jpg",)
    assert len(load_cohort(tmp_path / "valid/_classes.csv")) == 2


def coco(*objects, size=(WIDTH, HEIGHT)):
    """Annotate 0.png, 1.png and so on, each with a category or None."""
    image = {"width": size[0], "height": size[1]}
    outline = {"bbox": [2, 3, 8, 4], "segmentation": [[2, 3, 10, 3, 10, 7, 2, 7]]}
    return {
        "images": [image | {"id": n + 7, "file_name": f"{n}.png"} for n in range(len(objects))],
        "annotations": [
            outline | {"image_id": n + 7, "category_id": each}
            for n, each in enumerate(objects)
            if each
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["all", "a", "b"])],
    }


@pytest.mark.parametrize(
    ("folder", "file"),
    [("{}", "{}/_annotations.coco.json"), ("images/{}", "annotations/instances_{}.json")],
)
def test_coco(tmp_path, folder, file):
    root = tmp_path / "d"
    for split, objects in (("train", (1, 2, None)), ("val", (2,))):
        tree(root / folder.format(split), *(f"{n}.png" for n in range(len(objects))))
        write(root / file.format(split), coco(*objects))
    cohort = load_cohort(root)
    assert column(cohort, "label") == ["a", "b", "background", "b"]
    assert column(cohort, "box")[1:3] == [Box(2, 3, 10, 7), None]
    assert (cohort.schema.layout, cohort.schema.label_origin) == ("COCO", "the COCO files")
    areas = [each.mask.read(each.source.read()).voxels.sum() for each in cohort.entries]
    assert areas == [32, 32, 0, 32]
    assert_loads_back(cohort, tmp_path / "out")


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{split}/{kind}", {"data.yaml": "nc: 2\nnames: [no, yes]\n"}),
        ("{kind}/{split}", {"brain.yaml": "names:\n  0: no\n  1: yes\n"}),
        ("{split}", {"train/classes.txt": "no\nyes\n", "val/classes.txt": "no\nyes\n"}),
    ],
)
def test_yolo(tmp_path, pattern, names):
    box = f"{6 / WIDTH:.6f} {5 / HEIGHT:.6f} {8 / WIDTH:.6f} {4 / HEIGHT:.6f}"
    for split, text in (("train", f"0 {box}\n"), ("val", f"1 {box}\n1 0.5 0.75 0.125 0.5\n")):
        tree(tmp_path / pattern.format(split=split, kind="images"), "a.b.jpg", "c.jpg")
        write(tmp_path / pattern.format(split=split, kind="labels") / "a.b.txt", text)
    for name, content in names.items():
        write(tmp_path / name, content)
    cohort = load_cohort(tmp_path)
    assert column(cohort, "label") == ["no", "background", "yes", "background"]
    assert column(cohort, "box") == [Box(2, 3, 10, 7), None, Box(2, 3, 10, 12), None]
    assert not cohort.has("mask").any()
    split = load_scans(tmp_path / pattern.format(split="val", kind="images"))
    assert split.classes == ["background", "yes"]


def test_yolo_polygons_in_class_folders_and_bad_lines(tmp_path):
    for name in ("glioma", "pituitary"):
        tree(tmp_path / name, "images/1.jpg")
        write(tmp_path / name / "labels/1.txt", "0 0 0 0.5 0 0.5 0.5 0 0.5")
    cohort = load_cohort(tmp_path)
    entry = cohort.entries[0]
    assert cohort.classes == ["glioma", "pituitary"]
    assert entry.mask.read(entry.source.read()).voxels.mean() == 0.25
    write(tmp_path / "glioma/labels/1.txt", "0 20 30 40 50")
    with pytest.raises(InputError, match=r"1\.txt cannot be read as YOLO.*fractions"):
        load_cohort(tmp_path)


def test_of_several_tables_the_one_with_the_label_is_read(tmp_path):
    tree(tmp_path, "c_001/c_001_t1.nii", "c_002/c_002_t1.nii")
    table(tmp_path / "grades.csv", "id,grade", "c_001,high", "c_002,low")
    table(tmp_path / "survival.csv", "id,days", "c_001,300")
    assert load_cohort(tmp_path, label="grade").classes == ["high", "low"]
