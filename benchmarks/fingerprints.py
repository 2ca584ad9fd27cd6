"""Measure how well a model's fingerprints know copies of its training scans, and no others.

    python benchmarks/fingerprints.py DATA [SEED]

DATA holds figshare-tumours, other-hospitals and oasis.
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.qc.fingerprints import make_fingerprints, match_views, views

N_COPIES = 300


def rewindowed(image, rng):
    pixels = np.asarray(image) / 255
    low, high, gamma = rng.uniform(0, 0.06), rng.uniform(0.6, 1.8), rng.uniform(0.7, 1.4)
    pixels = ((pixels - low) / (high - low)).clip(0, 1) ** gamma
    return Image.fromarray((255 * pixels).round().astype(np.uint8))


def cropped(image, rng, most=0.01):
    """Crop to the head, and cut up to `most` of it from each side."""
    pixels = np.asarray(image)
    tissue = pixels > 0.2 * np.percentile(pixels, 99)
    rows, columns = (np.flatnonzero(tissue.sum(axis) > 3) for axis in (1, 0))
    box = np.array([columns[0], rows[0], columns[-1], rows[-1]])
    size = np.tile(box[2:] - box[:2], 2)
    return image.crop(tuple(box + size * rng.uniform(0, most, 4) * [1, 1, -1, -1]))


def padded(image, rng):
    return ImageOps.expand(
        image, tuple(rng.integers(0, 120, 4).tolist()), int(rng.choice([0, 255]))
    )


def flipped(image, rng):
    return image.transpose(Image.Transpose(rng.integers(7)))


def rotated(image, rng):
    return image.rotate(rng.uniform(-30, 30), Image.Resampling.BILINEAR)


CHANGES = {
    "resized and JPEG alone": [],
    "re-windowed": [rewindowed],
    "cropped to the head": [cropped],
    "padded in black or white": [padded],
    "mirrored or turned by right angles": [flipped],
    "all of those": [rewindowed, cropped, padded, flipped],
    "turned by up to 30 degrees": [rotated],
    "cut by up to 8% a side": [lambda image, rng: cropped(image, rng, 0.08)],
    "histogram equalised": [lambda image, _: ImageOps.equalize(image)],
}


def copy_of(path, changes, rng):
    image = Image.open(path).convert("L").resize((512, 512), Image.Resampling.BICUBIC)
    for change in changes:
        image = change(image, rng)
    side, file = int(rng.choice([128, 224, 256, 400, 512])), io.BytesIO()
    image.resize((side, side), Image.Resampling.BILINEAR).save(
        file, "JPEG", quality=int(rng.integers(50, 96))
    )
    return file


def thumbnails(files):
    pictures = (np.asarray(Image.open(file).convert("L"), np.float32) for file in files)
    scans = (PreprocessedScan(Scan.from_picture(each), Preprocessor()) for each in pictures)
    return np.array([views(scan) for scan in scans])


def read(folder):
    table = pd.read_csv(folder / "scans.csv", dtype=str)
    paths = np.array([folder / name for name in table["image"]])
    return table, paths, thumbnails(paths)


def main(data, seed):
    rng = np.random.default_rng(seed)
    table, paths, figshare = read(data / "figshare-tumours")
    started = time.process_time()
    known = make_fingerprints(figshare[:, 0])
    print(f"{known.shape} bytes in {time.process_time() - started:.2f} CPU-seconds")
    for name, changes in CHANGES.items():
        chosen = rng.choice(paths, N_COPIES, replace=False)
        copies = thumbnails(copy_of(path, changes, rng) for path in chosen)
        print(f"Copies, {name}: {match_views(copies, known).mean():.1%} of {N_COPIES}")

    started = time.process_time()
    _, others, images = read(data / "other-hospitals")
    print(f"Of {len(others)} from other hospitals:", *others[match_views(images, known)])
    people, _, oasis = read(data / "oasis")
    halves = pd.factorize(people["patient"])[0] % 2
    for name, images, folds in (("figshare", figshare, table["fold"]), ("OASIS", oasis, halves)):
        own = make_fingerprints(images[:, 0])
        matched = [match_views(images[folds == fold], own[folds != fold]) for fold in set(folds)]
        print(f"Other patients of {name}: {np.concatenate(matched).sum()} of {len(images)}")
    print(f"{time.process_time() - started:.1f} CPU-seconds for those")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
