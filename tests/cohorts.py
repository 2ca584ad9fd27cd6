"""Small cohorts of made-up heads, and shorthands for running braincad on them."""

import numpy as np
from heads import head
from PIL import Image

import braincad
from braincad.runtime.output import csv_text

QUICK = "pixels:size=16+pca:components=8+lssvm:gamma=1,C=10"


def write_cohort(folder, labels, *, slices=2, marked=(), first_seed=0, **columns):
    """Write a patient for each label, and the table. The patients `marked` get a bright spot.

    `columns` give a value for each patient; `patient=None` leaves the ids out.
    """
    folder.mkdir(parents=True, exist_ok=True)
    numbers = range(first_seed, first_seed + len(labels))
    columns = {"label": labels, "patient": [f"p{number}" for number in numbers]} | columns
    rows = []
    for index, number in enumerate(numbers):
        for level, pixels in enumerate(head(number, slices=8, side=64)[2 : 2 + slices]):
            if index in marked:
                pixels[22:34, 24:36] = 250
            Image.fromarray(pixels).save(folder / f"{number}-{level}.png")
            known = {name: values[index] for name, values in columns.items() if values is not None}
            rows.append({"image": f"{number}-{level}.png", **known})
    (folder / "scans.csv").write_text(csv_text(rows), "utf-8")
    return folder / "scans.csv"


def easy_cohort(folder, patients=12, **options):
    """Write a cohort in which every second patient is plainly ill."""
    labels = ["healthy", "ill"] * (patients // 2)
    return write_cohort(folder, labels, marked=range(1, patients, 2), **options)


def evaluate(cohort, method=QUICK, *, pictures=False, **options):
    """Evaluate in this process, and by default without the time that pictures take."""
    return braincad.evaluate(cohort, method, pictures=pictures, jobs=1, **options)


def predict(model, scans, *, jobs=1):
    """Give a model's table of predictions, without drawing anything."""
    return model.predict(scans, pictures=False, jobs=jobs).predictions


def balanced_accuracy(result):
    return result.record.methods[0].per_scan.balanced_accuracy


def said(result, words):
    """Return the findings of a result whose text contains `words`."""
    return [finding for finding in result.findings if words in finding.text]


def changed(cohort, **fields):
    """Set each of some columns of a cohort by a function of the entry."""
    columns = {name: [make(entry) for entry in cohort.entries] for name, make in fields.items()}
    return cohort.with_columns(**columns)


def probabilities(table):
    return np.asarray(table.filter(regex="^p_"))
