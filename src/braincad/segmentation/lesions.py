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
from braincad.segmentation.metrics import distinctness
from braincad.segmentation.prompts import Prompt, check_method
from braincad.segmentation.regions import Region
from braincad.segmentation.saliency import find_salient_lesion


def outline_lesion(
    scan: Scan, prompt: Prompt | None = None, method: str = "auto", *, contrast: int | None = None
) -> Mask:
    """Segment one lesion in a 2D image or a volume, with no trained model.

    Parameters
    ----------
    scan
        The scan, as ``load_scans(path).entries[0].source.read()`` gives it.
    prompt
        A box around the lesion, or a point in it. In a volume, a box that is one voxel thick marks
        the lesion in that slice, and the mask grows from there. Without a prompt, the bright region
        that differs most from the other side of the brain is taken.
    method
        ``"auto"`` follows edges and grey levels. ``"lgdf"`` runs `anisotropic_diffusion` and then
        `lgdf_contour`. ``"otsu"`` and ``"fcm"`` threshold the box, by Otsu's method or by fuzzy
        c-means.
    contrast
        The contrast to segment, counting from 1. By default each is tried, and the mask that stands
        out most is kept.

    Returns
    -------
    Mask
        Its ``voxels`` are Boolean, and indexed (x, y, z) like the scan's. Without a prompt it is
        empty if no lesion was found.

    Raises
    ------
    InputError
        If the method is unknown, the prompt lies outside the scan or lacks z in a volume, or the
        scan has no such contrast.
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
    masks = [_segment(stack, spacing, region, is_point, method) for stack in stacks]
    best = np.argmax(list(map(distinctness, stacks, masks))) if len(masks) > 1 else 0
    return Mask.of(regions.from_slices(masks[best], scan), scan.grid)


def _segment(
    stack: np.ndarray, spacing: np.ndarray, region: Region | None, is_point: bool, method: str
) -> np.ndarray:
    """Segment one contrast. `region` is what the prompt covers, if there is one."""
    if region is None:
        mask = _segment_unprompted(stack, spacing)
    elif is_point or (len(stack) > 1 and regions.lengths(region).min() == 1):
        mask = _segment_from_slice(stack, spacing, region, is_point)
    else:
        return _segment_box(stack, spacing, region, method)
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


def _segment_unprompted(stack: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Find a rough mask by saliency, and refine it in a box around it."""
    rough = find_salient_lesion(stack, spacing)
    if not rough.any():
        return rough
    if len(stack) == 1:
        return _segment_box(stack, spacing, _box_around(rough), "auto")
    return histograms.segment_from_seed(stack, spacing, _box_around(rough), rough, seed_weight=1)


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
