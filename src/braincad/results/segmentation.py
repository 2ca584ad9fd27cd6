"""The results of `segment`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from braincad.cohort.cells import source_cell
from braincad.io.formats import split_name
from braincad.io.source import ScanSource
from braincad.io.writing import file_stems, mask_suffix
from braincad.report.masks import mask_verdict
from braincad.results.base import Results


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Segmentation(Results):
    """What `segment` returns: the `masks`, a `table` of their scores, and their `lesions`.

    Attributes
    ----------
    sources : sequence
        Which scan each mask is of: its files, or for a scan in memory a digest of its voxels.
    cells : sequence of mappings
        What the cohort said of that scan, such as its label and patient, for outlines.csv.
    """

    command = "segment"
    main_files = ("outlines.csv", "lesions.csv")

    sources: Sequence[ScanSource | str]
    cells: Sequence[Mapping[str, str]] = ()

    def __repr__(self) -> str:
        return mask_verdict(self.measured_masks, self.method).headline

    @property
    def table(self) -> pd.DataFrame:
        """A row for each of `masks`, as in outlines.csv but for its `sources` and `cells`."""
        return self._mask_table()

    def _kept_files(self, folder: Path) -> list[str]:
        """Keep other scans' masks, since users segment scan after scan into one folder."""
        earlier, _ = self._mask_rows(folder)
        return [row.get(column, "") for row in earlier for column in ("mask", "seg")]

    def _mask_rows(self, folder: Path) -> tuple[list[dict[str, str]], pd.DataFrame]:
        """Keep the rows of other scans, and name the masks so that none of theirs is replaced."""
        table, base = self._mask_table(), folder.resolve()
        table["source"] = [s if isinstance(s, str) else source_cell(s, base) for s in self.sources]
        # Release 0.2.0 wrote no source, so its rows are known only by their image.
        by_image = dict(zip(table["image"], table["source"], strict=True))
        own_files: dict[str, list[str]] = {source: [] for source in table["source"]}
        earlier = []
        for row in self._saved_rows(folder / "outlines.csv"):
            source = row.get("source") or by_image.get(row["image"])
            if source in own_files:
                own_files[source].append(row["mask"])
            else:
                earlier.append(row)

        taken = {split_name(file.name)[0] for file in folder.glob("masks/*")}
        stems = [each.stem for each in self.measured_masks]
        free = file_stems(list(table["image"]), stems, taken)
        files = [
            own_files[source].pop(0) if own_files[source] else f"masks/{stem}{mask_suffix(mask)}"
            for source, stem, mask in zip(table["source"], free, self.masks, strict=True)
        ]
        named = self._mask_table(files).assign(source=table["source"])
        return earlier, named.join(pd.DataFrame(self.cells))
