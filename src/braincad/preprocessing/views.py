"""The two ways in which a scan is cut into standard slices.

A `RegisteredVolume` is cut into slabs in MNI space. A `Crop` serves 2D images, and volumes that
could not be registered. Its window is the head's bounding box, or the cohort's common `Frame`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from PIL import Image

from braincad.preprocessing.head import Contrast, scaled
from braincad.preprocessing.registration import SLAB_MM, Registration, bias_affine, template
from braincad.preprocessing.resampling import finer, grid, resample, slab_means

Window = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels.

MAX_SLICES = 32  # An unregistered volume with more is averaged into slabs.

_SLAB_SIDE, _N_SLABS = 192, 29  # The pixels are 1 mm wide.
_SLABS_TO_MNI = grid([-1, -1, SLAB_MM], [95.5, 78.5, -62.5])  # From (column, row, slab).
_BRAIN_MARGIN_MM = 4.0  # Kept around the template's brain, as an affine leaves heads so far apart.
_MIN_COVERAGE = 1 / 3  # A slab that the volume covers less, relative to the best, is dropped.

_MIN_SCANS = 10  # Fewer heads might share a frame by chance.
# How far the edges of registered heads lie from their usual place, as shares of the image.
_MAX_MEAN_OFFSET, _MAX_OFFSET = 0.0125, 0.08
_MAX_OUTLIER_SHARE = 0.1  # Of the scans, which may be shifted further or have another size.


@dataclass(frozen=True, eq=False)
class RegisteredVolume:
    """A volume as a 3D image in MNI space, whose standard slices are axial slabs of the brain.

    It keeps the original voxels, so that every view of it is interpolated only once.
    """

    contrasts: Sequence[Contrast]
    registration: Registration
    chosen_levels: range | None = None  # If given, no other slabs are cut.

    def sample(self, affine: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
        """Sample each contrast on a grid of `shape`, whose indices `affine` takes to MNI space.

        The background is subtracted and the bias field is removed. Each slice along the last axis
        is the mean over its thickness.
        """
        to_voxels, bias = self.registration.affine @ affine, self.registration.bias
        images = []
        for index, (stack, head) in enumerate(self.contrasts):
            image = slab_means(stack.T - head.background, to_voxels, shape)
            if bias.size:
                image /= resample(bias[index], np.linalg.solve(bias_affine(), affine), shape)
            images.append(image)
        return images

    @cached_property
    def levels(self) -> range:
        """The standard slabs that the volume reaches."""
        if self.chosen_levels:
            return self.chosen_levels
        brain = np.argwhere(_brain_distance()[:, ::4, ::4] < _BRAIN_MARGIN_MM)[:, ::-1]
        to_voxels = self.registration.affine @ (_SLABS_TO_MNI @ grid([4, 4, 1], [0, 0, 0]))
        voxels = brain @ to_voxels[:3, :3].T + to_voxels[:3, 3] + 0.5
        covered = ((voxels >= 0) & (voxels < self.contrasts[0][0].shape[::-1])).all(axis=1)
        shares = np.bincount(brain[:, 2], covered) / np.bincount(brain[:, 2])
        kept = np.flatnonzero(shares >= _MIN_COVERAGE * shares.max())
        return range(kept[0], kept[-1] + 1)

    @property
    def complete(self) -> bool:
        """Whether the volume reaches all the standard slabs."""
        return len(self.levels) == _N_SLABS

    def slices(self, size: int) -> np.ndarray:
        """Give the slabs without the skull and scalp, shaped (slabs, contrasts, size, size)."""
        images = map(Image.fromarray, self._brain.reshape(-1, _SLAB_SIDE, _SLAB_SIDE))
        resized = [
            np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) for image in images
        ]
        return np.reshape(resized, (*self._brain.shape[:2], size, size))

    def to_mni(self, size: int) -> np.ndarray:
        """Give the affine from the (column, row, slab) of `slices(size)` to MNI millimetres."""
        zoom = size / _SLAB_SIDE
        return _SLABS_TO_MNI @ grid([1, 1, 1], [0, 0, self.levels.start]) @ finer([zoom, zoom, 1])

    def to_stack(self, size: int) -> np.ndarray:
        """Give the affine from the (column, row, slab) of `slices(size)` to `Scan.slices`."""
        return self.registration.affine @ self.to_mni(size)

    @cached_property
    def _brain(self) -> np.ndarray:
        """The masked and scaled slabs at 1 mm, shaped (slabs, contrasts, rows, columns)."""
        distance = _brain_distance()[self.levels.start : self.levels.stop]
        mask = (0.5 - (distance - _BRAIN_MARGIN_MM) / 2).clip(0, 1)
        images = self.sample(self.to_mni(_SLAB_SIDE), distance.shape[::-1])
        contrasts = []
        for image, (_, head) in zip(images, self.contrasts, strict=True):
            slabs = image.T
            tissue = slabs[(distance < 0) & (slabs > head.threshold - head.background)]
            median = float(np.median(tissue)) if tissue.size else 0
            contrasts.append(mask * scaled(slabs, 0, median))
        return np.stack(contrasts, axis=1)


@cache
def _brain_distance() -> np.ndarray:
    """Sample the signed distance from the template's brain, shaped (slabs, rows, columns)."""
    atlas = template()
    to_template = np.linalg.solve(atlas.affine, _SLABS_TO_MNI)
    return resample(atlas.outside, to_template, (_SLAB_SIDE, _SLAB_SIDE, _N_SLABS)).T


@dataclass(frozen=True, eq=False)
class Crop:
    """A window of each slice, centred in a square with its proportions kept."""

    contrasts: Sequence[Contrast]
    span: slice  # The slices that hold the head.
    window: Window
    pixel_size: tuple[float, float]  # Height and width.
    fill: float  # The share of a standard slice that the window's longer side takes.

    @property
    def levels(self) -> range:
        """The first of the scan's slices in each standard slice."""
        start, stop = self.span.start, self.span.stop
        return range(start, stop, -((start - stop) // MAX_SLICES))

    def slices(self, size: int) -> np.ndarray:
        """Give the cropped slices, shaped (slices, contrasts, size, size)."""
        contrasts = [
            self.crop(scaled(self._average_levels(stack), head.background, head.median), size)
            for stack, head in self.contrasts
        ]
        return np.stack(contrasts, axis=1)

    def crop(self, stack: np.ndarray, size: int) -> np.ndarray:
        """Cut the window from each slice of a float32 stack, and resize it into a square."""
        left, top, width, height = self._placement(size)
        squares = np.zeros((len(stack), size, size), np.float32)
        for square, pixels in zip(squares, stack, strict=True):
            cropped = Image.fromarray(pixels).crop(self.window)
            resized = cropped.resize((width, height), Image.Resampling.BILINEAR)
            square[top : top + height, left : left + width] = np.asarray(resized)
        return squares

    def to_stack(self, size: int) -> np.ndarray:
        """Give the affine from the (column, row, slice) of `slices(size)` to `Scan.slices`."""
        window, (left, top, width, height) = self.window, self._placement(size)
        zoom = width / (window[2] - window[0]), height / (window[3] - window[1])
        return (
            grid([1, 1, 1], [*window[:2], self.levels.start])
            @ finer([*zoom, 1 / self.levels.step])
            @ grid([1, 1, 1], [-left, -top, 0])
        )

    def _average_levels(self, stack: np.ndarray) -> np.ndarray:
        """Average the slices that make up each standard slice."""
        step = self.levels.step
        if step == 1:
            return stack[self.span]
        slabs = (np.ascontiguousarray(stack[level : level + step]) for level in self.levels)
        return np.stack([slab.mean(axis=0) for slab in slabs])

    def _placement(self, size: int) -> tuple[int, int, int, int]:
        """Give the left, top, width and height of the window within a standard slice."""
        extent = np.subtract(self.window[2:], self.window[:2])[::-1] * self.pixel_size
        longest = size * self.fill
        height, width = (max(1, round(side)) for side in extent * longest / extent.max())
        return (size - width) // 2, (size - height) // 2, width, height


@dataclass(frozen=True)
class Frame:
    """Where the head usually lies in 2D images that were already registered to one atlas."""

    aspect: float  # The images' rows over their columns.
    # The margins around the head, as shares of the image. The lower one is left out, since it
    # follows the neck or the brain stem from slice to slice.
    top: float
    left: float
    right: float

    @classmethod
    def shared_by(cls, shapes: np.ndarray, margins: np.ndarray) -> Self | None:
        """Find the frame of 2D images of one size whose heads lie in one place, or else None.

        The arguments are those of `Preprocessor.fit`. A few outliers are ignored, so that the
        answer does not depend on which fold they fall in. Volumes are registered, and need none.
        """
        if len(shapes) < _MIN_SCANS:
            return None
        usual_shape = np.median(shapes, axis=0)
        same_size = margins[(shapes == usual_shape).all(axis=1)]
        if usual_shape[0] > 1 or not len(same_size):
            return None
        offsets = np.abs(same_size - np.median(same_size, axis=0))
        inliers = same_size[offsets.max(axis=1) <= _MAX_OFFSET]
        if len(shapes) - len(inliers) > _MAX_OUTLIER_SHARE * len(shapes):
            return None
        usual = np.median(inliers, axis=0)
        if np.abs(inliers - usual).mean() > _MAX_MEAN_OFFSET:
            return None
        # The margins are rounded so that the folds of a cohort agree and can share features.
        return cls(float(usual_shape[2] / usual_shape[3]), *usual.round(2).tolist())

    def window(self, margins: np.ndarray, shape: tuple[int, ...]) -> Window:
        """Locate the frame in an image of `shape` (rows, columns) whose head has these `margins`.

        That is the whole image, unless it was trimmed, padded or never registered. Then the frame
        is placed around the head, and may reach beyond the image.
        """
        height, width = shape
        offsets = np.abs(margins - [self.top, self.left, self.right])
        if abs(height / width - self.aspect) < 0.01 and offsets.max() <= _MAX_OFFSET:
            return 0, 0, width, height
        head_top, head_left = round(margins[0] * height), round(margins[1] * width)
        head_width = round((1 - margins[2]) * width) - head_left
        frame_width = head_width / max(1 - self.left - self.right, 0.05)
        frame_height = frame_width * self.aspect
        left = round(head_left - self.left * frame_width)
        top = round(head_top - self.top * frame_height)
        return left, top, left + round(frame_width), top + max(1, round(frame_height))
