"""Where a scan or mask lies on disk, and how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from braincad.errors import ScanError, listing
from braincad.io.dicom import read_dicom
from braincad.io.formats import (
    FORMATS,
    PICTURES,
    check_size,
    format_of,
    reading,
    shape_text,
    split_name,
)
from braincad.io.grids import as_stored, from_stored, on_grid, stand_upright
from braincad.io.matlab import read_matlab
from braincad.io.pictures import read_picture, read_picture_labels
from braincad.io.scan import Mask, Scan
from braincad.io.volumes import read_itk, read_nibabel

_VOLUME_READERS = {
    "NIfTI": read_nibabel,
    "Analyze": read_nibabel,
    "MGZ": read_nibabel,
    "NRRD": read_itk,
    "MHA": read_itk,
}


@dataclass(frozen=True)
class ScanSource:
    """All that is needed to read one scan. It holds no label, patient or mask.

    `files` are one file, a header and its data, a DICOM series, or pictures to stack in order;
    or one such set after another for several contrasts.
    """

    files: tuple[Path, ...]
    counts: tuple[int, ...] = ()  # how many of `files` each contrast has, if there are several
    orientation: str | None = None  # where a volume's axes point, whatever its header says
    spellings: tuple[str, ...] = ()  # a table's name for each set, if not that of its first file

    @classmethod
    def of_contrasts(cls, sources: Sequence["ScanSource"]) -> "ScanSource":
        if len(sources) == 1:
            return sources[0]
        return cls(
            tuple(file for source in sources for file in source.files),
            tuple(len(source.files) for source in sources),
            next((source.orientation for source in sources if source.orientation), None),
            tuple(name for source in sources for name in source.names),
        )

    @property
    def names(self) -> tuple[str, ...]:
        """How a table names each contrast, with absolute paths."""
        return self.spellings or (str(self.files[0]),)

    @property
    def stem(self) -> str:
        """A short name for files made from this scan. Two scans may share it."""
        first = self.files[0]
        whole_folder = self.spellings and self.spellings[0] != str(first)
        return first.parent.name if whole_folder else split_name(first.name)[0]

    @property
    def format(self) -> str:
        """The kind of file, as users name it."""
        return FORMATS.get(split_name(self.files[0].name)[1], "DICOM")

    @property
    def recipe(self) -> str:
        """Whatever, besides the bytes of `files`, decides what `read` gives."""
        tcga = self.files[0].name.startswith("TCGA_")  # see `read_picture`
        return f"{self.counts} {self.orientation} {tcga}"

    def read(self) -> Scan:
        """Raises ScanError, naming the file, if it is no usable scan."""
        if not self.counts:
            return self._read_contrast(self.files)
        sets = [self.files[a:b] for a, b in pairwise(accumulate(self.counts, initial=0))]
        first = self._read_contrast(sets[0])
        check_size(self.files[0], (*first.shape, len(sets)))
        others = [
            _fitted(self._read_contrast(files), first, files[0], order=1) for files in sets[1:]
        ]
        return replace(first, voxels=np.concatenate([first.voxels, *others]))

    def _read_contrast(self, files: tuple[Path, ...]) -> Scan:
        scan = _read(files, self.orientation)
        low, high = scan.voxels.min(), scan.voxels.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = np.isfinite(scan.voxels)
            # What is not a number is background, so it must not be brighter than any tissue.
            low = scan.voxels.min(where=finite, initial=0)
            scan = replace(scan, voxels=np.where(finite, scan.voxels, low))
            high = scan.voxels.max()
            low = scan.voxels.min()
        if low == high:
            raise ScanError(f"{files[0]} is constant: every value is {low:g}. Remove it.")
        return scan


@dataclass(frozen=True)
class MaskSource:
    """All that is needed to read one reference mask."""

    files: tuple[Path, ...]
    labels: tuple[int, ...] | None = None  # the values that are lesion; None for all but 0
    spellings: tuple[str, ...] = ()

    def read(self, scan: Scan) -> Mask:
        """The mask on the grid of `scan`. Raises ScanError if it cannot be put there."""
        path = self.files[0]
        stored = _read(self.files, mask=self)
        values = np.nan_to_num(stored.voxels[:1])
        lesion = np.isin(values.round(), self.labels) if self.labels else values != 0
        if not self.labels and lesion.all() and np.ptp(values):
            raise ScanError(
                f"The mask {path} has no background: its values are "
                f"{listing(f'{value:g}' for value in np.unique(values))}. Save it with 0 for "
                "background, or name the lesion's values with --mask-labels."
            )
        stored = replace(stored, voxels=lesion.view(np.uint8))
        if format_of(path) in _VOLUME_READERS:  # drawn on the scan's file, not on its picture
            voxels = from_stored(_fitted(stored, as_stored(scan), path, order=0), scan)
        else:
            voxels = _fitted(stored, scan, path, order=0)
        return Mask(voxels[0].astype(bool), scan.affine)


def _read(
    files: tuple[Path, ...], orientation: str | None = None, *, mask: MaskSource | None = None
) -> Scan:
    """Hand one contrast, or a mask, to the reader of its format."""
    path = files[0]
    with reading(path):
        kind = format_of(path)
        if kind in PICTURES.values():
            return _read_pictures(files, mask)
        if kind in _VOLUME_READERS:
            scan = _VOLUME_READERS[kind](path)
            scan = scan if mask else stand_upright(scan, orientation)
        elif kind == "DICOM":
            scan = read_dicom(files)
        elif kind == "MATLAB":
            scan = read_matlab(path, "tumorMask" if mask else "image")
        else:
            path.stat()
            raise ScanError(
                f"{path} is in no format that braincad reads. Convert it to one of "
                f"{', '.join(dict.fromkeys(FORMATS.values()))}."
            )
        if not scan.voxels.size:
            raise ValueError("it holds no voxels")
        return scan


def _read_pictures(files: tuple[Path, ...], mask: MaskSource | None) -> Scan:
    slices: list[Scan] = []
    for path in files:
        with reading(path):
            slices.append(
                read_picture_labels(path, by_index=bool(mask.labels))
                if mask
                else read_picture(path)
            )
        if len(files) == 1:
            return slices[0]
        check_size(path, (*slices[-1].voxels.shape, len(files)))
        if slices[-1].shape != slices[0].shape:
            raise ScanError(
                f"{path} is {shape_text(slices[-1].shape[:2])}, unlike the first slice of its "
                f"stack, which is {shape_text(slices[0].shape[:2])}. Give all one size."
            )
    # A blank slice has equal channels, and so comes as one contrast among slices of three.
    voxels = np.concatenate(np.broadcast_arrays(*(each.voxels for each in slices)), axis=-1)
    return replace(slices[0], voxels=voxels)


def _fitted(moving: Scan, fixed: Scan, path: Path, *, order: int) -> np.ndarray:
    with reading(path):
        voxels = on_grid(moving, fixed, order=order)
    if voxels is None:
        raise ScanError(
            f"{path} has shape {shape_text(moving.shape)} and its scan {shape_text(fixed.shape)}, "
            "and without an affine in both there is no telling how they overlap. Save both on "
            "one grid."
        )
    if not voxels.any() and moving.voxels.any():
        raise ScanError(
            f"{path} lies wholly outside its scan, going by their affines. Check that the two "
            "belong together, and save both on one grid."
        )
    return voxels
