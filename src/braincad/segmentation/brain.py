"""Where the brain lies in a scan, so that a search for lesions can keep to it."""

from dataclasses import dataclass

import numpy as np

from braincad.io.scan import Scan
from braincad.preprocessing.field_of_view import neck_slices
from braincad.preprocessing.head import find_head
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.registration import template
from braincad.preprocessing.resampling import resample
from braincad.segmentation import regions

_HEAD_MARGIN_MM = 20  # The skull and the scalp lie this near the brain.
_MIN_SHOULDER_WIDTH = 1.4  # Times the head's.
_FAR_MM = 100  # What lies beyond the template's grid counts as this far from the brain.


@dataclass(frozen=True, eq=False)
class Brain:
    """What is known of the brain's place in a scan's stack of axial slices.

    Attributes
    ----------
    head
        The region that holds the head, without the neck and shoulders.
    outside
        For each voxel of `head`, the millimetres from the template brain's surface, negative within
        it. It is None for a 2D image, and for a volume that could not be registered.
    """

    head: regions.Region
    outside: np.ndarray | None = None


def locate_brain(prepared: PreprocessedScan) -> Brain:
    """Place the template's brain in a volume or, if that fails, at least leave out the neck."""
    stack, found = prepared.first_contrast[0], prepared.registration
    if found and not found.failed:
        to_template = np.linalg.inv(found.affine @ template().affine)
        outside = resample(template().outside - _FAR_MM, to_template, stack.T.shape).T + _FAR_MM
        head = regions.bounding_box(outside < _HEAD_MARGIN_MM)
        return Brain(head, outside[head])
    levels, rows, columns = stack.shape
    neck = _neck_slices(stack, prepared.scan) if found else 0
    return Brain((slice(neck, levels), slice(0, rows), slice(0, columns)))


def _neck_slices(stack: np.ndarray, scan: Scan) -> int:
    """Count the slices below the head. Where the gap is unknown, only shoulders give them away."""
    if scan.in_mm:
        return neck_slices(stack, scan.spacing.prod() / np.prod(scan.slices()[1]))
    neck = neck_slices(stack, None)
    body, head = (regions.lengths(find_head(part).box)[2] for part in (stack, stack[neck:]))
    return neck if body > _MIN_SHOULDER_WIDTH * head else 0
