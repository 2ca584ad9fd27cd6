"""The manifest: a row for each scan of one input, in files or in memory, on its way to a cohort."""

import os
import re
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Schema, is_private_id
from braincad.cohort.tables import (
    FRAME_NAME,
    Table,
    cell_text,
    frame_row_numbers,
    heading_key,
    heading_text,
)
from braincad.errors import Finding, InputError, Topic
from braincad.io.dicom import Series
from braincad.io.formats import PICTURES, VOLUMES, split_name, with_companions
from braincad.io.scan import Box, Scan
from braincad.io.source import MaskSource, ScanSource, is_image

MAX_SCANS = 5_000_000  # This limits a folder, or those that a table names, far above real use.

Folders = tuple[str, ...]

_VOLUME_FORMATS, _PICTURE_FORMATS = frozenset(VOLUMES.values()), frozenset(PICTURES.values())
# Python keeps the bytes of a file name that are not UTF-8 as surrogates.
_UNWRITABLE = re.compile(r"[\r\ud800-\udfff]")


@dataclass(eq=False, slots=True)
class Row:
    """One scan. The steps of loading fill in its fields as they learn about it."""

    image: str  # Its name in results.
    source: ScanSource
    folders: Folders = ()  # Those on the way to it from the one that the user gave.
    stem: str = ""  # Its file's name without suffix, contrast or slice number; "" for a series.
    format: str = field(init=False)

    # Layout adapters set these.
    layout: str | None = None  # The name of the layout that recognised it.
    is_found: bool = False  # Whether it was found in a folder, as opposed to named by the user.
    is_mask: bool = False  # Whether its name or its layout says that it is a lesion's mask.
    is_label_map: bool = False  # Whether its values show a label map, though its name does not.
    mask: MaskSource | None = None
    box: Box | None = None
    label: str | None = None
    split: str | None = None
    header_id: str | None = None  # The patient id in its file's header.
    patient_folders: Folders = ()  # Those of its folders that may be named after its patient.
    contrast: str | None = None  # That of a single volume, if its layout declares it.
    kind: str | None = None  # What tells it from its patient's other files, if its layout knows.
    preferred: bool = False  # Whether its layout's users take it over others of its contrast.
    series: Series | None = None
    contrasts: Mapping[str, "Row"] | None = None  # The volumes among which `series` selects.

    # `InputReader` sets these.
    patient: str | None = None
    line: int = 0  # The position of its row in the manifest's table.
    case: Hashable = None  # Equal for scans that are alternatives to one another.
    origin: Hashable = None  # The folder or file that the user named, if there were several.

    def __post_init__(self) -> None:
        self.format = self.source.format  # Every adapter asks for it, so it is looked up once.

    @property
    def file(self) -> Path:
        """The first of the scan's files."""
        return self.source.files[0]

    @property
    def public_name(self) -> str:
        """What reports call its patient: the id or, if that is private or unknown, the scan."""
        is_private = is_private_id(self.patient, self.image, self.source)
        return self.patient if self.patient and not is_private else self.image

    @property
    def is_volume_file(self) -> bool:
        """Whether it is in a format of volumes, such as NIfTI."""
        return self.format in _VOLUME_FORMATS

    @property
    def is_picture(self) -> bool:
        """Whether it is one file in a format of 2D images, such as PNG."""
        return self.format in _PICTURE_FORMATS and len(self.source.files) == 1

    @property
    def is_fixed(self) -> bool:
        """Whether the user named exactly its files, so that there is nothing to select."""
        return not (self.is_found or self.contrasts or self.series)


class Manifest(NamedTuple):
    """The scans of one input, and its table: the user's, or else one made from the scans' paths."""

    rows: list[Row]
    table: Table
    schema: Schema  # The headings that gave the labels and the patients.
    other_headings: list[str]  # The user's columns that gave no label, patient or id.


def report_left_out(
    findings: list[Finding],
    what: str,
    rows: Sequence[Row],
    severity: Literal["note", "warning"] = "note",
    topic: Topic | None = None,
) -> None:
    """List the files that are not used, if there are any. `what` is a plural that says why."""
    if rows:
        text = f"{what} left out: {len(rows):,}."
        findings.append(Finding(severity, text, tuple(row.image for row in rows), topic=topic))


def file_row(path: Path, image: str, folders: Folders | None = None) -> Row:
    """Make the row of the file that the user calls `image`. That name gives `folders` if absent."""
    check_name(image)
    if folders is None:
        folders = folder_names(image.replace("\\", "/").rpartition("/")[0])
    source = ScanSource(with_companions(path))
    return Row(image, source, folders, split_name(path.name)[0])


def within_folder(
    row: Row, folder: str, *, orientation: str | None = None, alone: bool = False
) -> Row:
    """Put `folder` before the name of a scan found in it. A scan `alone` there takes its name."""
    is_own_series = row.series and not row.folders and not row.stem
    if is_own_series:
        _, marker, uid = row.image.partition("?series=")
        image = folder + marker + uid
    elif alone and not row.contrasts:
        image = folder
    else:
        image = f"{folder.rstrip('/')}/{row.image}"
    contrasts = row.contrasts and {
        name: within_folder(volume, folder, orientation=orientation)
        for name, volume in row.contrasts.items()
    }
    return replace(
        row,
        image=image,
        folders=(*folder_names(folder), *row.folders),
        source=replace(row.source, orientation=orientation) if orientation else row.source,
        contrasts=contrasts,
    )


@lru_cache(1024)
def folder_names(folder: str) -> Folders:
    """Split a path at slashes of either kind."""
    return tuple(filter(None, folder.replace("\\", "/").split("/")))


def as_mask(source: ScanSource) -> MaskSource:
    """Take files that were found as a scan for a mask instead."""
    return MaskSource(source.files, counts=source.counts, spellings=source.spellings)


def check_name(name: str) -> None:
    """Refuse the name of a file or folder that could not be written to a CSV file."""
    if not name.isascii() and sys.getfilesystemencoding() == "ascii":
        raise InputError(
            f"The name {name!a} cannot be used, since this system's locale allows only ASCII in "
            "file names. Set the environment variable PYTHONUTF8=1, or use a UTF-8 locale."
        )
    if _UNWRITABLE.search(name):
        raise InputError(
            f"The name {name!a} is not UTF-8 text, or holds a carriage return, so no table of "
            "results could hold it. Rename the file or folder."
        )


def memory_row(image: object, name: str) -> Row:
    """Make the row of a scan in memory. The path of its file, if any, may tell whose it is."""
    source = ScanSource.from_memory(image, name=name)
    if file := _file_of(image):
        return Row(name, source, folder_names(str(file.parent)), split_name(file.name)[0])
    return Row(name, source)


def _file_of(image: object) -> Path | None:
    """Return the file from which a nibabel image was loaded, or to which it was saved."""
    name = image.get_filename() if hasattr(image, "get_filename") else None
    return Path(name) if name else None


class ImageNamer:
    """Gives images in memory distinct names, by which tables and results can refer to them."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def reserve(self, names: Iterable[str]) -> None:
        """Keep the names of files from being given to images in memory."""
        self._taken.update(names)

    def name(self, image: object, *, is_mask: bool = False) -> str:
        """Return a new name for an image: that of its file, or one such as array-1."""
        if file := _file_of(image):
            base = file.name.strip()
            check_name(base)
        elif is_mask:
            base = "mask"
        elif isinstance(image, np.ndarray):
            base = "array"
        else:
            base = "scan" if isinstance(image, Scan) else "image"
        while True:
            self._counts[base] += 1
            count = self._counts[base]
            name = f"{base} ({count})" if file else f"{base}-{count}"
            if file and count == 1:
                name = base
            if name not in self._taken:
                self._taken.add(name)
                return name

    def name_cells(
        self, frame: pd.DataFrame, findings: list[Finding]
    ) -> tuple[pd.DataFrame, dict[str, object]]:
        """Replace the images in the columns `image` and `mask` with names, and return them by name.

        Any other column that holds images is dropped.
        """
        keys = [heading_key(heading_text(heading)) for heading in frame.columns]
        cells = frame.loc[:, [key in ("image", "mask") for key in keys]].to_numpy(object).flat
        self.reserve(cell_text(cell).strip() for cell in cells if not is_image(cell))
        named, images, kept = frame.copy(deep=False), {}, []
        for position, (heading, values) in enumerate(frame.items()):
            if (key := keys[position]) in ("image", "mask"):
                names = list(values.array)
                for row, item in enumerate(values.array):
                    if is_image(item):
                        names[row] = self.name(item, is_mask=key == "mask")
                        images[names[row]] = item
                    elif not (pd.api.types.is_scalar(item) or isinstance(item, os.PathLike)):
                        raise InputError(
                            f"{FRAME_NAME}, row {frame_row_numbers(frame)[row]}: the {key} is of "
                            f"type {type(item).__name__}. Give a path, a NumPy array or a nibabel "
                            "image."
                        )
                named.isetitem(position, np.array(names, object))
            elif values.dtype == object and any(map(is_image, values)):
                text = f"The column {heading} holds arrays or images, so it is not a covariate."
                findings.append(Finding("note", text))
                continue
            kept.append(position)
        return named.iloc[:, kept], images
