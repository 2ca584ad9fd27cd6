"""The scores of `auto` on real scans, beside those of dwt+pca+svm.

python benchmarks/auto.py DATA [figshare] [margins] [resaved] [elsewhere] [oasis] [shuffled] [lgg]

With no part named, all are run. benchmarks/evaluate.py does the timing.
"""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import braincad
from braincad.preprocessing.head import find_head

METHODS = ("auto", "dwt+pca+svm")
DESIGN_FOLDS = ("1", "2")
SHUFFLES = 5


def cohort_in(data, name):
    return braincad.load_cohort(data / name / "scans.csv")


def figshare(data):
    result = braincad.evaluate(cohort_in(data, "figshare-tumours"), METHODS, pictures=False)
    table = result.predictions.assign(right=lambda rows: rows.predicted == rows.label)
    designed = table.fold.astype(str).isin(DESIGN_FOLDS)
    sides = {"folds 1 and 2": table[designed], "folds 3 to 5": table[~designed], "all folds": table}
    for name, rows in sides.items():
        shares = rows.groupby("method").right.mean()
        yield f"figshare, slices right, {name}", [f"{shares[m]:.1%}" for m in METHODS]
    patients = [each.per_patient.accuracy.value for each in result.record.methods]
    yield "figshare, patients right", [f"{share:.1%}" for share in patients]


def padded(pixels, rng):
    return np.pad(pixels, rng.integers(0, 65, (2, 2)))


def trimmed(pixels, rng):
    """Cut each margin to a random width, leaving at least 2 pixels beside the head."""
    (top, bottom), (left, right) = (
        (rng.integers(max(span.start - 2, 0) + 1), rng.integers(min(span.stop + 2, size), size + 1))
        for span, size in zip(find_head(pixels.astype(float)).box, pixels.shape, strict=True)
    )
    return pixels[top:bottom, left:right]


def margins(data):
    cohort = cohort_in(data, "figshare-tumours")
    training = cohort.take(cohort["fold"] != "5")
    models = [braincad.train(training, method) for method in METHODS]
    files = [entry.source.files[0] for entry in cohort.entries if entry.fold == "5"]
    before = [model.predict(files, pictures=False).predictions.predicted for model in models]
    for change in (padded, trimmed):
        with TemporaryDirectory() as folder:
            rng = np.random.default_rng(0)
            changed = [Path(folder, file.name) for file in files]
            for file, target in zip(files, changed, strict=True):
                Image.fromarray(change(np.asarray(Image.open(file)), rng)).save(target)
            after = [
                model.predict(changed, pictures=False).predictions.predicted for model in models
            ]
        shares = [f"{(old == new).mean():.1%}" for old, new in zip(before, after, strict=True)]
        yield f"figshare fold 5, predictions unchanged when {change.__name__}", shares


def as_on_the_web(pixels, rng):
    """Crop, window, resize, sharpen or blur, perhaps frame, and compress a slice, all at random."""
    head = find_head(pixels.astype(np.float32))
    if rng.random() < 0.7:
        above, below, left, right = (rng.uniform(-0.03, 0.06, 4) * len(pixels)).astype(int)
        below = -int(rng.uniform(0, 0.2) * len(pixels)) if rng.random() < 0.3 else below
        rows, columns = head.box
        cropped = pixels[
            max(0, rows.start - above) : rows.stop + below,
            max(0, columns.start - left) : columns.stop + right,
        ]
        pixels = cropped if min(cropped.shape) > 40 else pixels
    low = rng.uniform(0, 0.45) * head.median if rng.random() < 0.7 else 0
    high, gamma = rng.uniform(1.6, 3.4) * head.median, np.exp(rng.uniform(-0.35, 0.35))
    image = Image.fromarray(
        (255 * np.interp(pixels, (low, high), (0, 1)) ** gamma).astype(np.uint8)
    )
    size = np.multiply(image.size, rng.uniform(0.7, 1.4)) * (rng.uniform(0.93, 1.07), 1)
    image = image.resize(size.astype(int).tolist())
    if (draw := rng.random()) < 0.5:
        image = image.filter(ImageFilter.UnsharpMask(rng.uniform(1, 2.5), rng.integers(40, 160), 0))
    elif draw < 0.65:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.2)))
    if rng.random() < 0.15:
        widths = tuple(rng.integers(0, 3, 4).tolist())
        image = ImageOps.expand(image, widths, int(rng.integers(120, 256)))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(rng.integers(35, 92)))
    return np.asarray(Image.open(file))


def scores(title, tables):
    """Score each method's predictions, which have a column of the true labels."""
    right = [table.predicted == table.label for table in tables]
    sure = [table.filter(like="p_").max(axis=1) for table in tables]
    recalls = [own.groupby(table.label).mean() for own, table in zip(right, tables, strict=True)]
    yield f"{title}, balanced accuracy", [f"{own.mean():.1%}" for own in recalls]
    yield f"{title}, mean probability of the class called", [f"{own.mean():.1%}" for own in sure]
    wrong = [~own & (probability >= 0.9) for own, probability in zip(right, sure, strict=True)]
    yield f"{title}, wrong at a probability of 0.9 or more", [f"{own.mean():.1%}" for own in wrong]


def predictions(model, images, labels):
    return model.predict(images, pictures=False).predictions.assign(label=labels)


def resaved(data):
    cohort, rng = cohort_in(data, "figshare-tumours"), np.random.default_rng(1)
    training, test = (cohort.take((cohort["fold"] == "5") == side) for side in (False, True))
    files = [entry.source.files[0] for entry in test.entries]
    images = [as_on_the_web(np.asarray(Image.open(file)), rng) for file in files]
    tables = [predictions(braincad.train(training, m), images, test["label"]) for m in METHODS]
    yield from scores("figshare fold 5 re-saved", tables)


def elsewhere(data):
    training, test = cohort_in(data, "figshare-tumours"), cohort_in(data, "other-hospitals")
    test = test.take(np.isin(test["label"], training.classes))
    files = [entry.source.files[0] for entry in test.entries]
    tables = [predictions(braincad.train(training, m), files, test["label"]) for m in METHODS]
    yield from scores("other hospitals", tables)
    flags = tables[0].unfamiliar
    for title, side in (("not flagged", ~flags), ("flagged as unfamiliar", flags)):
        shares = [f"{(own.predicted == own.label)[side].mean():.1%}" for own in tables]
        yield f"other hospitals, right among the {side.sum()} {title}", shares


def patient_aucs(cohort, **protocol):
    result = braincad.evaluate(cohort, METHODS, pictures=False, **protocol)
    return [each.per_patient.auc for each in result.record.methods]


def with_intervals(aucs):
    return [f"{auc.value:.3f} ({auc.low:.2f} to {auc.high:.2f})" for auc in aucs]


def oasis(data):
    aucs = patient_aucs(cohort_in(data, "oasis"), folds=10, repeats=5)
    yield "OASIS, AUC per patient, 10 folds x 5", with_intervals(aucs)


def shuffled(data):
    cohort = cohort_in(data, "oasis")
    labels = {entry.patient: entry.label for entry in cohort.entries}
    values = []
    for seed in range(SHUFFLES):
        drawn = np.random.default_rng(seed).permutation(list(labels.values())).tolist()
        new = dict(zip(labels, drawn, strict=True))
        relabelled = cohort.with_columns(label=[new[patient] for patient in cohort["patient"]])
        aucs = patient_aucs(relabelled, folds=5, repeats=1)
        values.append([auc.value for auc in aucs])
    spans = [
        f"{np.mean(own):.2f} ({min(own):.2f} to {max(own):.2f})" for own in np.transpose(values)
    ]
    yield f"OASIS, AUC per patient, mean and range of {SHUFFLES} shuffles of the labels", spans


def lgg(data):
    aucs = patient_aucs(cohort_in(data, "lgg"), folds=5, repeats=5)
    yield "lgg grade, AUC per patient, 5 folds x 5", with_intervals(aucs)


def main(data, *asked):
    parts = {
        part.__name__: part
        for part in (figshare, margins, resaved, elsewhere, oasis, shuffled, lgg)
    }
    print(f"| | {' | '.join(METHODS)} |\n|---|---|---|")
    for name in asked or parts:
        for title, cells in parts[name](Path(data)):
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
