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
from braincad.imaging.outlining.regions import as_slices

METHOD = "lesion-guided"
DESIGN_FOLDS = ("1", "2")


def cohort_in(data, name, table="scans.csv"):
    return braincad.load_cohort(data / name / table)


def figshare(data, jobs):
    result = braincad.evaluate(cohort_in(data, "figshare-tumours"), METHOD, jobs=jobs)
    yield from by_fold(result, {"folds 1 and 2": "12", "folds 3 to 5": "345", "all": "12345"})
    outlines = result.held_out[0].outlines
    for label in sorted({outline.entry.label for outline in outlines}):
        yield f"Dice, {label}", mean_dice(o for o in outlines if o.entry.label == label)
    table = result.predictions
    surest = table.filter(regex="^p_").max(axis=1)
    yield "mean probability of the predicted class", f"{surest.mean():.1%}"


def published(data, jobs):
    cohort = cohort_in(data, "figshare-tumours", "scans-published-folds.csv")
    yield from by_fold(braincad.evaluate(cohort, METHOD, jobs=jobs), {"all": "12345"})


def dinov2(data, jobs):
    methods = ["dinov2+none+svm", "dinov2+drkpls+svm"]
    table = braincad.evaluate(cohort_in(data, "figshare-tumours"), methods, jobs=jobs).predictions
    for method, rows in table.groupby("method"):
        yield f"{method}: slices", accuracy(rows)


def lgg(data, jobs):
    result = braincad.evaluate(cohort_in(data, "lgg"), METHOD, folds=5, repeats=1, jobs=jobs)
    outlines = result.held_out[0].outlines
    yield "mean Dice per volume", mean_dice(outlines)
    yield "median", f"{np.median([outline.dice for outline in outlines]):.3f}"
    drawn, lesion = np.hstack([filled_slices(outline) for outline in outlines])
    yield "lesion-free slices with an outline", f"{drawn[~lesion].sum()} of {(~lesion).sum()}"
    yield "slices with a lesion and no outline", f"{(~drawn[lesion]).sum()} of {lesion.sum()}"
    yield "grade, accuracy", accuracy(result.predictions)


def latency(data, jobs):
    cohort = cohort_in(data, "figshare-tumours")
    few = [entry for entry in cohort.entries if entry.fold in DESIGN_FOLDS][::10]
    model = braincad.train(cohort.with_entries(few), METHOD, jobs=jobs)
    unseen = [entry for entry in cohort.entries if entry.fold not in DESIGN_FOLDS][::60]
    seconds = []
    with TemporaryDirectory() as empty, patch.dict(os.environ, BRAINCAD_CACHE=empty):
        for entry in unseen:
            started = time.process_time()
            model.predict(entry.source.files[0], jobs=1)
            seconds.append(time.process_time() - started)
    yield "CPU time to predict and outline a new slice, median", f"{np.median(seconds):.3f} s"


def by_fold(result, groups):
    for name, folds in groups.items():
        slices, patients = (
            accuracy(table[table.fold.astype(str).isin(list(folds))])
            for table in (result.predictions, result.patients)
        )
        dice = mean_dice(o for o in result.held_out[0].outlines if o.entry.fold in folds)
        yield f"{name}: slices; patients; Dice", f"{slices}; {patients}; {dice}"


def accuracy(rows):
    right = rows.predicted == rows.label
    return f"{right.mean():.1%} ({right.sum()} of {len(right)})"


def mean_dice(outlines):
    return f"{np.mean([outline.dice for outline in outlines]):.3f}"


def filled_slices(outline):
    """Which slices were drawn on, and which hold a lesion."""
    scan = outline.entry.source.read()
    masks = outline.mask.unpack(), outline.entry.mask.read(scan)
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
