"""The page in real Chromium, used as a person would."""

import re

import nibabel
import numpy as np
import pytest
from dicom_files import write_series
from PIL import Image
from playwright.sync_api import expect
from scan_files import table
from viewer_scans import LESION_CENTRE, dice, lesion_picture, oblique_volume

from braincad import load_cohort, segment
from braincad.io.scan import Mask
from braincad.models.model import Model

expect.set_options(timeout=30_000)

BOX = [46, 24, 71, 55]  # around the lesion of `lesion_picture`
PICTURE = np.array([90, 100])


def wait_for_scan(page, facts="×"):
    expect(page.locator("#facts")).to_contain_text(facts)


def on_screen(page, pixel, shape=PICTURE, spacing=(1, 1), pane="axial"):
    """Where a pixel's middle is: the slice is centred in its pane, within a margin of 24."""
    box = page.locator(f"#{pane} canvas").bounding_box()
    corner, size = np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]])
    scale = ((size - 48) / np.multiply(shape, spacing)).min() * np.array(spacing)
    return (corner + size / 2 + (np.add(pixel, 0.5) - np.divide(shape, 2)) * scale).tolist()


def drag(page, start, stop, **grid):
    page.mouse.move(*on_screen(page, start, **grid))
    page.mouse.down()
    page.mouse.move(*on_screen(page, stop, **grid))
    page.mouse.up()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect_pixels(page, count):
    expect(page.locator("#size")).to_have_text(f"{count:,} pixels")


def saved_picture(page, path):
    expect(page.locator("#saved")).to_contain_text(path.name)
    return np.asarray(Image.open(path)) > 0


def colours(page, pane="axial"):
    """Each colour that is on a pane's canvas, once the next frame is drawn."""
    script = """async (canvas) => {
        await new Promise(requestAnimationFrame);
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return [...new Set(new Uint32Array(data.buffer))];
    }"""
    packed = np.array(page.locator(f"#{pane} canvas").evaluate(script), "<u4")
    return packed.view(np.uint8).reshape(-1, 4)[:, :3].astype(int)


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


def test_a_models_finding_map_and_outline(visit, model, simulated, tmp_path, monkeypatch):
    entry = next(entry for entry in simulated.entries if entry.label == "tumour")
    path, truth = entry.source.files[0], entry.mask.read(entry.source.read())
    (row,) = model.predict(path, jobs=1).predictions.to_dict("records")
    examine = Model.examine  # This model draws no mask, so the reference stands in for one.
    monkeypatch.setattr(Model, "examine", lambda *given: examine(*given)._replace(mask=truth))
    page = visit(model=model)
    page.set_input_files("#files", path)
    expect(page.locator("#predicted")).to_have_text(row["predicted"])
    shown = re.search(r"(\d+)%", page.locator("#probabilities .chosen").inner_text())[1]
    assert int(shown) == pytest.approx(100 * row[f"p_{row['predicted']}"], abs=1)
    expect(page.locator("#unfamiliar")).to_be_hidden()

    page.get_by_label("Model's outline").uncheck()
    assert np.ptp(colours(page), axis=1).max() > 50
    page.get_by_label("Evidence map").uncheck()
    assert np.ptp(colours(page), axis=1).max() == 0
    page.get_by_role("button", name="Edit it").click()
    expect_pixels(page, truth.voxels.sum())
    page.get_by_role("button", name="Undo").click()

    noise = np.random.default_rng(0).integers(0, 255, (144, 144), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    expect(page.get_by_text("outlines no lesion")).to_be_hidden()
    truth = Mask.of(np.zeros(truth.grid.shape, bool), truth.grid)
    page.set_input_files("#files", tmp_path / "noise.png")
    expect(page.get_by_text("outlines no lesion")).to_be_visible()
    expect(page.locator("#unfamiliar")).to_be_visible()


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


def test_overlapping_edits_are_undone_and_redone_exactly(visit):
    script = """async () => {
        const { Mask } = await import("./mask.js");
        const [mask, seen] = [new Mask(20, [2, 4, 16, 4]), []];
        const steps = [
            () => mask.replace([0, 3, 5, 6]),
            () => mask.add([1, 6, 19, 1]),
            () => [8, 9].forEach((index) => mask.set(index, 0)),
            ...Array(3).fill(() => mask.undo()),
            ...Array(3).fill(() => mask.redo()),
        ];
        for (const step of steps) {
            step();
            seen.push([mask.runs(), mask.count]);
        }
        return seen;
    }"""
    edits = [[0, 3, 5, 6], [0, 11, 19, 1], [0, 8, 10, 1, 19, 1]]
    expected = [*edits, edits[1], edits[0], [2, 4, 16, 4], *edits]
    assert visit().evaluate(script) == [[runs, sum(runs[1::2])] for runs in expected]


def test_one_click_loads_an_example(visit):
    page = visit()
    page.get_by_role("button", name="simulated example").click()
    wait_for_scan(page, "144 × 144")
    expect(page.locator("#scans [aria-current]")).to_contain_text("tumour")
    expect(page.get_by_text("no medical device")).to_have_count(1)
