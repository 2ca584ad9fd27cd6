"""The page in real Chromium, used as a person would."""

import io

import nibabel
import numpy as np
import pytest
from dicom_files import write_series
from PIL import Image
from playwright.sync_api import expect
from scan_files import table
from viewer_page import (
    BOX,
    colours,
    drag,
    expect_pixels,
    go,
    press,
    saved_picture,
    wait_for_scan,
)
from viewer_scans import LESION_CENTRE, dice, lesion_picture, oblique_volume

from braincad import load_cohort, segment
from braincad.io.labels import label_colour
from braincad.segmentation.prompts import METHODS


def test_upload_box_brush_undo_and_save(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    expected = segment(path, box=BOX).masks[0].voxels[:, :, 0].T.copy()
    page = visit()
    page.set_input_files("#files", path)
    wait_for_scan(page)

    drag(page, BOX[:2], np.subtract(BOX[2:], 1))
    expect_pixels(page, expected.sum())
    assert [255, 159, 0] in colours(page).tolist()
    page.get_by_label("Brush size").fill("1")
    page.get_by_role("button", name="Brush").click()
    drag(page, (10, 80), (29, 80))
    page.get_by_role("button", name="Erase").click()
    drag(page, (12, 80), (14, 80))
    expect_pixels(page, expected.sum() + 17)
    page.get_by_role("button", name="Undo").click()
    expect_pixels(page, expected.sum() + 20)
    page.get_by_role("button", name="Redo").click()
    page.get_by_role("button", name="Save mask").click()

    expected[80, [10, 11, *range(15, 30)]] = True
    mask = tmp_path / "out/masks/head_mask.png"
    np.testing.assert_array_equal(saved_picture(page, mask), expected)
    with page.expect_download() as download:
        page.get_by_text("Download a copy").click()
    assert download.value.path().read_bytes() == mask.read_bytes()


@pytest.mark.parametrize("pane", ["axial", "sagittal"])
def test_the_mask_of_an_oblique_anisotropic_volume_lines_up_in_nibabel(visit, tmp_path, pane):
    lesion = oblique_volume(path := tmp_path / "head.nii.gz")
    up, back, right = np.argwhere(lesion).mean(axis=0).round().astype(int)
    level, centre, grid, sides = {
        "axial": (up, (69 - right, back), {"shape": (70, 96), "spacing": (2, 1.5)}, "RLAP"),
        "sagittal": (69 - right, (back, 29 - up), {"shape": (96, 30), "spacing": (1.5, 4)}, "APSI"),
    }[pane]
    page = visit()
    page.set_input_files("#files", path)
    wait_for_scan(page, "NIfTI")
    expect(page.locator(f"#{pane} .side")).to_have_text(list(sides))
    page.get_by_label(f"{pane} slice").fill(str(level + 1))
    reach = np.round(16 / np.array(grid["spacing"]))
    drag(page, centre - reach, centre + reach, pane=pane, **grid)
    press(page, "Control+s")
    expect(page.locator("#saved")).to_contain_text("head_mask.nii.gz")

    scan, mask = nibabel.load(path), nibabel.load(tmp_path / "out/masks/head_mask.nii.gz")
    drawn = mask.get_fdata() > 0
    assert mask.shape == scan.shape
    np.testing.assert_allclose(mask.affine, scan.affine, atol=1e-4)
    assert dice(drawn, lesion) > 0.85
    middle = nibabel.affines.apply_affine(mask.affine, np.argwhere(drawn).mean(axis=0))
    np.testing.assert_allclose(middle, LESION_CENTRE, atol=1.5)
    expect(page.locator("#count")).to_have_text(f"{12 * drawn.sum():,} mm³")


def test_a_dicom_folder_scrolls_and_is_windowed(visit, tmp_path):
    slices = np.arange(1, 10).reshape(9, 1, 1) * np.pad(np.full((12, 12), 100), 2)
    write_series(tmp_path / "series", slices)
    page = visit()
    page.set_input_files("#folder", tmp_path / "series")
    wait_for_scan(page, "DICOM, 16 × 16 × 9, 1 × 1 × 2 mm")
    page.hover("#axial canvas")
    expect(page.locator("#value")).to_have_text("Value 500")
    grey = colours(page).max()
    page.mouse.wheel(0, -100)
    expect(page.locator("#axial .caption")).to_have_text("Axial 6/9")
    expect(page.locator("#value")).to_have_text("Value 600")
    assert colours(page).max() == pytest.approx(grey * 6 / 5, abs=1)
    page.get_by_label("Level").fill("2")
    assert colours(page).max() == 0
    press(page, "2", "PageDown", "+")
    expect(page.locator(".large .caption")).to_have_text("Coronal 8/16")
    expect(page.locator(".large .corner")).to_have_text("Zoom 1.3×")


def test_a_damaged_file_is_a_sentence_and_a_hostile_name_is_text(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    name = "<img src=x onerror=alert(1)>|=1+1?.png"
    script = """([name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page = visit()
    page.evaluate(script, [name, list(path.read_bytes()[:200])])
    expect(page.get_by_role("alert")).to_contain_text(f"{name} cannot be read")
    expect(page.locator("#welcome")).to_be_visible()

    page.evaluate(script, [name, list(path.read_bytes())])
    wait_for_scan(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#scans .name")).to_have_text(name)
    expect(page.locator("img[src=x]")).to_have_count(0)
    page.get_by_role("button", name="Save as having no lesion").click()
    mask = tmp_path / "out/masks/img_src_x_onerror_alert_1_1_1_mask.png"
    assert not saved_picture(page, mask).any()


def test_a_cohort_is_outlined_by_keyboard_and_no_work_is_lost_unasked(visit, tmp_path):
    truth = lesion_picture(tmp_path / "a.png")
    lesion_picture(tmp_path / "b.png", seed=1)
    page = visit(table(tmp_path / "scans.csv", "image,label", "a.png,<b>x</b>", "b.png,y"))
    wait_for_scan(page)
    expect(page.locator("#scans li").first).to_contain_text("<b>x</b>")
    # The cursor starts in the middle, at (45, 50).
    press(page, *["ArrowDown"] * 4, "Enter", *["Shift+ArrowUp"] * 3, *["Shift+ArrowRight"] * 3)
    press(page, *["ArrowLeft"] * 4, "Enter", "n")
    expect(page.get_by_role("dialog")).to_contain_text("a.png are not saved")
    press(page, "Escape")
    expect(page.locator("#saved")).to_have_text("Unsaved changes.")
    press(page, "n")
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "Enter")
    expect(page.locator("#place")).to_have_text("Scan 2 of 2")
    wait_for_scan(page)
    (entry,) = load_cohort(tmp_path / "out/outlined.csv").entries
    first = np.asarray(Image.open(entry.mask.files[0])) > 0
    assert entry.label == "<b>x</b>"
    assert dice(first, truth) > 0.9

    press(page, "d", *"[[[[[[[", "Space", "Shift+ArrowLeft", "Space")
    expect_pixels(page, 11)
    press(page, "p")
    page.get_by_role("button", name="Discard").click()
    expect_pixels(page, first.sum())
    press(page, "Delete")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.accept()


def test_saving_waits_for_an_outline_that_is_on_its_way(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    page, held = visit(path), []
    wait_for_scan(page)
    page.get_by_role("button", name="Save as having no lesion").click()
    expect(page.locator("#saved")).to_contain_text("head_mask.png")
    page.route("**/outline", lambda route: held.append(route))
    drag(page, BOX[:2], BOX[2:])
    press(page, "Control+s")
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
    assert saved_picture(page, tmp_path / "out/masks/head_mask_2.png").any()


def test_random_edits_of_labels_are_undone_and_redone_exactly(visit):
    rng = np.random.default_rng(0)
    expected, edits = [np.repeat(rng.integers(0, 4, 10), 3)], []
    for kind in rng.choice(["add", "replace", "erase"], 40).tolist():
        start, length, label, spare = rng.integers([0, 1, 1, 0], [20, 11, 4, 2]).tolist()
        voxels = expected[-1].copy()
        if kind == "replace":
            voxels[voxels == label] = 0
        part = voxels[start : start + length]
        if kind == "erase":
            part[part == label] = 0
        else:
            part[(part == 0) | (not spare)] = label
        if (voxels != expected[-1]).any():
            expected.append(voxels)
            edits.append([kind, start, length, label, bool(spare)])
    script = """async ([labels, edits]) => {
        const { Mask } = await import("./mask.js");
        const mask = new Mask(30, { runs: labels.flatMap((_, at) => [at, 1]), labels });
        const seen = [];
        const look = () => seen.push([...new Mask(30, mask.outline()).voxels, mask.count]);
        for (const [kind, start, length, label, spare] of edits) {
            if (kind !== "erase") mask[kind]([start, length], label, spare);
            else for (let at = start; at < start + length; at++) mask.erase(at, label);
            mask.commit();
            look();
        }
        for (const step of ["undo", "redo"]) edits.forEach(() => look(mask[step]()));
        return seen;
    }"""
    states = [*expected[1:], *expected[-2::-1], *expected[1:]]
    seen = visit().evaluate(script, [expected[0].tolist(), edits])
    assert seen == [[*voxels, np.count_nonzero(voxels)] for voxels in states]


def test_one_click_loads_an_example(visit):
    page = visit()
    page.get_by_role("button", name="simulated example").click()
    wait_for_scan(page, "144 × 144")
    expect(page.locator("#scans [aria-current]")).to_contain_text("tumour")
    expect(page.get_by_text("no medical device")).to_have_count(1)


def test_an_empty_mask_is_saved_only_on_purpose_and_looks_different(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    page = visit(path)
    wait_for_scan(page)
    press(page, "Control+s")
    page.get_by_role("button", name="Cancel").click()
    assert not (tmp_path / "out").exists()
    press(page, "Control+s")
    page.get_by_role("button", name="No lesion", exact=True).click()
    assert not saved_picture(page, tmp_path / "out/masks/head_mask.png").any()
    for each in (page, visit(path)):
        expect(each.locator("#scans .status")).to_have_text("∅ no lesion")
        expect(each.locator("#size")).to_have_text("No lesion")
        expect(each.locator("#saved")).to_contain_text("Saved as having no lesion")


def test_keys_work_after_a_method_is_chosen(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    page = visit(path)
    wait_for_scan(page)
    drag(page, BOX[:2], BOX[2:])
    expect(page.locator("#size")).to_contain_text("pixels")
    page.get_by_label("Method").focus()
    press(page, "ArrowDown", "Control+z", "o", "f")
    expect(page.locator("#size")).to_have_text("Nothing is outlined yet.")
    expect(page.locator("#show-outline")).not_to_be_checked()
    expect(page.get_by_label("Method")).to_have_value(list(METHODS)[1])


def test_an_error_goes_once_the_save_succeeds(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    page = visit(path)
    wait_for_scan(page)
    (tmp_path / "out").write_text("in the way")
    press(page, "d", "Space", "Space", "Control+s")
    expect(page.get_by_role("alert")).to_contain_text("Cannot write")
    (tmp_path / "out").unlink()
    press(page, "Control+s")
    expect(page.locator("#saved")).to_contain_text("head_mask.png")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_brush_paints_only_where_it_touches_and_a_thin_box_is_explained(visit, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    page = visit(path)
    wait_for_scan(page)
    drag(page, (20, 30), (60, 31))
    expect(page.get_by_role("alert")).to_contain_text("too thin: 41 × 2 pixels")
    press(page, "Escape", "d")
    drag(page, (-15, 20), (-15, 80))
    page.get_by_label("Brush size").fill("1")
    drag(page, (-15, 50), (4, 50))
    expect_pixels(page, 5)


def test_the_view_carries_over_to_the_next_scan_and_fit_is_for_all_panes(visit, tmp_path):
    for name in "ac":
        oblique_volume(tmp_path / f"{name}.nii")
    lesion_picture(tmp_path / "b.png")
    page = visit(table(tmp_path / "scans.csv", "image", "a.nii", "b.png", "c.nii"))
    wait_for_scan(page)
    press(page, "2")
    page.get_by_label("Level").fill("0.8")
    go(page, "n", 2)
    expect(page.locator("#axial")).to_be_visible()
    go(page, "n", 3)
    expect(page.locator(".large .caption")).to_contain_text("Coronal")
    expect(page.get_by_label("Level")).to_have_value("0.8")

    def small_pane():
        colours(page, "sagittal")  # It waits for the frame.
        return page.locator("#sagittal canvas").evaluate("(canvas) => canvas.toDataURL()")

    fitted = small_pane()
    page.locator("#sagittal canvas").focus()
    press(page, "+", "+")
    assert small_pane() != fitted
    page.get_by_role("button", name="Fit").click()
    assert small_pane() == fitted


def test_captions_are_legible_over_white_tissue(visit, tmp_path):
    pixels = np.full((100, 100), 255, np.uint8)
    pixels[45:55, 45:55] = 0
    Image.fromarray(pixels).save(path := tmp_path / "white.png")
    page = visit(path)
    wait_for_scan(page)
    page.get_by_label("Level").fill("0")
    press(page, *"+++")
    expect(page.locator("#axial .corner")).to_have_text("Zoom 2×")
    for part in ("title", "corner"):
        box = page.locator(f"#axial .{part}").bounding_box()
        shot = page.screenshot(clip=box | {"height": box["height"] + 10})
        grey = np.asarray(Image.open(io.BytesIO(shot)).convert("L"))
        assert np.median(grey[:-10]) < 70
        assert grey[-1].min() == 255


def test_labels_are_shown_edited_one_by_one_and_saved(visit, tmp_path):
    lesion_picture(tmp_path / "head.png")
    labels = np.zeros((100, 90), np.uint8)
    labels[20:40, 20:40], labels[25:35, 25:35] = 2, 4
    Image.fromarray(labels).save(tmp_path / "given.png")
    scans = table(tmp_path / "scans.csv", "image,mask", "head.png,given.png")
    page = visit(scans)
    sizes = page.locator("#labels span")
    expect(sizes).to_have_text(["300 pixels", "100 pixels"])
    for label in (2, 4):
        assert np.abs(colours(page) - label_colour(label)).max(axis=1).min() < 10

    page.get_by_label("Brush size").fill("1")
    press(page, "e")
    drag(page, (10, 30), (50, 30))  # It crosses both labels, and erases only the chosen one.
    labels[30][labels[30] == 2] = 0
    expect(sizes).to_have_text(["290 pixels", "100 pixels"])
    page.get_by_role("button", name="Add a label").click()
    press(page, "d")
    drag(page, (18, 26), (27, 26))
    labels[26, 18:28] = 1
    page.get_by_label("Spare other labels").check()
    drag(page, (18, 28), (27, 28))
    labels[28, 18:20] = 1
    expect(sizes).to_have_text(["12 pixels", "285 pixels", "97 pixels"])
    press(page, "k", "Delete")
    expect(sizes).to_have_text(["12 pixels", "0 pixels", "97 pixels"])
    press(page, "Control+z", "Control+s")
    saved_picture(page, path := tmp_path / "out/masks/head_mask.png")
    np.testing.assert_array_equal(Image.open(path), labels)
    expect(visit(scans).locator("#labels span")).to_have_text(sizes.all_inner_texts())
