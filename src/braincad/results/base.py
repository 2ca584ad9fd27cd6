"""What all results share: the report, the masks and the maps, and how they are saved."""

import csv
import html
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from braincad.cohort.tables import read_table
from braincad.errors import Finding
from braincad.io.formats import split_name
from braincad.io.scan import Grid, Mask
from braincad.io.writing import encode_mask, encode_values, file_stems, mask_suffix
from braincad.preprocessing.resampling import resample
from braincad.report import pages
from braincad.report.records import Pictures
from braincad.runtime.output import REPORT, Content, OutputFolder, csv_text, writing_to
from braincad.runtime.run_record import RUN_FILE, RunRecord
from braincad.runtime.workers import cores, map_threads
from braincad.segmentation.metrics import MeasuredMask, reference_labels

_LESION_COLUMNS = (
    *("image", "lesion", "size", "size_unit", "diameter", "side", "region", "x", "y", "z"),
    *("axial_diameter", "mask"),
)


class VolumeMap(NamedTuple):
    """A coarse evidence map, which is put on its `grid` only when it is saved.

    `to_grid` takes the indices of `values` to the grid's voxels. It is None if they are the same.
    """

    values: np.ndarray
    grid: Grid
    to_grid: np.ndarray | None = None

    def encode(self) -> bytes:
        """Give the content of its .nii.gz file."""
        values = self.values
        if self.to_grid is not None:
            values = resample(values, np.linalg.inv(self.to_grid), self.grid.shape)
        return encode_values(values.astype(np.float32), self.grid)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results:
    """What all results share. In a notebook, one shows its report.

    Attributes
    ----------
    findings : tuple of Finding
        What a reader of these results should know about the data.
    pictures : Pictures
        What the report shows of the scans.
    method : str
        The method that drew `measured_masks`, or that made the predictions.
    measured_masks : sequence of MeasuredMask
        The lesion masks, if any were drawn, with their sizes and scores.
    maps : mapping
        The evidence maps to be saved, by the stems of their files: volumes, or JPEG files.
    run : RunRecord
        The options, the versions and a hash of each input, from which `rerun` repeats the run.
    """

    command: ClassVar[str]
    main_files: ClassVar[tuple[str, ...]]

    findings: tuple[Finding, ...]
    pictures: Pictures
    method: str = ""
    measured_masks: Sequence[MeasuredMask] = ()
    maps: Mapping[str, VolumeMap | bytes] = field(default_factory=dict)
    run: RunRecord | None = None

    @classmethod
    def check_folder(cls, folder: Path) -> None:
        """Refuse a folder that `save` would refuse, before any work is spent."""
        with OutputFolder(folder).locked():
            OutputFolder(folder).check([REPORT, RUN_FILE, *cls.main_files], cls.command)

    @property
    def masks(self) -> list[Mask]:
        """The lesion masks, in the order of the scans. Their voxels are indexed (x, y, z)."""
        return [measured.mask for measured in self.measured_masks]

    @property
    def lesions(self) -> pd.DataFrame:
        """A row for each lesion in `masks`, as in lesions.csv."""
        return self._lesion_table(self._mask_table().get("mask", ()))

    def report(self) -> str:
        """Render the report, as one HTML page that opens offline."""
        return pages.render(f"{self.command}.html", results=self)

    def save(self, folder: str | os.PathLike[str], *, jobs: int | None = None) -> Path:
        """Write the report, the tables, and any figures, masks and maps.

        Parameters
        ----------
        folder : path
            Where to write. It is made if need be. Earlier results of the same command are
            replaced, but `segment` and `measure` replace only those of the same scans.
        jobs : int, optional
            The number of threads that compress masks and maps. By default, one for each core.

        Returns
        -------
        pathlib.Path
            The path of the report.

        Raises
        ------
        InputError
            If the folder cannot be written, holds another command's results, or has a file in the
            way that is not braincad's.
        """
        path, output = Path(folder), OutputFolder(folder)
        with writing_to(path):
            path.mkdir(parents=True, exist_ok=True)
        with output.locked():  # Or another run's rows could be lost between reading and writing.
            output.write(self.command, self._files(path, cores(jobs)), keep=self._kept_files(path))
        return path / REPORT

    def _repr_html_(self) -> str:
        page = html.escape(self.report())
        return f'<iframe srcdoc="{page}" style="width:100%;height:44rem;border:0"></iframe>'

    def _kept_files(self, folder: Path) -> Collection[str]:
        """Name the files of an earlier run that are to stay."""
        return ()

    def _saved_rows(self, path: Path) -> list[dict[str, str]]:
        """Read the rows of a table that an earlier run saved, if there is one."""
        # Only a table that nobody has edited is trusted.
        OutputFolder(path.parent).check(self.main_files, self.command)
        if not path.exists():
            return []
        columns = read_table(path, ["image"], remedy="Choose another --out.").columns
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        """Yield the name and content of each file that only this kind of result has."""
        yield from ()

    def _files(self, folder: Path, threads: int) -> Iterator[tuple[str, Content]]:
        yield from self._own_files(folder)
        if self.measured_masks:
            yield from self._mask_files(folder, threads)
        yield from map_threads(_map_file, self.maps.items(), threads=threads)
        if self.run:
            yield RUN_FILE, self.run.to_json(folder)
        yield REPORT, self.report()

    def _mask_files(self, folder: Path, threads: int) -> Iterator[tuple[str, Content]]:
        """Yield the two tables, with the rows of an earlier run that are to stay, and the masks."""
        earlier, table = self._mask_rows(folder)
        yield "outlines.csv", csv_text([*earlier, *table.to_dict("records")])
        lesions = self._lesion_table(table["mask"])
        kept = self._saved_lesions(folder, {row["mask"] for row in earlier})
        yield "lesions.csv", csv_text([*kept, *lesions.to_dict("records")] if kept else lesions)
        encoded = map_threads(encode_mask, self.masks, threads=threads)
        yield from zip(table["mask"], (content for _, content in encoded), strict=True)
        segs = zip(table.get("seg", ()), self.measured_masks, strict=False)
        yield from ((name, each.seg) for name, each in segs if each.seg)

    def _mask_rows(self, folder: Path) -> tuple[list[dict[str, str]], pd.DataFrame]:
        """Give the rows of `folder`'s outlines.csv that are to stay, and the table of new ones."""
        return [], self._mask_table()

    def _saved_lesions(self, folder: Path, masks: Collection[str]) -> list[dict[str, str]]:
        """Read the rows that an earlier run saved in lesions.csv for these `masks`."""
        if not masks or not (folder / "lesions.csv").exists():  # Release 0.2.0 wrote none.
            return []
        with (folder / "lesions.csv").open(encoding="utf-8", newline="") as lines:
            return [row for row in csv.DictReader(lines) if row["mask"] in masks]

    def _lesion_table(self, mask_files: Iterable[str]) -> pd.DataFrame:
        """Make the table of lesions.csv."""
        rows = [
            {
                "image": each.image,
                "lesion": lesion.number,
                "size": lesion.mask.size,
                "size_unit": each.unit,
                "diameter": lesion.diameter,
                "side": lesion.side,
                "region": lesion.region,
                **dict(zip("xyz", lesion.centre, strict=False)),
                "axial_diameter": lesion.axial_diameter,
                "mask": file,
            }
            for each, file in zip(self.measured_masks, mask_files, strict=True)
            for lesion in each.lesions
        ]
        return pd.DataFrame(rows, columns=_LESION_COLUMNS).astype({"z": "Int64"})

    def _mask_table(self, files: Sequence[str] = ()) -> pd.DataFrame:
        """Make the table of outlines.csv. Without `files`, masks are named after their scans."""
        masks, labels = self.measured_masks, reference_labels(self.measured_masks)
        stems = file_stems([each.image for each in masks], [each.stem for each in masks])
        names = zip(stems, self.masks, strict=True)
        files = files or [f"masks/{stem}{mask_suffix(mask)}" for stem, mask in names]
        rows = [
            {
                "image": each.image,
                "mask": file,
                "method": self.method,
                "prompt": "; ".join(map(str, each.prompts)) or "none",
                "found": each.mask.count > 0,
                "voxels": each.mask.count,
                "size": each.size,
                "size_unit": each.unit,
                **(asdict(each.overlap) if each.overlap else {}),
                "lesions": len(each.lesions),
                "seg": f"{split_name(file)[0]}_seg.dcm" if each.seg else None,
                **{
                    f"{measure}_{label}": getattr(each.label_overlaps.get(label), measure, None)
                    for label in labels
                    for measure in ("dice", "sensitivity")
                },
            }
            for each, file in zip(masks, files, strict=True)
        ]
        return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _map_file(item: tuple[str, VolumeMap | bytes]) -> tuple[str, bytes]:
    stem, evidence = item
    if isinstance(evidence, VolumeMap):
        return f"maps/{stem}.nii.gz", evidence.encode()
    return f"maps/{stem}.jpg", evidence
