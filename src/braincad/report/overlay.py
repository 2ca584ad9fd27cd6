"""An outline drawn on its scan."""

import numpy as np
from PIL import Image
from scipy import ndimage

from braincad.errors import ScanError
from braincad.imaging.head import darken_backdrop, find_head
from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.regions import as_slices
from braincad.report.pictures import jpeg
from braincad.results.outlines import Outline

# Orange and sky blue stay apart for colour-blind readers.
COLOURS = {"prompt": (255, 255, 255), "reference": (86, 180, 233), "outline": (255, 159, 0)}
_SIZE = 384


def overlay(outline: Outline) -> bytes:
    """A JPEG close-up of the slice that shows most. Black if the file has gone since."""
    entry = outline.entry
    try:
        scan = entry.source.read()
        layers = {"prompt": outline.prompt.paint(scan)} if outline.prompt else {}
        if entry.mask:
            layers["reference"] = entry.mask.read(scan).voxels
    except ScanError:
        return jpeg(np.zeros((_SIZE, _SIZE)))
    layers["outline"] = outline.mask.unpack().voxels
    layers = {name: as_slices(voxels, scan) for name, voxels in layers.items()}
    slices, pixel = scan.slices()
    areas = (mask.sum((1, 2)) for mask in reversed(layers.values()))  # the outline's first
    level = next((int(area.argmax()) for area in areas if area.any()), len(slices) // 2)
    planes = {name: mask[level] for name, mask in layers.items()}
    return jpeg(_drawn(darken_backdrop(slices[level, outline.contrast]), planes, np.array(pixel)))


def _drawn(picture: np.ndarray, planes: dict[str, np.ndarray], pixel: np.ndarray) -> np.ndarray:
    head = find_head(picture)
    window = _window(np.any(list(planes.values()), axis=0), head.box, pixel)
    grey = (_close_up(picture, window) - head.background) / (head.bright - head.background or 1)
    drawn = np.repeat(255 * grey.clip(0, 1)[..., np.newaxis], 3, axis=2)
    for name, plane in planes.items():
        inside = _close_up(plane, window) > 0.4
        border = inside & ~ndimage.binary_erosion(inside, iterations=2 if name == "prompt" else 3)
        drawn[border] = COLOURS[name]
    return drawn


def _window(marked: np.ndarray, head: boxes.Box, pixel: np.ndarray) -> tuple[float, ...]:
    """A square around what is marked, with enough of the head to tell where it lies."""
    box = boxes.bounding_box(marked) if marked.any() else head
    whole = 1.05 * (boxes.lengths(head) * pixel).max()
    side = (boxes.lengths(box) * pixel).max()
    half = max(np.clip(1.8 * side, whole / 2, whole), side) / pixel / 2
    (top, left), (bottom, right) = boxes.centre(box) + 0.5 - half, boxes.centre(box) + 0.5 + half
    return left, top, right, bottom


def _close_up(plane: np.ndarray, window: tuple[float, ...]) -> np.ndarray:
    picture = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    close = picture.transform(
        (_SIZE, _SIZE),
        Image.Transform.EXTENT,
        window,
        Image.Resampling.BILINEAR,
        fillcolor=float(plane.min()),
    )
    return np.asarray(close)
