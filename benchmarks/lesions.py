"""The lesions that segmentation is measured on, split into a design part and a reported part."""

import csv
from dataclasses import dataclass

import numpy as np

from braincad.io.scan import Scan
from braincad.io.source import MaskSource, ScanSource
from braincad.segmentation import regions


@dataclass(frozen=True)
class Lesion:
    """Arrays are indexed (x, y) or (x, y, z), and `loose` is a box around the truth."""

    scan: Scan
    truth: np.ndarray
    loose: tuple[slice, ...]
    design: bool  # whether settings were chosen on it

    @property
    def image(self):
        return self.scan.voxels[0].reshape(self.truth.shape)

    @property
    def tight(self):
        return regions.bounding_box(self.truth)


def figshare(data):
    """Slices with the boxes of boxes.csv. Folds 1 and 2 are the design part."""
    for row, scan, truth in _read(data / "figshare-tumours/boxes.csv"):
        box = tuple(slice(int(row[f"{axis}0"]), int(row[f"{axis}1"])) for axis in "xy")
        yield Lesion(scan, truth[..., 0], box, row["fold"] in ("1", "2"))


def lgg_volumes(data):
    """Every second patient, starting with the first, is the design part."""
    random = np.random.default_rng(0)
    for index, (_, scan, truth) in enumerate(_read(data / "lgg/scans.csv")):
        yield Lesion(scan, truth, _loosen(truth, random), index % 2 == 0)


def lgg_slices(volumes):
    random = np.random.default_rng(0)
    for volume in volumes:
        for z in np.flatnonzero(volume.truth.any((0, 1))):
            scan, truth = Scan.from_picture(volume.image[..., z].T), volume.truth[..., z]
            yield Lesion(scan, truth, _loosen(truth, random), volume.design)


def _read(table):
    with table.open() as lines:
        for row in csv.DictReader(lines):
            scan = ScanSource((table.parent / row["image"],)).read()
            yield row, scan, MaskSource((table.parent / row["mask"],)).read(scan).voxels


def _loosen(truth, random):
    """The tight box, with each side moved out by up to a quarter of its length."""
    box = regions.bounding_box(truth)
    moves = np.round(random.uniform(0, 0.25, (2, truth.ndim)) * regions.lengths(box)).astype(int)
    return tuple(
        slice(max(side.start - int(before), 0), min(side.stop + int(after), length))
        for side, before, after, length in zip(box, *moves, truth.shape, strict=True)
    )
