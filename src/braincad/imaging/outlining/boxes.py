"""Boxes as tuples of slices, in any number of axes."""

import numpy as np

Box = tuple[slice, ...]


def bounding_box(mask: np.ndarray) -> Box:
    """The tight box of a mask that is not empty."""
    box = [slice(None)] * mask.ndim
    # Each axis narrows the search along the next. The outermost in memory is the quickest to scan.
    for axis in np.argsort(-np.abs(mask.strides)).tolist():
        others = tuple(other for other in range(mask.ndim) if other != axis)
        filled = np.flatnonzero(mask[tuple(box)].any(others))
        box[axis] = slice(int(filled[0]), int(filled[-1]) + 1)
    return tuple(box)


def lengths(box: Box) -> np.ndarray:
    return np.array([side.stop - side.start for side in box])


def centre(box: Box) -> np.ndarray:
    return np.array([(side.start + side.stop - 1) / 2 for side in box])


def widen(box: Box, margins: np.ndarray | float, shape: tuple[int, ...]) -> Box:
    """Add `margins` voxels, rounded up, to both ends of each axis, as far as the image reaches."""
    steps = np.broadcast_to(np.ceil(margins), len(box)).astype(int).tolist()
    return tuple(
        slice(max(side.start - step, 0), min(side.stop + step, length))
        for side, step, length in zip(box, steps, shape, strict=True)
    )


def loosen(box: Box, share: float, shape: tuple[int, ...]) -> Box:
    """Move each side out by a share of the box's length."""
    return widen(box, share * lengths(box), shape)


def within(box: Box, outer: Box) -> Box:
    """The box as counted from the corner of `outer`."""
    return tuple(
        slice(side.start - origin.start, side.stop - origin.start)
        for side, origin in zip(box, outer, strict=True)
    )


def shifted(box: Box, outer: Box) -> Box:
    """The inverse of `within`."""
    return tuple(
        slice(side.start + origin.start, side.stop + origin.start)
        for side, origin in zip(box, outer, strict=True)
    )


def union(one: Box, other: Box) -> Box:
    return tuple(
        slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True)
    )


def offsets(box: Box, area: Box) -> list[np.ndarray]:
    """Open-grid coordinates of the voxels in `area`, where the walls of `box` lie at -1 and 1."""
    grids = np.ix_(*(np.arange(side.start, side.stop) for side in area))
    return [
        ((grid - middle) / (length / 2)).astype(np.float32)
        for grid, middle, length in zip(grids, centre(box), lengths(box), strict=True)
    ]


def ellipse_radius(box: Box, area: Box) -> np.ndarray:
    """For each voxel in `area`: 0 at the centre of `box`, and 1 on the ellipse that fills it."""
    return np.sqrt(sum(offset**2 for offset in offsets(box, area)))


def paste(part: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    whole = np.zeros(shape, part.dtype)
    whole[box] = part
    return whole
