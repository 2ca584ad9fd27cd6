"""A table, a sheet of ids or a folder becomes a roster: scans, each with its row and patient."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal

from braincad.cohort.cells import CellReader, within_folder
from braincad.cohort.cohort import Finding
from braincad.cohort.columns import categories
from braincad.cohort.conditions import merge_labels, rows_where
from braincad.cohort.folders import check_name, find_among, find_in_folder
from braincad.cohort.found import Found
from braincad.cohort.joining import join_sheet
from braincad.cohort.layouts import Layout, read_layout
from braincad.cohort.limits import MOST_SCANS
from braincad.cohort.options import Options
from braincad.cohort.patients import find_patients, given_patients
from braincad.cohort.table import TABLES, Table, read_table
from braincad.errors import InputError, listing
from braincad.io.formats import is_folder, split_name

_PATIENT_COLUMNS = ("patient", "patient_id", "participant_id", "subject_id", "subject", "pid")
_ID_COLUMNS = ("id", *_PATIENT_COLUMNS)
_UNSURE_LABELS = {"na", "null", "?", "unknown"}
_NAMES_A_FILE = re.compile(r"(?i)image|img|file|slice|scan|picture")


@dataclass(frozen=True)
class Roster:
    """`rows`, `scans`, `labels` and `patients` have one item for each scan."""

    table: Table
    rows: Sequence[int]
    scans: Sequence[Found]
    labels: Sequence[str | None]
    patients: Sequence[str | None]
    folder: Path  # where the table's paths start
    used: Sequence[str | None]  # the headings of the label, patient and id
    kind: Literal["table", "sheet", "folder", "files"]  # in a table, each row names its own files

    def with_scans(self, scans: Sequence[Found | None], patients: Sequence[str | None]) -> "Roster":
        """The roster with other scans and patients, and without the items whose scan is None."""
        return replace(
            self,
            rows=list(compress(self.rows, scans)),
            scans=list(filter(None, scans)),
            labels=list(compress(self.labels, scans)),
            patients=list(compress(patients, scans)),
        )


def table_roster(path: Path, options: Options, findings: list[Finding]) -> Roster:
    """A table of paths, or with `images` or `id` a sheet of ids."""
    home = path.parent.resolve()
    if not is_folder(options.images or home):
        raise InputError(f"--images {options.images} is no folder. Name the one with the scans.")
    folder = Path(options.images or home).resolve()
    table = _read(path, options, ids=bool(options.images))
    if not options.id and (image := table.find("image")):
        if not options.images or _are_paths(table.columns[image]):
            return _listed(table, folder, home, options, findings)
        options = replace(options, id="image")
    return _joined(table, _scans_in(folder, findings), home, options, findings)


def _are_paths(cells: Sequence[str]) -> bool:
    """Whether the cells name files, and are not names without their suffix."""
    files = [cell for cell in cells if split_name(cell)[1]]
    return len(files) == len(cells) or any("/" in cell or "\\" in cell for cell in files)


def folder_roster(root: Path, options: Options, findings: list[Finding]) -> Roster:
    """Class folders; failing those, the folder's scans as its own sheet describes them."""
    root = root.resolve()
    scans = _scans_in(root, findings)
    layout = read_layout(scans)
    asked = options.picks_label or options.id or options.sheet
    if any(layout.labels) and not asked:
        return _from_layout(str(root), scans, layout, options, findings)
    sheet = _own_sheet(root, any_name=bool(asked or options.labelled))
    if sheet is None and not (asked or options.labelled):
        return _from_layout(str(root), scans, layout, options, findings)
    if sheet is None:
        raise InputError(
            f"{root} holds scans such as {scans[0].image}, but no "
            f"{'' if asked else 'class folders and no '}single table of labels. Make a folder for "
            "each of two or more classes, or give a sheet: SHEET --images FOLDER --id COLUMN "
            "--label COLUMN."
        )
    findings.append(Finding("note", f"The labels come from {sheet.name}."))
    table = _read(sheet, options, ids=True)
    if table.find("image") and not options.id:
        return _listed(table, root, root, options, findings)
    return _joined(table, scans, root, options, findings)


def scans_roster(path: Path, options: Options, findings: list[Finding], *, alone: bool) -> Roster:
    """A folder of scans to predict or outline. Among others, it is part of its scans' names."""
    root = path.resolve()
    scans = _scans_in(root, findings)
    layout = read_layout(scans)
    if alone:
        scans = [replace(scan, folders=(root.name, *scan.folders)) for scan in scans]
    else:
        check_name(str(path))
        scans = [within_folder(scan, path.as_posix()) for scan in scans]
    return _from_layout(str(path), scans, layout, options, findings)


def files_roster(paths: Sequence[Path], options: Options, findings: list[Finding]) -> Roster:
    """Files named one by one."""
    scans = find_among(paths, findings)
    layout = Layout([scan.label or "" for scan in scans], [""] * len(scans), [()] * len(scans))
    return replace(_from_layout("the files given", scans, layout, options, findings), kind="files")


def _from_layout(
    name: str, scans: Sequence[Found], layout: Layout, options: Options, findings: list[Finding]
) -> Roster:
    patients = find_patients(scans, findings, folders=layout.folders)
    cells = {
        "image": [scan.image for scan in scans],
        "label": layout.labels,
        "patient": [patient or "" for patient in patients],
        "split": layout.splits,
    }
    table = Table(name, cells, range(1, len(scans) + 1))
    if options.patient:
        table.require(options.patient, "Leave out --patient, which picks a column of a table.")
    labels, rows = _labelled_rows(table, "label", "image", options, findings)
    _note_shared_patients([(patients[row], labels[row]) for row in rows], findings)
    scans, labels = [scans[row] for row in rows], [labels[row] for row in rows]
    patients = [patients[row] for row in rows]
    return Roster(table, rows, scans, labels, patients, Path(), ["label"], "folder")


def _note_shared_patients(
    pairs: Sequence[tuple[str | None, str | None]], findings: list[Finding]
) -> None:
    first: dict[str, str] = {}
    shared = {
        who for who, label in pairs if who and label and first.setdefault(who, label) != label
    }
    if shared:
        text = (
            "The same patient's name is in several class folders, and counts as one person. If "
            "they are different people, give them different names."
        )
        findings.append(Finding("note", text, tuple(sorted(shared))))


def _scans_in(root: Path, findings: list[Finding]) -> list[Found]:
    if scans := find_in_folder(root, findings):
        return scans
    raise InputError(
        f"{root} holds no scans, or only files named like masks. Name a folder of pictures, "
        "volumes or DICOM files, and unpack any archives first."
    )


def _own_sheet(root: Path, *, any_name: bool) -> Path | None:
    sheets = [
        path
        for path in root.iterdir()
        if path.suffix.lower() in TABLES and not path.name.startswith((".", "~$"))
    ]
    known = [path for path in sheets if path.name in ("scans.csv", "participants.tsv")]
    return max(known) if known else sheets[0] if any_name and len(sheets) == 1 else None


def _read(path: Path, options: Options, *, ids: bool) -> Table:
    if options.id:
        keys, remedy = [options.id], "Name one of them with --id."
    elif ids:
        keys, remedy = [*_ID_COLUMNS, "image"], "Name the column of ids with --id."
    else:
        keys = ["image"]
        remedy = (
            "Call the column of paths 'image', or join a sheet of ids to a folder with "
            "--images DIR --id COLUMN."
        )
    return read_table(path, keys, remedy=remedy, sheet=options.sheet)


def _listed(
    table: Table, folder: Path, home: Path, options: Options, findings: list[Finding]
) -> Roster:
    image = table.require("image", "")
    label, patient = _label_column(table, options), _patient_column(table, options, findings)
    labels, kept = _labelled_rows(table, label, image, options, findings)
    table = table.take(kept)
    cells = table.columns[image]
    if "" in cells:
        raise InputError(
            f"{table.place(cells.index(''))}: the image is blank. Fill it in or delete the row."
        )
    reader = CellReader(folder, findings)
    found = reader.read_column(table, cells, reader.scans, absent=reader.absent_scan)
    if (count := sum(len(scans or ()) for scans in found)) > MOST_SCANS:
        raise InputError(
            f"The folders in {table.name} hold {count:,} scans together, and the limit is "
            f"{MOST_SCANS:,}. Name each row's own folder."
        )
    rows = [row for row, scans in enumerate(found) for _ in scans or ()]
    scans = [scan for each in found for scan in each or ()]
    patients = _patients(table, patient, rows) if patient else find_patients(scans, findings)
    labels = [labels[kept[row]] for row in rows]
    return Roster(table, rows, scans, labels, patients, home, [label, patient], "table")


def _joined(
    table: Table, found: Sequence[Found], home: Path, options: Options, findings: list[Finding]
) -> Roster:
    key = table.find(*[options.id] if options.id else _ID_COLUMNS) or table.require("image", "")
    label, patient = _label_column(table, options), _patient_column(table, options, [])
    joined = join_sheet(table, key, found, findings)
    labels, kept = _labelled_rows(table, label, key, options, findings)
    ids = table.columns[key]
    if absent := [ids[row] or table.place(row) for row in kept if row not in joined]:
        text = f"Rows left out because no scan has their {key}: {len(absent):,}."
        findings.append(Finding("warning", text, tuple(absent)))
    rows = [row for row in kept for _ in joined.get(row, ())]
    scans = [scan for row in kept for scan in joined.get(row, ())]
    if patient and patient != key:
        patients = _patients(table, patient, rows)
    else:
        # An id for each file says nothing of who is who.
        of_files = _NAMES_A_FILE.search(key) or all(split_name(ids[row])[1] for row in rows)
        people = None if of_files and not patient else [ids[row] for row in rows]
        folders = None if people else read_layout(scans).folders
        patients = find_patients(scans, findings, ids=people, folders=folders)
    labels = [labels[row] for row in rows]
    return Roster(table, rows, scans, labels, patients, home, [label, patient, key], "sheet")


def _label_column(table: Table, options: Options) -> str | None:
    if options.labelled or options.picks_label:
        return table.require(options.label or "label", "Pick the column of labels with --label.")
    return table.find("label")


def _patient_column(table: Table, options: Options, findings: list[Finding]) -> str | None:
    if options.patient:
        return table.require(options.patient, "Name one of them with --patient.")
    heading = table.find(*_PATIENT_COLUMNS)
    if heading and not table.find("patient"):
        text = f"The column {heading} gives the patients; --patient picks another."
        findings.append(Finding("note", text))
    return heading


def _patients(table: Table, heading: str, rows: Sequence[int]) -> list[str | None]:
    patients = given_patients(table.columns[heading])
    return [patients[row] for row in rows]


def _labelled_rows(
    table: Table, label: str | None, key: str, options: Options, findings: list[Finding]
) -> tuple[list[str | None], list[int]]:
    """Every row's label, and the rows to keep."""
    labels = categories(table.cells(label))
    if any(labels) or options.labelled:
        labels = merge_labels(labels, options.merge, findings)
    rows = rows_where(table, options.where, findings)
    if unsure := sorted({name for name in labels if name and name.casefold() in _UNSURE_LABELS}):
        text = (
            f"The label {listing(unsure)} counts as a class. If it means that the label is not "
            "known, leave those cells blank."
        )
        findings.append(Finding("warning", text))
    blank = [table.columns[key][row] or table.place(row) for row in rows if labels[row] is None]
    if not options.labelled or not blank:
        return labels, rows
    if len(blank) == len(rows):
        raise InputError(
            f"{table.name}: {label} is blank in every row ({listing(blank, 3)}). Fill it in, or "
            "pick another column with --label."
        )
    text = f"Left out for having no {label}: {len(blank):,} of {len(rows):,}."
    findings.append(Finding("warning", text, tuple(blank)))
    return labels, [row for row in rows if labels[row] is not None]
