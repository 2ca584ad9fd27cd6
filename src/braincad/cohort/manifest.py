"""The manifest: the table of scans that every input becomes on its way to a cohort."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from braincad.cohort.tables import Table
from braincad.errors import InputError
from braincad.io.dicom import Series
from braincad.io.formats import split_name, with_companions
from braincad.io.source import MaskSource, ScanSource

MAX_SCANS = 5_000_000  # below a folder or named by a table: well above real use

Folders = tuple[str, ...]

# Python keeps the bytes of a file name that are not UTF-8 as surrogates.
_UNWRITABLE = re.compile(r"[\r\ud800-\udfff]")


class Row(NamedTuple):
    """One scan of a manifest, with what is known about it so far.

    Attributes
    ----------
    image
        The scan's name in results.
    source, mask
        Where the scan and its reference mask lie.
    folders
        The folders on the way to the scan from the one that the user gave.
    stem
        Its file's name without suffix, contrast or slice number. A DICOM series has none.
    format
        The format of its files, kept here because every adapter asks for it.
    label, patient, split
        Its class, its patient, and its half of a published split.
    header_id
        The patient id in its file's header.
    patient_folders
        Those of its folders that may be named after its patient.
    contrast
        The contrast of a single volume, if its layout declares it.
    series, contrasts
        What series selection chooses among: the scan's DICOM series, or a row for each contrast.
    """

    image: str
    source: ScanSource
    folders: Folders
    stem: str
    format: str
    mask: MaskSource | None = None
    label: str | None = None
    patient: str | None = None
    split: str | None = None
    header_id: str | None = None
    patient_folders: Folders = ()
    contrast: str | None = None
    series: Series | None = None
    contrasts: Mapping[str, "Row"] | None = None

    @property
    def file(self) -> Path:
        """The first of the scan's files."""
        return self.source.files[0]


@dataclass(frozen=True)
class Manifest:
    """The scans of one input, and the user's columns for each.

    Attributes
    ----------
    kind
        What the input was: a folder, scans given one by one, a table whose rows name their own
        scans, or a sheet of ids that was joined to a folder.
    folder
        Where the input's relative paths start.
    rows
        A row for each scan.
    table
        The user's columns, in step with `rows`: a line that names several scans is repeated. It is
        empty while layout adapters are at work.
    headings
        The columns of `table` that gave the "label", the "patient" and the "id", where any did.
    """

    kind: Literal["folder", "files", "table", "sheet"]
    folder: Path
    rows: Sequence[Row]
    table: Table = field(default_factory=lambda: Table("", {}, ()))
    headings: Mapping[str, str | None] = field(default_factory=dict)

    def with_rows(self, rows: Iterable[Row]) -> Self:
        """Replace the rows. Once there is a table, their number and order must stay the same."""
        return replace(self, rows=list(rows))

    def take(self, positions: Sequence[int]) -> Self:
        """Keep the scans at `positions`, and their lines of the table."""
        rows = [self.rows[position] for position in positions]
        return replace(self, rows=rows, table=self.table.take(positions))


def file_row(path: Path, image: str, folders: Folders | None = None) -> Row:
    """Make the row of the file that the user calls `image`. That name gives `folders` if absent."""
    check_name(image)
    if folders is None:
        folders = folder_names(image.replace("\\", "/").rpartition("/")[0])
    source = ScanSource(with_companions(path))
    return Row(image, source, folders, split_name(path.name)[0], source.format)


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
    return row._replace(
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
    return MaskSource(source.files, spellings=source.spellings)


def check_name(name: str) -> None:
    """Refuse the name of a file or folder that could not be written to a CSV file."""
    if _UNWRITABLE.search(name):
        raise InputError(
            f"The name {name!a} is not UTF-8 text, or holds a carriage return, so no table of "
            "results could hold it. Rename the file or folder."
        )
