"""Segment one lesion without training: choose the algorithms that suit the prompt and the scan.

The ``auto`` method uses `rays` within a slice and `histograms` in a volume. Without a prompt,
`saliency` first finds the lesion. The other methods need a box, and take it from ``auto``'s mask
if the user gave none. Modules that need Numba are imported only when they run.
"""

import numpy as np

from braincad.errors import ScanError
from braincad.io.scan import Mask, Scan
from braincad.preprocessing.head import darken_backdrop
from braincad.segmentation import histograms, regions
from braincad.segmentation.brain import Brain
from braincad.segmentation.metrics import distinctness
from braincad.segmentation.prompts import Prompt, check_method
from braincad.segmentation.regions import Region
from braincad.segmentation.saliency import find_salient_lesion

_MAX_OUTSIDE_MM = 6  # A lesion that was searched for ends this near the template's brain.


def segment_lesion(
    scan: Scan,
    prompt: Prompt | None = None,
    method: str = "auto",
    *,
    contrast: int | None = None,
    brain: Brain | None = None,
) -> Mask:
    """Segment one lesion. `outlining.outline_lesion` describes the parameters.

    A search with no prompt keeps to `brain`. The texture features give none, so that they stay what
    saved models were trained on.
    """
    check_method(method)
    slices, (height, width) = scan.slices()
    spacing = np.array([scan.spacing.prod() / (height * width), height, width]).round(6)
    region = regions.bounding_box(regions.as_slices(prompt.paint(scan), scan)) if prompt else None
    is_point = prompt is not None and prompt.kind == "point"
    n_contrasts = len(scan.voxels)
    if contrast is not None and not 1 <= contrast <= n_contrasts:
        raise ScanError(f"The scan has no contrast {contrast}. Give one from 1 to {n_contrasts}.")

    tried = range(n_contrasts) if contrast is None else [contrast - 1]
    stacks = [darken_backdrop(slices[:, index]) for index in tried]
    masks = [_segment(stack, spacing, region, is_point, method, brain) for stack in stacks]
    best = np.argmax(list(map(distinctness, stacks, masks))) if len(masks) > 1 else 0
    return Mask.of(regions.from_slices(masks[best], scan), scan.grid)


def _segment(
    stack: np.ndarray,
    spacing: np.ndarray,
    region: Region | None,
    is_point: bool,
    method: str,
    brain: Brain | None,
) -> np.ndarray:
    """Segment one contrast. `region` is what the prompt covers, if there is one."""
    if region is None:
        return _segment_unprompted(stack, spacing, method, brain)
    if is_point or (len(stack) > 1 and regions.lengths(region).min() == 1):
        mask = _segment_from_slice(stack, spacing, region, is_point)
        return _redrawn(mask, stack, spacing, method)
    return _segment_box(stack, spacing, region, method)


def _redrawn(mask: np.ndarray, stack: np.ndarray, spacing: np.ndarray, method: str) -> np.ndarray:
    """Segment again by `method`, in a box around the mask that ``auto`` drew."""
    if method == "auto" or not mask.any():
        return mask
    return _segment_box(stack, spacing, _box_around(mask), method)


def _segment_box(stack: np.ndarray, spacing: np.ndarray, region: Region, method: str) -> np.ndarray:
    """Segment the lesion that roughly fills `region`."""
    image = stack
    if len(stack) == 1:
        image, spacing, region = stack[0], spacing[1:], region[1:]
    if method == "lgdf":
        from braincad.segmentation import contours

        mask = contours.segment_box(image, spacing, region)
    elif method != "auto":
        mask = histograms.threshold_box(image, region, method)
    elif image.ndim == 2:
        from braincad.segmentation import rays

        mask = rays.segment_box(image, region)
    else:
        mask = histograms.segment_box(image, spacing, region)
    return mask.reshape(stack.shape)


def _segment_unprompted(
    stack: np.ndarray, spacing: np.ndarray, method: str, brain: Brain | None
) -> np.ndarray:
    """Find a rough mask by saliency, and refine it in a box around it."""
    head = stack[brain.head] if brain else stack
    mask = find_salient_lesion(head, spacing, brain)
    if mask.any() and len(head) == 1:
        mask = _segment_box(head, spacing, _box_around(mask), "auto")
    elif mask.any():
        mask = histograms.segment_from_seed(head, spacing, _box_around(mask), mask, seed_weight=1)
    mask = _redrawn(mask, head, spacing, method)
    if brain and brain.outside is not None:
        mask = mask & (brain.outside < _MAX_OUTSIDE_MM)
    return regions.paste(mask, brain.head, stack.shape) if brain else mask


def _segment_from_slice(
    stack: np.ndarray, spacing: np.ndarray, region: Region, is_point: bool
) -> np.ndarray:
    """Segment the prompt's own slice, along whichever axis, and grow the mask from there."""
    from braincad.segmentation import rays

    # A point lies in three slices, of which the one with the finest pixels shows most.
    thin_axes = np.flatnonzero(regions.lengths(region) == 1).tolist()
    normal = 0 if len(stack) == 1 else max(thin_axes, key=lambda axis: spacing[axis].round(2))
    in_plane = [axis for axis in range(3) if axis != normal]
    resliced, index = np.moveaxis(stack, normal, 0), region[normal].start
    segment = rays.segment_point if is_point else rays.segment_box
    mask = np.zeros(resliced.shape, bool)
    mask[index] = segment(resliced[index], tuple(region[axis] for axis in in_plane))
    if len(resliced) > 1:
        mask = histograms.grow_from_slice(resliced, spacing[[normal, *in_plane]], mask)
    return np.moveaxis(mask, 0, normal)


def _box_around(mask: np.ndarray) -> Region:
    """Put a box around a rough mask, a little loosely, as a user would."""
    return regions.loosen(regions.bounding_box(mask), 0.12, mask.shape)
