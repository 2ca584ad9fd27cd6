"""What the commands return: plain tables, figures and pictures, with no model and no scan in them.

Results can be pickled, and saved long after the scans have moved.
"""

import html
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from braincad.cohort.cells import source_cell
from braincad.cohort.cohort import Cohort
from braincad.cohort.loading import cohort_rows
from braincad.cohort.tables import read_table
from braincad.errors import Finding
from braincad.io.formats import split_name
from braincad.io.scan import Grid, Mask
from braincad.io.source import ScanSource
from braincad.io.writing import encode_mask, encode_values, file_stems, mask_suffix
from braincad.preprocessing.resampling import resample
from braincad.report import pages, verdicts
from braincad.report.inferences import Inference, inferences
from braincad.report.records import CheckRecord, EvaluationRecord, MethodResult, Pictures, Suite
from braincad.report.wording import METRIC_TITLES
from braincad.runtime.output import REPORT, Content, OutputFolder, csv_text
from braincad.runtime.workers import cores, map_threads
from braincad.segmentation.metrics import MeasuredMask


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
    """

    command: ClassVar[str]
    main_files: ClassVar[tuple[str, ...]]
    # Whether saving removes the files that an earlier run wrote and this one does not.
    replaces_earlier_run: ClassVar[bool] = True

    findings: tuple[Finding, ...]
    pictures: Pictures
    method: str = ""
    measured_masks: Sequence[MeasuredMask] = ()
    maps: Mapping[str, VolumeMap | bytes] = field(default_factory=dict)

    @classmethod
    def check_folder(cls, folder: Path) -> None:
        """Refuse a folder that `save` would refuse, before any work is spent."""
        OutputFolder(folder).check([REPORT, *cls.main_files], cls.command)

    @property
    def masks(self) -> list[Mask]:
        """The lesion masks, in the order of the scans. Their voxels are indexed (x, y, z)."""
        return [measured.mask for measured in self.measured_masks]

    def report(self) -> str:
        """Render the report, as one HTML page that opens offline."""
        return pages.render(f"{self.command}.html", results=self)

    def save(self, folder: str | os.PathLike[str], *, jobs: int | None = None) -> Path:
        """Write the report, the tables, and any figures, masks and maps.

        Parameters
        ----------
        folder : path
            Where to write. It is made if need be. Earlier results of the same command are
            replaced, but `segment` adds to them and replaces only those of the same scans.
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
        files = self._files(Path(folder), cores(jobs))
        OutputFolder(folder).write(self.command, files, tidy=self.replaces_earlier_run)
        return Path(folder, REPORT)

    def _repr_html_(self) -> str:
        page = html.escape(self.report())
        return f'<iframe srcdoc="{page}" style="width:100%;height:44rem;border:0"></iframe>'

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        """Yield the name and content of each file that only this kind of result has."""
        yield from ()

    def _files(self, folder: Path, threads: int) -> Iterator[tuple[str, Content]]:
        yield from self._own_files(folder)
        if self.measured_masks:
            earlier, table = self._mask_rows(folder)
            yield "outlines.csv", csv_text([*earlier, *table.to_dict("records")])
            encoded = map_threads(encode_mask, self.masks, threads=threads)
            yield from zip(table["mask"], (content for _, content in encoded), strict=True)
        yield from map_threads(_map_file, self.maps.items(), threads=threads)
        yield REPORT, self.report()

    def _mask_rows(self, folder: Path) -> tuple[list[dict[str, str]], pd.DataFrame]:
        """Give the rows of `folder`'s outlines.csv that are to stay, and the table of new ones."""
        return [], self._mask_table()

    def _mask_table(self) -> pd.DataFrame:
        """Make the table of outlines.csv."""
        masks = self.measured_masks
        stems = file_stems([each.image for each in masks], [each.stem for each in masks])
        rows = [
            {
                "image": each.image,
                "mask": f"masks/{stem}{mask_suffix(each.mask)}",
                "method": self.method,
                "prompt": str(each.prompt or "none"),
                "found": each.mask.count > 0,
                "voxels": each.mask.count,
                "size": each.size,
                "size_unit": each.unit,
                **(asdict(each.overlap) if each.overlap else {}),
            }
            for each, stem in zip(masks, stems, strict=True)
        ]
        return pd.DataFrame(rows).dropna(axis="columns", how="all")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Results):
    """What `check` returns. Printing it gives the headline and every finding.

    Attributes
    ----------
    record : CheckRecord
        The cohort in numbers, and the score of each possible shortcut.
    cohort : Cohort
        The cohort as braincad understood it, with a patient for every scan. It is scans.csv.
    preprocessing : {"crop", "native"}
        Whether 2D images will be cropped to the head or keep their common frame.
    positive : str or None
        Of two classes, the one that `evaluate` would count as disease, if their names tell.
    """

    command = "check"
    main_files = ("scans.csv",)

    record: CheckRecord
    cohort: Cohort
    preprocessing: str
    positive: str | None = None

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(finding.text for finding in self.findings)])

    @property
    def headline(self) -> str:
        """One sentence on whether anything would spoil a score."""
        verdict = verdicts.check_verdict(self.findings)
        if verdict.tone == "good" and not self.cohort.classes:
            return "Nothing wrong was found with the scans. They have no labels."
        return verdict.headline

    @property
    def inferred(self) -> list[Inference]:
        """How the data was understood: each ``subject``, its ``value`` and its ``override``."""
        return list(inferences(self.cohort, self.findings, self.preprocessing, self.positive))

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "scans.csv", csv_text(cohort_rows(self.cohort, folder))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Results):
    """What `evaluate` returns. Printing it gives the verdict.

    Attributes
    ----------
    predictions : pandas.DataFrame
        The out-of-fold predictions, with a row for each method, repeat and scan.
    patients : pandas.DataFrame
        The same with a row for each patient, from the mean of their scans' probabilities.
    cohort : Cohort
        The scans as they were understood, each with its patient and ``fold_group``. It is scans.csv.
    record : EvaluationRecord
        Every figure of the report. `metrics` has the same as a dictionary.
    suite : Suite or None
        The paper's table that the methods fill, if one was asked for.
    """

    command = "evaluate"
    main_files = ("predictions.csv", "patients.csv", "metrics.json", "comparison.csv")

    predictions: pd.DataFrame
    patients: pd.DataFrame
    cohort: Cohort
    record: EvaluationRecord
    suite: Suite | None

    def __repr__(self) -> str:
        return str(verdicts.evaluation_verdict(self.record))

    @property
    def verdict_level(self) -> str:
        """The verdict in a word: "supported", "doubtful", "no evidence" or "invalid"."""
        return str(verdicts.evaluation_verdict(self.record).level)

    @property
    def metrics(self) -> dict[str, Any]:
        """Every figure of the report, as in metrics.json."""
        return json.loads(self._json())

    @property
    def comparison(self) -> pd.DataFrame:
        """The main figures, with a row for each method."""
        return pd.DataFrame([self._comparison_row(result) for result in self.record.methods])

    @cached_property
    def figures(self) -> dict[str, str]:
        """The report's plots as SVG, by the stems of their files."""
        from braincad.report.plots import evaluation_figures  # Matplotlib is slow to import.

        return dict(evaluation_figures(self.record, self.suite, self.pictures.mean_image))

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "predictions.csv", csv_text(self.predictions)
        yield "patients.csv", csv_text(self.patients)
        yield "comparison.csv", csv_text(self.comparison)
        yield "metrics.json", self._json()
        yield self.scans_file(folder, self.command)
        for name, svg in self.figures.items():
            yield f"figures/{name}.svg", svg

    def scans_file(self, folder: Path, command: str) -> tuple[str, str]:
        """Give the name and text of scans.csv. It gets another name if the user has such a file."""
        taken = not OutputFolder(folder).may_replace("scans.csv", command)
        name = f"scans-{command}.csv" if taken else "scans.csv"
        return name, csv_text(cohort_rows(self.cohort, folder))

    def _json(self) -> str:
        everything = {
            "verdict": repr(self),
            "verdict_level": self.verdict_level,
            **asdict(self.record),
        }
        return json.dumps(everything, indent=1, allow_nan=False, default=lambda n: n.item())

    def _comparison_row(self, result: MethodResult) -> dict[str, Any]:
        row: dict[str, Any] = {"method": result.method, "split_by": result.split_by}
        for prefix, scores in (("", result.per_scan), ("patient_", result.per_patient)):
            for name in METRIC_TITLES:
                if estimate := getattr(scores, name):
                    row[f"{prefix}{name}"] = estimate.value
                    row[f"{prefix}{name}_low"] = estimate.low
                    row[f"{prefix}{name}_high"] = estimate.high
        if positive := self.record.design.positive:
            row["positive"] = positive
        for name, own in result.per_scan.classes.items():
            row[f"recall_of_{name}"] = own.recall.value
        for other in result.other_splits:
            row[f"balanced_accuracy_by_{other.split_by}"] = other.per_scan.balanced_accuracy.value
            row[f"accuracy_by_{other.split_by}"] = other.per_scan.accuracy.value
        if result.permutation_p is not None:
            row["permutation_p"] = result.permutation_p
        estimated = ["patients estimated"] if self.record.patients_estimated else []
        return row | {
            "training_seconds": result.training_seconds,
            "prediction_seconds": result.prediction_seconds,
            "note": "; ".join(result.caveats + estimated),
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(Results):
    """What `Model.predict` returns. Printing it gives the table of predictions.

    Attributes
    ----------
    predictions : pandas.DataFrame
        A row for each scan: the ``predicted`` class, a column ``p_<class>`` for each probability,
        and whether the scan is ``unfamiliar``, which means unlike those of training.
    patients : pandas.DataFrame
        The same with a row for each patient, from the mean of their scans' probabilities.
    about_model : str
        The model's description of itself, and of what its probabilities assume.
    classes : tuple of str
        The classes among which it chose.
    verdict : Verdict or None
        The model's score on these scans, if they have labels. ``evaluate(model=...)`` gives more.
    """

    command = "predict"
    main_files = ("predictions.csv", "patients.csv")

    predictions: pd.DataFrame
    patients: pd.DataFrame
    about_model: str
    classes: tuple[str, ...]
    verdict: verdicts.Verdict | None

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.predictions!r}" if self.verdict else repr(self.predictions)

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "predictions.csv", csv_text(self.predictions)
        yield "patients.csv", csv_text(self.patients)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Segmentation(Results):
    """What `segment` returns: the `masks`, and a `table` of their sizes and scores."""

    command = "segment"
    main_files = ("outlines.csv",)
    replaces_earlier_run = False  # Users segment scan after scan into one folder.

    # Which scan each mask is of: its files, or for a scan in memory a digest of its voxels.
    sources: Sequence[ScanSource | str]

    def __repr__(self) -> str:
        return verdicts.mask_verdict(self.measured_masks, self.method).headline

    @property
    def table(self) -> pd.DataFrame:
        """A row for each of `masks`, as in outlines.csv."""
        return self._mask_table()

    def _mask_rows(self, folder: Path) -> tuple[list[dict[str, str]], pd.DataFrame]:
        """Keep the rows of other scans, and name the masks so that none of theirs is replaced."""
        table, base = self._mask_table(), folder.resolve()
        table["source"] = [s if isinstance(s, str) else source_cell(s, base) for s in self.sources]
        # Release 0.2.0 wrote no source, so its rows are known only by their image.
        by_image = dict(zip(table["image"], table["source"], strict=True))
        own_files: dict[str, list[str]] = {source: [] for source in table["source"]}
        earlier = []
        for row in _saved_rows(folder / "outlines.csv"):
            source = row.get("source") or by_image.get(row["image"])
            if source in own_files:
                own_files[source].append(row["mask"])
            else:
                earlier.append(row)

        taken = sorted({split_name(file.name)[0] for file in folder.glob("masks/*")})
        stems = [each.stem for each in self.measured_masks]
        free = file_stems([""] * len(taken) + list(table["image"]), taken + stems)[len(taken) :]
        table["mask"] = [
            own_files[source].pop(0) if own_files[source] else f"masks/{stem}{mask_suffix(mask)}"
            for source, stem, mask in zip(table["source"], free, self.masks, strict=True)
        ]
        return earlier, table


def _saved_rows(path: Path) -> list[dict[str, str]]:
    """Read the rows of a table that an earlier run saved, if there is one."""
    OutputFolder(path.parent).check([REPORT, path.name], Segmentation.command)  # It is trusted.
    if not path.exists():
        return []
    columns = read_table(path, ["image"], remedy="Choose another --out.").columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _map_file(item: tuple[str, VolumeMap | bytes]) -> tuple[str, bytes]:
    stem, evidence = item
    if isinstance(evidence, VolumeMap):
        return f"maps/{stem}.nii.gz", evidence.encode()
    return f"maps/{stem}.jpg", evidence
