"""Measure `braincad measure` on real heads: the figures of docs/benchmarks.md.

    python benchmarks/anatomy.py DATA [accuracy stability disease checks age speed] [--heads N]

The held-out heads are every fifth of `ixi/`, which `training/anatomy.py` leaves out. Each altered
head is registered anew. The warps here are made differently from those of training.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import joblib
import nibabel
import numpy as np
import pandas as pd
from processes import cold_cache, run_braincad
from scipy import ndimage
from scipy.spatial.transform import Rotation

import braincad
from braincad.io.scan import Scan
from braincad.io.source import ScanSource
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.resampling import finer, resample
from braincad.segmentation.anatomy import find_anatomy
from braincad.segmentation.anatomy_structures import STRUCTURES, VENTRICLES, with_totals

HIPPOCAMPI = [each.value for each in STRUCTURES if each.kind == "hippocampus"]
ALL_VENTRICLES = [each.value for each in STRUCTURES if each.kind in VENTRICLES]
KEY = ["brain", "grey_matter", "ventricles", "hippocampi"]


def held_out(data: Path, count: int | None = None):
    """Yield each held-out head with its reference labels."""
    for path in sorted((data / "ixi/t1").glob("*.nii.gz"))[4::5][:count]:
        labels = nibabel.load(data / "ixi/structures" / path.name).dataobj
        yield Preprocessor().read(ScanSource((path,))), np.asarray(labels)


def with_hippocampi(volumes: dict[str, float]) -> pd.Series:
    """Add both hippocampi together. A scan that was withheld gives NaN."""
    if not volumes:
        return pd.Series(np.nan, KEY)
    both = volumes["left_hippocampus"] + volumes["right_hippocampus"]
    return pd.Series(volumes | {"hippocampi": both})


def volumes_of(scan: Scan | PreprocessedScan) -> pd.Series:
    if isinstance(scan, Scan):  # With a digest, the cache keeps its registration.
        scan = PreprocessedScan(scan, digest=joblib.hash(scan))
    found = find_anatomy(scan)
    if not found.volumes:
        print("  withheld:", found.quality)
    return with_hippocampi(found.volumes)


def count_labels(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=len(STRUCTURES) + 1)[1:]


def accuracy(data: Path, heads: int) -> None:
    """Print the Dice, Lin's concordance and the bias, on all the held-out heads."""
    dices, found, true = [], [], []
    for scan, reference in held_out(data):
        anatomy = find_anatomy(scan)
        labels, counts = anatomy.labels.labels, count_labels(reference)
        dices.append(
            2 * count_labels(labels[labels == reference]) / (count_labels(labels) + counts)
        )
        found.append(with_hippocampi(anatomy.volumes))
        true.append(with_hippocampi(with_totals(counts * scan.scan.grid.voxel_size / 1000)))
    x, y = pd.DataFrame(found), pd.DataFrame(true)
    covariance = ((x - x.mean()) * (y - y.mean())).mean()
    table = {
        "dice": pd.Series(np.mean(dices, axis=0), [each.name for each in STRUCTURES]),
        "concordance": 2 * covariance / (x.var(ddof=0) + y.var(ddof=0) + (x - y).mean() ** 2),
        "bias %": 100 * (x.mean() / y.mean() - 1),
    }
    print(pd.DataFrame(table).loc[x.columns].round(3).to_string())
    print(f"Mean Dice {np.mean(dices):.4f}; worst head {np.mean(dices, axis=1).min():.4f}")


def changed(scan: Scan, voxels: np.ndarray, to_old: np.ndarray | None = None) -> Scan:
    affine = scan.affine if to_old is None else scan.affine @ to_old
    return replace(scan, voxels=voxels[np.newaxis].astype(np.float32), affine=affine)


def alterations(scan: Scan, labels: np.ndarray, rng: np.random.Generator):
    """Yield the name of each change that should leave the volumes alone, and the changed head."""
    voxels, shape = scan.voxels[0], np.array(scan.shape)
    middle = np.argwhere(labels).mean(axis=0)
    offsets = (np.indices(shape).T - middle).T / 40  # About -1 to 1 across the brain.
    direction = Rotation.random(random_state=rng).apply([1, 0, 0])
    # A twofold ramp across the brain, times a coil's bright rim.
    gain = np.exp(0.35 * np.tensordot(direction, offsets, 1)) * (1 + 0.6 * (offsets**2).sum(0))
    yield "shading", changed(scan, voxels * gain)
    for gamma in 0.6, 1.6:
        yield f"gamma {gamma}", changed(scan, voxels**gamma)
    yield "stripped", changed(scan, voxels * (labels > 0))
    to_old = finer([2, 2, 2])
    yield "1 mm", changed(scan, resample(voxels, to_old, 2 * shape), to_old)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(15 * direction, degrees=True).as_matrix()
    turn[:3, 3] = middle - turn[:3, :3] @ (middle + 10)
    yield "turned 15°", changed(scan, resample(voxels, turn, shape + 20))


def stability(data: Path, heads: int) -> None:
    """Print how far the volumes move, in percent: the mean, and the largest change."""
    rows = []
    for index, (scan, labels) in enumerate(held_out(data, heads)):
        before = volumes_of(scan)[KEY]
        for name, altered in alterations(scan.scan, labels, np.random.default_rng(index)):
            rows.append((100 * (volumes_of(altered)[KEY] / before - 1)).rename(name))
    changes = pd.DataFrame(rows).groupby(level=0, sort=False)
    print(changes.agg(["mean", ("largest", lambda each: each.abs().max())]).round(1).to_string())
    series = sorted((data / "formats/dicom-enhanced-t1").iterdir())
    shaded, even = (
        with_hippocampi(dict(e.volumes)) for e in braincad.measure(series, jobs=1).heads
    )
    print("The two Siemens series:", (100 * (shaded / even - 1))[KEY].round(1).to_dict())


def warped(scan: Scan, region: np.ndarray, factor: float, sigma: float) -> tuple[Scan, float]:
    """Change the volume of `region` by about `factor`, and give the factor that was reached.

    The voxels flow along the gradient of the blurred region, in as many small steps as it takes.
    """
    box = ndimage.find_objects(ndimage.maximum_filter(region, int(8 * sigma)).astype(int))[0]
    inside = region[box].astype(np.float32)
    velocity = np.array(np.gradient(ndimage.gaussian_filter(inside, sigma)))
    velocity *= np.sign(factor - 1) * (0.25 if factor > 1 else 0.04) / np.abs(velocity).max()
    points, reached = np.indices(inside.shape, np.float32), 1.0
    for _ in range(80):
        points += [ndimage.map_coordinates(each, points, order=1) for each in velocity]
        reached = ndimage.map_coordinates(inside, points, order=1).sum() / inside.sum()
        if (reached - factor) * (factor - 1) >= 0:
            break
    voxels = scan.voxels[0].copy()
    voxels[box] = ndimage.map_coordinates(voxels[box], points, order=3, mode="nearest").clip(0)
    return changed(scan, voxels), float(reached)


def disease(data: Path, heads: int) -> None:
    """Print the share of a known change of volume that is recovered."""
    cases = {"hippocampi": (HIPPOCAMPI, 0.75, 3), "ventricles": (ALL_VENTRICLES, 2.0, 3)}
    rows = []
    for scan, labels in held_out(data, heads):
        before = volumes_of(scan)
        for name, (values, factor, sigma) in cases.items():
            altered, reached = warped(scan.scan, np.isin(labels, values), factor, sigma)
            recovered = (volumes_of(altered)[name] / before[name] - 1) / (reached - 1)
            rows.append({"structure": name, "factor": reached, "recovered": recovered})
    print(pd.DataFrame(rows).groupby("structure").agg(["mean", "min", "count"]).round(2))


def checks(data: Path, heads: int) -> None:
    """Count the reasons that are given for healthy heads, FLAIR, cut heads and made-up lesions."""
    for folder, pattern in ("ixi/t1", "*.nii.gz"), ("lgg", "*_flair.nii.gz"):
        volumes = braincad.measure(sorted((data / folder).glob(pattern)), jobs=1).volumes
        print(folder, volumes["quality"].str.partition(":")[0].value_counts().to_dict())
    reasons: dict[str, Counter[str]] = {}
    for index, (scan, labels) in enumerate(held_out(data, heads)):
        for name, voxels in faults(scan.scan, labels, np.random.default_rng(index)):
            altered = changed(scan.scan, voxels)
            found = find_anatomy(PreprocessedScan(altered, known_registration=scan.registration))
            reasons.setdefault(name, Counter())[found.quality.partition(":")[0]] += 1
    for name, counts in reasons.items():
        print(name, dict(counts))


def faults(scan: Scan, labels: np.ndarray, rng: np.random.Generator):
    """Yield the name of each fault, and the voxels of a head that has it."""
    voxels, indices = scan.voxels[0], np.indices(scan.shape).T
    heights = nibabel.affines.apply_affine(scan.affine, indices)[..., 2].T
    yield "top 15 mm cut", voxels * (heights < heights[labels > 0].max() - 15)
    centre = rng.choice(np.argwhere(ndimage.distance_transform_edt(labels > 0) > 8))
    ball = np.linalg.norm(indices - centre, axis=-1).T < 10
    white = np.percentile(voxels[ball], 85)
    for level in 0.3, 0.6, 0.75, 1.4:
        lesion = white * rng.normal(level, 0.03, scan.shape)
        yield f"a ball of 40 mm at {level} of white matter", np.where(ball, lesion, voxels)


def speed(data: Path, heads: int) -> None:
    """Time the command on a tenth of the heads and on all, with two jobs and an empty cache."""
    paths = sorted((data / "ixi/t1").glob("*.nii.gz"))
    for some in paths[::10], paths:
        with cold_cache() as folder:
            seconds, peak, _ = run_braincad("measure", *some, "--jobs", 2, "--out", folder / "out")
        print(f"{len(some)} heads: {seconds:.1f} s, and {peak:.2f} GB over all processes")


def age(data: Path, heads: int) -> None:
    """Cross-validate the default method on the ages."""
    print(braincad.evaluate(braincad.load_cohort(data / "ixi/scans.csv", label="age"), jobs=1))


PARTS = {part.__name__: part for part in (accuracy, stability, disease, checks, age, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="|".join(PARTS))
    parser.add_argument("--heads", type=int, default=6, help="held-out heads to alter")
    options = parser.parse_args()
    for name in options.parts:
        print(f"\n{name}", flush=True)
        PARTS[name](options.data, options.heads)
