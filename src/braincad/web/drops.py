"""Turn the files that were dropped together into scans, and account for every other file.

Files are read by the rules of the other commands, with one difference: those choose one series for
a whole cohort, where the viewer opens every scan.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.inputs import checked_options
from braincad.cohort.layouts import naming, sequences
from braincad.cohort.loading import load_scans
from braincad.cohort.tables import NAMED_TABLE_SUFFIXES, TABLE_SUFFIXES
from braincad.errors import Finding, InputError, ScanError
from braincad.io.dicom import find_series
from braincad.io.dicom_seg import read_seg_header
from braincad.io.formats import PICTURES, VOLUMES, format_of, split_name, with_companions
from braincad.io.probing import holds_labels, is_label_map
from braincad.io.source import MaskSource, ScanSource
from braincad.web import names
from braincad.web.uploads import BATCH_NAME

if TYPE_CHECKING:
    from braincad.models.model import Model

# The other options concern tables.
_OPTIONS = ("series", "orientation", "spacing", "mask_labels")
_SIDECARS = (".json", ".yaml", ".yml", ".txt", ".bval", ".bvec")  # A layout may have read these.
_READERS = 2  # Each holds a whole scan.
_NO_TABLES = "A table cannot be dropped. Drop its scans, or give it to --scans."


@dataclass(frozen=True)
class Item:
    """A row of the viewer's list: a scan, or a dropped file that is none."""

    entry: Entry
    stem: str  # What its masks are called, if no other scan has that name.
    left_out: str | None = None  # Why it is not taken for a scan.
    problem: str | None = None  # Why it cannot be read.
    number: str = ""  # That of a DICOM series.


class Drop:
    """The `files` of one drop, in `folder`. Those in `refused` are gone, for the reasons given."""

    def __init__(
        self,
        folder: Path,
        files: Sequence[Path],
        refused: Mapping[Path, str],
        reading: Mapping[str, Any],
        model: "Model | None",
    ) -> None:
        self._folder, self._files, self._refused, self._model = folder, files, refused, model
        self._reading = {name: reading.get(name) for name in _OPTIONS}
        self.findings: list[Finding] = []

    def lone_mask(self, *, is_scan_open: bool) -> MaskSource | None:
        """Return the mask, if the drop holds nothing but one, in any number of versions."""
        headers = list(dict.fromkeys(with_companions(file)[0] for file in self._files))
        if not headers or not all(_is_mask(file, by_values=is_scan_open) for file in headers):
            return None
        newest = list(names.newest_masks(headers).values())
        is_one = len(headers) == 1 or (
            len(newest) == 1 and all(map(names.split_mask_name, headers))
        )
        if not (is_one and is_scan_open):
            raise InputError(
                f"{headers[0]} is a mask. Drop masks together with their scans, or one at a time "
                "on a scan that is open."
            )
        return self._mask((newest or headers)[0])

    def items(self) -> list[Item]:
        """List the scans, and then the files that are none. Raise an InputError if none opens."""
        try:
            entries = self._entries()
        except InputError as error:
            if self._refused:
                raise InputError("\n".join(self._refused.values())) from error
            raise
        with ThreadPoolExecutor(_READERS) as pool:
            items = _numbered([item for parts in pool.map(_checked, entries) for item in parts])
        items += (self._item(file, problem=why) for file, why in self._refused.items())
        problems = [item.problem for item in items if item.problem]
        if len(problems) == len(items):
            raise InputError("\n".join(problems[:5]))
        if problems:
            text = f"Files that cannot be read: {len(problems):,}."
            self.findings.insert(0, Finding("warning", text, tuple(problems)))
        items = self._with_saved_masks(items)
        return items + list(self._other_files(items))

    def _entries(self) -> list[Entry]:
        """Load every series or, of the patients who have it, the one that was asked for."""
        files, model = self._files, self._model
        if files and all(file.suffix.lower() in NAMED_TABLE_SUFFIXES for file in files):
            raise InputError(_NO_TABLES)  # Tables are never read, since they could name any file.
        if len(files) == 1:
            return self._alone(files[0])
        every = load_scans(self._folder, series="*", defaults=self._reading)
        if self._reading["series"] or (model and (model.series or model.contrasts)):
            try:
                return self._selected(every)
            except InputError as error:
                self.findings.append(Finding("warning", f"Every series is open. {error}"))
        entries = list(every.entries)
        for found in every.findings:
            if found.topic == "pictures beside volumes":  # They are scans to look at, too.
                entries += (
                    each for name in found.items for each in self._alone(self._folder / name)
                )
            elif found.topic not in ("series", "class folders"):  # A drop uses neither.
                self.findings.append(found)
        return entries

    def _alone(self, file: Path) -> list[Entry]:
        cohort = self._load(file).with_columns(image=self._name(file))
        self.findings += cohort.findings
        return list(cohort.entries)

    def _selected(self, every: Cohort) -> list[Entry]:
        """Apply --series or the model's. The model's leaves out nobody for lack of its series."""
        chosen = self._load(self._folder)
        patients = set(chosen["patient"]) - {None}
        used = {file for source in chosen["source"] for file in source.files}
        others = [
            entry
            for entry in (() if self._reading["series"] else every.entries)
            if entry.patient not in patients and used.isdisjoint(entry.source.files)
        ]
        self.findings += (
            f for f in chosen.findings if not (others and f.topic == "absent patients")
        )
        return [*chosen.entries, *others]

    def _load(self, path: Path) -> Cohort:
        """Load scans. The viewer's reading options may be meant for other drops."""
        load: Callable[..., Cohort] = self._model.load_scans if self._model else load_scans
        return load(path, defaults=self._reading)

    def _with_saved_masks(self, items: list[Item]) -> list[Item]:
        """Give each scan the newest mask that is named as the viewer would name its own."""
        stems = {item.entry: item.stem for item in items}
        owners = {entry.mask.files[0]: entry for entry in stems if entry.mask}
        masks: dict[Entry, MaskSource | None] = {
            entry: None
            for file, entry in owners.items()
            if names.is_of_another_scan(file.name, entry.source)
        }
        scans = {file for entry in stems for file in entry.source.files}
        for stem, file in names.newest_masks(set(self._files) - scans).items():
            # One that the usual rules have paired stays so: a_mask_2 may be the mask of a_2.
            if file not in owners and (entry := names.scan_of_mask(stem, stems)):
                masks[entry] = self._mask(file)
        return [
            replace(item, entry=item.entry._replace(mask=masks[item.entry]))
            if item.entry in masks
            else item
            for item in items
        ]

    def _other_files(self, items: Sequence[Item]) -> Iterator[Item]:
        """Mark the images and tables that are not used, and name all such files in findings."""
        sources = (each for item in items for each in (item.entry.source, item.entry.mask) if each)
        used = {file for source in sources for file in source.files}
        masks = [item.entry.mask.files[0] for item in items if item.entry.mask]
        in_use = set(names.newest_masks(masks))
        older = {file for file in self._files if (names.split_mask_name(file) or [0])[0] in in_use}
        self._forget({self._name(file) for file in (*older, *masks)})
        reasons = {name: found.text for found in self.findings for name in found.items}
        unnamed: dict[str, list[str]] = {"tables": [], "images": [], "others": []}
        dicom = []
        for file in (each for each in self._files if each not in used and each not in older):
            name, format_name = self._name(file), format_of(file)
            if format_name == "DICOM":
                dicom.append(file)
            elif file.suffix.lower() in TABLE_SUFFIXES:
                unnamed["tables"].append(name)
                yield self._item(file, left_out=_NO_TABLES)
            elif format_name is None:
                unnamed["others"] += [] if file.suffix.lower() in _SIDECARS else [name]
            elif with_companions(file)[0] == file:
                if name not in reasons:
                    unnamed["images"].append(name)
                yield self._item(file, left_out=reasons.get(name, "It belongs to no open scan."))
        for kind, finding in {
            "tables": Finding("warning", _NO_TABLES),
            "images": Finding("warning", "These files belong to no open scan."),
            "others": Finding(
                "note", "Files in no format that braincad reads are left out. Unpack any archives."
            ),
        }.items():
            if unnamed[kind]:
                self.findings.append(replace(finding, items=tuple(unnamed[kind])))
        self._describe_series([*dicom, *(item.entry.source.files[0] for item in items)])

    def _forget(self, masks: set[str]) -> None:
        """Take masks that found a scan after all out of the findings that call them unused."""
        for index, found in reversed(list(enumerate(self.findings))):
            if found.topic == "unused masks":
                rest = tuple(name for name in found.items if name not in masks)
                self.findings[index : index + 1] = [replace(found, items=rest)] if rest else []

    def _describe_series(self, files: Sequence[Path]) -> None:
        """Make findings name DICOM series by their descriptions, and not by their UIDs."""
        every = find_series(file for file in files if format_of(file) == "DICOM")
        descriptions = {series.uid: series.description or series.number for series in every}

        def described(name: str) -> str:
            return re.sub(r"\?series=([\d.]*\d)", lambda m: f": {descriptions.get(m[1], '')}", name)

        self.findings = [replace(f, items=tuple(map(described, f.items))) for f in self.findings]

    def _item(self, file: Path, **reason: str) -> Item:
        return Item(
            Entry(self._name(file), ScanSource((file,))), split_name(file.name)[0], **reason
        )

    def _mask(self, file: Path) -> MaskSource:
        labels = checked_options(self._reading, "serve").get("mask_labels")
        return MaskSource(with_companions(file), tuple(map(int, labels)) if labels else None)

    def _name(self, file: Path) -> str:
        return file.relative_to(self._folder).as_posix()


def is_viewable(item: Item) -> bool:
    """Tell whether a row can be shown. Of the files left out, a 2D image such as a preview can."""
    source = item.entry.source
    is_picture = PICTURES.get(split_name(source.files[0].name)[1]) is not None
    return not item.left_out or (is_picture and not naming.is_mask_name(item.stem))


def _checked(entry: Entry) -> list[Item]:
    """Read a scan, to mark it if it is damaged. Contrasts that cannot be joined open one by one."""
    item = _named(entry)
    try:
        entry.source.read()
    except ScanError as error:
        images = entry.image.split("|")
        if len(images) != len(entry.source.counts):
            return [replace(item, problem=str(error))]
        parts = (
            entry._replace(image=image, source=entry.source.with_contrasts([index]))
            for index, image in enumerate(images)
        )
        return [each for part in parts for each in _checked(part)]
    return [item]


def _named(entry: Entry) -> Item:
    """Put a DICOM series' description, if it has one, in the scan's name in place of its UID."""
    source, is_one_file = entry.source, len(entry.source.files) == 1
    found = find_series(source.files[:1]) if source.format == "DICOM" else []
    if not (found and found[0].description) or (is_one_file and found[0].n_slices == 1):
        return Item(entry, source.stem)
    place, description = entry.image.partition("?series=")[0], found[0].description
    stem = names.mask_stem("" if place == BATCH_NAME else source.stem, description)
    named = entry._replace(image=f"{place}: {description}")
    return Item(named, source.stem if is_one_file else stem, number=found[0].number)


def _numbered(items: Sequence[Item]) -> list[Item]:
    """Add their numbers to the names of DICOM series that share a description."""
    counts = Counter(item.entry.image for item in items)
    return [
        replace(
            item,
            entry=item.entry._replace(image=f"{item.entry.image} (series {item.number})"),
            stem=f"{item.stem}_series_{item.number}",
        )
        if item.number and counts[item.entry.image] > 1
        else item
        for item in items
    ]


def _is_mask(file: Path, *, by_values: bool) -> bool:
    """Tell a SEG, or a file of labels that is named as a mask or else, `by_values`, as no scan."""
    format_name, stem = format_of(file), split_name(file.name)[0]
    if format_name == "DICOM":
        return read_seg_header(file) is not None
    if format_name in (None, "MATLAB"):
        return False
    if not naming.is_mask_name(stem):
        is_volume = format_name in VOLUMES.values()
        return by_values and is_volume and not sequences.contrast_in(stem) and is_label_map(file)
    with suppress(ScanError):  # An empty mask is constant, which no scan may be.
        return holds_labels(ScanSource(with_companions(file)).read().voxels[0])
    return True
