"""What splitting by image, or by estimated patients, does to a score.

python benchmarks/leakage.py DATA
"""

import sys
from pathlib import Path

import numpy as np

import braincad
from braincad.report.wording import with_interval

METHOD = "dwt+pca+svm"


def shuffled(cohort):
    labels = {entry.patient: entry.label for entry in cohort.entries}
    drawn = dict(
        zip(labels, np.random.default_rng(0).permutation([*labels.values()]).tolist(), strict=True)
    )
    return cohort.with_columns(label=[drawn[patient] for patient in cohort["patient"]])


def main(data):
    oasis = braincad.load_cohort(data / "oasis/scans.csv")
    cohorts = {
        "figshare": braincad.load_cohort(data / "figshare-tumours/scans.csv"),
        "OASIS": oasis,
        "OASIS, labels shuffled between patients": shuffled(oasis),
    }
    print("| Accuracy per scan | By image | By patient | By estimated patient |\n|---|---|---|---|")
    for name, cohort in cohorts.items():
        known = braincad.evaluate(
            cohort, METHOD, repeats=3, pictures=False, split_by="image"
        ).record.best
        nameless = cohort.with_columns(patient=None, fold=None)
        estimated = braincad.evaluate(nameless, METHOD, repeats=3, pictures=False).record.best
        scores = (known, known.other_splits[0], estimated)
        print(
            f"| {name} | {' | '.join(with_interval(s.per_scan.accuracy) for s in scores)} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
