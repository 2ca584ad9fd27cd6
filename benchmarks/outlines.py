"""Lesion masks beside scikit-image's random walker and morphological Chan-Vese.

Usage: python benchmarks/outlines.py DATA
Times are CPU time for one scan that is already in memory.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from lesions import figshare, lgg_slices, lgg_volumes
from scipy import ndimage
from skimage import segmentation
from skimage.filters import threshold_otsu
from threadpoolctl import threadpool_limits

from braincad.imaging import Prompt, lgdf_contour, outline_lesion
from braincad.segmentation import regions
from braincad.segmentation.metrics import dice
from braincad.segmentation.regions import main_component


def loose(lesion):
    return lesion.loose


def tight(lesion):
    return lesion.tight


def one_slice(lesion):
    """The loose box in the slice where the lesion is largest."""
    z = int(lesion.truth.sum((0, 1)).argmax())
    box = regions.loosen(regions.bounding_box(lesion.truth[..., z]), 0.125, lesion.truth.shape[:2])
    return (*box, slice(z, z + 1))


def click(lesion):
    """A seeded random point in the lesion's inner half."""
    box = regions.loosen(lesion.tight, 0.1, lesion.truth.shape)
    spacing = lesion.scan.spacing[: lesion.truth.ndim]
    depth = ndimage.distance_transform_edt(lesion.truth[box], spacing)
    point = np.random.default_rng(0).choice(np.argwhere(depth >= depth.max() / 2))
    return Prompt.point(point + np.array([side.start for side in box]))


def nothing(lesion):
    return None


def ours(lesion, prompt, method="auto"):
    if isinstance(prompt, tuple):
        x, y, *z = prompt
        ends = [end for side in z for end in (side.start, side.stop)]
        prompt = Prompt.box([x.start, y.start, x.stop, y.stop, *ends])
    return outline_lesion(lesion.scan, prompt, method).voxels.reshape(lesion.truth.shape)


def cropped(lesion, box, work):
    """Peers work on a crop, as we do, with settings chosen on the design lesions."""
    area = regions.loosen(box, 0.1, lesion.truth.shape)
    mask = work(lesion.image[area], regions.ellipse_radius(box, area))
    return regions.paste(mask, area, lesion.truth.shape)


def ellipse(patch, radius):
    return radius < 0.8


def walker(patch, radius):
    seeds = np.select([radius < 0.6, radius > 1.05], [1, 2])
    return segmentation.random_walker(patch / patch.max(), seeds, beta=130, mode="bf") == 1


def chan_vese(patch, radius, steps):
    return segmentation.morphological_chan_vese(patch, steps, radius < 0.8) > 0


def bright_blob(lesion, _):
    smooth = ndimage.gaussian_filter(lesion.image, 2 / lesion.scan.spacing)
    head = ndimage.binary_fill_holes(threshold_otsu(smooth.ravel()) / 2 < smooth, axes=(0, 1))
    inner = ndimage.minimum_filter(head, (31, 31, 1))
    bright = inner & (smooth > np.percentile(smooth[inner], 90))
    return main_component(ndimage.binary_opening(bright, iterations=3, axes=(0, 1)))


def row(title, lesions, prompt, outline):
    prompts = [prompt(lesion) for lesion in lesions]
    outline(lesions[0], prompts[0])  # compiles or loads the kernels
    seconds, scores, empty = 0.0, [], 0
    for lesion, given in zip(lesions, prompts, strict=True):
        start = time.process_time()
        mask = outline(lesion, given)
        seconds += time.process_time() - start
        scores.append(dice(mask, lesion.truth))
        empty += not mask.any()
    reported = np.array(scores)[[not lesion.design for lesion in lesions]]
    print(
        f"| {title} | {reported.mean():.3f} | {np.mean(scores):.3f} | {empty} of {len(scores)} "
        f"| {1000 * seconds / len(scores):.1f} |",
        flush=True,
    )


def table(title, lesions, rows):
    print(f"\n| {title} | Dice, held out | Dice, all | Empty | ms |\n|---|---|---|---|---|")
    for name, prompt, outline, *every in rows:
        row(name, lesions[:: every[0] if every else 1], prompt, outline)


def phantom_table():
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from phantoms import biased, disc, flower, noisier

    truth, start = flower(), disc()
    print("\n| Phantom, Dice | Start | LGDF | Chan-Vese | Morphological |\n|---|---|---|---|---|")
    for name, image in (("Bias field", biased(truth)), ("Variance alone", noisier(truth))):
        masks = (
            start,
            lgdf_contour(image, start).inside,
            segmentation.chan_vese(image, init_level_set=np.where(start, 1.0, -1.0)),
            segmentation.morphological_chan_vese(image, 100, start) > 0,
        )
        print(f"| {name} | {' | '.join(f'{dice(mask, truth):.2f}' for mask in masks)} |")


def main(data):
    warnings.filterwarnings("ignore", "The probability range")  # the random walker's rounding
    from_boxes = [
        ("Loose box, `auto`", loose, ours),
        ("Tight box, `auto`", tight, ours),
        *((f"Loose box, `{m}`", loose, partial(ours, method=m)) for m in ("lgdf", "otsu", "fcm")),
        ("Loose box, an ellipse", loose, partial(cropped, work=ellipse)),
    ]
    in_slices = [
        *from_boxes,
        ("Loose box, random walker", loose, partial(cropped, work=walker)),
        *(
            (
                f"Loose box, Chan-Vese, {n} steps",
                loose,
                partial(cropped, work=partial(chan_vese, steps=n)),
            )
            for n in (35, 5)
        ),
        ("Point, `auto` (a tenth)", click, ours, 10),
    ]
    table("figshare", list(figshare(data)), in_slices)
    volumes = list(lgg_volumes(data))
    table("lgg slices", list(lgg_slices(volumes)), in_slices)
    in_volumes = [
        ("Box on one slice, `auto`", one_slice, ours),
        ("Point, `auto`", click, ours),
        ("No prompt, largest bright blob", nothing, bright_blob),
    ]
    table("lgg volumes", volumes, from_boxes + in_volumes)
    phantom_table()


if __name__ == "__main__":
    with threadpool_limits(1):  # or idle BLAS threads would count as CPU time
        main(Path(sys.argv[1]))
