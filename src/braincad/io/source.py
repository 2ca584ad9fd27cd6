"""Where a scan or mask lies, in files or in memory, and how to read it.

An image in memory is read exactly as its file would be.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from PIL import Image

from braincad.errors import ConstantScanError, InputError, ScanError, listing
from braincad.io import dicom_seg, pictures, placement, volumes
from braincad.io.dicom import read_dicom
from braincad.io.formats import (
    FORMATS,
    PICTURES,
    VOLUMES,
    check_size,
    format_of,
    reading,
    split_name,
)
from braincad.io.labels import as_labels
from braincad.io.scan import SAME_AXES, Mask, Scan, StoredAxes

_READER_VERSION = 3  # Raise it whenever a file comes to give other voxels, geometry or alignment.
_ACCEPTED = (
    "Give a path, a nibabel or Pillow image, or a NumPy array of real numbers shaped "
    "(rows, columns), (rows, columns, 3 or 4) for colour, or (x, y, z)."
)


def is_image(value: object) -> bool:
    """Tell whether `value` is of a type that `from_memory` takes, as opposed to a path or table.

    Any array counts, so that `from_memory` can say what is wrong with its shape or values.
    """
    return isinstance(value, np.ndarray | Image.Image | Scan | Mask) or _is_nibabel_image(value)


@dataclass(frozen=True)
class MemoryImage:
    """A private copy of a user's image, which is compared and hashed by its name and content."""

    name: str
    format: str  # What it was given as: "array", "nibabel", "Pillow", "Scan" or "Mask".
    digest: str
    # An error waits here until the image is read, so that it can be skipped like a damaged file.
    content: np.ndarray | Scan | ScanError = field(compare=False, repr=False)

    @classmethod
    def of(cls, value: object, name: str, *, is_mask: bool) -> Self:
        """Copy an image. Raise an InputError if `value` is not one."""
        format_name = _memory_format(value, name, is_mask)
        content: np.ndarray | Scan | ScanError
        try:
            with reading(name):
                content = _copy(value, name, is_mask)
        except ScanError as error:
            content = ScanError(str(error))  # Its traceback would hold on to the user's image.
        return cls(name, format_name, joblib.hash(content, "sha1"), content)

    @property
    def is_volume(self) -> bool:
        """Whether, as a scan, it has three axes of its own like a volume's file."""
        if isinstance(self.content, np.ndarray):
            return self.content.ndim == 3 and not _is_colour(self.content)
        return self.format == "nibabel"

    def values(self) -> np.ndarray:
        """Return the copy's values, or raise the ScanError of an image that is no usable scan."""
        if isinstance(self.content, ScanError):
            raise ScanError(str(self.content))
        return self.content.voxels if isinstance(self.content, Scan) else self.content

    def read(self, *, is_mask: bool = False, may_be_colour: bool = True) -> tuple[Scan, bool]:
        """Return the values as a new scan, and whether they lie on the axes of a volume's file.

        Unless `may_be_colour`, a last axis of length 3 or 4 is taken for z.
        """
        if isinstance(self.content, Scan):
            return deepcopy(self.content), self.is_volume
        array = self.values()
        if array.ndim == 2 or (may_be_colour and _is_colour(array)):
            return pictures.from_array(array, is_mask=is_mask), False
        voxels = array.astype(np.float32, order="F")  # nibabel reads a file in this order.
        return Scan(voxels[np.newaxis], np.eye(4), in_mm=False), True


@dataclass(frozen=True)
class _Source:
    """What the sources of scans and masks have in common."""

    # One file, a header and its data, a DICOM series, or 2D images to stack. Empty if in memory.
    files: tuple[Path, ...]
    # How a table names each set of files, if not by its first file: a pattern or a folder.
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
            file_name = re.sub(r" \(\d+\)$", "", self.name)  # A second t1.nii is "t1.nii (2)".
            return re.sub(r"[^\w-]+", "_", split_name(file_name)[0]).strip("_") or "scan"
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
        try:
            if self.image:
                return self.image.values().nbytes
            return sum(file.stat().st_size for file in self.files)
        except (OSError, ScanError):
            return 0

    def _digest(self, *options: object) -> str:
        """Hash the content with the format and the `options` that decide how it is read."""
        parts = [_READER_VERSION, self.format, *options]
        if self.image:
            self.image.values()  # An unusable image raises its error, as a missing file does.
            parts.append(self.image.digest)
        for path in self.files:
            with reading(path), path.open("rb") as file:
                parts.append(hashlib.file_digest(file, "sha256").hexdigest())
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
    keep_equal_channels
        Whether a TIFF's channels are contrasts even if they are equal, and so look like grey.
        A layout declares this if it repeats one contrast in place of those that a patient lacks.
    channels
        The volumes along a 4D file's fourth axis that are its contrasts, counted from 0. Without
        any, a 4D file is refused, since it may be a time series.
    contrast_names
        The name of each contrast, if a layout or a table declares them.
    spacing
        The size of a pixel in millimetres along x and y, and perhaps the step between slices, for
        a scan that does not tell its own.
    selected
        The positions of the contrasts to keep, in order, if not all are read as they are stored.
    """

    counts: tuple[int, ...] = ()
    orientation: str | None = None
    keep_equal_channels: bool = False
    channels: tuple[int, ...] = ()
    contrast_names: tuple[str, ...] = ()
    spacing: tuple[float, ...] = ()
    selected: tuple[int, ...] = ()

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
            orientation=volumes.check_orientation(orientation) if orientation else None,
        )

    @classmethod
    def of_contrasts(cls, sources: Sequence["ScanSource"]) -> "ScanSource":
        """Join sources in files as the contrasts of one scan. They may be channels of one file."""
        if len(sources) == 1:
            return sources[0]
        is_named = all(source.contrast_names for source in sources)
        names = tuple(name for each in sources for name in each.contrast_names) if is_named else ()
        if any(source.channels for source in sources):
            if not all(source.channels and source.files == sources[0].files for source in sources):
                raise InputError(
                    "The channels of a 4D file cannot be joined with other files. Save each "
                    "contrast as a file of its own."
                )
            channels = tuple(channel for source in sources for channel in source.channels)
            return replace(sources[0], channels=channels, contrast_names=names)
        if any(source.in_memory for source in sources):
            raise InputError(
                "Images in memory cannot be joined as contrasts. Give their files, or one Scan "
                "that holds all the contrasts."
            )
        return cls(
            tuple(file for source in sources for file in source.files),
            tuple(len(source.files) for source in sources),
            next((source.orientation for source in sources if source.orientation), None),
            contrast_names=names,
            spacing=next((source.spacing for source in sources if source.spacing), ()),
            spellings=tuple(name for source in sources for name in source.names),
        )

    def with_contrasts(self, positions: Sequence[int]) -> Self:
        """Keep the contrasts at `positions`, in that order, on the grid of the first."""
        if not self.counts or len(self.contrast_names) > len(self.counts):  # They share files.
            kept = (self.selected[at] if self.selected else at for at in positions)
            return replace(self, selected=tuple(kept))
        sets = _sets(self.files, self.counts)
        return replace(
            self,
            files=tuple(file for at in positions for file in sets[at]),
            counts=tuple(self.counts[at] for at in positions) if len(positions) > 1 else (),
            contrast_names=tuple(
                self.contrast_names[at] for at in positions if self.contrast_names
            ),
            spellings=tuple(self.spellings[at] for at in positions if self.spellings),
        )

    @property
    def grid_files(self) -> tuple[Path, ...]:
        """The files of the first contrast, on whose grid the scan lies."""
        return self.files[: self.counts[0]] if self.counts else self.files

    @property
    def takes_orientation(self) -> bool:
        """Whether `orientation` applies: to a volume in a file or in memory, or to a stack."""
        if self.image:
            return self.image.is_volume
        is_stack = self.format in PICTURES.values() and len(self.files) > max(len(self.counts), 1)
        return is_stack or self.format in VOLUMES.values()

    def digest(self) -> str:
        """Hash all that decides the voxels and geometry. Raise a ScanError if it is unreadable."""
        declared = self.channels, self.contrast_names, self.spacing, self.selected
        return self._digest(self.counts, self.orientation, self.keep_equal_channels, *declared)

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
        if self.selected:
            scan, kept = replace(self, selected=()).read(), list(self.selected)
            names = tuple(scan.contrasts[at] for at in kept)
            return replace(scan, voxels=scan.voxels[kept], contrast_names=names)
        scan = self._read_contrasts() if self.counts else self._read_contrast(self.files)
        if not self.contrast_names:
            return scan
        if len(self.contrast_names) != len(scan.voxels):
            raise ScanError(
                f"{self.name} is said to hold the contrasts {listing(self.contrast_names)}, but "
                f"it has {len(scan.voxels)}. Give one name for each."
            )
        return replace(scan, contrast_names=self.contrast_names)

    def _read_contrasts(self) -> Scan:
        """Read each set of files onto the grid of the first."""
        sets = _sets(self.files, self.counts)
        first = self._read_contrast(sets[0])
        check_size(self.name, (*first.shape, len(sets)))
        others = [
            placement.on_grid_of(first, self._read_contrast(files), files[0], order=1)
            for files in sets[1:]
        ]
        return replace(
            first,
            voxels=np.concatenate([first.voxels, *others]),
            contrast_names=tuple(split_name(files[0].name)[0] for files in sets),
        )

    def _read_contrast(self, files: Sequence[Path]) -> Scan:
        """Read one set of files, or the image in memory."""
        name = self.name if self.image else files[0]
        read_picture = partial(pictures.read_picture, keep_equal_channels=self.keep_equal_channels)
        with reading(name):
            if self.image:
                scan, is_volume = self.image.read()
            else:
                scan, is_volume = _read_files(files, read_picture, channels=self.channels)
            if self.spacing:
                if is_volume and self.format != "array":  # Its masks are still to overlay its file.
                    scan = replace(scan, stored_axes=StoredAxes(scan.affine, SAME_AXES))
                scan = placement.with_spacing(scan, self.spacing, name)
            if is_volume or (self.orientation and not scan.is_picture and not scan.placed):
                scan = placement.orient(scan, self.orientation)
        return _finite_and_varying(scan, name)


@dataclass(frozen=True)
class MaskSource(_Source):
    """All that is needed to read one reference mask.

    Attributes
    ----------
    files
        As for a `ScanSource` with one contrast, or a DICOM SEG.
    labels
        The values that count as lesion, or None for all but 0.
    polygons
        The lesions as polygons, if the mask has no file of its own. See `of_polygons`.
    counts
        How many of `files` each mask has, if several are to be joined.
    """

    labels: tuple[int, ...] | None = None
    polygons: tuple[tuple[float, ...], ...] | None = None
    counts: tuple[int, ...] = ()

    @classmethod
    def of_polygons(cls, picture: Path, polygons: Iterable[Sequence[float]]) -> Self:
        """Make a source from polygons drawn on a 2D image. With none, the mask is empty.

        Parameters
        ----------
        picture
            The image's file, which names the mask.
        polygons
            For each, the corners x1, y1, x2, y2 and so on, as fractions of the image's width and
            height from its top left corner.

        Raises
        ------
        InputError
            If a polygon is not three or more pairs of finite numbers.
        """
        rounded = tuple(tuple(round(float(value), 6) for value in each) for each in polygons)
        if any(len(each) < 6 or len(each) % 2 or not np.isfinite(each).all() for each in rounded):
            raise InputError(f"A polygon of {picture} is not three or more pairs of x and y.")
        return cls((picture,), polygons=rounded)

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
        return self._digest(self.labels, self.polygons, *self.counts)

    def read(self, scan: Scan) -> Mask:
        """Read the mask onto the grid of `scan`.

        Returns
        -------
        Mask
            Its labels, with 0 for background. A binary mask has the label 1.

        Raises
        ------
        ScanError
            If the mask is unreadable, has no background, or cannot be placed on the scan.
        """
        if self.counts:
            parts = (MaskSource(files, self.labels) for files in _sets(self.files, self.counts))
            return Mask.of(
                reduce(np.maximum, (each.read(scan).labels for each in parts)), scan.grid
            )
        if self.polygons is not None:
            if not scan.is_picture:
                raise ScanError(f"{self.name} is a volume, so polygons cannot be its mask.")
            return Mask.of(pictures.fill_polygons(self.polygons, scan.shape), scan.grid)
        if self.format == "DICOM" and dicom_seg.read_seg_header(self.files[0]):
            return dicom_seg.read_seg(self.files[0], scan, self.labels)
        if self.image:
            may_be_colour = scan.is_picture and scan.stored_axes is None
            stored, is_volume = self.image.read(is_mask=True, may_be_colour=may_be_colour)
        else:
            read_picture = partial(pictures.read_picture_mask, by_index=bool(self.labels))
            with reading(self.files[0]):
                stored, is_volume = _read_files(self.files, read_picture, is_mask=True)
        # Only a 2D image has colours. The further contrasts of a DICOM series are echoes.
        channels = stored.voxels[:1] if self.format == "DICOM" else stored.voxels
        stored = replace(stored, voxels=as_labels(channels, self.labels, self.name)[np.newaxis])
        if is_volume:  # It was drawn on the scan's file, before any reorientation.
            on_file_axes = placement.mask_on_grid_of(scan.as_stored(), stored, self.name)
            return Mask.of(scan.grid.from_stored(on_file_axes), scan.grid)
        return Mask.of(placement.mask_on_grid_of(scan, stored, self.name), scan.grid)


def _sets(files: tuple[Path, ...], counts: Sequence[int]) -> list[tuple[Path, ...]]:
    """Split files into consecutive sets of the given sizes."""
    return [files[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


def _read_files(
    files: Sequence[Path],
    read_picture: Callable[[Path], Scan],
    *,
    is_mask: bool = False,
    channels: Sequence[int] = (),
) -> tuple[Scan, bool]:
    """Read files with their format's reader, and tell whether that is a format of volumes."""
    path = files[0]
    format_name = format_of(path)
    if format_name is None:
        path.stat()  # A file that is missing is reported as such.
        known = ", ".join(dict.fromkeys(FORMATS.values()))
        raise ScanError(
            f"{path} is in no format that braincad reads. Convert it to one of {known}."
        )
    if format_name in VOLUMES.values():
        return volumes.read_volume(path, format_name, channels), True
    if channels:
        raise ScanError(f"{path} is no 4D volume, so it has no channels to choose from.")
    if format_name in PICTURES.values():
        return pictures.read_stack(files, read_picture), False
    if format_name == "MATLAB":
        return pictures.read_matlab(path, is_mask=is_mask), False
    return read_dicom(files), False


def _finite_and_varying(scan: Scan, name: Path | str) -> Scan:
    """Replace non-finite values with background, and refuse a scan that is constant."""
    low, high = scan.voxels.min(), scan.voxels.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        finite = np.isfinite(scan.voxels)
        background = scan.voxels.min(where=finite, initial=0)  # No brighter than any tissue.
        scan = replace(scan, voxels=np.where(finite, scan.voxels, background))
        low, high = scan.voxels.min(), scan.voxels.max()
    if low == high:
        raise ConstantScanError(f"{name} is constant: every value is {low:g}. Remove it.")
    return scan


def _is_nibabel_image(value: object) -> bool:
    """Tell whether `value` is a nibabel image, without importing nibabel to find out."""
    module = sys.modules.get("nibabel.spatialimages")
    return module is not None and isinstance(value, module.SpatialImage)


def _memory_format(value: object, name: str, is_mask: bool) -> str:
    """Name the type of an image, or raise an InputError that says what is accepted."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.ndim in (2, 3) and value.size:
            return "array"
        raise InputError(f"{name} holds {value.dtype} values shaped {value.shape}. {_ACCEPTED}")
    if _is_nibabel_image(value):
        return "nibabel"
    if isinstance(value, Image.Image):
        return "Pillow"
    if isinstance(value, Mask if is_mask else Scan):
        return "Mask" if is_mask else "Scan"
    wanted = "mask" if is_mask else "scan"
    raise InputError(f"{name} is of type {type(value).__name__}, not a {wanted}. {_ACCEPTED}")


def _copy(value: Any, name: str, is_mask: bool) -> np.ndarray | Scan:
    """Copy an image, decoding it unless it is an array, which is smallest as it is."""
    if isinstance(value, np.ndarray):
        check_size(name, value.shape)
        return np.array(value, order="C")
    if isinstance(value, Mask):
        in_mm = value.grid.in_mm
        return Scan(value.labels[np.newaxis], value.affine.copy(), in_mm, placed=in_mm)
    if isinstance(value, Scan):
        if value.voxels.ndim != 4:
            raise ValueError("its voxels are not shaped (contrasts, x, y, z)")
        check_size(name, value.voxels.shape)
        return deepcopy(replace(value, voxels=np.asarray(value.voxels, np.float32)))
    if isinstance(value, Image.Image):
        return pictures.from_pillow(value, name, is_mask=is_mask)
    return deepcopy(volumes.from_nibabel(value, name))


def _is_colour(array: np.ndarray) -> bool:
    return array.ndim == 3 and array.shape[2] in (3, 4)
