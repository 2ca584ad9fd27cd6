"""The scores and cost of `lesion-guided` on real scans.

python benchmarks/lesion_guided.py DATA [latency] [figshare] [lgg] [published] [dinov2] [--jobs N]

`latency`, the default, takes about a minute; the others take from 5 to 20 minutes of CPU time
each. Point BRAINCAD_CACHE at an empty folder to time them from cold. CPU time and memory are this
process's, so they are those of the whole run only with --jobs 1.
"""

import argparse
import os
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import braincad
from braincad.segmentation.regions import as_slices

METHOD = "lesion-guided"
DESIGN_FOLDS = ("1", "2")


def cohort_in(data, name, table="scans.csv"):
    return braincad.load_cohort(data / name / table)


def evaluate(cohort, **options):
    """Evaluate the method, and pair each scan's entry with its out-of-fold mask."""
    result = braincad.evaluate(cohort, METHOD, pictures=False, **options)
    entries = {entry.image: entry for entry in cohort.entries}
    return result, [(entries[mask.image], mask) for mask in result.measured_masks]


def figshare(data, jobs):
    cohort = cohort_in(data, "figshare-tumours")
    result, masks = evaluate(cohort, jobs=jobs)
    yield from by_fold(
        result, masks, {"folds 1 and 2": "12", "folds 3 to 5": "345", "all": "12345"}
    )
    for label in cohort.classes:
        yield f"Dice, {label}", mean_dice(mask for entry, mask in masks if entry.label == label)
    table = result.predictions
    surest = table.filter(regex="^p_").max(axis=1)
    yield "mean probability of the predicted class", f"{surest.mean():.1%}"


def published(data, jobs):
    cohort = cohort_in(data, "figshare-tumours", "scans-published-folds.csv")
    yield from by_fold(*evaluate(cohort, jobs=jobs), {"all": "12345"})


def dinov2(data, jobs):
    methods = ["dinov2+none+svm", "dinov2+drkpls+svm"]
    table = braincad.evaluate(cohort_in(data, "figshare-tumours"), methods, jobs=jobs).predictions
    for method, rows in table.groupby("method"):
        yield f"{method}: slices", accuracy(rows)


def lgg(data, jobs):
    result, masks = evaluate(cohort_in(data, "lgg"), folds=5, repeats=1, jobs=jobs)
    yield "mean Dice per volume", mean_dice(result.measured_masks)
    yield "median", f"{np.median([mask.dice for mask in result.measured_masks]):.3f}"
    drawn, lesion = np.hstack([filled_slices(entry, mask) for entry, mask in masks])
    yield "lesion-free slices with an outline", f"{drawn[~lesion].sum()} of {(~lesion).sum()}"
    yield "slices with a lesion and no outline", f"{(~drawn[lesion]).sum()} of {lesion.sum()}"
    yield "grade, accuracy", accuracy(result.predictions)


def latency(data, jobs):
    cohort = cohort_in(data, "figshare-tumours")
    few = np.flatnonzero(cohort.table["fold"].isin(DESIGN_FOLDS))[::10]
    model = braincad.train(cohort.take(few), METHOD, jobs=jobs)
    unseen = [entry for entry in cohort.entries if entry.fold not in DESIGN_FOLDS][::60]
    seconds = []
    with TemporaryDirectory() as empty, patch.dict(os.environ, BRAINCAD_CACHE=empty):
        for entry in unseen:
            started = time.process_time()
            model.predict(entry.source.files[0], pictures=False, jobs=1)
            seconds.append(time.process_time() - started)
    yield "CPU time to predict and outline a new slice, median", f"{np.median(seconds):.3f} s"


def by_fold(result, masks, groups):
    for name, folds in groups.items():
        slices, patients = (
            accuracy(table[table.fold.astype(str).isin(list(folds))])
            for table in (result.predictions, result.patients)
        )
        dice = mean_dice(mask for entry, mask in masks if entry.fold in folds)
        yield f"{name}: slices; patients; Dice", f"{slices}; {patients}; {dice}"


def accuracy(rows):
    right = rows.predicted == rows.label
    return f"{right.mean():.1%} ({right.sum()} of {len(right)})"


def mean_dice(masks):
    return f"{np.mean([mask.dice for mask in masks]):.3f}"


def filled_slices(entry, measured):
    """Which slices were drawn on, and which hold a lesion."""
    scan = entry.source.read()
    masks = measured.mask, entry.mask.read(scan)
    return [as_slices(mask.voxels, scan).any(axis=(1, 2)) for mask in masks]


def main():
    parts = {part.__name__: part for part in (latency, figshare, lgg, published, dinov2)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["latency"])
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    print("| Part | Measure | Figure |\n|---|---|---|")
    for name in options.parts:
        wall, cpu = time.perf_counter(), time.process_time()
        for measure, figure in parts[name](options.data, options.jobs):
            print(f"| {name} | {measure} | {figure} |", flush=True)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"| {name} | wall; CPU; peak memory | {wall:.0f} s; {cpu:.0f} s; {peak:.2f} GB |")


if __name__ == "__main__":
    main()
