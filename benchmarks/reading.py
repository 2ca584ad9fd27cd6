"""Time loading tables and reading scans, beside the libraries' own bare calls.

Usage: python benchmarks/reading.py DATA, where DATA holds figshare-tumours/ and formats/dicom-t1/.
"""

import csv
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import SimpleITK
from PIL import Image

from braincad.cohort.loading import load_cohort, load_scans


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    """Return the least CPU time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def report(task: str, ours: Callable, peer_name: str, peer: Callable, repeats: int = 3) -> None:
    """Print one row of the Markdown table."""
    seconds, peer_seconds = cpu_seconds(ours, repeats), cpu_seconds(peer, repeats)
    print(f"| {task} | {seconds:.3f} s | {peer_name} | {peer_seconds:.3f} s |", flush=True)


def report_table(table: Path, rows: int, repeats: int) -> None:
    """Time loading a table, beside reading it and checking that its files exist."""

    def plain() -> list[bool]:
        with table.open() as file:
            return [
                (table.parent / row[name]).is_file()
                for row in csv.DictReader(file)
                for name in ("image", "mask")
                if name in row
            ]

    task = f"Load a table of {rows:,} rows"
    report(task, lambda: load_cohort(table), "`csv`, and a check of each path", plain, repeats)


def report_folders(root: Path, count: int) -> None:
    """Time loading `count` empty files in class and patient folders."""
    for index in range(count):
        folder = root / "abc"[index // 10 % 3] / f"patient{index // 10}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"slice_{index % 10}.png").touch()
    task = f"Load {count:,} files in class and patient folders"
    report(task, lambda: load_cohort(root), "`Path.rglob`, sorted", lambda: sorted(root.rglob("*")))


def main(data: Path) -> None:
    print("| Task | braincad | Peer | Peer's time |\n|---|---|---|---|")
    table = data / "figshare-tumours/scans.csv"
    entries = load_cohort(table).entries
    report_table(table, len(entries), repeats=3)
    with tempfile.TemporaryDirectory() as folder:
        for count in (100_000, 1_000_000):
            rows = enumerate(islice(cycle(entries), count))
            lines = (f"{e.source.files[0]},{e.label},{n // 10},{n % 90}\n" for n, e in rows)
            Path(folder, "long.csv").write_text("image,label,patient,age\n" + "".join(lines))
            report_table(Path(folder, "long.csv"), count, repeats=1)
        report_folders(Path(folder, "classes"), 30_000)

    sources = [entry.source for entry in entries]
    report(
        f"Read {len(sources):,} PNGs",
        lambda: [source.read().shape for source in sources],
        "Pillow",
        lambda: [np.asarray(Image.open(source.files[0])).shape for source in sources],
        repeats=2,
    )
    series = data / "formats/dicom-t1"
    report(
        "Find and read a DICOM series of 40 slices",
        lambda: load_scans([series]).entries[0].source.read(),
        "SimpleITK",
        lambda: SimpleITK.ReadImage(
            SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(series))
        ),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
