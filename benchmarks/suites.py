"""A paper's suite on real data, split by image as in the paper and by patient.

python benchmarks/suites.py DATA SUITE [COHORT [OPTION...]]

COHORT is a table inside DATA, by default oasis/scans.csv. The time is that of the whole command,
split by patient, from a cold cache.
"""

import sys
from pathlib import Path

import pandas as pd
from processes import cold_cache, run_braincad

from braincad.models.catalogue import SUITES


def main(data, suite, cohort="oasis/scans.csv", *options):
    command = ["evaluate", Path(data, cohort), "--suite", suite, *options]
    with cold_cache() as folder:
        seconds, memory, _ = run_braincad(*command, "--out", folder / "patient")
        # One 70/30 split by image is enough to show the inflation.
        by_image = ["--split-by", "image", "--holdout", 0.3, "--repeats", 1]
        run_braincad(*command, *by_image, "--out", folder / "image")
        patient, image = (
            pd.read_csv(folder / name / "comparison.csv", index_col="method")
            for name in ("patient", "image")
        )
    print(f"{suite} on {cohort} {' '.join(options)}: {seconds:.0f} s, {memory:.1f} GB\n")
    print("| | Accuracy by image | Accuracy by patient | Balanced, by patient |\n|---|---|---|---|")
    for cell, method in SUITES[suite].cells.items():
        ours = patient.loc[method]
        scores = image.loc[method, "accuracy"], ours["accuracy"], ours["balanced_accuracy"]
        print(f"| {', '.join(filter(None, cell))} | {' | '.join(f'{s:.1%}' for s in scores)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
