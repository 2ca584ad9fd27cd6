"""Scores with estimated patients beside those with true ids, and the copies that are found.

python benchmarks/lookalikes.py DATA [patients] [small] [copies] [volumes] [scale]

The judge is scikit-image's HOG with scikit-learn's PCA and SVM. The PCA, which sees no labels, is
fitted once for each data set, so that only the folds differ between columns.
"""

import io
import resource
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.feature import hog
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold
from sklearn.svm import SVC

from braincad.cohort.loading import load_cohort
from braincad.io.scan import Scan
from braincad.qc.duplicates import find_duplicates, fingerprint
from braincad.qc.patients import descriptor, group_by_patient

SETS = ("figshare-tumours", "oasis", "lgg")
SEED = 100


@cache
def slices(folder):
    """Images, labels and patients in a random order. Volumes are cut into axial slices."""
    rows = [
        (np.ascontiguousarray(image), entry.label, entry.patient)
        for entry in load_cohort(folder / "scans.csv").entries
        for image in entry.source.read().slices()[0][:, 0].astype(np.uint8)
        if image.max() > image.min()
    ]
    order = np.random.default_rng(SEED).permutation(len(rows))
    images, labels, patients = zip(*(rows[i] for i in order), strict=True)
    return images, np.array(labels), np.unique(patients, return_inverse=True)[1]


def describe(step, images):
    return np.array([step(Scan.from_picture(image)) for image in images])


def estimate(images):
    return group_by_patient(
        describe(descriptor, images), find_duplicates(describe(fingerprint, images))
    )


@cache
def judge_kernel(folder):
    small = (np.asarray(Image.fromarray(p).resize((128, 128))) for p in slices(folder)[0])
    rows = np.array([hog(image, cells_per_block=(2, 2)) for image in small], dtype=np.float32)
    rows = PCA(200, random_state=0).fit_transform(rows)
    return rbf_kernel(rows, gamma=1 / rows.var(axis=0).sum()).astype(np.float64)


def accuracy(folder, scans, groups, repeats):
    kernel, labels = judge_kernel(folder)[np.ix_(scans, scans)], slices(folder)[1][scans]
    right = 0
    for repeat in range(repeats):
        folds = GroupKFold(5, shuffle=True, random_state=SEED + repeat)
        for train, test in folds.split(labels, groups=groups):
            svm = SVC(C=10, kernel="precomputed").fit(kernel[train][:, train], labels[train])
            right += np.sum(svm.predict(kernel[test][:, train]) == labels[test])
    return 100 * right / (repeats * len(labels))


def compare(title, folder, samples, *, repeats, change=lambda image: image):
    """One row of the table: the mean over `samples`, each an array of scans."""
    images, _, patients = slices(folder)
    figures = []
    for scans in samples:
        groups, coarser = estimate([change(images[i]) for i in scans])
        counts = [len(scans), len(set(patients[scans])), groups.max() + 1]
        splits = (scans, patients[scans], groups, coarser)
        scores = [accuracy(folder, scans, split, repeats) for split in splits]
        figures.append([*counts, np.bincount(groups).max(), *scores])
    means = np.mean(figures, axis=0)
    row(title, *(f"{n:.0f}" for n in means[:4]), *(f"{score:.1f}%" for score in means[4:]))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def score_header():
    counts = ("Scans", "Patients", "Groups", "Largest")
    header("Data", *counts, "By image", "True ids", "Estimated", "Merged further")


def patients(data):
    score_header()
    for name in SETS:
        ids = slices(data / name)[2]
        compare(name, data / name, [np.arange(len(ids))], repeats=8)


def small(data):
    rng = np.random.default_rng(SEED)
    score_header()
    for name in SETS:
        ids = slices(data / name)[2]
        for size in (30, 200):
            samples = [rng.choice(len(ids), size, replace=False) for _ in range(6)]
            compare(f"{name}, {size} at random", data / name, samples, repeats=5)
    folder = data / "oasis"
    ids = slices(folder)[2]
    samples = [np.array([np.flatnonzero(ids == p)[k] for p in np.unique(ids)]) for k in range(3)]
    compare("oasis, one slice a person", folder, samples, repeats=5)
    folder = data / "figshare-tumours"
    compare(
        "figshare-tumours, each padded and resized",
        folder,
        [np.arange(len(slices(folder)[2]))],
        repeats=3,
        change=lambda p: resized(
            np.pad(p, rng.integers(40, size=(2, 2))), *rng.uniform(0.7, 1.3, 2)
        ),
    )


def resized(image, width, height):
    size = round(image.shape[1] * width), round(image.shape[0] * height)
    return np.asarray(Image.fromarray(image).resize(size))


def jpeg(image, quality):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def trimmed(image):
    head = image > 0.15 * image.max()
    rows, columns = np.flatnonzero(head.any(axis=1)), np.flatnonzero(head.any(axis=0))
    return image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


RESAVES = {
    "Mirrored, turned, 16 bits": lambda p: np.rot90(p[::-1]) * np.uint16(257),
    "JPEG, quality 40": lambda p: jpeg(p, 40),
    "Half the size": lambda p: resized(p, 0.5, 0.5),
    "Margins added": lambda p: np.pad(p, ((10, 40), (33, 5))),
    "Trimmed, stretched, JPEG": lambda p: jpeg(resized(trimmed(p), 1.2, 0.7), 75),
}


def copies(data):
    header("Copies found", *SETS)
    sets = [slices(data / name)[0] for name in SETS]
    prints = [describe(fingerprint, images) for images in sets]
    for title, resave in RESAVES.items():
        shares = []
        for images, originals in zip(sets, prints, strict=True):
            made = describe(fingerprint, map(resave, images[:300]))
            found = find_duplicates(np.concatenate([originals, made]))
            shares.append(f"{np.mean(found[:300] == found[-300:]):.1%}")
        row(title, *shares)
    row(
        "Distinct slices taken for copies",
        *(str(len(p) - len(set(find_duplicates(p)))) for p in prints),
    )


def volumes(data):
    """Each OASIS session's ten slices as one volume. Some people were scanned twice."""
    folders = sorted((data / "oasis" / "slices").iterdir())
    stacks = [
        np.array([Image.open(file).convert("L") for file in sorted(f.iterdir(), key=slice_number)])
        for f in folders
    ]
    scans = [Scan(s.T[np.newaxis].astype(np.float32), np.eye(4), in_mm=True) for s in stacks]
    people = [folder.name.rpartition("_")[0] for folder in folders]
    groups, _ = group_by_patient(np.array([descriptor(s) for s in scans]), np.arange(len(scans)))
    split = len(set(zip(people, groups, strict=True))) - len(set(people))
    copied = len(scans) - len(set(find_duplicates(np.array([fingerprint(s) for s in scans]))))
    header("Volumes", "People", "Groups", "People split", "Taken for copies")
    row(*map(str, (len(scans), len(set(people)), len(set(groups)), split, copied)))


def slice_number(file):
    return int(file.suffixes[0][1:])


def scale(data):
    """The three sets, turned in several ways, make a cohort of 30,000 with many copies."""
    images = [image for name in SETS for image in slices(data / name)[0]]
    turned = [np.rot90(p.T if k == 4 else p, k) for k in range(5) for p in images]
    header("CPU seconds", "Fingerprints", "Copies", "Descriptors", "Patients", "Peak memory")
    for count in (3064, 30000):
        times = [time.process_time()]
        prints = describe(fingerprint, turned[:count])
        times.append(time.process_time())
        find_duplicates(prints)
        times.append(time.process_time())
        descriptors = describe(descriptor, turned[:count])
        times.append(time.process_time())
        group_by_patient(descriptors, np.arange(count))
        times.append(time.process_time())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        row(f"{count:,} slices", *(f"{t:.2f}" for t in np.diff(times)), f"{peak:.1f} GB")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (patients, small, copies, volumes, scale)}
    for name in sys.argv[2:] or ["patients", "copies"]:
        tables[name](Path(sys.argv[1]))
