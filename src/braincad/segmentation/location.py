"""Describe each lesion as a clinician reports it: its size, diameter, side, region and centre."""

from dataclasses import dataclass

import numpy as np

from braincad.io.scan import Mask, Scan
from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.registration import RegistrationStatus
from braincad.segmentation import regions
from braincad.segmentation.anatomy_atlas import atlas, voxels_to_mni

_ONE_SIDED_SHARE = 2 / 3  # With less than this on either side, a lesion lies on the midline.
_MIN_HEAD_WIDTH_MM = 120  # A head that is narrower, and ends in a flat face, has lost one side.


@dataclass(frozen=True, eq=False)
class Lesion:
    """One lesion of a scan.

    Attributes
    ----------
    number
        Its number within its scan, from 1.
    mask
        Its own voxels.
    diameter, axial_diameter
        The longest distance between two of its voxels' centres, in any direction and within one
        axial slice. Each is in millimetres if the spacing is known, and is at least one voxel.
    side
        The patient's "left" or "right", or "midline". It is None if the scan does not tell.
    region
        The lobe or structure that most of it lies in or nearest to. It is None unless the scan is a
        volume that could be registered.
    centre
        Its centroid as a point prompt would give it: x and y, and in a volume z.
    """

    number: int
    mask: Mask
    diameter: float
    axial_diameter: float
    side: str | None
    region: str | None
    centre: tuple[int, ...]


def describe_lesion(number: int, mask: Mask, prepared: PreprocessedScan) -> Lesion:
    """Measure and place the lesion that fills `mask`, which must not be empty."""
    scan = prepared.scan
    voxels = np.argwhere(mask.crop) + mask.offset
    in_stack = _apply(np.linalg.inv(stack_to_voxels(scan)), voxels).round().astype(int)
    side, region, to_mni = None, None, voxels_to_mni(prepared)
    if to_mni is not None:
        in_mni = _apply(to_mni, voxels)
        region = next(iter(atlas().regions_of(in_mni)))
        side = _side(in_mni[:, 0]) if scan.tells_sides else None
    elif scan.tells_sides:
        side = _side_of_head(in_stack, prepared)
    return Lesion(number, mask, *_diameters(in_stack, scan), side, region, _centre(voxels, scan))


def components(mask: Mask) -> list[Mask]:
    """Split a mask into the parts that do not touch, even at a corner, the largest first."""
    from scipy import ndimage

    if not mask.count:
        return []
    labels, _ = ndimage.label(mask.crop, np.ones((3, 3, 3)))
    parts = []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        offset = tuple(side.start + start for side, start in zip(box, mask.offset, strict=True))
        parts.append(Mask(mask.crop[box] * (labels[box] == label), offset, mask.grid))
    return sorted(parts, key=lambda part: -part.count)


def _apply(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ affine[:3, :3].T + affine[:3, 3]


def _centre(voxels: np.ndarray, scan: Scan) -> tuple[int, ...]:
    """Round the centroid of `voxels`, on the axes of a volume's file."""
    centre = voxels.mean(axis=0)
    if scan.is_picture:
        centre = centre[:2]
    elif scan.stored_axes is not None:
        from nibabel.orientations import inv_ornt_aff

        centre = _apply(
            np.linalg.inv(inv_ornt_aff(scan.stored_axes.orientation, scan.shape)), centre
        )
    return tuple(centre.round().astype(int).tolist())


def _diameters(in_stack: np.ndarray, scan: Scan) -> tuple[float, float]:
    """Measure the longest diameter of voxels (column, row, slice), and the longest in a slice."""
    steps = (scan.affine @ stack_to_voxels(scan))[:3, :3] if scan.in_mm else np.eye(3)
    pixel = float(np.linalg.norm(steps[:, :2], axis=0).min())
    levels = np.unique(in_stack[:, 2])
    ends = [_row_ends(in_stack[in_stack[:, 2] == level]) @ steps.T for level in levels]
    axial = max(pixel, *map(_longest_distance, ends))
    if len(levels) == 1:
        return axial, axial
    return max(axial, _longest_distance(_hull_corners(np.concatenate(ends)))), axial


def _row_ends(pixels: np.ndarray) -> np.ndarray:
    """Keep the first and last pixel in each row of one slice, as only those can end a diameter."""
    pixels = pixels[np.lexsort(pixels.T)]
    is_first = np.diff(pixels[:, 1], prepend=-1) > 0
    return pixels[is_first | np.roll(is_first, -1)]


def _hull_corners(points: np.ndarray) -> np.ndarray:
    from scipy.spatial import ConvexHull

    if len(points) < 5:
        return points
    return points[ConvexHull(points, qhull_options="QJ").vertices]  # QJ allows a line or a plane.


def _longest_distance(points: np.ndarray) -> float:
    longest = 0.0
    for block in np.array_split(points, 1 + len(points) // 100):  # This bounds the memory.
        offsets = block[:, np.newaxis] - points
        longest = max(longest, np.einsum("ijk,ijk->ij", offsets, offsets).max() ** 0.5)
    return float(longest)


def _side(to_right: np.ndarray) -> str:
    """Name the side of voxels from how far each lies to the right of the midline."""
    share = (np.sign(to_right.round(3)).mean() + 1) / 2
    if max(share, 1 - share) < _ONE_SIDED_SHARE:
        return "midline"
    return "right" if share > 0.5 else "left"


def _side_of_head(in_stack: np.ndarray, prepared: PreprocessedScan) -> str | None:
    """Name the side of voxels by the head's middle in their slices and rows, with no template.

    It is None if the scan lacks a side of the head, or does not lie the way that its header says.
    """
    if prepared.registration and prepared.registration.status is RegistrationStatus.TURNED:
        return None
    scan, (stack, head) = prepared.scan, prepared.first_contrast
    step = (scan.affine @ stack_to_voxels(scan))[:3, 0]  # From one column to the next.
    if np.abs(step).argmax() != 0:
        return None
    low, high = in_stack.min(axis=0), in_stack.max(axis=0) + 1
    tissue = stack[low[2] : high[2], low[1] : high[1]] > head.threshold
    areas = tissue.sum(axis=(0, 1))
    if not areas.any():
        return None
    (columns,) = regions.bounding_box(areas >= 0.1 * areas.max())
    is_cut = areas[[0, -1]].max() > areas.max() / 2
    if is_cut and (columns.stop - columns.start) * abs(step[0]) < _MIN_HEAD_WIDTH_MM:
        return None
    return _side((in_stack[:, 0] - regions.centre((columns,))) * step[0])
