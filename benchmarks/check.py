"""`braincad check` on figshare as class folders with no ids, and on ten times as many slices.

python benchmarks/check.py DATA

The larger set is simulated: 3,000 patients of ten slices, enlarged to figshare's 256 pixels.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from processes import cold_cache, run_braincad

from braincad.cohort.simulated import CLASSES, simulate_patient
from braincad.runtime.workers import map_batches


def figshare_folders(data, root):
    table = pd.read_csv(data / "figshare-tumours/scans.csv").sample(frac=1, random_state=0)
    for number, row in enumerate(table.itertuples()):
        (root / row.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(data / "figshare-tumours" / row.image, root / row.label / f"{number}.png")


def _write_patient(root, number):
    label, rng = CLASSES[number % 3], np.random.default_rng(number)
    (root / label).mkdir(parents=True, exist_ok=True)
    for pixels, _ in simulate_patient(label, 10, rng):
        picture = Image.fromarray(pixels.astype(np.uint8)).resize((256, 256))
        picture.save(root / label / f"{rng.integers(10**15)}.png", compress_level=1)


def simulated_folders(root, patients=3000):
    list(map_batches(partial(_write_patient, root), range(patients), size=100, jobs=None))


def main(data):
    print("| Cohort | Seconds | Peak GB |\n|---|---|---|")
    with cold_cache() as folder:
        table = data / "figshare-tumours/scans.csv"
        seconds, memory, _ = run_braincad("check", table, "--out", folder / "out")
    print(f"| figshare, with ids and masks | {seconds:.1f} | {memory:.2f} |", flush=True)
    for name, write in (
        ("figshare as class folders", partial(figshare_folders, data)),
        ("30,000 simulated slices as class folders", simulated_folders),
    ):
        with cold_cache() as folder:
            write(folder / "scans")
            seconds, memory, _ = run_braincad("check", folder / "scans", "--out", folder / "out")
        print(f"| {name} | {seconds:.1f} | {memory:.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
