"""The scans that are open in the viewer, and what can be done with each."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.loading import load_scans
from braincad.cohort.table import TABLES
from braincad.errors import InputError
from braincad.features.extraction import Case
from braincad.results.file_names import file_stems
from braincad.runtime.output import OutputFolder
from braincad.io.formats import format_of
from braincad.io.series import find_series
from braincad.io.source import MaskSource
from braincad.web.display import Display
from braincad.web.saving import MaskFolder
from braincad.web.uploads import Uploads

if TYPE_CHECKING:
    from braincad.study.model import Examination, Model

_EXAMPLE = "simulated example"
_EXAMPLE_SEED = 1  # not the demo's, so that a model trained on the demo has not seen these
_FOR_DROPS = ("series", "orientation", "mask_labels")  # the other options concern tables


@dataclass
class Item:
    """A scan in the list."""

    id: str
    entry: Entry
    lasting: bool  # whether its files outlive the viewer, so that a table can name them
    saved: Path | None = None  # the newest mask saved for it

    @property
    def mask(self) -> MaskSource | None:
        return MaskSource((self.saved,)) if self.saved else self.entry.mask


class Workspace:
    """The page names scans by id and never by path, so it can reach only what was given."""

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
        self.items: dict[str, Item] = {}
        self._example = scratch.resolve() / _EXAMPLE
        self._reading: dict[str, Any] = {name: (reading or {}).get(name) for name in _FOR_DROPS}
        self._writing = threading.Lock()
        # Only the newest are kept, since one volume may take a gigabyte.
        self.display = lru_cache(2)(self._read)
        self.examination = lru_cache(1)(self._examine)
        if cohort:
            items = self._add(cohort.entries, lasting=True)
            for index, path in self.masks.saved_masks(cohort).items():
                items[index].saved = path

    def item(self, id: str) -> Item:
        if id not in self.items:
            raise InputError(
                "The viewer was restarted without this scan. Drop it again or give the same "
                "--scans, and this page can still save your outline."
            )
        return self.items[id]

    def readable(self, text: str) -> str:
        """`text` without temporary folders, or the bytes of a file's name that are not UTF-8."""
        return self.uploads.as_dropped(text).encode(errors="replace").decode()

    def add_upload(self, batch: str) -> tuple[list[Item], Sequence[Finding]]:
        files = self.uploads.checked_files(batch)
        # A table could name any file on this computer, so none is read.
        if files and all(file.suffix.lower() in TABLES for file in files):
            raise InputError("A table cannot be dropped. Drop its scans, or give it to --scans.")
        entries, findings = self._load(files, self.uploads.folder(batch))
        if len(entries) == 1:  # a damaged scan is not worth a place in the list
            (item,) = self._add(entries, lasting=False)
            try:
                self.display(item.id)
            except InputError:
                del self.items[item.id]
                raise
        return self._add(entries, lasting=False), findings

    def add_example(self) -> list[Item]:
        """A simulated patient of each class, the tumour first, with no mask so as to draw one."""
        from braincad.cohort.simulated import CLASSES, simulated_files

        with self._writing:
            files = simulated_files(patients=len(CLASSES), slices=1, seed=_EXAMPLE_SEED)
            OutputFolder(self._example).write("example", files)
            entries = load_scans([self._example / "scans.csv"]).entries
        named = [replace(entry, image=entry.source.stem, mask=None) for entry in entries]
        return self._add(named[::-1], lasting=False)

    def save(self, id: str, runs: Sequence[int]) -> Item:
        item, display = self.item(id), self.display(id)
        mask = display.mask(runs)
        items = dict(self.items)
        name = file_stems([other.entry for other in items.values()])[list(items).index(id)]
        with self._writing:
            path = self.masks.write_mask(mask, display.scan, name)
            if self.cohort and item.lasting:
                self.masks.list_mask(self.cohort, item.entry, path)
            item.saved = path
        return item

    def _load(self, files: list[Path], folder: Path) -> tuple[list[Entry], Sequence[Finding]]:
        reading = self._reading
        if len(files) == 1:
            cohort = load_scans(files, **reading)
            return [replace(cohort.entries[0], image=files[0].name)], cohort.findings
        # Whoever drops a study cannot type --series, so they get every series to choose from.
        if not reading["series"] and set(map(format_of, files)) <= {"DICOM", None}:
            cohort = load_scans([folder], **reading | {"series": "*"})
            return list(map(_named_by_series, cohort.entries)), ()
        cohort = load_scans([folder], **reading)
        return list(cohort.entries), cohort.findings

    def _add(self, entries: Sequence[Entry], *, lasting: bool) -> list[Item]:
        items = [Item(self._identify(entry, lasting), entry, lasting) for entry in entries]
        return [self.items.setdefault(item.id, item) for item in items]

    def _identify(self, entry: Entry, lasting: bool) -> str:
        """An id that means the same scan after a restart, so that an open page can still save."""
        identity: object = entry.source
        if not lasting:  # its folder is a new one each time
            files = entry.source.files + (entry.mask.files if entry.mask else ())
            identity = self.readable(entry.image), entry.source.recipe, list(map(_digest, files))
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def _read(self, id: str) -> Display:
        return Display.read(self.item(id).entry.source)

    def _examine(self, id: str) -> "Examination":
        if self.model is None:
            raise InputError("No model is loaded. Start the viewer with a model's file.")
        entry = self.item(id).entry
        return self.model.examine(Case(entry.source, entry.box))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _named_by_series(entry: Entry) -> Entry:
    described = [series.description for series in find_series(entry.source.files[:1])]
    if not any(described):
        return entry
    return replace(entry, image=f"{entry.image.partition('?series=')[0]}: {described[0]}")
