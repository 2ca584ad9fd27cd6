"""What a volume's shape tells without a registration: where its head ends, and where it is cut.

Arrays and spacings are in the order slices, rows and columns, from the bottom of the head up.
"""

from collections.abc import Iterator

import numpy as np

from braincad.io.scan import Scan
from braincad.preprocessing.head import Contrast, darken_backdrop, find_head
from braincad.preprocessing.registration import VOXEL_MM, template
from braincad.preprocessing.resampling import resize

_HEAD_WIDTH_MM = 155
_HEAD_HEIGHT_MM = 180  # So much, from the top, holds any brain and no shoulders.
_HEAD_SHARE = 0.6  # The same as a share of head and neck, for when the slice gap is unknown.
_FAINT_TISSUE = 0.25  # Times typical tissue.
_MAX_GUESSED_GAP_MM = 6  # Clinical slices are seldom further apart.

_STEP_MM = 3  # Samples this far apart show a head's outline.
_BRAIN_BASE_MM = 130  # Below the top of the head. A cut above it takes much of the brain.
_CUT_AREA_MM2 = 8000  # About half of a section through the middle of a brain.
_FACETS_TRIED = 8  # A cut is among this many of the largest facets of the head's convex hull.
_ALONG_AXIS = 0.9999  # A direction with this cosine to an axis is that axis.
# A slab's standard deviation along its shortest axis, in millimetres and relative to its longest.
# A small brain is below the first, and a head with shoulders below the second.
_SLAB_SPREAD_MM, _SLAB_SPREAD_RATIO = 26, 0.57


def neck_slices(stack: np.ndarray, gap_mm: float | None) -> int:
    """Count the slices below the head, which hold the jaw, the neck and any shoulders."""
    # Bright shoulders raise the usual threshold above the head. Without noise, a lower one will do.
    smooth = resize(stack, np.minimum(stack.shape, [len(stack), 64, 64]))
    body = find_head(smooth)
    tissue = smooth > body.background + _FAINT_TISSUE * (body.median - body.background)
    levels = find_head(tissue.astype(np.float32)).box[0]
    height = _HEAD_HEIGHT_MM / gap_mm if gap_mm else _HEAD_SHARE * (levels.stop - levels.start)
    return max(0, int(levels.stop - height))


def cut_faces(contrast: Contrast, spacing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Find where the head ends in a flat face at the brain's height, as if it had been cut off.

    Each face is given by the indices of its centre, and the direction in which it looks.
    """
    stack, head = contrast
    levels, rows, columns = head.box
    base = int(levels.stop - _BRAIN_BASE_MM / spacing[0])
    box = slice(max(levels.start, base), levels.stop), rows, columns
    tissue = stack[box] > head.threshold
    for axis in range(3):
        for end, sign in (0, -1), (tissue.shape[axis] - 1, 1):
            face = np.argwhere(tissue.take(end, axis))
            is_neck = axis == 0 and sign < 0 and base >= levels.start
            if not is_neck and len(face) * spacing.prod() / spacing[axis] > _CUT_AREA_MM2:
                centre = np.insert(face.mean(axis=0), axis, end) + [side.start for side in box]
                yield centre, sign * np.eye(3)[axis]


def depth_below_cut(contrast: Contrast, spacing: np.ndarray) -> tuple[int, float] | None:
    """Find a flat face that lies askew, as one does in a partial scan that was resampled.

    Give the axis nearest its direction, and how far the head reaches behind it in millimetres. A
    face that looks down is taken for the neck's.
    """
    from scipy.spatial import ConvexHull

    stack, head = contrast
    steps = np.maximum(1, _STEP_MM // spacing).astype(int)
    spacing = spacing * steps
    points = np.argwhere(stack[:: steps[0], :: steps[1], :: steps[2]] > head.threshold) * spacing
    points = points[points[:, 0] > points[:, 0].max(initial=0) - _BRAIN_BASE_MM]
    if len(points) < 4 or np.linalg.matrix_rank(points - points[0]) < 3:
        return None
    hull = ConvexHull(points)
    first, second, third = points[hull.simplices].swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    for *normal, offset in hull.equations[np.argsort(-areas)[:_FACETS_TRIED]]:
        depths, axis = -(points @ normal + offset), int(np.abs(normal).argmax())
        is_askew = abs(normal[axis]) < _ALONG_AXIS and not (axis == 0 and normal[0] < 0)
        layer = 2 * spacing[axis]
        if is_askew and np.sum(depths < layer) * spacing.prod() / layer > _CUT_AREA_MM2:
            return axis, float(depths.max())
    return None


def may_be_cut(scan: Scan) -> bool:
    """Tell in milliseconds whether a volume of known spacing might lack much of the brain."""
    slices, pixel_size = scan.slices()
    spacing = np.array([scan.spacing.prod() / np.prod(pixel_size), *pixel_size])
    steps = np.maximum(1, _STEP_MM // spacing).astype(int)
    stack = darken_backdrop(slices[:: steps[0], 0, :: steps[1], :: steps[2]])
    head, spacing = find_head(stack), spacing * steps
    if next(cut_faces((stack, head), spacing), None) or depth_below_cut((stack, head), spacing):
        return True
    # An oblique slab in a larger grid has no face along an axis, but it is thin.
    points = np.argwhere(stack[::2, ::2, ::2] > head.threshold) * 2 * spacing
    if len(points) < 2:
        return True
    least, _, most = np.linalg.eigvalsh(np.cov(points.T))
    return bool(least <= min(_SLAB_SPREAD_MM**2, _SLAB_SPREAD_RATIO**2 * most))


def guess_spacing(extent: np.ndarray) -> np.ndarray:
    """Guess the millimetres of a stack's voxels, taking its head to be as tall as it is wide."""
    pixel = _HEAD_WIDTH_MM / np.sort(extent)[1]
    spacing = np.full(3, pixel)
    spacing[extent.argmin()] = max(pixel, min(_HEAD_WIDTH_MM / extent.min(), _MAX_GUESSED_GAP_MM))
    return spacing


def max_coverage(extent_mm: np.ndarray, cut: tuple[int, float] | None = None) -> float:
    """Give the largest share of the brain that a box with sides this long could hold.

    A `cut`, as from `depth_below_cut`, leaves only so much of one end of the brain.
    """
    brain = template().outside.T < 0
    shares = []
    for axis, length in enumerate(extent_mm):
        sections = np.sort(np.moveaxis(brain, axis, 0).sum(axis=(1, 2)))[::-1]
        shares.append(sections[: int(np.ceil(1.15 * length / VOXEL_MM))].sum())  # MNI is larger.
    if cut:
        sections = np.moveaxis(brain, cut[0], 0).sum(axis=(1, 2))
        sections, count = np.trim_zeros(sections), int(np.ceil(cut[1] / VOXEL_MM))
        shares.append(max(sections[:count].sum(), sections[-count:].sum()))
    return float(min(shares) / brain.sum())
