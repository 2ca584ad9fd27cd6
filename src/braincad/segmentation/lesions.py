"""Segment one lesion without training: choose the algorithms that suit the prompt and the scan.

The ``auto`` method uses `rays` within a slice and `histograms` in a volume. Without a prompt,
`saliency` first finds the lesion. The other methods need a box, and take it from ``auto``'s mask
if the user gave none. Modules that need Numba are imported only when they run.
"""

import numpy as np

from braincad.errors import ScanError
from braincad.io.scan import Mask, Scan
from braincad.preprocessing.head import darken_backdrop
from braincad.segmentation import histograms, regions, thresholds
from braincad.segmentation.metrics import distinctness
from braincad.segmentation.prompts import Prompt, check_method
from braincad.segmentation.regions import Region, Subarray, as_slices
from braincad.segmentation.saliency import find_salient_lesion

_BOX_MARGIN = 0.12  # A box around a rough mask is looser by this share, as a user's would be.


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
    region = regions.bounding_box(as_slices(prompt.paint(scan), scan)) if prompt else None
    is_point = prompt is not None and prompt.kind == "point"
    stacks = [darken_backdrop(slices[:, index]) for index in _contrast_indices(scan, contrast)]
    candidates = [_segment(stack, spacing, region, is_point, method) for stack in stacks]
    best = _most_distinct(candidates, stacks)
    voxels = np.zeros(scan.shape, bool)
    as_slices(voxels, scan)[best.region] = best.values
    return Mask.of(voxels, scan.grid)


def _contrast_indices(scan: Scan, chosen: int | None) -> range:
    count = len(scan.voxels)
    if chosen is None:
        return range(count)
    if not 1 <= chosen <= count:
        raise ScanError(f"The scan has no contrast {chosen}. Give one from 1 to {count}.")
    return range(chosen - 1, chosen)


def _most_distinct(candidates: list[Subarray], stacks: list[np.ndarray]) -> Subarray:
    """Pick the mask that stands out most in the contrast that it was found in."""
    if len(candidates) == 1:
        return candidates[0]
    effects = [
        distinctness(stack, regions.paste(mask.values, mask.region, stack.shape))
        for mask, stack in zip(candidates, stacks, strict=True)
    ]
    return candidates[np.argmax(effects)]


def _segment(
    stack: np.ndarray, spacing: np.ndarray, region: Region | None, is_point: bool, method: str
) -> Subarray:
    """Segment one contrast. `region` is what the prompt covers, if there is one."""
    if region is None:
        mask = _segment_unprompted(stack, spacing)
    elif is_point or (len(stack) > 1 and regions.lengths(region).min() == 1):
        mask = _segment_from_slice(stack, spacing, region, is_point)
    else:
        return _segment_box(stack, spacing, region, method)
    if method == "auto" or not mask.values.any():
        return mask
    return _segment_box(stack, spacing, _box_around(mask, stack), method)


def _segment_box(stack: np.ndarray, spacing: np.ndarray, region: Region, method: str) -> Subarray:
    """Segment the lesion that roughly fills `region`."""
    if method == "auto":
        if len(stack) == 1:
            return _segment_slice(stack, region, is_point=False)
        return histograms.segment_box(stack, spacing, region)
    if len(stack) == 1:
        mask = _run_method(method, stack[0], spacing[1:], region[1:])[np.newaxis]
    else:
        mask = _run_method(method, stack, spacing, region)
    return Subarray(mask[region], region)


def _run_method(method: str, image: np.ndarray, spacing: np.ndarray, region: Region) -> np.ndarray:
    """Run a method other than ``auto`` on a 2D or 3D image."""
    if method == "otsu":
        return thresholds.segment_by_otsu(image, region)
    if method == "fcm":
        return thresholds.segment_by_fuzzy_c_means(image, region)
    from braincad.segmentation import lgdf

    return lgdf.segment_box(image, spacing, region)


def _segment_slice(stack: np.ndarray, region: Region, *, is_point: bool) -> Subarray:
    """Segment within the one slice that `region` lies in."""
    from braincad.segmentation import points, rays

    segment = points.segment_point if is_point else rays.segment_box
    flat = Subarray.of(segment(stack[region[0].start], region[1:]))
    return Subarray(flat.values[np.newaxis], (region[0], *flat.region))


def _segment_unprompted(stack: np.ndarray, spacing: np.ndarray) -> Subarray:
    """Find a rough mask by saliency, and refine it in a box around it."""
    rough = Subarray.of(find_salient_lesion(stack, spacing))
    if not rough.values.any():
        return rough
    region = _box_around(rough, stack)
    if len(stack) == 1:
        return _segment_slice(stack, region, is_point=False)
    return histograms.segment_from_seed(stack, spacing, region, rough, seed_weight=1)


def _segment_from_slice(
    stack: np.ndarray, spacing: np.ndarray, region: Region, is_point: bool
) -> Subarray:
    """Segment the prompt's own slice, along whichever axis, and grow the mask from there."""
    # A point lies in three slices, of which the one with the finest pixels shows most.
    thin_axes = np.flatnonzero(regions.lengths(region) == 1).tolist()
    normal = 0 if len(stack) == 1 else max(thin_axes, key=lambda axis: spacing[axis].round(2))
    order = [normal, *(axis for axis in range(3) if axis != normal)]
    resliced = stack.transpose(order)
    mask = _segment_slice(resliced, tuple(region[axis] for axis in order), is_point=is_point)
    if len(resliced) > 1:
        mask = histograms.grow_from_slice(resliced, spacing[order], mask)
    return mask.transposed(np.argsort(order).tolist())


def _box_around(mask: Subarray, stack: np.ndarray) -> Region:
    return regions.loosen(mask.cropped().region, _BOX_MARGIN, stack.shape)
