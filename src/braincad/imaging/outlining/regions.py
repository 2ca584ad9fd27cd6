"""Turning and tidying masks, and judging how well one stands out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.boxes import Box
from braincad.io.scan import Scan


@dataclass(frozen=True, eq=False)
class Region:
    """A mask that is empty outside `box`. A whole volume's is slow to make and to search."""

    voxels: np.ndarray  # those of the box
    box: Box

    @classmethod
    def of(cls, mask: np.ndarray) -> "Region":
        return cls(mask, tuple(slice(0, length) for length in mask.shape)).tight()

    def tight(self) -> "Region":
        """In its bounding box, if it is not empty."""
        if not self.voxels.any():
            return self
        box = boxes.bounding_box(self.voxels)
        return Region(self.voxels[box], boxes.shifted(box, self.box))

    def over(self, outer: Box) -> np.ndarray:
        """The voxels of a box that holds its own."""
        return boxes.paste(self.voxels, boxes.within(self.box, outer), tuple(boxes.lengths(outer)))

    def transposed(self, order: Sequence[int]) -> "Region":
        return Region(self.voxels.transpose(order), tuple(self.box[axis] for axis in order))


def as_slices(voxels: np.ndarray, scan: Scan) -> np.ndarray:
    """A view of an array on the grid of `scan`, turned to its (slices, rows, columns)."""
    return replace(scan, voxels=voxels[np.newaxis]).slices()[0][:, 0]


def main_part(mask: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
    """The connected part that holds most of `seed`, or else the largest."""
    labels, count = ndimage.label(mask)
    if count < 2:
        return mask
    return (
        labels == 1 + np.bincount(labels[mask if seed is None else seed], minlength=2)[1:].argmax()
    )


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill whatever the mask surrounds within a slice, the plane of its last two axes."""
    in_plane = np.zeros((3,) * mask.ndim, bool)
    in_plane[(1,) * (mask.ndim - 2)] = ndimage.generate_binary_structure(2, 1)
    # Labelling the background once is many times faster than ndimage.binary_fill_holes.
    frame = [(0, 0)] * (mask.ndim - 2) + [(1, 1)] * 2  # joins all that is outside in a slice
    labels, _ = ndimage.label(np.pad(~mask, frame, constant_values=True), in_plane)
    return labels[..., 1:-1, 1:-1] != labels[..., :1, :1]


def solid_part(mask: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
    """The main part, without holes."""
    if not mask.any():
        return mask
    box = boxes.bounding_box(mask)
    part = main_part(mask[box], None if seed is None else seed[box])
    return boxes.paste(fill_holes(part), box, mask.shape)


def standing_out(image: np.ndarray, mask: np.ndarray) -> float:
    """How far the mask's mean lies from that of its surroundings, in standard deviations.

    A dark region counts half, since the contrasts that are taken to show lesions show them bright.
    """
    if not mask.any() or mask.all():
        return -np.inf
    area = boxes.loosen(boxes.bounding_box(mask), 0.15, mask.shape)
    inside, around = image[area][mask[area]], image[area][~mask[area]]
    effect = float(inside.mean() - around.mean()) / (float(inside.std() + around.std()) or 1e-9)
    return max(effect, -effect / 2)
