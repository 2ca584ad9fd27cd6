"""The viewer's state: the scans that are open, and the folder in which their masks are saved."""

import hashlib
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from braincad.cohort.cells import source_cell
from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import cohort_rows, load_scans
from braincad.cohort.tables import TABLE_SUFFIXES, read_table
from braincad.errors import Finding, InputError
from braincad.io.dicom import find_series
from braincad.io.formats import format_of
from braincad.io.scan import Mask
from braincad.io.source import MaskSource, ScanSource
from braincad.io.writing import encode_mask, file_stems
from braincad.runtime.output import OutputFolder, csv_text, write_file, writing_to
from braincad.web.display import Display
from braincad.web.uploads import Uploads

if TYPE_CHECKING:
    from braincad.models.model import Examination, Model

_EXAMPLE_SEED = 1  # It is not the demo's, so a model trained on the demo has not seen these scans.
# The other options concern tables.
_UPLOAD_OPTIONS = ("series", "orientation", "spacing", "mask_labels")


@dataclass
class OpenScan:
    """A scan in the viewer's list."""

    id: str
    entry: Entry
    temporary: bool  # Whether its files go when the viewer stops, so that no table can name them.
    saved: Path | None = None  # The newest mask saved for it.

    @property
    def mask(self) -> MaskSource | None:
        """The newest saved mask, or else the one that came with the scan."""
        return MaskSource((self.saved,)) if self.saved else self.entry.mask


class Workspace:
    """The open scans. The page names them by id, never by path, so it can reach no other file.

    Uploads are read with the `reading` options and kept in `scratch`. Masks are saved in `out`.
    """

    def __init__(
        self,
        scratch: Path,
        out: Path,
        *,
        model: "Model | None" = None,
        cohort: Cohort | None = None,
        reading: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.cohort = model, cohort
        self.uploads, self.masks = Uploads(scratch / "uploads"), MaskFolder(out.resolve())
        self.scans: dict[str, OpenScan] = {}
        self._example_folder = scratch.resolve() / "simulated example"
        self._reading = {name: (reading or {}).get(name) for name in _UPLOAD_OPTIONS}
        self._write_lock = threading.Lock()
        # Only the newest are kept, since one volume may take a gigabyte.
        self.display = lru_cache(2)(lambda id: Display.read(self.scan(id).entry.source))
        self.examination = lru_cache(1)(self._examine)
        if cohort:
            saved = self.masks.find_saved(cohort)
            for scan in self._add(cohort.entries, temporary=False):
                scan.saved = saved.get(scan.entry.source)

    def scan(self, id: str) -> OpenScan:
        """Look up an open scan, or raise an InputError."""
        if id not in self.scans:
            raise InputError(
                "The viewer was restarted without this scan. Drop it again or give the same "
                "--scans, and this page can still save your outline."
            )
        return self.scans[id]

    def readable(self, text: str) -> str:
        """Rid `text` of temporary folders, and of bytes in file names that are not UTF-8."""
        return self.uploads.hide_folders(text).encode(errors="replace").decode()

    def add_upload(self, batch: str) -> tuple[list[OpenScan], Sequence[Finding]]:
        """Open the scans of an uploaded batch, and return them with the findings about them."""
        entries, findings = self._load_upload(batch)
        scans = self._add(entries, temporary=True)
        if len(scans) == 1:  # A single scan is read at once, and not listed if it is damaged.
            try:
                self.display(scans[0].id)
            except InputError:
                del self.scans[scans[0].id]
                raise
        return scans, findings

    def add_example(self) -> list[OpenScan]:
        """Open a simulated scan of each class, the tumour first, without their masks."""
        from braincad.cohort.simulated import CLASSES, simulated_files

        with self._write_lock:
            files = simulated_files(patients=len(CLASSES), slices=1, seed=_EXAMPLE_SEED)
            OutputFolder(self._example_folder).write("example", files)
            cohort = load_scans(self._example_folder / "scans.csv")
        cohort = cohort.with_columns(image=[source.stem for source in cohort["source"]], mask=None)
        return self._add(cohort.entries[::-1], temporary=True)

    def save_mask(self, id: str, runs: Sequence[int]) -> OpenScan:
        """Save a scan's mask in a new file, and list it in the table if the scan's files last."""
        scan, mask = self.scan(id), self.display(id).from_runs(runs)
        scans = list(self.scans.values())
        images = [each.entry.image for each in scans]
        stems = file_stems(images, [each.entry.source.stem for each in scans])
        with self._write_lock:
            path = self.masks.write(mask, stems[scans.index(scan)])
            if self.cohort and not scan.temporary:
                self.masks.update_table(self.cohort, scan.entry.source, path)
            scan.saved = path
        return scan

    def _load_upload(self, batch: str) -> tuple[Sequence[Entry], Sequence[Finding]]:
        """Find the scans of a batch. Tables are never read, since they could name any file."""
        files, folder = self.uploads.checked_files(batch), self.uploads.folder(batch)
        if files and all(file.suffix.lower() in (*TABLE_SUFFIXES, ".txt") for file in files):
            raise InputError("A table cannot be dropped. Drop its scans, or give it to --scans.")
        if len(files) == 1:
            cohort = self._load(files).with_columns(image=files[0].name)
            return cohort.entries, cohort.findings
        # The page has no --series, so a DICOM study gives every series unless one was named.
        is_series_named = self._reading["series"] or (self.model and self.model.series)
        if not is_series_named and set(map(format_of, files)) <= {"DICOM", None}:
            cohort = self._load(folder, series="*")
            return [_named_by_series(entry) for entry in cohort.entries], ()
        cohort = self._load(folder)
        return cohort.entries, cohort.findings

    def _load(self, scans: Path | list[Path], **options: Any) -> Cohort:
        """Load dropped scans. The viewer's reading options may be meant for other drops."""
        load = self.model.load_scans if self.model else load_scans
        return load(scans, defaults=self._reading, **options)

    def _add(self, entries: Sequence[Entry], *, temporary: bool) -> list[OpenScan]:
        """Open `entries`. One that is already open keeps its place and its saved mask."""
        scans = [OpenScan(self._scan_id(entry, temporary), entry, temporary) for entry in entries]
        return [self.scans.setdefault(scan.id, scan) for scan in scans]

    def _scan_id(self, entry: Entry, temporary: bool) -> str:
        """Make an id that is the same after a restart, so that an open page can still save."""
        key: object = entry.source
        if temporary:  # Its path changes with each upload, so its content must identify it.
            mask_digest = entry.mask.digest() if entry.mask else None
            key = self.readable(entry.image), entry.source.digest(), mask_digest
        return hashlib.sha256(repr(key).encode()).hexdigest()[:16]

    def _examine(self, id: str) -> "Examination":
        """Apply the model to an open scan."""
        if self.model is None:
            raise InputError("No model is loaded. Start the viewer with a model's file.")
        entry = self.scan(id).entry
        return self.model.examine(entry.source, entry.box)


def _named_by_series(entry: Entry) -> Entry:
    """Put a DICOM series' description, if it has one, in the scan's name in place of its UID."""
    descriptions = [series.description for series in find_series(entry.source.files[:1])]
    if not any(descriptions):
        return entry
    return entry._replace(image=f"{entry.image.partition('?series=')[0]}: {descriptions[0]}")


class MaskFolder:
    """The saved masks and the table that lists them. Nothing is written before the first save."""

    def __init__(self, path: Path) -> None:
        self.path, self.table = path, path / "outlined.csv"

    def write(self, mask: Mask, stem: str) -> Path:
        """Write masks/STEM_mask, or if that exists masks/STEM_mask_2, and so on."""
        suffix, content = encode_mask(mask)
        # Characters such as | and ? have a meaning in a table's cell.
        stem = re.sub(r"[^\w-]+", "_", stem)[-60:].strip("_-") or "scan"
        with writing_to(self.path):
            (self.path / "masks").mkdir(parents=True, exist_ok=True)
            path = _reserve_file(self.path / "masks", f"{stem}_mask", suffix)
            try:
                write_file(path, content)
            except OSError:
                path.unlink()
                raise
        return path

    def update_table(self, cohort: Cohort, source: ScanSource, mask: Path) -> None:
        """Point the row of `source` to `mask`, and leave other cells as the user edited them."""
        masks = np.where(cohort["source"] == source, np.array(MaskSource((mask,))), cohort["mask"])
        cohort = cohort.with_columns(mask=masks)
        # Scans that came with a mask are listed too, so correcting a few leaves the cohort whole.
        new = {row["image"]: row for row in cohort_rows(cohort.take(cohort.has("mask")), self.path)}
        rows, image = new | self._read_rows(), source_cell(source, self.path)
        rows[image]["mask"] = new[image]["mask"]
        with writing_to(self.table):
            write_file(self.table, csv_text(list(rows.values())).encode())

    def find_saved(self, cohort: Cohort) -> dict[ScanSource, Path]:
        """Find the masks that earlier runs of the viewer saved here for the scans of `cohort`."""
        rows, saved = self._read_rows(), {}
        for source in cohort["source"] if rows else ():
            cell = rows.get(source_cell(source, self.path), {}).get("mask", "")
            if PurePosixPath(cell).parent == PurePosixPath("masks"):
                saved[source] = self.path / cell
        return {source: path for source, path in saved.items() if path.is_file()}

    def _read_rows(self) -> dict[str, dict[str, str]]:
        """Read the rows of the table, if it exists, keyed by their image cell."""
        if not self.table.exists():
            return {}
        remedy = "Move it away, or choose another --out."
        table = read_table(self.table, ["image"], remedy=remedy)
        return {
            image: {heading: cells[row] for heading, cells in table.columns.items()}
            for row, image in enumerate(table.cells(table.require("image", remedy)))
        }


def _reserve_file(folder: Path, stem: str, suffix: str) -> Path:
    """Create an empty file under the first free name, which no other writer can then take."""
    for number in count(1):
        path = folder / (f"{stem}{suffix}" if number == 1 else f"{stem}_{number}{suffix}")
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return path
