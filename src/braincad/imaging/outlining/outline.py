"""From a scan and a prompt to a mask."""

import numpy as np

from braincad.errors import ScanError
from braincad.imaging.head import darken_backdrop
from braincad.imaging.outlining import boxes, classic, solids
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.outlining.choices import check_method
from braincad.imaging.outlining.point import outline_at_point
from braincad.imaging.outlining.prompts import Prompt
from braincad.imaging.outlining.rays import outline_by_rays
from braincad.imaging.outlining.regions import as_slices, standing_out
from braincad.imaging.outlining.search import search_lesion
from braincad.scans.scan import Mask, Scan

_CLASSIC = {
    "lgdf": classic.outline_by_lgdf,
    "otsu": classic.outline_by_otsu,
    "fcm": classic.outline_by_fcm,
}
_SLACK = 0.12  # how loosely a box is drawn around a rough outline


def outline_lesion(
    scan: Scan, prompt: Prompt | None = None, method: str = "auto", *, contrast: int | None = None
) -> Mask:
    """Outline one lesion. With no prompt the mask may be empty: no lesion was found.

    Of several contrasts, that in which the outline stands out most is used, unless `contrast`
    picks one, counting from 1. Raises ScanError if the prompt does not fit the scan.
    """
    check_method(method)
    slices, (height, width) = scan.slices()
    spacing = np.array([scan.spacing.prod() / (height * width), height, width]).round(6)
    box = boxes.bounding_box(as_slices(prompt.paint(scan), scan)) if prompt else None
    is_point = prompt is not None and prompt.kind == "point"
    stacks = [darken_backdrop(slices[:, index]) for index in _contrasts(scan, contrast)]
    masks = [_outline(stack, spacing, box, is_point, method) for stack in stacks]
    best = np.argmax(list(map(standing_out, stacks, masks))) if len(masks) > 1 else 0
    voxels = np.zeros(scan.shape, bool)
    if masks[best].any():
        found = boxes.bounding_box(masks[best])  # turning a whole volume's axes is slow
        as_slices(voxels, scan)[found] = masks[best][found]
    return Mask(voxels, scan.affine)


def _contrasts(scan: Scan, chosen: int | None) -> range:
    count = len(scan.voxels)
    if chosen is None:
        return range(count)
    if not 1 <= chosen <= count:
        raise ScanError(f"The scan has no contrast {chosen}. Give one from 1 to {count}.")
    return range(chosen - 1, chosen)


def _outline(
    stack: np.ndarray, spacing: np.ndarray, box: Box | None, is_point: bool, method: str
) -> np.ndarray:
    is_picture = len(stack) == 1
    if box is None:
        found = _unprompted(stack, spacing)
    elif is_point or (not is_picture and boxes.lengths(box).min() == 1):
        found = _from_one_slice(stack, spacing, box, is_point)
    else:
        return _in_box(stack, spacing, box, method)
    if method == "auto" or not found.any():
        return found
    return _in_box(stack, spacing, _box_around(found), method)  # the others need a whole box


def _in_box(stack: np.ndarray, spacing: np.ndarray, box: Box, method: str) -> np.ndarray:
    if len(stack) > 1:
        return _CLASSIC.get(method, solids.outline_solid)(stack, spacing, box)
    if method == "auto":
        return outline_by_rays(stack[0], box[1:])[np.newaxis]
    return _CLASSIC[method](stack[0], spacing[1:], box[1:])[np.newaxis]


def _unprompted(stack: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    rough = search_lesion(stack, spacing)
    if not rough.any():
        return rough
    if len(stack) == 1:
        return _in_box(stack, spacing, _box_around(rough), "auto")
    return solids.complete_solid(stack, spacing, _box_around(rough), rough, trust=1)


def _from_one_slice(stack: np.ndarray, spacing: np.ndarray, box: Box, is_point: bool) -> np.ndarray:
    """Outline in the prompt's own slice, and grow from there."""
    # A point lies in three slices, of which that with the finest pixels shows most.
    thin = np.flatnonzero(boxes.lengths(box) == 1).tolist()
    across = 0 if len(stack) == 1 else max(thin, key=lambda axis: spacing[axis].round(2))
    order = [across, *(axis for axis in range(3) if axis != across)]
    turned, level, plane = (
        stack.transpose(order),
        box[across].start,
        tuple(box[a] for a in order[1:]),
    )
    known = np.zeros(turned.shape, bool)
    known[level] = (outline_at_point if is_point else outline_by_rays)(turned[level], plane)
    if len(turned) > 1:
        known = solids.grow_from_slice(turned, spacing[order], known)
    return known.transpose(np.argsort(order))


def _box_around(mask: np.ndarray) -> Box:
    return boxes.loosen(boxes.bounding_box(mask), _SLACK, mask.shape)
