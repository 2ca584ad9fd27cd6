"""Each kind of input becomes a manifest: a table, a sheet of ids, a folder, or single scans."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from braincad.cohort.cells import CellReader
from braincad.cohort.columns import read_categories
from braincad.cohort.joining import join_sheet
from braincad.cohort.layouts.catalogue import find_sheet, read_files, read_folder
from braincad.cohort.layouts.class_folders import class_folders
from braincad.cohort.manifest import Manifest, Row, check_name, file_row, within_folder
from braincad.cohort.memory import ImageNamer, frame_table, memory_row
from braincad.cohort.options import ReadingOptions, merge_labels, rows_where
from braincad.cohort.patients import infer_patients, read_patients
from braincad.cohort.tables import Table, read_table
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import is_folder, split_name

_PATIENT_COLUMNS = ("patient", "patient_id", "participant_id", "subject_id", "subject", "pid")
_ID_COLUMNS = ("id", *_PATIENT_COLUMNS)
_DOUBTFUL_LABELS = {"na", "null", "?", "unknown"}  # these may have been meant as blanks
_HEADING_OF_FILES = re.compile(r"(?i)image|img|file|slice|scan|picture")


@dataclass(frozen=True)
class InputReader:
    """Reads the inputs of one call into manifests, in which each scan has its label and patient.

    Attributes
    ----------
    options
        The reading options, as `checked_options` returns them.
    labelled
        Whether labels are needed, so that scans without one are left out.
    findings
        What has been found worth reporting so far.
    namer
        What names the images that are given in memory.
    """

    options: ReadingOptions
    labelled: bool
    findings: list[Finding] = field(default_factory=list)
    namer: ImageNamer = field(default_factory=ImageNamer)

    def table(self, data: Path | pd.DataFrame) -> Manifest:
        """Read a table that names its scans, or with `images` or `id` a sheet of ids."""
        home = data.parent.resolve() if isinstance(data, Path) else Path.cwd()
        images, id_column = self.options.get("images"), self.options.get("id")
        if images and not is_folder(images):
            raise InputError(f"--images {images} is no folder. Name the one with the scans.")
        folder = Path(images).resolve() if images else home
        table = self._read_table(data, of_ids=bool(images))
        if not id_column and (image := table.find("image")):
            if not images or table.images.get(image) or _are_paths(table.columns[image]):
                return self._listed(table, folder, home)
            id_column = image
        return self._joined(table, id_column, self._read_folder(folder), home)

    def cohort_folder(self, path: Path) -> Manifest:
        """Read a folder by its class folders, or failing those by its own table."""
        root = path.resolve()
        found = self._read_folder(root)
        by_folders = class_folders(found)
        wants_table = self._picks_label or "id" in self.options or "sheet" in self.options
        if not wants_table and any(row.label for row in by_folders.rows):
            return self._without_table(by_folders, str(root))
        needs_labels = wants_table or self.labelled
        sheet = find_sheet(root, any_name=needs_labels)
        if sheet is None and not needs_labels:
            return self._without_table(by_folders, str(root))
        if sheet is None:
            raise InputError(
                f"{root} holds scans such as {found.rows[0].image}, but no "
                f"{'' if wants_table else 'class folders and no '}single table of labels. Make a "
                "folder for each of two or more classes, or give a sheet: SHEET --images FOLDER "
                "--id COLUMN --label COLUMN."
            )
        self.findings.append(Finding("note", f"The labels come from {sheet.name}."))
        table = self._read_table(sheet, of_ids=True)
        if table.find("image") and "id" not in self.options:
            return self._listed(table, root, root)
        return self._joined(table, self.options.get("id"), found, root)

    def scan_folder(self, path: Path, *, alone: bool) -> Manifest:
        """Read a folder of scans to predict or segment. Unless `alone`, it starts their names."""
        root = path.resolve()
        manifest = class_folders(self._read_folder(root))
        if alone:  # its own name may still be a patient's
            rows = [row._replace(folders=(root.name, *row.folders)) for row in manifest.rows]
        else:
            check_name(str(path))
            rows = [within_folder(row, path.as_posix()) for row in manifest.rows]
        return self._without_table(manifest.with_rows(rows), str(path))

    def single_scans(self, scans: Sequence[object]) -> Manifest:
        """Read files, given as Paths, and images in memory. Their order is kept."""
        self.namer.reserve(scan.as_posix() for scan in scans if isinstance(scan, Path))
        files, placed, positions = [], [], {}
        for position, scan in enumerate(scans):
            if isinstance(scan, Path):
                files.append(file_row(scan.parent.resolve() / scan.name, scan.as_posix()))
                positions[files[-1].file] = position
            else:
                placed.append((position, memory_row(scan, self.namer.name(scan))))
        placed += [(positions[row.file], row) for row in read_files(files, self.findings)]
        rows = [row for _, row in sorted(placed, key=lambda pair: pair[0])]
        return self._without_table(Manifest("files", Path(), rows), "the files given")

    @property
    def _picks_label(self) -> bool:
        """Whether `label` names a column that class folders could not stand in for."""
        return (self.options.get("label") or "label").casefold() != "label"

    def _read_folder(self, root: Path) -> Manifest:
        manifest = read_folder(root, self.findings)
        if not manifest.rows:
            raise InputError(
                f"{root} holds no scans, or only files named like masks. Name a folder of "
                "pictures, volumes or DICOM files, and unpack any archives first."
            )
        return manifest

    def _read_table(self, data: Path | pd.DataFrame, *, of_ids: bool) -> Table:
        """Read a table, which must have a column of images or, if it may be a sheet, of ids."""
        if id_column := self.options.get("id"):
            keys, remedy = [id_column], "Name one of them with --id."
        elif of_ids:
            keys, remedy = [*_ID_COLUMNS, "image"], "Name the column of ids with --id."
        else:
            keys = ["image"]
            remedy = (
                "Call the column of paths 'image', or join a sheet of ids to a folder with "
                "--images DIR --id COLUMN."
            )
        if isinstance(data, Path):
            return read_table(data, keys, remedy=remedy, sheet=self.options.get("sheet"))
        table = frame_table(data, self.namer, self.findings)
        table.require(table.find(*keys) or keys[0], remedy)
        return table

    def _listed(self, table: Table, folder: Path, home: Path) -> Manifest:
        """Make the manifest of a table whose cells name scans in `folder` and masks in `home`."""
        image = table.require("image", "")
        label, patient = self._label_column(table), self._patient_column(table)
        if patient and "patient" not in self.options and not table.find("patient"):
            text = f"The column {patient} gives the patients; --patient picks another."
            self.findings.append(Finding("note", text))
        labels, kept = self._select_lines(table, label, image)
        table = table.take(kept)
        rows, lines = CellReader(folder, self.findings).scans(table, image)
        if patient:
            ids = read_patients(table.columns[patient])
            patients = [ids[line] for line in lines]
        else:
            patients = infer_patients(rows, self.findings)
        rows = _described(rows, [labels[kept[line]] for line in lines], patients)
        return Manifest(
            "table", home, rows, table.take(lines), {"label": label, "patient": patient}
        )

    def _joined(self, table: Table, id_column: str | None, found: Manifest, home: Path) -> Manifest:
        """Make the manifest of a sheet whose ids name some of the scans `found` in a folder."""
        key = table.find(*[id_column] if id_column else _ID_COLUMNS) or table.require("image", "")
        label, patient = self._label_column(table), self._patient_column(table)
        joined = join_sheet(table, key, found.rows, self.findings)
        labels, kept = self._select_lines(table, label, key)
        ids = table.columns[key]
        if absent := [ids[line] or table.place(line) for line in kept if line not in joined]:
            text = f"Rows left out because no scan has their {key}: {len(absent):,}."
            self.findings.append(Finding("warning", text, tuple(absent)))
        lines = [line for line in kept for _ in joined.get(line, ())]
        rows = [row for line in kept for row in joined.get(line, ())]
        scan_ids = [ids[line] for line in lines]
        if patient and patient != key:
            given = read_patients(table.columns[patient])
            patients = [given[line] for line in lines]
        elif patient or not _are_file_ids(key, scan_ids):
            patients = infer_patients(rows, self.findings, sheet_ids=scan_ids)
            patient = key
        else:  # an id for each file does not tell whose it is, but its folders may
            patients = infer_patients(class_folders(found.with_rows(rows)).rows, self.findings)
        rows = _described(rows, [labels[line] for line in lines], patients)
        headings = {"label": label, "patient": patient, "id": key}
        return Manifest("sheet", home, rows, table.take(lines), headings)

    def _without_table(self, manifest: Manifest, name: str) -> Manifest:
        """Give scans a table of what their paths and headers tell, and apply the options to it."""
        rows = manifest.rows
        patients = infer_patients(rows, self.findings)
        columns = {
            "image": [row.image for row in rows],
            "label": [row.label or "" for row in rows],
            "patient": [patient or "" for patient in patients],
            "split": [row.split or "" for row in rows],
        }
        table = Table(name, columns, range(1, len(rows) + 1))
        if patient := self.options.get("patient"):
            table.require(patient, "Leave out --patient, which picks a column of a table.")
        labels, kept = self._select_lines(table, "label", "image")
        manifest = replace(manifest, rows=_described(rows, labels, patients), table=table).take(
            kept
        )
        if shared := _patients_in_several_classes(manifest.rows):
            text = (
                "The same patient's name is in several class folders, and counts as one person. If "
                "they are different people, give them different names."
            )
            self.findings.append(Finding("note", text, shared))
        return manifest

    def _label_column(self, table: Table) -> str | None:
        if self.labelled or self._picks_label:
            name = self.options.get("label") or "label"
            return table.require(name, "Pick the column of labels with --label.")
        return table.find("label")

    def _patient_column(self, table: Table) -> str | None:
        if name := self.options.get("patient"):
            return table.require(name, "Name one of them with --patient.")
        return table.find(*_PATIENT_COLUMNS)

    def _select_lines(
        self, table: Table, label: str | None, key: str
    ) -> tuple[list[str | None], list[int]]:
        """Return every line's label after `merge`, and the lines to keep.

        Those meet `where`, and have a label if one is needed. Messages name a line by its `key`.
        """
        labels = read_categories(table.cells(label))
        if any(labels) or self.labelled:
            labels = merge_labels(labels, self.options.get("merge") or (), self.findings)
        lines = rows_where(table, self.options.get("where") or (), self.findings)
        if doubtful := [
            name for name in set(labels) if name and name.casefold() in _DOUBTFUL_LABELS
        ]:
            text = (
                f"The label {listing(sorted(doubtful))} counts as a class. If it means that the "
                "label is not known, leave those cells blank."
            )
            self.findings.append(Finding("warning", text))
        if not self.labelled:
            return labels, lines
        blank = [table.columns[key][n] or table.place(n) for n in lines if labels[n] is None]
        if len(blank) == len(lines):
            raise InputError(
                f"{table.name}: {label} is blank in every row ({listing(blank, 3)}). Fill it in, "
                "or pick another column with --label."
            )
        if blank:
            text = f"Left out for having no {label}: {len(blank):,} of {len(lines):,}."
            self.findings.append(Finding("warning", text, tuple(blank)))
        return labels, [line for line in lines if labels[line] is not None]


def _are_paths(cells: Sequence[str]) -> bool:
    """Tell whether cells are paths, and not ids or names without their suffix."""
    files = [cell for cell in cells if split_name(cell)[1]]
    return len(files) == len(cells) or any("/" in cell or "\\" in cell for cell in files)


def _are_file_ids(heading: str, ids: Sequence[str]) -> bool:
    """Tell whether a column of ids names single files rather than people."""
    return bool(_HEADING_OF_FILES.search(heading)) or all(split_name(each)[1] for each in ids)


def _described(
    rows: Sequence[Row], labels: Sequence[str | None], patients: Sequence[str | None]
) -> list[Row]:
    return [
        row._replace(label=label, patient=patient)
        for row, label, patient in zip(rows, labels, patients, strict=True)
    ]


def _patients_in_several_classes(rows: Sequence[Row]) -> tuple[str, ...]:
    first_labels: dict[str, str] = {}
    shared = set()
    for row in rows:
        if (
            row.patient
            and row.label
            and first_labels.setdefault(row.patient, row.label) != row.label
        ):
            shared.add(row.patient)
    return tuple(sorted(shared))
