"""Regions of arrays, and the small operations on masks that the segmentation algorithms share.

A *region* is a tuple with a slice for each axis, so that ``array[region]`` crops an array of any
dimension. A *stack* is a scan's contrast, or a mask, shaped (slices, rows, columns).
"""

import numpy as np

from braincad.io.scan import Scan

Region = tuple[slice, ...]

# By the number of axes: the `ellipse_radius` that a lesion can be taken to fill within its box.
CORE_RADIUS = {2: 0.75, 3: 0.6}


def as_slices(voxels: np.ndarray, scan: Scan) -> np.ndarray:
    """View an array on the grid of `scan` as a stack. Writing to the view changes the array."""
    slices, _ = Scan(voxels[np.newaxis], scan.affine, scan.in_mm).slices()
    return slices[:, 0]


def from_slices(stack: np.ndarray, scan: Scan) -> np.ndarray:
    """Copy a stack to the grid of `scan`, which undoes `as_slices`."""
    voxels = np.empty(scan.shape, stack.dtype)
    if not as_slices(voxels, scan).flags.c_contiguous:  # A copy that transposes is far slower.
        voxels = np.empty(scan.shape, stack.dtype, order="F")
    as_slices(voxels, scan)[...] = stack
    return voxels


def bounding_box(mask: np.ndarray) -> Region:
    """Find the smallest region that holds a mask, which must not be empty."""
    region = [slice(None)] * mask.ndim
    # Each axis narrows the search along the next. The outermost in memory is the quickest to scan.
    for axis in np.argsort(-np.abs(mask.strides)).tolist():
        others = tuple(other for other in range(mask.ndim) if other != axis)
        filled = np.flatnonzero(mask[tuple(region)].any(others))
        region[axis] = slice(int(filled[0]), int(filled[-1]) + 1)
    return tuple(region)


def lengths(region: Region) -> np.ndarray:
    """Count the voxels along each axis of a region."""
    return np.array([side.stop - side.start for side in region])


def centre(region: Region) -> np.ndarray:
    """Give the coordinates of a region's centre, which may lie between voxels."""
    return np.array([(side.start + side.stop - 1) / 2 for side in region])


def widen(region: Region, margins: np.ndarray | float, shape: tuple[int, ...]) -> Region:
    """Add `margins` voxels, rounded up, to both ends of each axis, within an array of `shape`."""
    steps = np.broadcast_to(np.ceil(margins), len(region)).astype(int).tolist()
    return tuple(
        slice(max(side.start - step, 0), min(side.stop + step, length))
        for side, step, length in zip(region, steps, shape, strict=True)
    )


def loosen(region: Region, share: float, shape: tuple[int, ...]) -> Region:
    """Widen a region at both ends of each axis by a share of its length along that axis."""
    return widen(region, share * lengths(region), shape)


def to_local(region: Region, outer: Region) -> Region:
    """Turn a region of the whole array into the same region of ``array[outer]``."""
    return tuple(
        slice(side.start - origin.start, side.stop - origin.start)
        for side, origin in zip(region, outer, strict=True)
    )


def to_global(region: Region, outer: Region) -> Region:
    """Turn a region of ``array[outer]`` into the same region of the whole array."""
    return tuple(
        slice(side.start + origin.start, side.stop + origin.start)
        for side, origin in zip(region, outer, strict=True)
    )


def paste(values: np.ndarray, region: Region, shape: tuple[int, ...]) -> np.ndarray:
    """Make an array of `shape` that holds `values` in `region`, and 0 elsewhere."""
    whole = np.zeros(shape, values.dtype)
    whole[region] = values
    return whole


def normalised_coordinates(region: Region, area: Region) -> list[np.ndarray]:
    """Make an open grid over `area`, scaled so that the sides of `region` lie at -1 and 1."""
    grids = np.ix_(*(np.arange(side.start, side.stop) for side in area))
    return [
        ((grid - middle) / (length / 2)).astype(np.float32)
        for grid, middle, length in zip(grids, centre(region), lengths(region), strict=True)
    ]


def ellipse_radius(region: Region, area: Region) -> np.ndarray:
    """Give each voxel of `area` a radius: 0 at `region`'s centre, 1 on its inscribed ellipse."""
    return np.sqrt(sum(axis**2 for axis in normalised_coordinates(region, area)))


def main_component(mask: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
    """Keep the connected component that holds most of the mask `seed`, or else the largest."""
    from scipy import ndimage

    labels, count = ndimage.label(mask)
    if count < 2:
        return mask
    sizes = np.bincount(labels[mask if seed is None else seed], minlength=2)[1:]
    return labels == 1 + sizes.argmax()


def filled_component(mask: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
    """Keep the `main_component` of a mask, and fill its holes in each slice."""
    from scipy import ndimage

    if not mask.any():
        return mask
    region = bounding_box(mask)
    component = main_component(mask[region], None if seed is None else seed[region])
    return paste(ndimage.binary_fill_holes(component, axes=(-2, -1)), region, mask.shape)


def unit_range(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Scale `values` so that the 2nd and 98th percentiles of `sample` become 0 and 1."""
    ordered = np.sort(sample, axis=None)
    tail = len(ordered) // 50
    low, high = ordered[tail], ordered[-1 - tail]
    return (values - low) / ((high - low) or (ordered[-1] - ordered[0]) or 1)
