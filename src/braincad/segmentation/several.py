"""Turn the masks of several prompts into distinct lesions, and share a reference among them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from braincad.errors import ScanError
from braincad.io.scan import Grid, Mask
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


def new_lesions(mask: Mask, known: Mapping[int, Mask]) -> dict[int, Mask]:
    """Split a mask by label into those lesions that are not `known`, numbered on from these."""
    parts = {max(known, default=0) + label: mask.only(label) for label in mask.values}
    return {
        number: part
        for number, part in parts.items()
        if not any(_is_same(part, other) for other in known.values())
    }


def own_reference(reference: Mask, own: Iterable[Prompt], every: Iterable[Prompt]) -> Mask:
    """Take out of a scan's reference the lesions that only other prompts than its `own` touch."""
    ours, anyones = _covered(own, reference.grid), _covered(every, reference.grid)
    labels = reference.labels
    for part in components(reference):
        inside = part.crop != 0
        if anyones[part.box][inside].any() and not ours[part.box][inside].any():
            labels[part.box][inside] = 0
    return Mask.of(labels, reference.grid)


def _covered(prompts: Iterable[Prompt], grid: Grid) -> np.ndarray:
    covered = np.zeros(grid.shape, bool)
    for prompt in prompts:
        with suppress(ScanError):  # Its own row reports that.
            covered |= prompt.paint(grid)
    return covered


def _is_same(one: Mask, other: Mask) -> bool:
    shared = np.count_nonzero(other.voxels[one.box] & (one.crop != 0))
    return bool(shared > _SAME_LESION_SHARE * min(one.count, other.count))
