"""Draw close-ups of masks on their scans, with the patient's sides and the slice's number."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from PIL import Image

from braincad.cohort.cohort import Entry
from braincad.io.labels import label_colour
from braincad.io.scan import Scan
from braincad.preprocessing.head import darken_backdrop, find_head
from braincad.qc.lettering import jpeg, lettered, side_letters
from braincad.report.records import COLOURS_OVER_LABELS, MASK_COLOURS, MaskView
from braincad.segmentation import regions
from braincad.segmentation.location import Lesion
from braincad.segmentation.metrics import MeasuredMask

_OVERLAY_SIZE = 384
_MAX_VIEWS = 4
_LABEL_OPACITY = 0.5
_MAX_NUMBERED = 20  # A model may find specks without number.


def draw_mask(entry: Entry, measured: MeasuredMask, *, shade_labels: bool) -> list[MaskView]:
    """Draw a mask, with its prompts and reference, on the slice that shows most of each lesion.

    With `shade_labels`, each label of the reference is shaded in its colour.
    """
    scan = entry.source.read()
    layers = {}
    if measured.prompts:
        layers["prompt"] = np.zeros(scan.shape, np.uint8)
        for prompt in measured.prompts:
            layers["prompt"] |= prompt.paint(scan)
    if entry.mask:
        layers["reference"] = entry.mask.read(scan).labels
    layers["outline"] = measured.mask.labels
    stacks = {name: regions.as_slices(voxels, scan) for name, voxels in layers.items()}
    slices, pixel_size = scan.slices()

    by_level: dict[int, dict[Lesion, np.ndarray]] = defaultdict(dict)
    for lesion in sorted(measured.lesions, key=lambda each: -each.mask.count)[:_MAX_NUMBERED]:
        stack = regions.as_slices(lesion.mask.voxels, scan)
        by_level[_fullest(stack)][lesion] = stack[_fullest(stack)].copy()
    if not by_level:
        filled = (_fullest(stack) for stack in reversed(stacks.values()) if stack.any())
        by_level[next(filled, len(slices) // 2)] = {}

    views = []
    for level, lesions in list(by_level.items())[:_MAX_VIEWS]:
        planes = {name: stack[level] for name, stack in stacks.items()}
        image = darken_backdrop(slices[level, measured.contrast])
        marked = np.any(list(planes.values()), axis=0)
        window = _close_up_window(marked, find_head(image).box, np.array(pixel_size))
        picture = _overlay(image, planes, window, shade_labels)
        level_name = _level_name(scan, level)
        texts = [(f"slice {level_name}", (0.5, 0.95))] if level_name else []
        if len(measured.lesions) > 1:
            texts += [(str(each.number), _above(lesions[each], window)) for each in lesions]
        picture = lettered(picture, [*side_letters(scan), *texts], size=22)
        in_order = tuple(sorted(lesions, key=lambda each: each.number))
        views.append(MaskView(jpeg(picture), in_order, level_name))
    return sorted(views, key=lambda view: [lesion.number for lesion in view.lesions])


def _fullest(stack: np.ndarray) -> int:
    return int(np.count_nonzero(stack, axis=(1, 2)).argmax())


def _level_name(scan: Scan, level: int) -> str:
    """Name an axial slice of a volume by its index along an axis of the file, as a prompt would."""
    if scan.is_picture:
        return ""
    plane = np.zeros(scan.shape, bool)
    regions.as_slices(plane, scan)[level] = True
    box = regions.bounding_box(scan.grid.to_stored(plane))
    axis = int(regions.lengths(box).argmin())
    return f"{'xyz'[axis]} = {box[axis].start}"


def _above(plane: np.ndarray, window: tuple[float, ...]) -> tuple[float, float]:
    """Find the place for a lesion's number, in shares of the close-up's width and height."""
    (rows, columns), (left, top, right, bottom) = regions.bounding_box(plane), window
    across = ((columns.start + columns.stop) / 2 - left) / (right - left)
    return across, max((rows.start - top) / (bottom - top) - 0.04, 0.04)


def _overlay(
    image: np.ndarray, planes: Mapping[str, np.ndarray], window: tuple[float, ...], shade: bool
) -> np.ndarray:
    """Draw the borders of `planes`, which are named as in `MASK_COLOURS`, on a close-up."""
    from scipy.ndimage import binary_erosion

    head = find_head(image)
    grey = (_close_up(image, window) - head.background) / (head.bright - head.background or 1)
    picture = np.dstack([255 * grey.clip(0, 1)] * 3)
    if shade and (reference := planes.get("reference")) is not None:
        for label in np.unique(reference[reference > 0]).tolist():
            inside = _close_up(reference == label, window) > 0.5
            picture[inside] += _LABEL_OPACITY * (label_colour(label) - picture[inside])
    colours = COLOURS_OVER_LABELS if shade else MASK_COLOURS
    for name in filter(planes.__contains__, colours):
        # Lesions that touch each get a border.
        parts = planes[name] if name == "outline" else planes[name] > 0
        for label in np.unique(parts[parts > 0]):
            inside = _close_up(parts == label, window) > 0.4
            border = inside & ~binary_erosion(inside, iterations=2 if name == "prompt" else 3)
            picture[border] = colours[name]
    return picture


def _close_up_window(
    marked: np.ndarray, head: regions.Region, pixel_size: np.ndarray
) -> tuple[float, ...]:
    """Find a square around what is marked, with enough of the head to tell where it lies."""
    region = regions.bounding_box(marked) if marked.any() else head
    head_side = 1.05 * (regions.lengths(head) * pixel_size).max()
    side = (regions.lengths(region) * pixel_size).max()
    half = max(np.clip(1.8 * side, head_side / 2, head_side), side) / pixel_size / 2
    centre = regions.centre(region) + 0.5
    (top, left), (bottom, right) = centre - half, centre + half
    return left, top, right, bottom


def _close_up(plane: np.ndarray, window: tuple[float, ...]) -> np.ndarray:
    close_up = Image.fromarray(np.ascontiguousarray(plane, np.float32)).transform(
        (_OVERLAY_SIZE, _OVERLAY_SIZE),
        Image.Transform.EXTENT,
        window,
        Image.Resampling.BILINEAR,
        fillcolor=float(plane.min()),
    )
    return np.asarray(close_up)
