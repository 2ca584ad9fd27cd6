"""The two ways in which a scan is cut into standard slices.

`Slabs` are cut from a volume in MNI space. A `Crop` serves 2D images, and volumes that could not
be registered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from PIL import Image

from braincad.preprocessing.frame import Window
from braincad.preprocessing.head import Contrast, scaled
from braincad.preprocessing.registration import SLAB_MM, Registration
from braincad.preprocessing.resampling import finer, grid, resample, slab_means
from braincad.preprocessing.template import bias_affine, template

MAX_SLICES = 32  # An unregistered volume with more is averaged into slabs.

_SLAB_SIDE, _N_SLABS = 192, 29  # The pixels are 1 mm wide.
_SLABS_TO_MNI = grid([-1, -1, SLAB_MM], [95.5, 78.5, -62.5])  # From (column, row, slab).
_BRAIN_MARGIN_MM = 4.0  # Kept around the template's brain, as an affine leaves heads so far apart.
_MIN_COVERAGE = 1 / 3  # A slab that the volume covers less, relative to the best, is dropped.


@dataclass(frozen=True, eq=False)
class RegisteredVolume:
    """A volume as a 3D image in MNI space, which can be sampled on any grid there.

    It keeps the original voxels, so that every view of it is interpolated only once.
    """

    contrasts: Sequence[Contrast]
    registration: Registration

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

    def covers(self, affine: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Tell which `indices`, shaped (points, 3), of such a grid lie in the field of view."""
        to_voxels = self.registration.affine @ affine
        voxels = indices @ to_voxels[:3, :3].T + to_voxels[:3, 3] + 0.5
        return ((voxels >= 0) & (voxels < self.contrasts[0][0].shape[::-1])).all(axis=1)


@dataclass(frozen=True, eq=False)
class Slabs:
    """Axial slabs of the brain in MNI space, without the skull and scalp."""

    volume: RegisteredVolume

    @cached_property
    def levels(self) -> range:
        """The standard slabs that the volume reaches."""
        brain = np.argwhere(_brain_distance()[:, ::4, ::4] < _BRAIN_MARGIN_MM)[:, ::-1]
        covered = self.volume.covers(_SLABS_TO_MNI @ grid([4, 4, 1], [0, 0, 0]), brain)
        shares = np.bincount(brain[:, 2], covered) / np.bincount(brain[:, 2])
        kept = np.flatnonzero(shares >= _MIN_COVERAGE * shares.max())
        return range(kept[0], kept[-1] + 1)

    @property
    def complete(self) -> bool:
        """Whether the volume reaches all the standard slabs."""
        return len(self.levels) == _N_SLABS

    def slices(self, size: int) -> np.ndarray:
        """Give the slabs, shaped (slabs, contrasts, size, size)."""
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
        return self.volume.registration.affine @ self.to_mni(size)

    @cached_property
    def _brain(self) -> np.ndarray:
        """The masked and scaled slabs at 1 mm, shaped (slabs, contrasts, rows, columns)."""
        distance = _brain_distance()[self.levels.start : self.levels.stop]
        mask = (0.5 - (distance - _BRAIN_MARGIN_MM) / 2).clip(0, 1)
        images = self.volume.sample(self.to_mni(_SLAB_SIDE), distance.shape[::-1])
        contrasts = []
        for image, (_, head) in zip(images, self.volume.contrasts, strict=True):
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
            self._crop(scaled(self._average_levels(stack), head.background, head.median), size)
            for stack, head in self.contrasts
        ]
        return np.stack(contrasts, axis=1)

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

    def _crop(self, stack: np.ndarray, size: int) -> np.ndarray:
        """Cut the window from each slice, and resize it into a square of `size`."""
        left, top, width, height = self._placement(size)
        squares = np.zeros((len(stack), size, size), np.float32)
        for square, pixels in zip(squares, stack, strict=True):
            cropped = Image.fromarray(pixels).crop(self.window)
            resized = cropped.resize((width, height), Image.Resampling.BILINEAR)
            square[top : top + height, left : left + width] = np.asarray(resized)
        return squares
