"""Turn the masks of several prompts into distinct lesions, and share a reference among them."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from braincad.io.scan import Mask, Scan
from braincad.segmentation.location import components
from braincad.segmentation.prompts import Prompt

_SAME_LESION_SHARE = 0.5  # Masks show one lesion if they share more than this of the smaller.


def joined(masks: Sequence[Mask]) -> Mask:
    """Join masks into one, in which each has its place from 1 as its label.

    A mask that repeats an earlier lesion adds to that. Where two lesions overlap, the first shows.
    """
    if len(masks) == 1:
        return masks[0]
    labels = np.zeros(masks[0].grid.shape, np.uint8)
    numbers: list[int] = []
    for place, mask in enumerate(masks, 1):
        earlier = zip(masks, numbers, strict=False)
        numbers.append(next((n for other, n in earlier if _is_same(mask, other)), place))
        within = labels[mask.box]
        within[(mask.crop != 0) & (within == 0)] = numbers[-1]
    return Mask.of(labels, masks[0].grid)


def distinct_lesions(masks: Sequence[Mask]) -> list[dict[int, Mask]]:
    """Number the lesions in the masks of one scan, leaving out those of an earlier mask.

    The first mask's labels are its lesions' numbers, and the numbers of the others follow on.
    """
    known: dict[int, Mask] = {}
    numbered = []
    for mask in masks:
        own, last = {}, max(known, default=0)
        for label in mask.values:
            part = mask.only(label)
            if not any(_is_same(part, other) for other in known.values()):
                own[last + label] = part
        numbered.append(own)
        known |= own
    return numbered


def own_reference(
    reference: Mask, own: Sequence[Prompt], every: Iterable[Sequence[Prompt]], scan: Scan
) -> Mask:
    """Take out of a scan's reference the lesions that only other rows' prompts touch."""
    if not own:
        return reference
    ours, anyones = (
        reduce(np.logical_or, (prompt.paint(scan) for prompt in prompts))
        for prompts in (own, set().union(*every))
    )
    labels = reference.labels
    for part in components(reference):
        inside = part.crop != 0
        if anyones[part.box][inside].any() and not ours[part.box][inside].any():
            labels[part.box][inside] = 0
    return Mask.of(labels, reference.grid)


def _is_same(one: Mask, other: Mask) -> bool:
    shared = np.count_nonzero(other.voxels[one.box] & (one.crop != 0))
    return bool(shared > _SAME_LESION_SHARE * min(one.count, other.count))
