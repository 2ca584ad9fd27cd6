"""What the report of `measure` shows: pictures of the structures, and a verdict."""

import io
from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image

from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.registration import CENTRE
from braincad.preprocessing.resampling import grid, resample
from braincad.report.verdicts import Tone, Verdict
from braincad.report.wording import and_list, count_scans
from braincad.segmentation.anatomy import OK, UNKNOWN_SIDES, Anatomy
from braincad.segmentation.anatomy_structures import STRUCTURES

_SIDE, _PIXEL_MM = 256, 0.82  # Of a panel.
# Each panel's centre in MNI space, and the directions of its columns and rows. The planes cut the
# basal ganglia, both hippocampi, the length of the right one, and the midline structures.
_PANELS = (
    ([0, -18, 6], [-1, 0, 0], [0, -1, 0]),
    ([0, -20, 6], [-1, 0, 0], [0, 0, -1]),
    ([26, -18, 6], [0, -1, 0], [0, 0, -1]),
    ([4, -18, 6], [0, -1, 0], [0, 0, -1]),
)
_OPACITY = 0.36
_COLOURS = np.array([(0, 0, 0), *(each.colour for each in STRUCTURES)])


def draw_anatomy(scan: PreprocessedScan, anatomy: Anatomy) -> bytes:
    """Draw four planes through a head as a JPEG, with its structures if it was measured."""
    from braincad.preprocessing.interpolation import resample_labels

    stack, head = scan.contrasts[anatomy.contrast]
    if scan.scan.is_picture:
        return _jpeg(_grey(scan.slices(_SIDE)[0, 0]))
    to_stack = scan.in_mni.registration.affine if scan.in_mni else _centred(scan)
    voxels = np.asfortranarray(stack.T - head.background)  # SimpleITK's order.
    planes, shape = [_panel_to_mni(*panel) for panel in _PANELS], (_SIDE, _SIDE, 1)
    pixels = np.vstack([resample(voxels, to_stack @ plane, shape) for plane in planes])[..., 0].T
    if (found := anatomy.structures) is None:
        return _jpeg(_grey(pixels))
    affines = [np.linalg.solve(found.to_mni, plane) for plane in planes]
    panels = [resample_labels(found.candidates, found.certainty, each, shape) for each in affines]
    labels = np.vstack(panels)[..., 0].T
    picture = _grey(pixels, labels > 0)
    return _jpeg(picture + _OPACITY * (labels > 0)[..., None] * (_COLOURS[labels] - picture))


def _panel_to_mni(centre: list[int], columns: list[int], rows: list[int]) -> np.ndarray:
    affine = np.eye(4)
    affine[:3, :3] = _PIXEL_MM * np.column_stack([columns, rows, np.cross(columns, rows)])
    affine[:3, 3] = centre - affine[:3, :3] @ [_SIDE / 2, _SIDE / 2, 0]
    return affine


def _centred(scan: PreprocessedScan) -> np.ndarray:
    """Make an affine like a registration's, which only fits the head into the panels."""
    spacing = np.abs(stack_to_voxels(scan.scan)[:3, :3]).T @ scan.scan.spacing
    starts, stops = np.array([(span.start, span.stop) for span in scan.head_box[::-1]]).T
    steps = ((stops - starts) * spacing).max() / (_SIDE * _PIXEL_MM) / spacing * [-1, -1, 1]
    return grid(steps, (starts + stops - 1) / 2 - steps * CENTRE)


def _grey(pixels: np.ndarray, region: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Make an RGB picture in which the brightest few pixels of `region` are white."""
    return np.dstack([(255 * pixels / (np.percentile(pixels[region], 99.5) or 1)).clip(0, 255)] * 3)


def _jpeg(picture: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture.astype(np.uint8)).save(file, "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def measurement_verdict(qualities: Sequence[str]) -> Verdict:
    """Say how many scans were measured, and why the others were not."""
    reasons = Counter(
        each.partition(":")[0] for each in qualities if each not in (OK, UNKNOWN_SIDES)
    )
    measured = len(qualities) - reasons.total()
    advice = ["Look at the pictures before you use the volumes."] if measured else []
    if unsided := qualities.count(UNKNOWN_SIDES):
        advice.append(f"Left and right volumes are withheld for {count_scans(unsided)}.")
    if not reasons:
        tone: Tone = "warning" if unsided else "good"
        return Verdict(tone, f"Measured {count_scans(measured)}.", tuple(advice))
    withheld = and_list([f"{reason} ({count:,})" for reason, count in reasons.most_common()])
    return Verdict(
        "warning" if measured else "serious",
        f"Measured {measured:,} of {count_scans(len(qualities))}.",
        (f"Volumes are withheld for: {withheld}.", *advice),
    )
