"""Whether a class that was scanned differently casts doubt, and whether honest cohorts cast none.

python benchmarks/shortcuts.py DATA [SEED...]
"""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

import braincad

METHOD = "pixels:size=32+pca:components=20+lssvm:gamma=1,C=10"
Y, X = np.mgrid[-1:1:176j, -1:1:176j]


def compressed(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


# The property that should show each change, and the change.
CHANGES = {
    "Gamma 1.2": ("contrast", lambda p, rng: 255 * (p / 255) ** 1.2),
    "Gamma 0.85": ("contrast", lambda p, rng: 255 * (p / 255) ** 0.85),
    "15% shading, left to right": ("shading", lambda p, rng: p * (1 + 0.075 * X)),
    "15% shading, top to foot": ("shading", lambda p, rng: p * (1 + 0.075 * Y)),
    "15% shading, diagonal": ("shading", lambda p, rng: p * (1 + 0.053 * (X - Y))),
    "15% shading, centre to edge": ("shading", lambda p, rng: p * (1 - 0.15 * (X**2 + Y**2))),
    "Blur of 0.6 pixels": ("sharpness", lambda p, rng: gaussian_filter(p, 0.6)),
    "Sharpening by half": ("sharpness", lambda p, rng: 1.5 * p - 0.5 * gaussian_filter(p, 1)),
    "Noise of 2 grey levels": ("noise", lambda p, rng: p + rng.normal(0, 2, p.shape)),
    "JPEG at quality 75": ("noise", lambda p, rng: compressed(p)),
}


def evaluate(table, seed, *, shuffle, change=None):
    """Evaluate one slice of each person, with `change` made within the brains of one class."""
    rng = np.random.default_rng(seed)
    people = table.groupby("patient").sample(random_state=seed)
    labels = rng.permutation(people["label"]) if shuffle else people["label"].to_numpy()
    images = []
    for path, label in zip(people["image"], labels, strict=True):
        pixels = np.asarray(Image.open(path), float)
        if change and label == "dementia":
            pixels = change(pixels, rng) * (pixels > 0)
        images.append(pixels.clip(0, 255).round().astype(np.uint8))
    frame = pd.DataFrame({"image": images, "label": labels, "patient": list(people["patient"])})
    return braincad.evaluate(frame, METHOD, repeats=1, seed=seed, pictures=False, jobs=1)


def acquisition(result):
    return {each.name: each for each in result.record.baselines if each.kind == "acquisition"}


def doubted(results):
    count = sum(
        any(each.casts_doubt(result.record.best.per_scan) for each in acquisition(result).values())
        for result in results
    )
    return f"{count} of {len(results)}"


def main(data, seeds):
    table = pd.read_csv(data / "oasis/scans.csv")
    table["image"] = [data / "oasis" / name for name in table["image"]]
    print("| Change to one class | Baseline | Its AUC | Doubted, random labels | True labels |")
    print("|---|---|---|---|---|")
    for title, (name, change) in CHANGES.items():
        random, true = (
            [evaluate(table, seed, shuffle=shuffle, change=change) for seed in seeds]
            for shuffle in (True, False)
        )
        auc = np.mean([acquisition(each)[name].per_scan.auc.value for each in random + true])
        print(f"| {title} | {name} | {auc:.2f} | {doubted(random)} | {doubted(true)} |", flush=True)
    random, true = (
        [evaluate(table, 5 * seed + k, shuffle=shuffle) for seed in seeds for k in range(5)]
        for shuffle in (True, False)
    )
    aucs = [b.per_scan.auc.value for each in random + true for b in acquisition(each).values()]
    print(f"| None | any | at most {max(aucs):.2f} | {doubted(random)} | {doubted(true)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(seed) for seed in sys.argv[2:]] or [10, 11, 12])
