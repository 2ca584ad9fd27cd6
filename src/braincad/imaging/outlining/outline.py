"""From a scan and a prompt to a mask. Numba is loaded only by the methods that use it."""

import numpy as np

from braincad.errors import ScanError
from braincad.imaging.head import darken_backdrop
from braincad.imaging.outlining import boxes, classic, solids
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.outlining.choices import check_method
from braincad.imaging.outlining.prompts import Prompt
from braincad.imaging.outlining.regions import Region, as_slices, standing_out
from braincad.imaging.outlining.search import search_lesion
from braincad.io.scan import Mask, Scan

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
    found = [_outline(stack, spacing, box, is_point, method) for stack in stacks]
    best = found[0]
    if len(found) > 1:
        masks = (boxes.paste(each.voxels, each.box, stacks[0].shape) for each in found)
        best = found[np.argmax(list(map(standing_out, stacks, masks)))]
    voxels = np.zeros(scan.shape, bool)
    as_slices(voxels, scan)[best.box] = best.voxels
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
) -> Region:
    is_picture = len(stack) == 1
    if box is None:
        found = _unprompted(stack, spacing)
    elif is_point or (not is_picture and boxes.lengths(box).min() == 1):
        found = _from_one_slice(stack, spacing, box, is_point)
    else:
        return _in_box(stack, spacing, box, method)
    if method == "auto" or not found.voxels.any():
        return found
    return _in_box(stack, spacing, _box_around(found, stack), method)  # the others need a box


def _in_box(stack: np.ndarray, spacing: np.ndarray, box: Box, method: str) -> Region:
    if method == "auto":
        is_picture = len(stack) == 1
        return _in_slice(stack, box) if is_picture else solids.outline_solid(stack, spacing, box)
    if len(stack) > 1:
        return Region(_CLASSIC[method](stack, spacing, box)[box], box)
    return Region(_CLASSIC[method](stack[0], spacing[1:], box[1:])[np.newaxis][box], box)


def _in_slice(stack: np.ndarray, box: Box, is_point: bool = False) -> Region:
    """Outline by rays, in the one slice that `box` lies in."""
    from braincad.imaging.outlining.point import outline_at_point
    from braincad.imaging.outlining.rays import outline_by_rays

    outline = outline_at_point if is_point else outline_by_rays
    flat = Region.of(outline(stack[box[0].start], box[1:]))
    return Region(flat.voxels[np.newaxis], (box[0], *flat.box))


def _unprompted(stack: np.ndarray, spacing: np.ndarray) -> Region:
    rough = Region.of(search_lesion(stack, spacing))
    if not rough.voxels.any():
        return rough
    if len(stack) == 1:
        return _in_box(stack, spacing, _box_around(rough, stack), "auto")
    return solids.complete_solid(stack, spacing, _box_around(rough, stack), rough, trust=1)


def _from_one_slice(stack: np.ndarray, spacing: np.ndarray, box: Box, is_point: bool) -> Region:
    """Outline in the prompt's own slice, and grow from there."""
    # A point lies in three slices, of which that with the finest pixels shows most.
    thin = np.flatnonzero(boxes.lengths(box) == 1).tolist()
    across = 0 if len(stack) == 1 else max(thin, key=lambda axis: spacing[axis].round(2))
    order = [across, *(axis for axis in range(3) if axis != across)]
    turned, turned_box = stack.transpose(order), tuple(box[axis] for axis in order)
    known = _in_slice(turned, turned_box, is_point)
    if len(turned) > 1:
        known = solids.grow_from_slice(turned, spacing[order], known)
    return known.transposed(np.argsort(order).tolist())


def _box_around(region: Region, stack: np.ndarray) -> Box:
    return boxes.loosen(region.tight().box, _SLACK, stack.shape)
