"""The search with no prompt: false lesions in healthy heads, and Dice where there is a lesion.

Usage: python benchmarks/unprompted.py DATA
Every second scan, starting with the first, is the design part. Registrations are cached.
"""

import sys
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
from lesions import figshare
from scipy import ndimage
from threadpoolctl import threadpool_limits

from braincad.io.scan import Scan
from braincad.io.source import MaskSource, ScanSource
from braincad.preprocessing.head import find_head
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.registration import Registration, RegistrationStatus
from braincad.segmentation.brain import locate_brain
from braincad.segmentation.lesions import segment_lesion
from braincad.segmentation.metrics import dice
from braincad.segmentation.regions import as_slices

FAILED = Registration(RegistrationStatus.NO_MATCH, np.eye(4))


def volumes(folder, pattern):
    """Yield each scan, its truth as a stack, and whether it is in the design part."""
    for index, file in enumerate(sorted(folder.glob(pattern))):
        prepared = Preprocessor().read(ScanSource((file,)))
        scan, truth = prepared.scan, np.zeros(prepared.scan.shape, bool)
        if "_flair" in file.name:
            truth = MaskSource((folder / file.name.replace("flair", "mask"),)).read(scan).voxels
        yield prepared, as_slices(truth, scan), index % 2 == 0


def with_shoulders(cases, every=1):
    """Put 7 cm of neck and 9 cm of shoulders, mottled and in bright fat, under each head."""
    for seed, (prepared, truth, design) in enumerate(cases):
        if seed % every:
            continue
        scan, (stack, _) = prepared.scan, prepared.first_contrast
        head, pixel = find_head(stack), scan.slices()[1]
        steps = np.array([scan.spacing.prod() / np.prod(pixel), *pixel])
        added, wider = int(160 / steps[0]), int(110 / steps[2])
        padding = (added, 0), (0, 0), (wider, wider)
        levels, rows, columns = head.box
        stack = np.pad(stack[levels.start :], padding, constant_values=head.background)
        centre = [0, 0.4 * rows.start + 0.6 * rows.stop, wider + (columns.start + columns.stop) / 2]
        z, y, x = ((np.indices(stack[:added].shape).T - centre) * steps).T
        radii = np.hypot(x / np.where(z < 90, 200, 58), y / np.where(z < 90, 95, 58))
        mottle = ndimage.gaussian_filter(
            np.random.default_rng(seed).normal(size=z.shape), 8 / steps
        )
        flesh = np.select(
            [radii < 0.85, radii < 1], [(1 + 0.4 * mottle / mottle.std()).clip(0), 2.5]
        )
        stack[:added] += (head.median - head.background) * flesh
        scan = Scan(stack.T[np.newaxis], np.diag([*(steps[::-1] * [-1, -1, 1]), 1]), True, True)
        truth = np.pad(truth[levels.start :], padding)
        yield PreprocessedScan(scan, digest=joblib.hash(scan)), truth, design


def healthy_slices(cases):
    """Take every third slice that has no lesion as a 2D image."""
    for prepared, truth, design in cases:
        for image, lesion in zip(prepared.first_contrast[0][::3], truth[::3], strict=True):
            if not lesion.any():
                yield PreprocessedScan(Scan.from_picture(image)), lesion[np.newaxis], design


def tumour_slices(data):
    for lesion in figshare(data):
        yield PreprocessedScan(lesion.scan), lesion.truth.T[np.newaxis], lesion.design


def row(title, cases):
    """Print the Dice, or the count of false lesions, for the held-out part and for all."""
    scores, held_out, healthy = [], [], False
    for prepared, truth, design in cases:
        scan, healthy = prepared.scan, not truth.any()
        brains = [locate_brain(prepared), None]
        if not scan.is_picture:
            brains.append(locate_brain(replace(prepared, known_registration=FAILED)))
        masks = [as_slices(segment_lesion(scan, brain=each).voxels, scan) for each in brains]
        scores.append([mask.any() if healthy else dice(mask, truth) for mask in masks])
        held_out.append(not design)

    def cell(values):
        return f"{values.sum()} of {len(values)}" if healthy else f"{values.mean():.3f}"

    cells = [f"{cell(each[held_out])} ({cell(each)})" for each in np.transpose(scores)]
    cells += [""] * (3 - len(cells))
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main(data):
    def lgg():
        return volumes(data / "lgg", "*_flair.nii.gz")

    def whole():
        return volumes(data / "formats/ixi-t1", "*.nii.gz")

    print("| Held out (all) | Inside the brain | Whole scan | Registration failed |")
    print("|---|---|---|---|")
    row("False lesions, IXI heads", volumes(data / "ixi/t1", "*.nii.gz"))
    row("False lesions, IXI heads with their necks", whole())
    row("False lesions, the same with shoulders", with_shoulders(whole()))
    row("Dice, LGG", lgg())
    row("Dice, every fifth LGG with shoulders", with_shoulders(lgg(), every=5))
    row("False lesions, LGG slices without one", healthy_slices(lgg()))
    row("Dice, figshare slices", tumour_slices(data))


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
