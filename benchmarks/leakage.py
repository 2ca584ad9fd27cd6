"""Scores on cohorts with random labels and no true ids, beside the scores with true ids.

python benchmarks/leakage.py DATA [--seeds 200 201] [--method auto] [--repeats N] [--styles ...]

Labels are dealt to people at random, so the truth is 50% unless the augmentation itself gives a
class away. The estimator was designed on seeds below 100.
"""

import argparse
import io
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import braincad

SETS = ("figshare-tumours", "oasis", "lgg")


class Style(NamedTuple):
    people: int
    slices: int  # Of each person.
    variants: int = 0  # Of each slice. With none, the slice itself is used.
    sparse: bool = False  # Whether the slices are drawn at random, rather than adjacent.


STYLES = {
    "augmented": Style(54, 1, variants=4),
    "augmented stacks": Style(36, 3, variants=2),
    "sheet of slice ids": Style(44, 5),
    "slices named as patients": Style(44, 5),
    "variants in the test set": Style(54, 3),
    "sparse stacks": Style(54, 4, sparse=True),
    "augmented sparse stacks": Style(40, 3, variants=2, sparse=True),
    "one class augmented": Style(54, 1, variants=4),
}


@cache
def stacks(folder):
    """Read each person's slices in order. A volume gives the middle 60% of its axial slices."""
    people = defaultdict(list)
    for entry in braincad.load_cohort(folder / "scans.csv").entries:
        stack = entry.source.read().slices()[0][:, 0].astype(np.uint8)
        people[entry.patient] += list(stack[len(stack) // 5 : len(stack) - len(stack) // 5])
    return [people[patient] for patient in sorted(people)]


def augment(pixels, rng):
    """Mirror, turn, crop, stretch, brighten and recompress a slice, as published sets do."""
    image = Image.fromarray(pixels)
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    angle = rng.uniform(-30, 30) + 90 * rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])
    near, far = rng.uniform(0, 0.1, (2, 2)) * image.size
    image = image.rotate(angle, Image.Resampling.BILINEAR)
    image = image.resize(image.size, box=(*near, *(image.size - far)))
    curve = 255 * np.linspace(0, 1, 256) ** rng.uniform(0.75, 1.33) * rng.uniform(0.8, 1.2)
    file = io.BytesIO()
    image = image.point(curve.clip(0, 255).astype(int).tolist())
    image.save(file, "JPEG", quality=int(rng.integers(60, 95)))
    return np.asarray(Image.open(file))


def draw(people, name, rng):
    """Yield each scan of a cohort as its pixels, its person and whether it is for testing."""
    style = STYLES[name]
    for person, index in enumerate(rng.permutation(len(people))[: style.people]):
        stack = people[index]
        start = rng.integers(max(1, len(stack) - style.slices + 1))
        order = rng.permutation(len(stack)) if style.sparse else range(start, len(stack))
        for pixels in (stack[level] for level in order[: style.slices]):
            if name == "variants in the test set":  # A third of the people are on both sides.
                yield from [(pixels, person, False)] if person % 3 else []
                yield from [(augment(pixels, rng), person, True)] if person % 3 < 2 else []
            elif not style.variants or (name == "one class augmented" and person % 2):
                yield pixels, person, False
            else:
                yield from ((augment(pixels, rng), person, False) for _ in range(style.variants))


def write(scans, name, folder, rng):
    """Save the scans in a random order, and return their table with the true ids."""
    rows = []
    for number, index in enumerate(rng.permutation(len(scans))):
        pixels, person, in_test = scans[index]
        prefix = "patient_" if name == "slices named as patients" else ""
        path = folder / f"{prefix}{number:04}.png"
        Image.fromarray(pixels).save(path, compress_level=1)
        rows.append((str(path), "ab"[person % 2], f"person{person}", in_test))
    return pd.DataFrame(rows, columns=["image", "label", "patient", "in_test"])


def evaluate(table, method, repeats):
    """Return the headline's balanced accuracy, and whether the verdict supports it."""
    training, test = (table[table.in_test == side].drop(columns="in_test") for side in (0, 1))
    options = {"test": test} if len(test) else {"repeats": repeats}
    result = braincad.evaluate(training, method, pictures=False, jobs=1, **options)
    headline = result.record.best.per_scan.balanced_accuracy
    return 100 * headline.value, result.verdict_level == "supported"


def measure(people, name, seed, method, repeats):
    rng = np.random.default_rng([seed, list(STYLES).index(name)])
    with tempfile.TemporaryDirectory() as folder:
        table = write(list(draw(people, name, rng)), name, Path(folder), rng)
        hidden = table.drop(columns="patient")
        if name == "sheet of slice ids":
            hidden["patient"] = [Path(image).stem for image in table.image]
        return *evaluate(table, method, repeats), *evaluate(hidden, method, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[200, 201])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--repeats", type=int, help="By default, as many as `evaluate` takes.")
    parser.add_argument("--styles", nargs="+", choices=STYLES, default=STYLES)
    options = parser.parse_args()
    print("| Style | Cohorts | True ids | Supported | No true ids | Supported | Difference |")
    print("|---" * 7 + "|")
    for name in options.styles:
        runs = [(stacks(options.data / each), seed) for each in SETS for seed in options.seeds]
        results = [
            measure(people, name, seed, options.method, options.repeats) for people, seed in runs
        ]
        true, n_true, hidden, n_hidden = np.array(results).T
        error = np.std(hidden - true, ddof=1) / np.sqrt(len(runs))
        print(
            f"| {name} | {len(runs)} | {true.mean():.1f}% | {n_true.sum():.0f} "
            f"| {hidden.mean():.1f}% | {n_hidden.sum():.0f} "
            f"| {np.mean(hidden - true):+.1f} ± {error:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
