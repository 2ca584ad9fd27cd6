"""Files dropped on the page in Chromium: each opens, or is named."""

import shutil

import nibabel
import numpy as np
import pydicom
from dicom_files import PATIENT_NAME, SAGITTAL, write_series
from playwright.sync_api import expect
from scan_files import table
from viewer_page import dab_and_save, drop, press, wait_for_scan
from viewer_scans import lesion_picture, noise_volume

from braincad.qc.geometry import Geometry

SLICES = np.random.default_rng(0).integers(1, 999, (12, 16, 16))


def marks(page):
    """The mark of each row in the list, by its name."""
    wait_for_scan(page)
    names, marks = (
        page.locator(f"#scans .{part}").all_inner_texts() for part in ("name", "status")
    )
    return dict(zip(names, marks, strict=True))


def test_two_patients_files_of_one_name_get_masks_that_say_whose_they_are(visit, tmp_path):
    first, second = (noise_volume(tmp_path / f"{seed}/flair.nii.gz", seed) for seed in (1, 2))
    page = visit()
    drop(page, first)
    code = page.inner_text("#scans .owner")
    assert dab_and_save(page).name == f"{code}_flair_mask.nii.gz"
    press(page, "PageUp")
    newest, size = dab_and_save(page), page.inner_text("#count")
    assert newest.name == f"{code}_flair_mask_2.nii.gz"
    drop(page, second)
    page.get_by_label("Patient", exact=True).fill("Ann 7")
    page.locator(".large canvas").focus()
    assert dab_and_save(page).name == "Ann_7_flair_mask.nii.gz"
    expect(page.locator("#scans .owner")).to_have_text([code, "Ann 7"])

    page = visit()  # The scan alone finds its mask in the same --out.
    drop(page, first)
    expect(page.locator("#count")).to_have_text(size)
    masks = sorted((tmp_path / "out").rename(tmp_path / "earlier").glob("masks/scan-*"))
    page = visit()
    drop(page, first, *masks)
    expect(page.locator("#count")).to_have_text(size)
    expect(page.get_by_role("alert")).to_be_hidden()
    page = visit()
    drop(page, second)
    drop(page, masks[1])
    expect(page.get_by_role("alert")).to_contain_text("saved for a scan that is not open")
    drop(page, first)
    drop(page, masks[1])
    expect(page.locator("#count")).to_have_text(size)
    expect(page.locator("#saved")).to_have_text("Unsaved changes.")


def test_scans_with_unlike_contrasts_all_open(visit, tmp_path):
    names = ["a_t1.nii", "b_flair.nii", "c_t1.nii", "c_t2.nii", "d_adc.nii", "e.nii"]
    page = visit()
    drop(page, *(noise_volume(tmp_path / name, seed) for seed, name in enumerate(names)))
    assert marks(page) == dict.fromkeys([*names[:2], "c_t1.nii +1", *names[4:]], "")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_study_with_a_picture_opens_every_series_and_tells_what_it_left_out(visit, tmp_path):
    study = tmp_path / "study"
    write_series(study, SLICES, description="T1")
    write_series(study, SLICES + 1, description="FLAIR", number=2)
    write_series(study, SLICES[:3], description="Scout", number=3, directions=SAGITTAL)
    lesion_picture(study / "key.png")
    page = visit()
    drop(page, study)
    assert marks(page) == {"study: T1": "", "study: FLAIR": "", "study/key.png": "left out"}
    expect(page.get_by_role("alert")).to_contain_text("Localisers left out: 1. study: Scout")
    page.reload()
    page.get_by_role("button", name="notes on these scans").click()
    expect(page.get_by_role("dialog")).to_contain_text("study: Scout")
    press(page, "Escape")
    page.locator("#scans button", has_text="key.png").click()
    wait_for_scan(page, "PNG")


def test_files_that_are_no_scans_are_named_and_marked(visit, tmp_path):
    folder = tmp_path / "in"
    good = noise_volume(folder / "good.nii.gz")
    (folder / "cut.nii.gz").write_bytes(good.read_bytes()[:-500])
    (folder / "alone.mhd").write_text("NDims = 3\nElementDataFile = alone.raw\n")
    nibabel.save(
        nibabel.Nifti1Image(np.stack([SLICES] * 5, -1) * 1.0, np.eye(4)), folder / "4d.nii"
    )
    parcels = nibabel.Nifti1Image(np.indices((16, 16, 12), np.int16)[0] // 4, np.eye(4))
    nibabel.save(parcels, folder / "parcels.nii")
    table(folder / "labels.csv", "image", "good.nii.gz")
    page = visit()
    drop(page, *folder.iterdir())
    expected = {
        **dict.fromkeys(["cut.nii.gz", "alone.mhd"], "✕ unreadable"),
        **dict.fromkeys(["4d.nii", "parcels.nii", "labels.csv"], "left out"),
    }
    assert marks(page) == expected | {"good.nii.gz": ""}
    expect(page.locator(".large .title")).to_have_text("good.nii.gz")
    for name in expected:
        expect(page.get_by_role("alert")).to_contain_text(name)
    page.locator("#scans button", has_text="4d.nii").click()
    expect(page.get_by_role("alert")).to_contain_text("4d.nii: 4D files")


def test_a_partial_brain_says_how_much_it_holds(visit, tmp_path, monkeypatch):
    write_series(tmp_path / "slab", SLICES)
    monkeypatch.setattr(Geometry, "of", lambda *_: Geometry(coverage=0.31))
    page = visit()
    drop(page, tmp_path / "slab")
    expect(page.get_by_role("alert")).to_contain_text("This scan holds 31% of the brain.")
    expect(page.locator("#facts")).to_contain_text("It holds 31% of the brain.")


def test_a_dicom_scan_gets_a_seg_which_opens_as_its_mask(visit, tmp_path):
    write_series(study := tmp_path / "study", SLICES)
    page = visit()
    drop(page, study)
    dab_and_save(page)
    page.get_by_role("button", name="Add a label").click()
    page.locator(".large canvas").focus()
    press(page, "PageUp")
    mask, sizes = dab_and_save(page), page.locator("#labels span").all_inner_texts()
    assert mask.name == "p1_study_T1_mask_2.nii.gz"
    assert np.unique(nibabel.load(mask).dataobj).tolist() == [0, 1, 2]
    with page.expect_download() as download:
        page.get_by_role("link", name="DICOM SEG").click()
    seg = shutil.copy(download.value.path(), tmp_path / "from PACS.dcm")
    assert seg.read_bytes() == mask.with_name("p1_study_T1_mask_2.dcm").read_bytes()
    assert pydicom.dcmread(seg).PatientName == PATIENT_NAME

    shutil.rmtree(tmp_path / "out")
    for drops in ([[study, seg]], [[study], [seg]]):
        page = visit()
        for paths in drops:
            drop(page, *paths)
            wait_for_scan(page)
        expect(page.locator("#labels span")).to_have_text(sizes)
