"""Turn a scan into the standard slices from which features are extracted."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from braincad.io.scan import Box, Scan
from braincad.io.source import ScanSource
from braincad.preprocessing.head import Contrast, darken_backdrop, find_head
from braincad.preprocessing.registration import (
    FULL_SEARCH_VERSION,
    REGISTRATION_VERSION,
    Registration,
)
from braincad.preprocessing.resampling import resample, slab_means
from braincad.preprocessing.views import Crop, Frame, RegisteredVolume
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.threads import one_thread

VERSION = 3  # Raise it whenever the readers or this package come to give other pixels.
_HEAD_FILL = 0.95  # The share of a cropped slice that the head's longer side takes.


@dataclass(frozen=True)
class Preprocessor:
    """How scans are turned into standard slices. It is saved as part of a model.

    Volumes are registered to MNI space. 2D images are cropped to the head, unless those of the
    training set already share a frame, as slices in an atlas space do.
    """

    frame: Frame | None = None  # The frame that 2D images keep, or None to crop them.
    version: int = VERSION
    registration_version: int = REGISTRATION_VERSION

    @classmethod
    def fit(cls, shapes: np.ndarray, margins: np.ndarray) -> Self:
        """Choose the preprocessing for a training set.

        `shapes` holds each scan's slices, contrasts, rows and columns, and `margins` its
        `PreprocessedScan.margins`.
        """
        return cls(Frame.shared_by(shapes, margins))

    @property
    def space(self) -> Literal["crop", "native"]:
        """Whether 2D images are cropped to the head or keep their native frame."""
        return "native" if self.frame else "crop"

    def read(
        self, source: ScanSource, box: Box | None = None, *, digest: str | None = None
    ) -> "PreprocessedScan":
        """Read a scan. A volume's registration is cached under the digest of its source.

        A caller that already has that `digest` passes it, to spare hashing the files again.
        """
        scan = source.read()
        if scan.is_picture:
            return PreprocessedScan(scan, self, box)
        return PreprocessedScan(scan, self, box, digest=digest or source.digest())

    def agrees_with(self, other: "Preprocessor", shapes: np.ndarray, margins: np.ndarray) -> bool:
        """Tell whether `other` is sure to give the same standard slices for these scans.

        Two folds' frames may differ slightly and still both keep every image whole, and then the
        folds can share their features. The scans are described as for `fit`.
        """
        if self == other:
            return True
        if not self.frame or not other.frame or replace(other, frame=self.frame) != self:
            return False
        return all(
            self.frame.window(margin, shape) == other.frame.window(margin, shape)
            for margin, shape in zip(margins, shapes[:, 2:].tolist(), strict=True)
        )


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """A scan as feature extractors see it. It holds no label and no reference mask.

    Each step, such as the registration, is computed when it is first needed, and then kept.
    """

    scan: Scan
    preprocessor: Preprocessor = Preprocessor()
    box: Box | None = None  # Around the lesion, in the scan's voxels, if the user gave one.
    _: KW_ONLY
    digest: str | None = None  # The hash of the scan's source, which keys the cached registration.
    known_registration: Registration | None = None  # It is used in place of searching for one.

    def slices(self, size: int) -> np.ndarray:
        """Give the standard slices, shaped (slices, contrasts, size, size): float32 from 0 to 1.

        A registered volume gives slabs of the brain in MNI space. Otherwise the head is centred
        with its proportions kept, and all that lies outside its bounding box is dropped, since
        margins tell more about the scanner and the file than about the patient.
        """
        return self._view.slices(size)

    def middle_slice(self, size: int) -> np.ndarray:
        """Give the first contrast's middle standard slice, for display.

        A registered volume cuts only that slab, and so scales it by that slab's own median.
        """
        if not self.in_mni:
            slices = self.slices(size)
            return slices[len(slices) // 2, 0]
        middle = len(self.in_mni.levels) // 2
        slab = replace(self.in_mni, chosen_levels=self.in_mni.levels[middle : middle + 1])
        return slab.slices(size)[0, 0]

    def to_scan(self, size: int) -> np.ndarray:
        """Give the affine from the (column, row, slice) of `slices(size)` to the scan's voxels."""
        return stack_to_voxels(self.scan) @ self._view.to_stack(size)

    def on_scan_grid(self, maps: np.ndarray) -> np.ndarray:
        """Resample maps of the standard slices, shaped (slices, size, size), to the scan's grid.

        The result is float32, shaped (x, y, z), and 0 where the slices do not reach.
        """
        return resample(maps.T, np.linalg.inv(self.to_scan(maps.shape[-1])), self.scan.shape)

    def from_scan_grid(self, voxels: np.ndarray, size: int) -> np.ndarray:
        """Resample an array on the scan's grid to the standard slices.

        For a mask, the result is the share of each pixel that it covers.
        """
        if self.scan.is_picture and isinstance(self._view, Crop):  # This spares loading SimpleITK.
            return self._view.crop(voxels.T.astype(np.float32), size)
        return slab_means(voxels, self.to_scan(size), (size, size, len(self._view.levels))).T

    def standard_affine(self, size: int) -> np.ndarray | None:
        """Give the affine from the (column, row, slice) of `slices(size)` to MNI millimetres.

        It is the same for every registered volume that reaches all the standard slices, and None
        for any other scan.
        """
        return self.in_mni.to_mni(size) if self.in_mni and self.in_mni.complete else None

    @cached_property
    def registration(self) -> Registration | None:
        """The registration of a volume, even if it failed. A 2D image has none."""
        if self.scan.is_picture:
            return None
        if self.known_registration:
            return self.known_registration
        if self.digest is None:
            return Registration.from_arrays(self._register())
        key = ("registration", self.digest, VERSION, self.preprocessor.registration_version)
        return Registration.from_arrays(Cache().get(key, self._register))

    @cached_property
    def in_mni(self) -> RegisteredVolume | None:
        """The scan as a 3D image in MNI space, if it is a volume that could be registered."""
        if self.registration is None or self.registration.failed:
            return None
        contrasts = self.contrasts
        if neck := self.registration.neck_slices:  # Shoulders must not set the intensity levels.
            contrasts = [(stack, find_head(stack[neck:])) for stack, _ in contrasts]
        return RegisteredVolume(contrasts, self.registration)

    @cached_property
    def head_box(self) -> tuple[slice, ...]:
        """The slices, rows and columns of `scan.slices()` that hold the head in any contrast."""
        return tuple(
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*(head.box for _, head in self.contrasts), strict=True)
        )

    @property
    def margins(self) -> np.ndarray:
        """The top, left and right margins around the head, as shares of the image."""
        _, rows, columns = self.head_box
        height, width = self.first_contrast[0].shape[1:]
        return np.array([rows.start / height, columns.start / width, 1 - columns.stop / width])

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Each contrast's own slices, shaped (slices, rows, columns), and the head in them."""
        stacks = map(darken_backdrop, self.scan.slices()[0].swapaxes(0, 1))
        return [(stack, find_head(stack)) for stack in stacks]

    @property
    def first_contrast(self) -> Contrast:
        """The first of `contrasts`, which is the one that reports show."""
        return self.contrasts[0]

    @cached_property
    def _view(self) -> Crop | RegisteredVolume:
        if self.in_mni:
            return self.in_mni
        levels, rows, columns = self.head_box
        stack, pixel_size = self.scan.slices()
        if frame := self.preprocessor.frame:
            window = frame.window(self.margins, stack.shape[2:])
            return Crop(self.contrasts, levels, window, pixel_size, fill=1)
        window = (columns.start, rows.start, columns.stop, rows.stop)
        return Crop(self.contrasts, levels, window, pixel_size, fill=_HEAD_FILL)

    def _register(self) -> Arrays:
        from braincad.preprocessing.template_search import find_template

        affine = self.scan.affine @ stack_to_voxels(self.scan)
        early_exit = self.preprocessor.registration_version > FULL_SEARCH_VERSION
        with one_thread():  # Otherwise the sums, and so the result, depend on the cores.
            found = find_template(
                self.contrasts, affine, in_mm=self.scan.in_mm, early_exit=early_exit
            )
        return found.arrays()


def stack_to_voxels(scan: Scan) -> np.ndarray:
    """Give the affine from the (column, row, slice) of `scan.slices()` to the scan's voxels."""
    if scan.is_picture:
        return np.eye(4)
    from nibabel import orientations

    stored = orientations.io_orientation(scan.affine)
    to_stack = orientations.ornt_transform(stored, orientations.axcodes2ornt("LPS"))
    return orientations.inv_ornt_aff(to_stack, scan.shape)
