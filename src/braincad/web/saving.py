"""Saved masks, each in a new file, and the table that lists them for training."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path, PurePosixPath

from braincad.cohort.cells import spell
from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import cohort_rows
from braincad.cohort.table import read_table
from braincad.runtime.output import csv_text, write_file, writing_to
from braincad.io.scan import Mask, Scan
from braincad.io.source import MaskSource
from braincad.io.writing import encode_mask

Rows = dict[str, dict[str, str]]  # by their image


@dataclass(frozen=True)
class MaskFolder:
    """The folder given as --out, resolved. Nothing is written there before the first save."""

    path: Path

    @property
    def table(self) -> Path:
        return self.path / "outlined.csv"

    def write_mask(self, mask: Mask, scan: Scan, name: str) -> Path:
        """Write NAME_mask, or where that exists NAME_mask_2, and so on."""
        suffix, content = encode_mask(mask, scan)
        # In a table's cell, characters such as | and ? have a meaning.
        name = re.sub(r"[^\w-]+", "_", name)[-60:].strip("_-") or "scan"
        with writing_to(self.path):
            (self.path / "masks").mkdir(parents=True, exist_ok=True)
            path = _claim(self.path / "masks", f"{name}_mask", suffix)
            try:
                write_file(path, content)
            except OSError:
                path.unlink()
                raise
        return path

    def list_mask(self, cohort: Cohort, entry: Entry, mask: Path) -> None:
        """Point the scan's row of the table to `mask`. Other cells stay as the user left them.

        Scans that came with a mask are listed too, so that a cohort stays whole when only a few
        are corrected.
        """
        entries = [
            replace(each, mask=MaskSource((mask,))) if each.source == entry.source else each
            for each in cohort.entries
        ]
        masked = cohort.with_entries([each for each in entries if each.mask])
        new = {row["image"]: row for row in cohort_rows(masked, self.path)}
        rows, image = new | self._rows(), spell(entry.source, self.path)
        rows[image]["mask"] = new[image]["mask"]
        with writing_to(self.table):
            write_file(self.table, csv_text(list(rows.values())).encode())

    def saved_masks(self, cohort: Cohort) -> dict[int, Path]:
        """The masks that were saved here on other days, by their scan's place in `cohort`."""
        rows, saved = self._rows(), {}
        for index, entry in enumerate(cohort.entries if rows else ()):
            cell = rows.get(spell(entry.source, self.path), {}).get("mask", "")
            if PurePosixPath(cell).parent == PurePosixPath("masks"):
                saved[index] = self.path / cell
        return {index: path for index, path in saved.items() if path.is_file()}

    def _rows(self) -> Rows:
        if not self.table.exists():
            return {}
        remedy = "Move it away, or choose another --out."
        table = read_table(self.table, ["image"], remedy=remedy)
        images = table.cells(table.require("image", remedy))
        return {
            image: {heading: cells[row] for heading, cells in table.columns.items()}
            for row, image in enumerate(images)
        }


def _claim(folder: Path, stem: str, suffix: str) -> Path:
    """Create an empty file under the first free name, which no other writer can then take."""
    for copy in count(1):
        path = folder / f"{stem}{f'_{copy}' * (copy > 1)}{suffix}"
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return path
