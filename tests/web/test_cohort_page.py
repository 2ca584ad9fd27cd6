"""Working through a cohort in Chromium, over several days."""

import codecs

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect
from scan_files import table
from viewer_page import dab_and_save, go, press, wait_for_scan
from viewer_scans import lesion_picture

from braincad import load_cohort


@pytest.fixture
def scans(tmp_path):
    """A table of seven scans, of which the second has no label."""
    for number in range(1, 8):
        lesion_picture(tmp_path / f"data/{number}.png", number)
    rows = [f"{n}.png,{'' if n == 2 else 'glioma'},P{n},6{n}.5" for n in range(1, 8)]
    return table(tmp_path / "data/scans.csv", "image,label,patient,age", *rows)


def save_first(page, count):
    for place in range(1, count + 1):
        dab_and_save(page)
        go(page, "n", place + 1)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_labels_corrected_or_added_in_the_scans_table_arrive(visit, scans, tmp_path):
    save_first(visit(scans), 2)
    edit(scans, "1.png,glioma", "1.png,meningioma")
    edit(scans, "2.png,", "2.png,pituitary")
    dab_and_save(visit(scans))
    labels = load_cohort(tmp_path / "out/outlined.csv")["label"]
    assert labels.tolist() == ["meningioma", "pituitary", "glioma"]


def test_edits_to_the_outlined_table_hold(visit, scans, tmp_path):
    page, outlined = visit(scans), tmp_path / "out/outlined.csv"
    save_first(page, 3)
    header, _, *rows = outlined.read_text().replace(",", ";").replace(".5", ",5").splitlines()
    rows[0] = rows[0].replace(".png;;", ".png;Gliöm;")
    text = "\r\n".join([header.replace("label", "Label"), *rows, ""])
    outlined.write_bytes(text.encode("cp1252"))
    dab_and_save(page)
    go(page, "n", 5)
    page = visit(scans)
    dab_and_save(page)

    assert outlined.read_bytes().removeprefix(codecs.BOM_UTF8).decode().splitlines() == [
        "image;Label;patient;patient_source;mask;age",
        *(
            f"../data/{n}.png;{label};P{n};given;masks/{n}_mask.png;6{n},5"
            for n, label in [(2, "Gliöm"), (3, "glioma"), (4, "glioma"), (5, "glioma")]
        ),
    ]
    assert load_cohort(outlined).covariates["age"].tolist() == [62.5, 63.5, 64.5, 65.5]
    page.locator("#scans button").first.click()
    expect(page.locator("#saved")).to_contain_text("but not listed in outlined.csv")
    press(page, "Control+s")
    expect(page.locator("#saved")).to_contain_text("and listed in outlined.csv")


def test_work_goes_on_where_it_stopped(visit, scans):
    page = visit(scans)
    wait_for_scan(page)
    go(page, "n", 2)
    for place in range(2, 7):
        dab_and_save(page)
        with page.expect_response("**/place/*"):
            go(page, "n", place + 1)
    page.reload()
    expect(page.locator("#place")).to_have_text("Scan 7 of 7")
    page = visit(scans)
    expect(page.locator("#place")).to_have_text("Scan 7 of 7")
    expect(page.locator("#progress")).to_have_text("5 of 7 saved")
    page.get_by_role("button", name="Next unsaved").click()
    expect(page.locator("#place")).to_have_text("Scan 1 of 7")
    wait_for_scan(page)
    go(page, "u", 7)


def test_progress_is_found_after_the_folder_is_renamed(visit, scans, tmp_path):
    save_first(visit(scans), 2)
    scans.parent.rename(tmp_path / "renamed")
    page = visit(tmp_path / "renamed/scans.csv")
    expect(page.locator("#scans .status")).to_have_text(["✓ saved"] * 2 + [""] * 5)
    expect(page.locator("#place")).to_have_text("Scan 2 of 7")
    assert dab_and_save(page).name == "2_mask_2.png"
    outlined = load_cohort(tmp_path / "out/outlined.csv", labelled=False)
    assert outlined["image"].tolist() == ["../renamed/1.png", "../renamed/2.png"]

    (tmp_path / "renamed").rename(tmp_path / "changed")
    lesion_picture(tmp_path / "changed/1.png", seed=99)
    alert = visit(tmp_path / "changed/scans.csv").get_by_role("alert")
    expect(alert).to_contain_text("lists scans that are not where it says")
    expect(alert).to_contain_text("../renamed/1.png")


def test_a_long_bids_cohort_names_its_patients_and_is_searched(visit, tmp_path):
    voxels = np.random.default_rng(0).integers(1, 999, (8, 8, 8), np.int16)
    content = nibabel.Nifti1Image(voxels, np.diag([2.0, 2, 2, 1])).to_bytes()
    for number in range(1, 251):
        (folder := tmp_path / f"bids/sub-{number}/anat").mkdir(parents=True)
        for contrast in ("T1w", "FLAIR"):
            (folder / f"sub-{number}_acq-highres_{contrast}.nii").write_bytes(content)
    page = visit(tmp_path / "bids")
    expect(page.locator("#scans .owner").nth(1)).to_have_text("sub-2")
    page.locator("#scroller").evaluate("(list) => list.scrollTo(0, list.scrollHeight)")
    page.locator("#scans button", has_text="sub-250").click()
    expect(page.locator(".large .title")).to_contain_text("sub-250 ·")

    page.get_by_role("searchbox").fill("SUB-12")
    expect(page.locator("#place")).to_have_text("11 found")
    press(page, "Enter")
    expect(page.locator(".large .title")).to_contain_text("sub-12 ·")
    expect(page.locator(".large canvas")).to_be_focused()


def test_a_patient_id_that_is_only_in_the_table_is_found(visit, scans):
    page = visit(scans)
    wait_for_scan(page)
    page.get_by_role("searchbox").fill("p5")
    press(page, "Enter")
    expect(page.locator(".large .title")).to_have_text("P5 · 5.png")
