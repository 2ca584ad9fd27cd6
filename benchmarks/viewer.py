"""Time the viewer in Chromium, from an input event to the frame that shows its result.

Usage: python benchmarks/viewer.py DATA, where DATA holds figshare-tumours/ and formats/brats-case/.
Each scan gets a newly started viewer, so that its first box is the viewer's first.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import nibabel
import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright
from threadpoolctl import threadpool_limits

from braincad import imaging, load_scans
from braincad.io.scan import Scan
from braincad.segmentation.regions import Region, as_slices, bounding_box, loosen

REPEATS = 11
MARGIN = 24  # around a slice in its pane

# The text changes in the callback that draws the frame, and a message waits for that frame's end.
# It gives the time of the first change, and of that which brings a number.
STOPWATCH = """([type, selector]) => {
    window.elapsed = new Promise((resolve) => addEventListener(type, ({ timeStamp }) => {
        const [node, channel, times] = [document.querySelector(selector), new MessageChannel(), []];
        const observer = new MutationObserver(() => channel.port2.postMessage(node.textContent));
        observer.observe(node, { childList: true });
        channel.port1.onmessage = ({ data }) => {
            times.push(performance.now() - timeStamp);
            if (!/[0-9]/.test(data)) return;
            observer.disconnect();
            resolve([times[0], times.at(-1)]);
        };
    }, { once: true, capture: true }));
}"""


@contextmanager
def viewer(browser: Browser, scan: Path, out: Path) -> Iterator[Page]:
    """Start a viewer on one scan, and yield its page once the scan is shown."""
    command = [sys.executable, "-m", "braincad", "serve", "--no-browser", "--quiet", "--port", "0"]
    with subprocess.Popen([*command, "--scans", scan, "--out", out], stdout=subprocess.PIPE) as run:
        try:
            with browser.new_context(viewport={"width": 1440, "height": 800}) as context:
                page = context.new_page()
                page.goto(run.stdout.readline().decode().split()[-1])
                page.wait_for_selector("#facts:not(:empty)")
                yield page
        finally:
            run.terminate()


def timed(page: Page, event: str, changing: str, act: Callable[[], None]) -> list[float]:
    """Time from `event` to the first and last change in the element `changing`, in ms."""
    page.wait_for_timeout(150)  # a person's pause, in which the last frame is finished
    page.evaluate(STOPWATCH, [event, changing])
    act()
    return page.evaluate("window.elapsed")


def time_box(page: Page, shape: tuple[int, ...], box: Region) -> list[float]:
    """Drag a box in the axial pane, time its segmentation, and undo it."""
    pane = page.locator("#axial canvas").bounding_box()
    corner, size = np.array([pane["x"], pane["y"]]), np.array([pane["width"], pane["height"]])
    scale = ((size - 2 * MARGIN) / shape[::-1]).min()
    ends = np.array([(side.start + 0.5, side.stop - 0.5) for side in box[::-1]]).T
    start, stop = (corner + size / 2 + (ends - np.array(shape[::-1]) / 2) * scale).tolist()
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*stop)
    milliseconds = timed(page, "pointerup", "#size", page.mouse.up)
    page.keyboard.press("Control+z")
    return milliseconds


@threadpool_limits.wrap(1)
def time_bare_call(scan: Scan, level: int, box: Region) -> float:
    """Time the same segmentation without the viewer, in ms."""
    covered = np.zeros(scan.shape, bool)
    as_slices(covered, scan)[level][box] = True
    x, y, z = bounding_box(covered)
    prompt = imaging.Prompt.box([x.start, y.start, x.stop, y.stop, z.start, z.stop])
    times = []
    for _ in range(5):
        start = time.perf_counter()
        imaging.outline_lesion(scan, prompt)
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


def report(action: str, times: Sequence[float], bare: str = "") -> None:
    cells = [f"{value:.0f} ms" for value in (times[0], median(times), max(times))]
    print(f"| {action} | {' | '.join(cells)} | {bare} |", flush=True)


def measure(browser: Browser, name: str, path: Path, lesion: np.ndarray, out: Path) -> None:
    """Report the times to segment the lesion from its largest slice, and to change slices."""
    scan = load_scans([path]).entries[0].source.read()
    lesion = as_slices(lesion, scan)
    level = int(lesion.sum(axis=(1, 2)).argmax())
    box = loosen(bounding_box(lesion[level]), 0.1, lesion.shape[1:])
    bare = time_bare_call(scan, level, box)
    with viewer(browser, path, out) as page:
        if not scan.is_picture:
            page.get_by_label("Axial slice").fill(str(level + 1))
        first, whole = np.transpose([time_box(page, lesion.shape[1:], box) for _ in range(REPEATS)])
        if not scan.is_picture:
            report(f"Box to outline in its slice, {name}", first)
        page.keyboard.press("Control+y")
        size = page.inner_text("#size:not(.soft)")
        report(f"Box to whole outline ({size}), {name}", whole, f"{bare:.0f} ms")
        for key, plane in [] if scan.is_picture else [("1", "axial"), ("3", "sagittal")]:
            page.keyboard.press(key)
            times = [
                timed(page, "keydown", ".large .caption", lambda: page.keyboard.press("PageUp"))[0]
                for _ in range(REPEATS)
            ]
            report(f"Next {plane} slice, {name}", times)


def padded(volume: np.ndarray) -> np.ndarray:
    extra = [((256 - length) // 2, (257 - length) // 2) for length in volume.shape]
    return np.pad(volume, extra, constant_values=volume.min())


def write_volume(data: Path, path: Path, **reading: str) -> np.ndarray:
    """Write one contrast of the BraTS case, padded to 256³, and return its lesion."""
    (case,) = load_scans([data / "formats/brats-case"], **reading).entries
    scan = case.source.read()
    nibabel.save(nibabel.Nifti1Image(padded(scan.voxels[0]), scan.affine), path)
    return padded(case.mask.read(scan).voxels)


def main(data: Path) -> None:
    print("| Action | First | Median | Slowest | `outline_lesion` alone |\n|---|---|---|---|---|")
    picture = load_scans([data / "figshare-tumours/scans.csv"]).entries[0]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        out, volume = Path(folder), Path(folder, "volume.nii")
        program = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        lesion = picture.mask.read(picture.source.read()).voxels
        measure(browser, "256² picture", picture.source.files[0], lesion, out)
        lesion = write_volume(data, volume, series="t1ce", mask_labels="4")
        measure(browser, "256³ T1c", volume, lesion, out)
        lesion = write_volume(data, volume, series="flair")
        measure(browser, "256³ FLAIR", volume, lesion, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
