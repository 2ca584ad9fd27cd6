"""The groups that braincad finds in real scans, and what finding them costs.

python benchmarks/lookalikes.py DATA [honest] [test_sets] [volumes] [copies] [scores] [scale]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from leakage import SETS, augment, stacks
from PIL import Image
from scipy.spatial.transform import Rotation

import braincad
from braincad.evaluation.preparation import prepare
from braincad.preprocessing.head import tissue_units
from braincad.qc.duplicates import find_duplicates, fingerprint
from braincad.qc.patients import Resemblance, descriptor


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def table_of(folder):
    table = pd.read_csv(folder / "scans.csv", dtype=str).filter(["image", "label", "patient"])
    return table.assign(image=[str(folder / image) for image in table.image])


def grouped(table, test=None):
    """Group a table as `evaluate` does, and return its cohort in the table's order."""
    tables = [each for each in (table, test) if each is not None]
    labelled = (each.assign(label=np.resize(["a", "b"], len(each))) for each in tables)
    cohort, *others = map(braincad.load_cohort, labelled)
    study = prepare(cohort, test=others[0] if others else None, skip_bad=False, seed=0, jobs=1)
    return study.as_read.in_table_order()


def honest(data):
    header("True ids", "Scans", "Ids", "Fold groups", "Ids called unreliable")
    tables = {name: table_of(data / name) for name in (*SETS, "ixi")}
    for name in SETS[:2]:
        shuffled = tables[name].sample(frac=1, random_state=0)
        tables[f"{name}, one slice a person"] = shuffled.drop_duplicates("patient")
    for name, table in tables.items():
        cohort = grouped(table)
        counts = len(table), table.patient.nunique(), len(set(cohort["fold_group"]))
        row(name, *counts, "yes" if cohort["unreliable_id"].any() else "no")


def test_sets(data):
    header("Test set with no ids, against figshare", "Test scans", "Excluded")
    table = table_of(data / SETS[0])
    new = table.patient.isin(table.patient.unique()[::6])
    training = table[~new].drop(table.index[::10], errors="ignore")
    tests = {
        "Other hospitals": table_of(data / "other-hospitals"),
        "Other patients of figshare": table[new],
        "Other slices of the training patients": table[~new].drop(training.index),
    }
    for name, test in tests.items():
        cohort = grouped(training, test[["image"]])
        groups = cohort["fold_group"]
        row(name, len(test), np.isin(groups[len(training) :], groups[: len(training)]).sum())


def volumes(data):
    """Twenty heads of each set are moved, turned, and given noise and another contrast curve."""
    header("Repeat scans under new ids", "People", "Repeats", "Found", "Strangers joined")
    rng = np.random.default_rng(0)
    for name in ("ixi", "lgg"):
        table = table_of(data / name)
        with tempfile.TemporaryDirectory() as folder:
            repeats = [f"{folder}/{number}.nii" for number in range(20)]
            for source, path in zip(table.image, repeats, strict=False):
                nib.save(rescanned(nib.load(source), rng), path)
            extra = pd.DataFrame({"image": repeats, "patient": [f"new{n}" for n in range(20)]})
            groups = grouped(pd.concat([table, extra], ignore_index=True))["fold_group"]
        found = np.sum(groups[:20] == groups[-20:])
        row(name, len(table), 20, found, len(table) - len(set(groups[:-20])))


def rescanned(image, rng):
    from nibabel.processing import resample_from_to

    centre = image.affine[:3] @ [*np.divide(image.shape, 2), 1]
    turn = Rotation.from_rotvec(rng.uniform(-8, 8, 3), degrees=True).as_matrix()
    motion = nib.affines.from_matvec(turn, centre - turn @ centre + rng.uniform(-5, 5, 3))
    moved = resample_from_to(image, (image.shape, motion @ image.affine), order=1).get_fdata()
    voxels = moved.clip(0) ** rng.uniform(0.75, 1.33)
    voxels = np.abs(voxels + rng.normal(0, voxels.std() / 8, voxels.shape))
    return nib.Nifti1Image(voxels.astype(np.float32), image.affine)


def resized(image, width, height):
    size = round(image.shape[1] * width), round(image.shape[0] * height)
    return np.asarray(Image.fromarray(image).resize(size))


RESAVES = {
    "Mirrored, turned, 16 bits": lambda image, _: np.rot90(image[::-1]) * np.uint16(257),
    "Half the size": lambda image, _: resized(image, 0.5, 0.5),
    "Margins added, stretched": lambda image, _: resized(np.pad(image, (10, 40)), 1.2, 0.7),
    "Augmented": augment,
}


def describe(step, images):
    return np.array([step(tissue_units(image.astype(np.float32))) for image in images])


def copies(data):
    """One slice of each person is saved again in each way."""
    header("Found as copies / as variants", *SETS)
    rng = np.random.default_rng(0)
    for title, resave in RESAVES.items():
        cells = []
        for name in SETS:
            images = [stack[len(stack) // 2] for stack in stacks(data / name)]
            images += [resave(image, rng) for image in images]
            sets = find_duplicates(describe(fingerprint, images))
            variants = Resemblance(describe(descriptor, images)).certain_groups
            shares = (np.equal(*groups.reshape(2, -1)).mean() for groups in (sets, variants))
            cells.append(" / ".join(f"{share:.0%}" for share in shares))
        row(title, *cells)


def scores(data):
    header("Balanced accuracy", "Fold groups", "Score", "Under coarse groups")
    table = table_of(data / SETS[0])
    for name, each in {"figshare": table, "figshare, no ids": table[["image", "label"]]}.items():
        best = braincad.evaluate(each, repeats=1, pictures=False, jobs=1).record.best
        found = [f"{s.per_scan.balanced_accuracy.value:.1%}" for s in (best, *best.other_splits)]
        row(name, len(set(grouped(each)["fold_group"])), *[*found, ""][:2])


def scale(data):
    """The larger cohort is augmented from the three sets."""
    header("CPU seconds", "Thumbnails", "Checking true ids", "Estimating patients", "Peak memory")
    people = [stack for name in SETS for stack in stacks(data / name)]
    images = [image for stack in people for image in stack]
    ids = np.repeat(np.arange(len(people)), [len(stack) for stack in people])
    rng = np.random.default_rng(0)
    for count in (3064, 30000):
        scans, rows, seconds = np.arange(count), [], [0.0]
        for scan in scans:
            image = images[scan] if scan < len(images) else augment(images[scan % len(ids)], rng)
            grey, start = tissue_units(image.astype(np.float32)), time.process_time()
            rows.append(descriptor(grey))
            seconds[0] += time.process_time() - start
        descriptors, start = np.array(rows), time.process_time()
        quick, known = Resemblance(descriptors), ids[scans % len(ids)]
        quick.confirms(known), quick.join_certain(known)
        seconds.append(time.process_time() - start)
        del quick
        full, nobody = Resemblance(descriptors), np.zeros(count, bool)
        full.coarsen(full.estimate(scans, nobody, np.zeros((2, 0), int)), nobody)
        seconds.append(time.process_time() - start - seconds[1])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        row(f"{count:,} slices", *(f"{each:.1f}" for each in seconds), f"{peak:.1f} GB")


if __name__ == "__main__":
    tables = {each.__name__: each for each in (honest, test_sets, volumes, copies, scores, scale)}
    for name in sys.argv[2:] or tables:
        tables[name](Path(sys.argv[1]))
