"""A small method that can answer "no lesion found", and cohorts with bright spots for it."""

from dataclasses import dataclass

import numpy as np
from heads import head
from PIL import Image

from braincad.io.scan import Mask
from braincad.models.method import Fit, FittedMethod, Method, Output
from braincad.models.serialisation import _KIND_NAMES, KINDS, Kind
from braincad.runtime.output import csv_text
from braincad.stats.diagnostics import Diagnostics

SPOTS = {"glioma": np.s_[24:36, 22:34], "meningioma": np.s_[26:32, 34:40]}  # Large, and small.


@dataclass(frozen=True, eq=False)
class FittedSpotFinder(FittedMethod):
    """A lesion is what is white. A large one is of the first class, and so is a missing one."""

    extractor = None

    @property
    def can_find_none(self):
        return True

    def predict(self, features):
        scans = [source.read() for source in features.sources]
        masks = tuple(Mask.of(scan.voxels[0] == 255, scan.grid) for scan in scans)
        first = np.array(
            [0.6 if not each.count else 0.9 if each.count > 99 else 0.2 for each in masks]
        )
        return Output(np.c_[first, 1 - first], masks, tuple(not each.count for each in masks))

    def explain(self, scan, output):
        return scan.slices(16)[:, 0]

    def probe(self, scan, saved):
        return {"probabilities": np.array([[0.6, 0.4]])}


class SpotFinder(Method):
    name, extractor, segments = "spots", None, True

    def _fit(self, training):
        fitted = FittedSpotFinder()
        return Fit(fitted, Diagnostics({}), fitted.predict(training.features).values)

    def describe(self):
        return ["white spots"]


def allow_saving(patch):
    patch.setitem(KINDS, "spots", Kind(FittedSpotFinder))
    patch.setitem(_KIND_NAMES, FittedSpotFinder, "spots")


def spotted_cohort(folder, patients, *, first_seed=0, masks=False):
    """Write patients, each a label and then for each slice the spot that it shows, or None."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, (label, *spots) in enumerate(patients, first_seed):
        for level, spot in enumerate(spots):
            pixels = head(number, slices=8, side=64)[2 + level].clip(0, 250)
            if spot:
                pixels[SPOTS[spot]] = 255
            name = f"{number}-{level}.png"
            Image.fromarray(pixels).save(folder / name)
            rows.append({"image": name, "label": label, "patient": f"p{number}", "age": number % 7})
            if masks:
                Image.fromarray(pixels == 255).save(folder / f"mask-{name}")
                rows[-1]["mask"] = f"mask-{name}"
    (folder / "scans.csv").write_text(csv_text(rows), "utf-8")
    return folder / "scans.csv"


def plain_patients(count):
    """List patients of both classes, each with two slices that show their own spot."""
    return [(label,) * 3 for label in SPOTS] * (count // 2)
