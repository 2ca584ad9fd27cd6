"""Uses the viewer's page in Chromium as a person would."""

import re
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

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


def drop(page, *paths):
    """Drag files and folders from the desktop to the page, and wait until they are dealt with."""
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    with page.expect_response(lambda answer: "?shown=" in answer.url, timeout=120_000):
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send(
                "Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 400, "data": data}
            )
    expect(page.locator("#busy")).to_be_empty()


def dab_and_save(page):
    """Paint once at the cursor and save. Return the mask's path."""
    wait_for_scan(page)
    press(page, "d", "Space", "Shift+ArrowLeft", "Space")
    expect(page.locator("#saved")).to_have_text("Unsaved changes.")
    press(page, "Control+s")
    expect(page.locator("#saved")).to_contain_text("Saved as")
    return Path(re.search(r"Saved as (.+?\.(png|nii\.gz))", page.inner_text("#saved"))[1])


def go(page, key, place):
    """Press a key that leads to another scan, and wait for that scan."""
    press(page, key)
    expect(page.locator("#place")).to_contain_text(f"Scan {place} of")
    wait_for_scan(page)
