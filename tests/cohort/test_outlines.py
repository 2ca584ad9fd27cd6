"""The outlines.csv of `segment` is a cohort, with the masks that were drawn."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from dicom_files import write_series
from phantoms import box_around, head_with_lesion
from scan_files import picture, table

from braincad import load_cohort, load_scans, segment
from braincad.cohort.loading import cohort_rows
from braincad.runtime.output import csv_text

LEFT, RIGHT = "10,20,30,40", "50,20,70,40"


def outlined(scans, out, **options):
    result = segment(scans, method="otsu", pictures=False, jobs=1, **options)
    result.save(out)
    return result


def masks_of(cohort):
    return [entry.mask.read(entry.source.read()).voxels for entry in cohort.entries]


@pytest.fixture
def boxes(tmp_path):
    for seed, name in enumerate("ab"):
        picture(
            tmp_path / f"data/{name}.png",
            np.random.default_rng(seed).integers(255, size=(90, 90), dtype="u1"),
        )
    rows = [f"a.png,ill,007,1,S,{LEFT}", f"b.png,well,8,2,L,{LEFT}", f"a.png,ill,007,1,S,{RIGHT}"]
    return table(tmp_path / "data/boxes.csv", "image,label,patient,site,size,x0,y0,x1,y1", *rows)


def test_it_keeps_the_tables_columns_and_joins_a_scans_lesions(boxes, tmp_path):
    result = outlined(load_scans(boxes, categorical="site"), tmp_path / "results/drafts")
    saved = tmp_path / "results/drafts/outlines.csv"
    assert list(pd.read_csv(saved)["image"]) == ["a.png", "b.png", "a.png"]

    cohort = load_cohort(saved)
    assert cohort[["label", "patient", "box"]].tolist() == [
        ["ill", "007", None],
        ["well", "8", None],
    ]
    assert cohort.schema.covariates == {"site": "categorical", "size": "categorical"}
    assert list(cohort.covariates["size"]) == ["S", "L"]
    first, other, second = (mask.voxels for mask in result.masks)
    np.testing.assert_array_equal(masks_of(cohort), [first | second, other])

    (tmp_path / "scans.csv").write_text(csv_text(cohort_rows(cohort, tmp_path)))
    np.testing.assert_array_equal(masks_of(load_cohort(tmp_path / "scans.csv")), masks_of(cohort))


def test_a_copy_with_paths_of_its_own_is_an_ordinary_table(boxes, tmp_path):
    outlined(boxes, tmp_path / "drafts")
    rows = pd.read_csv(tmp_path / "drafts/outlines.csv")[:2].drop(columns="covariate:size")
    rows.assign(mask="../drafts/" + rows["mask"]).to_csv(tmp_path / "data/mine.csv", index=False)
    cohort = load_cohort(tmp_path / "data/mine.csv")
    assert list(cohort["image"]) == ["a.png", "b.png"] and "voxels" in cohort.covariates


@pytest.mark.usefixtures("unregistered")
def test_dicom_series_of_two_runs_load_once_they_are_given_labels(tmp_path):
    scan, truth = head_with_lesion()
    masks = []
    for patient in "ab":
        write_series(tmp_path / patient, scan.voxels[0].T.clip(0), patient=f"id-{patient}")
        masks += outlined(tmp_path / patient, tmp_path / "out", box=box_around(truth).numbers).masks
    saved = tmp_path / "out/outlines.csv"
    pd.read_csv(saved).assign(label=["x", "y"]).to_csv(saved, index=False, sep=";")
    cohort = load_cohort(saved)
    assert list(cohort["patient"]) == ["id-a", "id-b"] and not cohort.schema.covariates
    np.testing.assert_array_equal(masks_of(cohort), [mask.voxels for mask in masks])


def test_annotated_objects_are_outlined_one_by_one(tmp_path):
    pixels = np.full((100, 100), 50, np.uint8)
    pixels[15:25, 15:25] = pixels[75:85, 65:75] = 200
    picture(tmp_path / "images/a.png", pixels)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 0.2 0.2 0.14 0.14\n0 0.7 0.8 0.14 0.14")
    result = segment(tmp_path, method="otsu", pictures=False, jobs=1)
    assert list(result.lesions["size"]) == [100, 100]
    np.testing.assert_array_equal(result.masks[0].voxels[..., 0].T, pixels == 200)


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot lock a folder.")
def test_runs_that_save_at_once_keep_each_others_masks(tmp_path):
    arrays = np.random.default_rng(0).integers(255, size=(6, 90, 90), dtype="u1")
    results = [segment(each, box=LEFT, method="otsu", pictures=False, jobs=1) for each in arrays]
    with ThreadPoolExecutor(len(results)) as pool:
        list(pool.map(lambda result: result.save(tmp_path / "out", jobs=1), results))
    listed = pd.read_csv(tmp_path / "out/outlines.csv")["mask"]
    assert sorted(tmp_path / "out" / name for name in listed) == sorted(
        tmp_path.glob("out/masks/*")
    )
    assert len(listed) == len(results)
