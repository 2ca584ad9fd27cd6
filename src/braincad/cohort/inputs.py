"""The reading options, and how each kind of input becomes a manifest under them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, cast

import pandas as pd

from braincad.cohort.cells import CellReader, parse_mask_labels
from braincad.cohort.cohort import Schema
from braincad.cohort.columns import read_labels, rows_where, without_margins
from braincad.cohort.identifiers import infer_patients, join_sheet, key_headings, read_patients
from braincad.cohort.layouts import annotations, bids, naming, outlines, sequences
from braincad.cohort.layouts.catalogue import find_sheet, read_files, read_folder
from braincad.cohort.layouts.generic import class_folders, unlabelled_folder
from braincad.cohort.manifest import (
    ImageNamer,
    Manifest,
    Row,
    check_name,
    file_row,
    memory_row,
    within_folder,
)
from braincad.cohort.tables import WORKBOOK_SUFFIXES, Table, read_table
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import is_folder, split_name
from braincad.io.volumes import check_orientation, check_spacing

_PATIENT_COLUMNS = ("patient", "patient_id", "participant_id", "subject_id", "subject", "pid")
_ID_COLUMNS = ("id", *_PATIENT_COLUMNS)
_DOUBTFUL_LABELS = {"na", "null", "?", "unknown"}  # These may have been meant as blanks.
_HEADING_OF_FILES = re.compile(r"(?i)image|img|file|slice|scan|picture")


class ReadingOptions(TypedDict, total=False):
    """The keywords that `load_cohort` and `load_scans` share. None means the default.

    Each is the command-line option of the same name. Headings match in any case and spacing.

    Attributes
    ----------
    label
        The column of labels. The default is ``label``, or else the names of class folders.
    patient
        The column of patient ids. The default is the first of ``patient``, ``patient_id``,
        ``participant_id``, ``subject_id``, ``subject`` and ``pid`` that the table has.
    covariates
        The columns to keep as covariates. The default is all that have no other meaning.
    categorical, continuous
        The covariates that are codes, such as sites numbered 1 to 10, and those that are amounts.
        By default, a covariate is continuous if it holds only numbers and blanks.
    images
        The folder of scans to which a sheet of ids is joined, or where a table's paths start.
    id
        The column whose ids name the scans in `images`, or the columns of ids and of visits, as in
        ``"participant_id,session_id"``.
    sheet
        The sheet of a workbook. It is needed only if several could be meant.
    series
        The contrasts, DICOM series or files to use, such as ``"t1|flair"``, ``"t1*post"`` or
        ``"*_bias"``. The default is the structural contrast that most patients have.
    where
        Conditions that a row must all meet, such as ``"Age>=60"`` or ``"site=CS,DU"``.
    merge
        Labels to join under a new name, such as ``"dementia=0.5,1,2"``. `where` sees the old ones.
    orientation
        Where the three axes of a volume point, such as ``"ASL"``. It applies to the volumes that
        do not tell, or to all volume files if all do.
    spacing
        The width and height of a pixel in millimetres, and for a stack the step between slices,
        such as ``(1, 1, 5)``. It is for pictures, stacks and arrays, which do not tell their own.
    mask_labels
        The values of a mask that are lesion, such as ``[1, 4]``. The default is all but 0.
    """

    label: str | None
    patient: str | None
    covariates: Sequence[str] | str | None
    categorical: Sequence[str] | str | None
    continuous: Sequence[str] | str | None
    images: str | os.PathLike[str] | None
    id: str | None
    sheet: str | None
    series: str | None
    where: Sequence[str] | str | None
    merge: Sequence[str] | str | None
    orientation: str | None
    spacing: Sequence[float] | str | None
    mask_labels: Sequence[int] | str | None


def checked_options(keywords: Mapping[str, Any], function: str) -> ReadingOptions:
    """Check the keywords given to `function`, and drop those that ask for the default.

    In the result, `covariates`, `where`, `merge` and `mask_labels` are never single strings.
    """
    known = ReadingOptions.__annotations__
    options: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in known:
            raise TypeError(
                f"{function}() got an unexpected keyword argument {name!r}. The reading options "
                f"are {', '.join(known)}."
            )
        if value is None:
            continue
        value = _normalised(name, value)
        if value or name == "covariates":  # An empty list of covariates is a choice.
            options[name] = value
    return cast(ReadingOptions, options)


def _normalised(name: str, value: Any) -> Any:
    """Bring an option into one form. Numbers become text, as a data frame's headings do."""
    if name == "spacing":
        return check_spacing(value)
    if name == "images":
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"images must be the path of a folder, not {type(value).__name__}.")
        return os.fspath(value)
    if name in ("covariates", "categorical", "continuous") and isinstance(value, str):
        return [heading for heading in value.split(",") if heading.strip()]
    if name in ("covariates", "categorical", "continuous", "where", "merge", "mask_labels"):
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        texts = [str(item) for item in value] if is_list else [str(value)]
        if name == "mask_labels":
            return parse_mask_labels(",".join(texts)) if any(texts) else None
        return texts
    return check_orientation(str(value)) if name == "orientation" and value else str(value)


class InputReader:
    """Reads the inputs of one call into manifests, in which each scan has its label and patient.

    `options` come from `checked_options`. If `labelled`, scans without a label are left out.
    `defaults` apply like options, but need not fit the input.
    """

    def __init__(
        self, options: ReadingOptions, *, labelled: bool, defaults: ReadingOptions | None = None
    ) -> None:
        self.given = list(options)
        self.options = options = (defaults or ReadingOptions()) | options
        self.labelled = labelled
        self.findings: list[Finding] = []
        self.tables: list[Path] = []  # The files that were read as tables.
        self.row_counts = Counter[str]()  # How many rows were left after each step.
        self._namer = ImageNamer()
        self._has_read_table = self._has_used_images = False
        # Class folders can stand in only for a column called label.
        self._picks_label = (options.get("label") or "label").casefold() != "label"
        self._wants_table = self._picks_label or "id" in options or "sheet" in options

    def check_table_options(self) -> None:
        """Refuse the options that are about a table, if the inputs had none that they could fit."""
        if "images" in self.given and not self._has_used_images:
            raise InputError(
                "--images joins a sheet of ids to a folder, but no sheet was given. Give SHEET "
                "--images FOLDER, or leave out --images."
            )
        for name in ("id", "sheet", *["label"] * self._picks_label):
            if name in self.given and not self._has_read_table:
                raise InputError(
                    f"--{name} is about a table, but the scans were given without one. Give a "
                    f"table or a sheet of ids, or leave out --{name}."
                )

    def table(self, data: Path | pd.DataFrame) -> Manifest:
        """Read a table that names its scans, or with `images` or `id` a sheet of ids."""
        images = self.options.get("images")
        if images and not is_folder(images):
            raise InputError(
                f"--images {images} is no folder. Unpack any archive, and name the folder of scans."
            )
        if isinstance(data, Path) and data.name == annotations.ONE_HOT and not self._wants_table:
            rows = [row for row in self._read_folder(data.parent.resolve()) if not row.folders]
            return self._without_table(rows, str(data))
        self._has_used_images = True
        table = self._read_table(data, of_ids=bool(images))
        folder = Path(images).resolve() if images else table.folder
        id_column = self.options.get("id")
        if not id_column and (image := table.find("image")):
            cells = table.columns[image]
            if not images or table.images.keys() & cells or _are_paths(cells):
                return self._listed(table, folder)
            id_column = image
        return self._joined(table, id_column, self._read_folder(folder))

    def cohort_folder(self, path: Path) -> Manifest:
        """Read a folder by its class folders, or failing those by its own table."""
        root = path.resolve()
        found = self._read_folder(root)
        by_folders = class_folders(found)
        wants_table = self._wants_table
        if not wants_table and any(row.label for row in by_folders):
            return self._without_table(by_folders, str(root))
        needs_labels = wants_table or self.labelled
        sheet = find_sheet(root, any_name=needs_labels, label=self.options.get("label") or "label")
        if sheet is None and not needs_labels:
            return self._without_table(by_folders, str(root))
        if sheet is None:
            raise InputError(
                f"{root} holds scans such as {found[0].image}, but no "
                f"{'' if wants_table else 'class folders and no '}single table of labels. Make a "
                "folder for each of two or more classes, or give a sheet: SHEET --images FOLDER "
                "--id COLUMN --label COLUMN."
            )
        self.findings.append(Finding("note", f"The labels come from {sheet.name}."))
        table = self._read_table(sheet, of_ids=True)
        if table.find("image") and "id" not in self.options:
            return self._listed(table, root)
        return self._joined(table, self.options.get("id"), found)

    def scan_folder(self, path: Path, *, alone: bool) -> Manifest:
        """Read a folder of scans to predict or segment. Unless `alone`, it starts their names."""
        if alone and self._wants_table:
            return self.cohort_folder(path)
        root = path.resolve()
        rows = class_folders(self._read_folder(root))
        if alone:
            for row in rows:  # The folder's own name may still be a patient's.
                row.folders = (root.name, *row.folders)
        else:
            check_name(str(path))
            rows = [within_folder(row, path.as_posix()) for row in rows]
            for row in rows:
                row.origin = path
        return self._without_table(rows, str(path))

    def single_scans(self, scans: Sequence[object]) -> Manifest:
        """Read files, given as Paths, and images in memory. Their order is kept."""
        self._namer.reserve(scan.as_posix() for scan in scans if isinstance(scan, Path))
        files, placed, positions = [], [], {}
        for position, scan in enumerate(scans):
            if isinstance(scan, Path):
                files.append(file_row(scan.parent.resolve() / scan.name, scan.as_posix()))
                positions[files[-1].file] = position
            else:
                placed.append((position, memory_row(scan, self._namer.name(scan))))
        for row in read_files(files, self.findings):
            # The files of a series stand for their folder.
            row.origin = row.file.parent if len(row.source.files) > 1 else row.image
            placed.append((positions[row.file], row))
        placed.sort(key=lambda pair: pair[0])
        return self._without_table([row for _, row in placed], "the files given")

    def _read_folder(self, root: Path) -> list[Row]:
        rows = read_folder(root, self.findings)
        if not rows:
            raise InputError(
                f"{root} holds no scans, or only files named like masks. Name a folder of "
                "pictures, volumes or DICOM files, and unpack any archives first."
            )
        return rows

    def _read_table(self, data: Path | pd.DataFrame, *, of_ids: bool) -> Table:
        """Read a table, which must have a column of images or, if it may be a sheet, of ids."""
        if id_column := self.options.get("id"):
            keys, remedy = [id_column.partition(",")[0], id_column], "Name one of them with --id."
        elif of_ids:
            keys, remedy = [*_ID_COLUMNS, "image"], "Name the column of ids with --id."
        else:
            keys = ["image"]
            remedy = (
                "Call the column of paths 'image', or join a sheet of ids to a folder with "
                "--images DIR --id COLUMN."
            )
        is_workbook = isinstance(data, Path) and data.suffix.lower() in WORKBOOK_SUFFIXES
        if "sheet" in self.given and not is_workbook:
            raise InputError("--sheet picks a sheet of a workbook, and this is none. Leave it out.")
        self._has_read_table = True
        images: dict[str, object] = {}
        if isinstance(data, pd.DataFrame):
            data, images = self._namer.name_cells(data, self.findings)
        else:
            self.tables.append(data.resolve())
        table = read_table(data, keys, remedy=remedy, sheet=self.options.get("sheet"))
        return replace(without_margins(table, keys, self.findings), images=images)

    def _listed(self, table: Table, folder: Path) -> Manifest:
        """Make the manifest of a table whose cells name scans by paths that start at `folder`."""
        image = table.require("image", "")
        label, patient = self._label_and_patient(table)
        if patient and "patient" not in self.options and not table.find("patient"):
            text = f"The column {patient} gives the patients; --patient picks another."
            self.findings.append(Finding("note", text))
        labels = self._select_lines(table, label, image)
        others = [heading for heading in table.columns if heading not in (label, patient)]
        if outlines.is_outlines(table):
            (table, labels), folder = outlines.by_scan(table, labels), table.folder
            others = [heading for heading in others if not outlines.is_own_heading(heading)]
        table = table.take(list(labels))
        found = CellReader(table, folder, self.findings).scans(image)
        rows = []
        for line, (scans, name) in enumerate(zip(found, labels.values(), strict=True)):
            for row in scans:
                row.line, row.label, row.case = line, name, (table, line)
            rows += scans
        if patient:
            read_patients(rows, table.columns[patient])
        else:
            infer_patients(rows, self.findings)
        return Manifest(rows, table, _schema(rows, "table", label, patient), others)

    def _joined(self, table: Table, id_column: str | None, found: list[Row]) -> Manifest:
        """Make the manifest of a sheet whose ids name some of the scans `found` in a folder."""
        is_bids = Path(table.name).name == bids.SHEET
        by_subject = not id_column or id_column == table.find("participant_id")
        if is_bids and by_subject and (sessions := bids.with_sessions(table, found)):
            table, id_column = sessions, "participant_id,session_id"
        key, visit = key_headings(table, id_column or table.find(*_ID_COLUMNS) or "image")
        label, patient = self._label_and_patient(table)
        labels = self._select_lines(table, label, key)
        joined = join_sheet(table, key, found, self.findings, visit=visit, kept=labels)
        ids = table.columns[key]
        if absent := [ids[line] or table.place(line) for line in labels if line not in joined]:
            text = f"Rows left out because no scan has their {key}: {len(absent):,}."
            self.findings.append(Finding("warning", text, tuple(absent)))
        self.row_counts["Rows with a scan"] += len(labels) - len(absent)
        rows = [row for line in labels for row in joined.get(line, ())]
        scan_ids = [ids[row.line] for row in rows]
        are_files = _HEADING_OF_FILES.search(key) or all(split_name(each)[1] for each in scan_ids)
        if patient and (patient != key or "patient" in self.options):
            read_patients(rows, table.columns[patient])
        elif patient or not are_files:
            infer_patients(rows, self.findings, sheet_ids=scan_ids)
            patient = key
        else:  # An id for each file does not tell whose it is, but its folders may.
            rows = class_folders(rows)
            infer_patients(rows, self.findings)
        for row in rows:
            row.label, row.case = labels[row.line], (table, row.line)
        others = [heading for heading in table.columns if heading not in (label, patient, key)]
        return Manifest(rows, table, _schema(rows, "sheet of ids", label, patient), others)

    def _without_table(self, rows: list[Row], name: str) -> Manifest:
        """Give scans a table of what their paths and headers tell, and apply the options to it."""
        infer_patients(rows, self.findings)
        columns = {
            heading: [getattr(row, heading) or "" for row in rows]
            for heading in ("image", "label", "patient", "split")
        }
        table = Table(name, columns, range(1, len(rows) + 1))
        if patient := self.options.get("patient"):
            table.require(patient, "Leave out --patient, which picks a column of a table.")
        unlabelled = {unlabelled_folder(row.folders) for row in rows if not row.label}
        if (folders := sorted(filter(None, unlabelled))) and any(columns["label"]):
            text = (
                f"The folder {listing(folders)} is named as if its scans had no label, so it is "
                "not taken for a class. If it is one, rename it."
            )
            self.findings.append(Finding("warning", text, tuple(folders), topic="class folders"))
        labels = self._select_lines(table, "label", "image")
        classes, owners = defaultdict[str | None, set[str]](set), _owners(rows)
        for line, label in labels.items():
            row = rows[line]
            row.line, row.label = line, label
            whose = row.patient or owners.get(row, row.image)
            row.case = table, row.origin, whose, self.labelled and label
            if row.patient and label:
                classes[row.patient].add(label)
        shared = {row.patient: row.public_name for row in rows if len(classes[row.patient]) > 1}
        if shared:
            text = (
                "The same patient's name is in several class folders, and counts as one person. If "
                "they are different people, give them different names."
            )
            names = tuple(sorted(shared.values()))
            self.findings.append(Finding("note", text, names, topic="class folders"))
        rows = [rows[line] for line in labels]
        layout = "class folders" if any(columns["label"]) else "files without labels"
        return Manifest(rows, table, _schema(rows, layout), [])

    def _label_and_patient(self, table: Table) -> tuple[str | None, str | None]:
        """Find the headings of the labels and of the patients."""
        label, patient = table.find("label"), table.find(*_PATIENT_COLUMNS)
        if self.labelled or self._picks_label:
            remedy = "Pick the column of labels with --label."
            label = table.require(self.options.get("label") or "label", remedy)
        if name := self.options.get("patient"):
            patient = table.require(name, "Name one of them with --patient.")
        return label, patient

    def _select_lines(self, table: Table, label: str | None, key: str) -> dict[int, str | None]:
        """Map each line that is to be kept to its label after `merge`.

        Those meet `where`, and have a label if one is needed. Messages name a line by its `key`.
        """
        labels = read_labels(table, label, self.options.get("merge") or (), self.findings)
        lines = rows_where(table, self.options.get("where") or (), self.findings)
        self.row_counts["Rows given"] += len(table)
        if where := self.options.get("where"):
            self.row_counts[f"Rows that meet {' and '.join(where)}"] += len(lines)
        names = sorted(filter(None, {labels[line] for line in lines}))
        if doubtful := [name for name in names if name.casefold() in _DOUBTFUL_LABELS]:
            text = (
                f"The label {listing(doubtful)} counts as a class. If it means that the "
                "label is not known, leave those cells blank."
            )
            self.findings.append(Finding("warning", text))
        if not self.labelled:
            return {line: labels[line] for line in lines}
        blank = [table.columns[key][n] or table.place(n) for n in lines if labels[n] is None]
        if len(blank) == len(lines):
            raise InputError(
                f"{table.name}: {label} is blank in every row ({listing(blank, 3)}). Fill it in, "
                "or pick another column with --label."
            )
        if blank:
            text = f"Left out for having no {label}: {len(blank):,} of {len(lines):,}."
            self.findings.append(Finding("warning", text, tuple(blank)))
        self.row_counts["Rows with a label"] += len(lines) - len(blank)
        return {line: labels[line] for line in lines if labels[line] is not None}


def _owners(rows: Sequence[Row]) -> dict[Row, object]:
    """Find what is equal for the unlike volumes of an unknown patient, as 1_T1 and 1_ADC are."""
    owners = {}
    for row in rows:
        if row.is_volume_file or row.contrasts:
            words = naming.tokens(" ".join(row.folders))
            place = tuple(word for word in words if not sequences.is_technical(word))
            owners[row] = place, sequences.owner(row.stem)
    with_contrast = {owners[row] for row in owners if row.contrasts}
    for row, (place, name) in owners.items():  # Beside 1_T1, the file 1_xyz is patient 1's too.
        is_suffixed = len(name) > 1 and name[-1].isalpha() and name[-2][-1].isdigit()
        if is_suffixed and not row.contrasts and (place, name[:-1]) in with_contrast:
            owners[row] = place, name[:-1]
    return dict(owners)


def _schema(
    rows: Sequence[Row], layout: str, label: str | None = None, patient: str | None = None
) -> Schema:
    """Say how an input was understood. `layout` stands unless an adapter recognised the scans."""
    adapters = sorted(filter(None, {row.layout for row in rows}))
    label_origin = patient_origin = None
    if any(row.label for row in rows):
        in_folders = any(row.label in row.folders for row in rows) or not adapters
        label_origin = "the names of class folders" if in_folders else f"the {adapters[0]} files"
        label_origin = f"the column {label}" if label else label_origin
    if any(row.patient for row in rows):
        in_headers = any(row.header_id and row.header_id == row.patient for row in rows)
        patient_origin = "the files' headers" if in_headers else "the names of files and folders"
        patient_origin = f"the column {patient}" if patient else patient_origin
    return Schema(
        label,
        patient,
        layout=", ".join(adapters) or layout,
        label_origin=label_origin,
        patient_origin=patient_origin,
    )


def _are_paths(cells: Sequence[str]) -> bool:
    """Tell whether cells are paths, and not ids or names without their suffix."""
    files = [cell for cell in cells if split_name(cell)[1]]
    return len(files) == len(cells) or any("/" in cell or "\\" in cell for cell in files)
