"""Where a scan or mask lies, in files or in memory, and how to read it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from braincad.errors import InputError, ScanError, listing
from braincad.io.checks import check_size, reading, shape_text
from braincad.io.formats import FORMATS, VOLUMES, reader_for, split_name
from braincad.io.memory import MemoryImage, is_nibabel_image
from braincad.io.scan import Mask, Scan
from braincad.io.volumes import check_orientation, orient


def is_image(value: object) -> bool:
    """Tell whether `value` is of a type that `from_memory` takes, as opposed to a path or table.

    Any array counts, so that `from_memory` can say what is wrong with its shape or values.
    """
    return isinstance(value, np.ndarray | Image.Image | Scan | Mask) or is_nibabel_image(value)


@dataclass(frozen=True)
class _Source:
    """What the sources of scans and masks have in common.

    Attributes
    ----------
    files
        One file, a header and its data, a DICOM series, or 2D images to stack in order. It is
        empty for an image in memory.
    spellings
        How a table names each set of files, if not by its first file: a pattern or a folder.
    image
        The copy of an image in memory.
    """

    files: tuple[Path, ...]
    spellings: tuple[str, ...] = field(default=(), kw_only=True)
    image: MemoryImage | None = field(default=None, kw_only=True)

    @property
    def in_memory(self) -> bool:
        """Whether it was given as an object, and so has no files."""
        return self.image is not None

    @property
    def name(self) -> str:
        """What messages call it: the path of its first file, or its name in memory."""
        return self.image.name if self.image else str(self.files[0])

    @property
    def names(self) -> tuple[str, ...]:
        """How a table names each contrast, with absolute paths."""
        return self.spellings or (self.name,)

    @property
    def stem(self) -> str:
        """A short name for the files made from it. Two scans may share one."""
        if self.image:
            return re.sub(r"[^\w-]+", "_", self.name).strip("_") or "scan"
        first = self.files[0]
        is_whole_folder = self.names[0] != str(first)
        return first.parent.name if is_whole_folder else split_name(first.name)[0]

    @property
    def format(self) -> str:
        """The file format as users name it, or the type of an image in memory."""
        if self.image:
            return self.image.format
        return FORMATS.get(split_name(self.files[0].name)[1], "DICOM")

    @property
    def n_bytes(self) -> int:
        """The size of its files or its copy, or 0 if it is unreadable, which `read` reports."""
        if self.image:
            return self.image.n_bytes
        try:
            return sum(file.stat().st_size for file in self.files)
        except OSError:
            return 0

    def _digest(self, *options: object) -> str:
        """Hash the content with the format and the `options` that decide how it is read."""
        parts = [self.format, *options]
        if self.image:
            self.image.check()
            parts.append(self.image.digest)
        for path in self.files:
            digest = hashlib.sha256()
            with reading(path), path.open("rb") as file:
                while block := file.read(2**16):  # `file_digest` spends longer on its buffer
                    digest.update(block)
            parts.append(digest.hexdigest())
        return hashlib.sha256(repr(parts).encode()).hexdigest()


@dataclass(frozen=True)
class ScanSource(_Source):
    """All that is needed to read one scan. It holds no label, patient or mask.

    Attributes
    ----------
    files
        One file, a header and its data, a DICOM series, or 2D images to stack in order. With
        several contrasts, one such set follows another. It is empty for an image in memory.
    counts
        How many of `files` each contrast has, if there are several sets.
    orientation
        Where a volume's axes point, such as "LAS", whatever its header says.
    """

    counts: tuple[int, ...] = ()
    orientation: str | None = None

    @classmethod
    def from_memory(
        cls, image: object, *, name: str = "image", orientation: str | None = None
    ) -> Self:
        """Make a source from a copy of an image in memory.

        Parameters
        ----------
        image
            A nibabel image, a Pillow image, a `Scan` or an array. An array shaped (rows, columns),
            or (rows, columns, 3 or 4) for colour, is read as its PNG would be. Any other 3D array
            is a volume of unknown spacing, whose axes point right, anterior and superior.
        name
            What messages and output files call it.
        orientation
            Where the axes of a 3D array or nibabel image point instead, such as "LAS".

        Raises
        ------
        InputError
            If `image` is none of these. An image that is constant, 4D or too large raises a
            ScanError only when it is read, as a file does.
        """
        return cls(
            (),
            image=MemoryImage.of(image, name, is_mask=False),
            orientation=check_orientation(orientation) if orientation else None,
        )

    @classmethod
    def of_contrasts(cls, sources: Sequence["ScanSource"]) -> "ScanSource":
        """Join sources in files as the contrasts of one scan."""
        if len(sources) == 1:
            return sources[0]
        if any(source.in_memory for source in sources):
            raise InputError(
                "Images in memory cannot be joined as contrasts. Give their files, or one Scan "
                "that holds all the contrasts."
            )
        return cls(
            tuple(file for source in sources for file in source.files),
            tuple(len(source.files) for source in sources),
            next((source.orientation for source in sources if source.orientation), None),
            spellings=tuple(name for source in sources for name in source.names),
        )

    @property
    def takes_orientation(self) -> bool:
        """Whether `orientation` applies: to a volume's file, a nibabel image or a 3D array."""
        return self.image.is_volume if self.image else self.format in VOLUMES.values()

    def digest(self) -> str:
        """Hash all that decides the voxels and geometry. Raise a ScanError if it is unreadable."""
        return self._digest(self.counts, self.orientation)

    def read(self) -> Scan:
        """Read the scan.

        Returns
        -------
        Scan
            Its contrasts on the grid of the first, with non-finite values set to background.

        Raises
        ------
        ScanError
            If it is missing, damaged, constant or too large. The message names the file.
        """
        if not self.counts:
            return self._read_contrast(self.files)
        bounds = pairwise(accumulate(self.counts, initial=0))
        sets = [self.files[start:stop] for start, stop in bounds]
        first = self._read_contrast(sets[0])
        check_size(self.name, (*first.shape, len(sets)))
        others = [
            _on_grid_of(first, self._read_contrast(files), files[0], order=1) for files in sets[1:]
        ]
        return replace(
            first,
            voxels=np.concatenate([first.voxels, *others]),
            contrast_names=tuple(split_name(files[0].name)[0] for files in sets),
        )

    def _read_contrast(self, files: Sequence[Path]) -> Scan:
        """Read one set of files, or the image in memory."""
        name = self.name if self.image else files[0]
        with reading(name):
            if self.image:
                scan, is_volume = self.image.read()
            else:
                reader = reader_for(files[0])
                scan, is_volume = reader.read(files), reader.kind == "volume"
            if is_volume:
                scan = orient(scan, self.orientation)
            _check_not_empty(scan)
        return _finite_and_varying(scan, name)


@dataclass(frozen=True)
class MaskSource(_Source):
    """All that is needed to read one reference mask.

    Attributes
    ----------
    files
        As for a `ScanSource` with one contrast.
    labels
        The values that count as lesion, or None for all but 0.
    """

    labels: tuple[int, ...] | None = None

    @classmethod
    def from_memory(cls, image: object, *, name: str = "mask") -> Self:
        """Make a source from a copy of a mask in memory.

        Parameters
        ----------
        image
            A nibabel image, a Pillow image, a `Mask` or an array. An array has the axes of its
            scan's own array or file: (rows, columns) for a 2D image, and (x, y, z) for a volume.
        name
            What messages call it.

        Raises
        ------
        InputError
            If `image` is none of these.
        """
        return cls((), image=MemoryImage.of(image, name, is_mask=True))

    def digest(self) -> str:
        """Hash all that decides the mask, but its scan. Raise a ScanError if it is unreadable."""
        return self._digest(self.labels)

    def read(self, scan: Scan) -> Mask:
        """Read the mask onto the grid of `scan`.

        Returns
        -------
        Mask
            The label 1 for lesion, and 0 for background.

        Raises
        ------
        ScanError
            If the mask is unreadable, has no background, or cannot be placed on the scan.
        """
        stored, is_volume = self._read_values(scan)
        values = np.nan_to_num(stored.voxels[:1])
        lesion = np.isin(values.round(), self.labels) if self.labels else values != 0
        if not self.labels and lesion.all() and np.ptp(values):
            raise ScanError(
                f"The mask {self.name} has no background: its values are "
                f"{listing(f'{value:g}' for value in np.unique(values))}. Save it with 0 for "
                "background, or name the lesion's values with --mask-labels."
            )
        stored = replace(stored, voxels=lesion.view(np.uint8))
        if is_volume:  # it was drawn on the scan's file, before any reorientation
            on_file_axes = _on_grid_of(scan.as_stored(), stored, self.name, order=0)[0]
            return Mask.of(scan.grid.from_stored(on_file_axes), scan.grid)
        return Mask.of(_on_grid_of(scan, stored, self.name, order=0)[0], scan.grid)

    def _read_values(self, scan: Scan) -> tuple[Scan, bool]:
        """Read the values on the mask's own grid, and tell whether it is stored as a volume."""
        if self.image:
            may_be_colour = scan.is_picture and scan.stored_axes is None
            return self.image.read(is_mask=True, may_be_colour=may_be_colour)
        reader = reader_for(self.files[0])
        with reading(self.files[0]):
            if reader.read_mask:
                stored = reader.read_mask(self.files, bool(self.labels))
            else:
                stored = reader.read(self.files)
            _check_not_empty(stored)
        return stored, reader.kind == "volume"


def _check_not_empty(scan: Scan) -> None:
    if not scan.voxels.size:
        raise ValueError("it holds no voxels")


def _finite_and_varying(scan: Scan, name: Path | str) -> Scan:
    """Replace non-finite values with background, and refuse a scan that is constant."""
    low, high = scan.voxels.min(), scan.voxels.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        finite = np.isfinite(scan.voxels)
        background = scan.voxels.min(where=finite, initial=0)  # no brighter than any tissue
        scan = replace(scan, voxels=np.where(finite, scan.voxels, background))
        low, high = scan.voxels.min(), scan.voxels.max()
    if low == high:
        raise ScanError(f"{name} is constant: every value is {low:g}. Remove it.")
    return scan


def _on_grid_of(fixed: Scan, moving: Scan, name: Path | str, *, order: int) -> np.ndarray:
    """Bring the voxels of `moving` onto the grid of `fixed`, by splines of the given `order`.

    Unless both say where they lie, voxels are matched by index and the shapes must be equal.
    """
    if not (moving.placed and fixed.placed):
        if moving.shape == fixed.shape:
            return moving.voxels
        raise ScanError(
            f"{name} has shape {shape_text(moving.shape)} and its scan {shape_text(fixed.shape)}, "
            "and without an affine in both there is no telling how they overlap. Save both on "
            "one grid."
        )
    with reading(name):
        to_moving = np.linalg.solve(moving.affine, fixed.affine)
        same_place = np.allclose(to_moving, np.eye(4), atol=1e-3)
        if moving.shape == fixed.shape and (same_place or _has_dummy_affine(moving, to_moving)):
            return moving.voxels
        from scipy import ndimage

        contrasts = [
            ndimage.affine_transform(
                contrast, to_moving, output_shape=fixed.shape, order=order, mode="grid-constant"
            )
            for contrast in moving.voxels
        ]
    voxels = np.stack(contrasts)
    if not voxels.any() and moving.voxels.any():
        raise ScanError(
            f"{name} lies wholly outside its scan, going by their affines. Check that the two "
            "belong together, and save both on one grid."
        )
    return voxels


def _has_dummy_affine(moving: Scan, to_moving: np.ndarray) -> bool:
    """Detect an array that a script saved with the identity affine, far from its scan."""
    shape = np.array(moving.shape)
    centre = (shape - 1) / 2
    shift = np.abs(to_moving[:3, :3] @ centre + to_moving[:3, 3] - centre)
    return np.array_equal(np.abs(moving.affine), np.eye(4)) and bool((shift > shape / 4).any())
