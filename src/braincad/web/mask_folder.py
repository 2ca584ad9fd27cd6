"""The folder `--out`: the saved masks, their table, and a record of which scan each belongs to.

The record knows scans by their content, so work is found again after a folder is renamed or a scan
is dropped anew. It is read before every change, since another viewer may share the folder.
"""

import csv
import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count, takewhile
from pathlib import Path

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import cohort_rows
from braincad.errors import ConstantScanError, Finding, InputError, ScanError
from braincad.io.formats import is_file, split_name
from braincad.io.scan import Mask
from braincad.io.source import MaskSource, ScanSource
from braincad.io.writing import encode_mask, seg_of
from braincad.runtime.output import csv_text, write_file, writing_to
from braincad.web import names
from braincad.web.outlined_table import Change, OutlinedTable


@dataclass(eq=False)
class Record:
    """What is kept of a scan that has a saved mask or a row in the table."""

    fingerprint: str
    image: str = ""  # Its cell in the table. A dropped scan has none.
    mask: str = ""  # Its newest saved mask, relative to the folder.
    empty: bool = False  # Whether that mask says that there is no lesion.
    patient: str = ""  # As the user typed it for a dropped scan.
    whole: str = ""  # The fingerprint of all its files, if it was dropped.
    given: str = ""  # The digest of the mask with which it was dropped, if any.
    cells: dict[str, str] = field(default_factory=dict)  # Its row, as the cohort last gave it.

    @property
    def stem(self) -> str | None:
        """How the names of its masks start."""
        name = names.split_mask_name(Path(self.mask))
        return name[0] if name else None


class MaskFolder:
    """The masks saved for a cohort and for dropped scans. Nothing is written before the first."""

    def __init__(self, path: Path, cohort: Cohort | None = None) -> None:
        self.path, self.table = path, path / "outlined.csv"
        self.place: str | None = None  # The id of the scan that was last on the screen.
        self._file = path / ".braincad-viewer.json"
        self._rows = _table_rows(cohort, path) if cohort else {}
        self._filled = {heading for row in self._rows.values() for heading in row if row[heading]}
        self._fingerprint = cache(names.fingerprint)
        self._records: list[Record] = []
        self._of_cohort: dict[ScanSource, Record] = {}
        self._listed: set[str] = set()

    def resume(self) -> list[Finding]:
        """Find earlier work, bring its table up to date, and warn of whatever does not fit."""
        self._load()
        if not (self._rows and (self._records or self.table.exists())):
            return []
        findings = self._update_table()
        if changed := [
            record.image
            for source, record in self._of_cohort.items()
            if record.mask and record.fingerprint != self._fingerprint(source)
        ]:
            text = "These scans have changed since their masks were saved. Check and save each."
            findings.append(Finding("warning", text, tuple(changed)))
        if lost := sorted(image for image in self._listed if not self._exists(image)):
            text = (
                f"{self.table.name} lists scans that are not where it says. If they have moved, "
                "correct its column image, and start the viewer again to find their masks."
            )
            findings.append(Finding("warning", text, tuple(lost)))
        return findings

    def saved(self, entry: Entry) -> Record | None:
        """Find the record of a scan's saved mask. A different mask dropped with it comes first."""
        record = self._record_of(entry.source)
        if not (record and record.mask and (path := self.path / record.mask).is_file()):
            return None
        if entry.mask and entry.source not in self._rows:
            return record if entry.mask.digest() in (record.given, _digest(path)) else None
        return record

    def lacks_row(self, source: ScanSource) -> bool:
        """Tell whether a scan of the cohort is missing from the table."""
        return source in self._rows and self._rows[source]["image"] not in self._listed

    def remember_place(self, id: str) -> None:
        """Note the scan that is on the screen, so that work goes on there."""
        if self._file.exists():
            self._read()
        self.place = id
        if self._file.exists():
            with suppress(InputError):  # Looking at scans needs no room on the disk.
                self._store()

    def save(
        self, entry: Entry, mask: Mask, stems: Sequence[str], patient: str = ""
    ) -> tuple[Record, list[Finding]]:
        """Write a scan's mask to a new file, and list it in the table if the scan is the cohort's.

        Its name starts as the scan's earlier masks do, unless a new `patient` is given, or else
        with the first of `stems` that is no other scan's, or with a code.
        """
        place, source = self.place, entry.source
        self._load()
        self.place, record = place, self._record_of(source) or self._new_record(source)
        stem = record.stem if patient in ("", record.patient) else None
        suffix, content = encode_mask(mask)
        with writing_to(self.path):
            (self.path / "masks").mkdir(parents=True, exist_ok=True)
            path = _write_new(
                self.path / "masks", stem or self._free(stems, source), suffix, content
            )
        record.fingerprint, record.mask = self._fingerprint(source), f"masks/{path.name}"
        record.empty, record.patient = not mask.count, patient or record.patient
        record.given = entry.mask.digest() if entry.mask and source not in self._rows else ""
        self._store()
        findings = self._update_table(just_saved=record) if source in self._of_cohort else []
        try:
            if seg := seg_of(mask, source, method="viewer", prompted=True):
                with writing_to(self.path):
                    write_file(_seg_path(path), seg)
        except InputError as error:
            findings.append(Finding("warning", f"The mask is saved, but no DICOM SEG. {error}"))
        return record, findings

    def seg(self, record: Record) -> Path | None:
        """Find the DICOM SEG beside a saved mask."""
        path = _seg_path(self.path / record.mask)
        return path if path.is_file() else None

    def _record_of(self, source: ScanSource) -> Record | None:
        if source in self._rows or not self._records:
            return self._of_cohort.get(source)
        alike = (each for each in self._records if each.fingerprint == self._fingerprint(source))
        same = (each for each in alike if each.whole in ("", self._fingerprint(source, whole=True)))
        return next(same, None)

    def _new_record(self, source: ScanSource) -> Record:
        self._records.append(record := Record(self._fingerprint(source)))
        if source in self._rows:
            record.image, self._of_cohort[source] = self._rows[source]["image"], record
        else:
            record.whole = self._fingerprint(source, whole=True)
        return record

    def _free(self, stems: Sequence[str], source: ScanSource) -> str:
        """Choose a stem that no file has, whatever the case. Only copies of a scan need numbers."""
        taken = set(map(str.casefold, names.newest_masks((self.path / "masks").iterdir())))
        coded = names.mask_stem(names.code_of(source), stems[-1])
        choices = chain(stems, [coded], (f"copy-{number}_{coded}" for number in count(2)))
        return next(stem for stem in choices if stem.casefold() not in taken)

    def _load(self) -> None:
        """Read the records, and give each to its scan: by name and content, content, or name."""
        self._read()
        self._of_cohort = found = {}
        by_name = {row["image"]: source for source, row in self._rows.items()}
        for record in self._records:
            source = by_name.get(record.image)
            if source and record.fingerprint == self._fingerprint(source):
                found[source] = record
        placed = set(found.values())
        if not (others := [record for record in self._records if record not in placed]):
            return
        by_content = defaultdict(list)
        for source in self._rows:
            by_content[self._fingerprint(source)].append(source)
        for record in list(others):
            free = [source for source in by_content[record.fingerprint] if source not in found]
            if source := self._moved_to(record, free):
                found[source] = record
                others.remove(record)
        for record in others:
            if record.image in by_name:
                found.setdefault(by_name[record.image], record)

    def _moved_to(self, record: Record, copies: Sequence[ScanSource]) -> ScanSource | None:
        """Choose among the scans with a record's content the one whose path ends most alike."""

        def shared_ending(source: ScanSource) -> int:
            paths = (cell.split("/")[::-1] for cell in (record.image, self._rows[source]["image"]))
            return len(list(takewhile(bool, map(str.__eq__, *paths))))

        best = max(copies, key=shared_ending, default=None)
        # A scan that is still in its place is not its duplicate of another name.
        if best and not shared_ending(best) and record.image and self._exists(record.image):
            return None
        return best

    def _exists(self, image: str) -> bool:
        """Tell whether the file or folder that an image cell names is there."""
        first = self.path / image.partition("|")[0].partition("?")[0]
        paths = (self.path / image, first.parent if "*" in first.name else first)
        return any(map(os.path.exists, paths))

    def _update_table(self, just_saved: Record | None = None) -> list[Finding]:
        """Merge the cohort's rows into the table. If that fails, a later call makes up for it."""
        try:
            table = OutlinedTable(self.table)
            self._adopt_masks(table.masks, but=just_saved)
            changes = dict(self._changes())
            findings = list(table.merge(list(changes.values())))
            table.write()
            for record, change in changes.items():
                record.image, record.cells = change.new["image"], dict(change.new)
            self._listed = {image for image, mask in table.masks.items() if mask}
            self._store()
        except InputError as error:
            return [Finding("warning", f"The masks are safe, but their table is behind. {error}")]
        return findings

    def _adopt_masks(self, cells: Mapping[str, str], but: Record | None) -> None:
        """Take up the masks that the user, or a release without records, put in the table."""
        for source, row in self._rows.items():
            record = self._of_cohort.get(source)
            cell = cells.get(record.image if record else row["image"], "")
            if record and record.cells:
                is_new = cell not in (record.cells["mask"], record.mask, row["mask"])
            else:
                is_new = cell.startswith("masks/") and not record
            if is_new and (record is None or record is not but) and is_file(self.path / cell):
                record = record or self._new_record(source)
                record.mask, record.empty = cell, _is_blank(self.path / cell)

    def _changes(self) -> Iterator[tuple[Record, Change]]:
        """Give the row of each scan with a mask. Those that came with one keep the cohort whole."""
        for source, row in self._rows.items():
            record = self._of_cohort.get(source)
            if mask := (record and record.mask) or row["mask"]:
                record = record or self._new_record(source)
                # A column that the cohort lacks today, as a folder lacks labels, erases nothing.
                lacking = {
                    key: cell for key, cell in record.cells.items() if key not in self._filled
                }
                yield record, Change(record.cells, row | lacking | {"mask": mask})

    def _read(self) -> None:
        """Read the file of records. Without it, the table still tells which mask is whose."""
        self._records = []
        with suppress(OSError, ValueError, TypeError, KeyError):
            content = json.loads(self._file.read_bytes())
            self.place, self._records = content["place"], [Record(**r) for r in content["scans"]]

    def _store(self) -> None:
        content = {"place": self.place, "scans": list(map(vars, self._records))}
        with writing_to(self.path):
            write_file(self._file, json.dumps(content).encode())


def _table_rows(cohort: Cohort, folder: Path) -> dict[ScanSource, dict[str, str]]:
    """Give each scan's cells as a table in `folder` has them, with a column for masks."""
    stand_in = MaskSource((folder,))
    filled = cohort.with_columns(mask=[mask or stand_in for mask in cohort["mask"]])
    rows: Iterable[dict[str, str]] = csv.DictReader(
        io.StringIO(csv_text(cohort_rows(filled, folder)))
    )
    return {
        entry.source: row if entry.mask else row | {"mask": ""}
        for entry, row in zip(cohort.entries, rows, strict=True)
    }


def _seg_path(mask: Path) -> Path:
    return mask.with_name(f"{split_name(mask.name)[0]}.dcm")


def _digest(mask: Path) -> str:
    return MaskSource((mask,)).digest()


def _is_blank(mask: Path) -> bool:
    """Tell whether a mask's file has one value throughout, without reading its scan."""
    try:
        ScanSource((mask,)).read()
    except ScanError as error:
        return isinstance(error, ConstantScanError)
    return False


def _write_new(folder: Path, stem: str, suffix: str, content: bytes) -> Path:
    """Write STEM_mask or its next version, under a name that no other writer can take meanwhile."""
    newest = names.newest_masks(folder.glob(f"{stem}_mask*")).get(stem)
    last = names.split_mask_name(newest) if newest else None
    for version in count(last[1] + 1 if last else 1):
        path = folder / f"{stem}_mask{f'_{version}' if version > 1 else ''}{suffix}"
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    try:
        write_file(path, content)
    except OSError:
        path.unlink()
        raise
    return path
