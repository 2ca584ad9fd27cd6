"""The viewer's state: the scans that are open, and the folder in which their masks are saved."""

import hashlib
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import load_scans
from braincad.errors import Finding, InputError, ScanError
from braincad.io.scan import Mask
from braincad.io.source import MaskSource
from braincad.models.model import Examination, Model, load_ready_model
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.output import OutputFolder
from braincad.segmentation.anatomy import Anatomy, find_anatomy
from braincad.web import finding, names
from braincad.web.display import Display
from braincad.web.drops import Drop, Item, is_viewable
from braincad.web.mask_folder import MaskFolder, Record
from braincad.web.uploads import Uploads

_EXAMPLE_SEED = 1  # It is not the demo's, so a model trained on the demo has not seen these scans.


@dataclass
class OpenScan:
    """A row of the viewer's list."""

    id: str
    item: Item
    temporary: bool  # Whether its files go when the viewer stops, so that no table can name them.
    owner: str  # Its patient, or else what tells it from other scans of its name, if anything.
    stems: list[str]  # How its masks' names may start, in order of preference.
    saved: Record | None = None
    problem: str | None = None  # Why it could not be read, when that was last tried.

    @property
    def entry(self) -> Entry:
        """Where the scan lies, and what is known of it."""
        return self.item.entry


class DroppedMask(NamedTuple):
    """A mask that was dropped without its scan, which was already open."""

    name: str
    scan: OpenScan
    mask: Mask


class Workspace:
    """The open scans. The page names them by id, never by path, so it can reach no other file.

    Uploads are read with the `reading` options and kept in `scratch`. Masks are saved in `out`.
    """

    def __init__(
        self,
        scratch: Path,
        out: Path,
        *,
        model: Model | None = None,
        cohort: Cohort | None = None,
        reading: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.cohort = model, cohort
        self.uploads, self.masks = Uploads(scratch / "uploads"), MaskFolder(out.resolve(), cohort)
        self.scans: dict[str, OpenScan] = {}
        self.findings = [*self.masks.resume(), *(cohort.findings if cohort else ())]
        self._example_folder = scratch.resolve() / "simulated example"
        self._reading = reading or {}
        self._lock = threading.Lock()
        # Only the newest are kept, since one volume may take a gigabyte.
        self.display = lru_cache(2)(self._display)
        self.anatomy = lru_cache(1)(self._find_anatomy)
        self.examination = lru_cache(1)(self._examine)
        if cohort:
            self._add([Item(entry, entry.source.stem) for entry in cohort.entries], temporary=False)

    @property
    def place(self) -> str | None:
        """The id of the scan at which work stopped: the last shown, or else the last saved one."""
        if self.masks.place in self.scans:
            return self.masks.place
        return next((scan.id for scan in reversed(self.scans.values()) if scan.saved), None)

    def scan(self, id: str) -> OpenScan:
        """Look up an open scan, or raise an InputError."""
        if id not in self.scans:
            raise InputError(
                "The viewer was restarted without this scan. Drop it again or give the same "
                "--scans, and this page can still save your outline."
            )
        return self.scans[id]

    def row(self, id: str) -> Cohort | None:
        """Give the cohort of one scan, with its columns, or None for a scan that was dropped."""
        scan = self.scan(id)
        if scan.temporary or not self.cohort:
            return None
        return self.cohort.take(np.array([self.cohort.entries.index(scan.entry)]))

    def mask_of(self, scan: OpenScan) -> MaskSource | None:
        """Give a scan's newest saved mask, or else the one that came with it."""
        return MaskSource((self.masks.path / scan.saved.mask,)) if scan.saved else scan.entry.mask

    def readable(self, text: str) -> str:
        """Rid `text` of temporary folders, and of bytes in file names that are not UTF-8."""
        return self.uploads.hide_folders(text).encode(errors="replace").decode()

    def go_to(self, id: str) -> None:
        """Note the scan that the page shows."""
        with self._lock:
            self.masks.remember_place(self.scan(id).id)

    def use_ready_model(self, name: str) -> None:
        """Examine scans with a ready-trained model from now on."""
        self.model = load_ready_model(name)
        self.examination.cache_clear()

    def add_upload(
        self, batch: str, shown: str | None = None
    ) -> tuple[list[OpenScan], Sequence[Finding]] | DroppedMask:
        """Open the scans of a batch and give the findings about them, or read its only mask.

        That mask is for the open scan that it is named after, or else for the one that is `shown`.
        """
        folder, files = self.uploads.folder(batch), self.uploads.checked_files(batch)
        drop = Drop(folder, *files, self._reading, self.model)
        if mask := drop.lone_mask(is_scan_open=shown in self.scans):
            return self._read_dropped(mask, self.scan(shown or ""))
        scans = self._add(drop.items(), temporary=True)
        self.findings += drop.findings
        return scans, drop.findings

    def add_example(self) -> list[OpenScan]:
        """Open a simulated scan of each class, the tumour first, without their masks."""
        from braincad.cohort.simulated import CLASSES, simulated_files

        with self._lock:
            files = simulated_files(patients=len(CLASSES), slices=1, seed=_EXAMPLE_SEED)
            OutputFolder(self._example_folder).write("example", files)
            cohort = load_scans(self._example_folder / "scans.csv")
        cohort = cohort.with_columns(image=[source.stem for source in cohort["source"]], mask=None)
        items = [Item(entry, entry.image) for entry in cohort.entries[::-1]]
        return self._add(items, temporary=True)

    def save_mask(self, id: str, mask: Mask, patient: str = "") -> list[Finding]:
        """Save a scan's mask in a new file. A `patient` that the user typed starts its name."""
        scan = self.scan(id)
        stems = [names.mask_stem(patient, scan.item.stem)] if patient else scan.stems
        with self._lock:
            scan.saved, findings = self.masks.save(scan.entry, mask, stems, patient)
        return findings

    def _add(self, items: Sequence[Item], *, temporary: bool) -> list[OpenScan]:
        """Open `items`. One that is already open keeps its place and its saved mask."""
        folders = names.telling_folders([item.entry for item in items], [i.stem for i in items])
        n_named = Counter(item.stem.casefold() for item in items)
        open_names = {scan.entry.image for scan in self.scans.values()}
        scans = []
        for item, folder in zip(items, folders, strict=True):
            entry, stem = item.entry, item.stem
            is_vague = n_named[stem.casefold()] > 1 or names.is_anonymous(stem)
            is_scan = not (item.problem or item.left_out)
            owner = entry.patient or folder
            if not owner and is_scan and temporary and (is_vague or entry.image in open_names):
                owner = names.code_of(entry.source)
            # No table says whose a dropped scan's mask is, so its name must.
            first = owner if temporary else (folder or owner) if is_vague else ""
            stems = [names.mask_stem(each, stem) for each in (first, owner)]
            scan = OpenScan(self._scan_id(item, temporary), item, temporary, owner, stems)
            if is_scan:
                with self._lock:
                    scan.saved = self.masks.saved(entry)
            scan.problem = item.problem
            scans.append(self.scans.setdefault(scan.id, scan))
        return scans

    def _scan_id(self, item: Item, temporary: bool) -> str:
        """Make an id that is the same after a restart, so that an open page can still save."""
        entry = item.entry
        key: object = entry.source
        if temporary:  # Its path changes with each upload, so its content must identify it.
            content = (
                names.fingerprint(entry.source, whole=True),
                entry.mask and entry.mask.digest(),
            )
            key = self.readable(entry.image), content, bool(item.left_out)
        return hashlib.sha256(repr(key).encode()).hexdigest()[:16]

    def _display(self, id: str) -> Display:
        scan = self.scan(id)
        if not is_viewable(scan.item) or scan.item.problem:
            raise InputError(scan.item.problem or f"{scan.entry.image}: {scan.item.left_out}")
        try:
            display, scan.problem = Display.read(scan.entry.source), None
        except ScanError as error:
            scan.problem = str(error)
            raise
        return display

    def _read_dropped(self, mask: MaskSource, shown: OpenScan) -> DroppedMask:
        file = mask.files[0]
        stem, _ = names.split_mask_name(file) or (mask.stem, 1)
        scans = {scan.entry: scan for scan in self.scans.values()}
        named = names.scan_of_mask(stem, {entry: scan.item.stem for entry, scan in scans.items()})
        by_record = (each for each in scans.values() if each.saved and each.saved.stem == stem)
        scan = next(by_record, scans[named] if named else shown)
        if names.is_of_another_scan(file.name, scan.entry.source):
            raise InputError(f"{file.name} was saved for a scan that is not open. Drop that too.")
        return DroppedMask(file.name, scan, mask.read(self.display(scan.id).scan))

    def _find_anatomy(self, id: str) -> Anatomy:
        """Measure an open scan's structures. The result is cached, as for `braincad measure`."""
        digest = self.scan(id).entry.source.digest()
        return find_anatomy(PreprocessedScan(self.display(id).scan, digest=digest))

    def _examine(self, id: str) -> Examination:
        """Apply the model to an open scan."""
        if self.model is None:
            raise InputError(
                "No model is loaded. Choose one on the page, or name one at the start."
            )
        return finding.examine(self.model, self.scan(id).entry, self.row(id))
