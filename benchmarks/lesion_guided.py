"""The scores and cost of `lesion-guided` on real scans.

python benchmarks/lesion_guided.py DATA [PART ...] [--jobs N]

latency    the time to predict one slice; the default, which takes about a minute
figshare   cross-validation on figshare's five folds; `published` takes the literature's folds
elsewhere  a model of all figshare, on other hospitals' slices and on healthy IXI slices
lgg        cross-validation on FLAIR volumes
dinov2     the features `dinov2`, which need no masks
speed      `braincad train` from an empty cache, beside the release whose `src` folder is --release.
           It takes four folds of figshare, or --slices of them. --float32 hides the CPU's bfloat16.

All but the first take from 5 to 20 minutes of CPU time. Point BRAINCAD_CACHE at an empty folder to
time them from cold. The last row of each part is about this process alone, so it gives the cost of
the whole run only with --jobs 1.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import nibabel
import numpy as np
import pandas as pd
from against_release import environment

import braincad
from braincad.report.answers import NO_LESION
from braincad.segmentation.regions import as_slices, bounding_box

METHOD = "lesion-guided"
DESIGN_FOLDS = ("1", "2")
IXI_HEADS = slice(-40, None)  # Others were used in design.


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
    yield "volumes with a lesion found", share(result.predictions.predicted != NO_LESION)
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


def elsewhere(data, jobs):
    model = braincad.train(cohort_in(data, "figshare-tumours"), METHOD, jobs=jobs)
    with TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        yield "size of the model file", f"{Path(folder, 'model').stat().st_size / 1e6:.1f} MB"

    def answers(scans):
        return model.predict(scans, pictures=False, jobs=jobs).predictions

    table = pd.read_csv(data / "other-hospitals/scans.csv")
    rows = answers([data / "other-hospitals" / name for name in table.image])
    rows = rows.assign(label=table.label)
    tumours, others = rows[rows.label != "no tumour"], rows[rows.label == "no tumour"]
    yield "other hospitals: tumours found", share(tumours.predicted != NO_LESION)
    recalls = is_right(tumours).groupby(tumours.label).mean()
    yield "other hospitals: balanced accuracy of type", f"{recalls.mean():.1%}"
    yield "other hospitals: tumour-free slices cleared", share(others.predicted == NO_LESION)
    slices = healthy_slices(sorted((data / "ixi/t1").iterdir())[IXI_HEADS])
    yield "IXI slices cleared", share(answers(list(slices)).predicted == NO_LESION)


def healthy_slices(paths):
    """Yield a sagittal, a coronal and an axial slice through the brain of each head."""
    rng = np.random.default_rng(0)
    for path in paths:
        voxels = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata()
        spans = [(0.3, 0.7), (0.3, 0.7), (0.45, 0.8)]
        for axis, (side, span) in enumerate(zip(bounding_box(voxels > 0), spans, strict=True)):
            index = int(side.start + rng.uniform(*span) * (side.stop - side.start))
            yield np.rot90(voxels.take(index, axis))


def speed(data, jobs, *, release, slices, float32):
    if release is None:
        sys.exit("speed needs --release, the src folder of the release to compare with.")
    folder = (data / "figshare-tumours").absolute()
    table = pd.read_csv(folder / "scans.csv").query("fold != 1").drop(columns="fold")
    table = table.sample(slices or len(table), random_state=0)
    for column in ("image", "mask"):
        table[column] = [folder / name for name in table[column]]
    start = "import torch; torch.cpu.get_capabilities = dict; " if float32 else ""
    program = [sys.executable, "-P", "-c", start + "from braincad.cli import main; main()"]
    options = ["--method", METHOD, "--out", "model", *(["--jobs", str(jobs)] if jobs else [])]
    for name, source in (("release", release), ("this", Path(braincad.__file__).parents[1])):
        with TemporaryDirectory() as work:
            table.to_csv(Path(work, "scans.csv"), index=False)
            variables = environment(source.absolute()) | {"BRAINCAD_CACHE": f"{work}/cache"}
            command, before = [*program, "train", "scans.csv", *options], os.times()
            subprocess.run(command, cwd=work, env=variables, check=True, stdout=subprocess.DEVNULL)
            *_, user, system, wall = np.subtract(os.times(), before)
            size = Path(work, "model").stat().st_size / 1e6
        figures = f"{wall:.0f} s; {user + system:.0f} s; {size:.1f} MB"
        yield f"{name}, {len(table)} slices: wall; CPU; file", figures


def by_fold(result, masks, groups):
    for name, folds in groups.items():
        slices, patients = (
            accuracy(table[table.fold.astype(str).isin(list(folds))])
            for table in (result.predictions, result.patients)
        )
        dice = mean_dice(mask for entry, mask in masks if entry.fold in folds)
        yield f"{name}: slices; patients; Dice", f"{slices}; {patients}; {dice}"
        rows = result.predictions[result.predictions.fold.astype(str).isin(list(folds))]
        found, right = share(rows.predicted != NO_LESION), share(rows.predicted == rows.label)
        yield f"{name}: lesions found; found and named", f"{found}; {right}"


def is_right(rows):
    """Whether the most probable class is the label, be a lesion found or not."""
    return rows.filter(regex="^p_").idxmax(axis=1) == "p_" + rows.label


def accuracy(rows):
    return share(is_right(rows))


def share(hits):
    return f"{hits.mean():.1%} ({hits.sum()} of {len(hits)})"


def mean_dice(masks):
    return f"{np.mean([mask.dice for mask in masks]):.3f}"


def filled_slices(entry, measured):
    """Which slices were drawn on, and which hold a lesion."""
    scan = entry.source.read()
    masks = measured.mask, entry.mask.read(scan)
    return [as_slices(mask.voxels, scan).any(axis=(1, 2)) for mask in masks]


def main():
    parts = {each.__name__: each for each in (latency, figshare, elsewhere, lgg, published, dinov2)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["latency"])
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--slices", type=int)
    parser.add_argument("--float32", action="store_true")
    options = parser.parse_args()
    parts["speed"] = partial(
        speed, release=options.release, slices=options.slices, float32=options.float32
    )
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
