"""What `Model.predict` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from braincad.cohort.cohort import Entry, Finding
from braincad.features.extraction import Case, view_of
from braincad.methods.method import FittedMethod
from braincad.methods.model_file import ModelRecord
from braincad.report.heatmaps import heatmap
from braincad.results.alignments import Volume
from braincad.results.explanations import Explanation
from braincad.results.file_names import file_stems
from braincad.results.outlines import Outline
from braincad.results.predictions import Predicted, known_columns
from braincad.runtime.output import Content, csv_text
from braincad.runtime.workers import map_if_slow
from braincad.io.writing import encode_values
from braincad.study.explaining import FEW_MAPS, explain_all
from braincad.study.measuring import outline_files
from braincad.study.result import Result, data_frame

if TYPE_CHECKING:
    import pandas as pd

_PICTURED = 48


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Result):
    command = "predict"
    outputs = ("report.html", "predictions.csv", "patients.csv")

    model: ModelRecord
    predicted: Predicted
    outlines: tuple[Outline, ...]
    findings: tuple[Finding, ...]
    volumes: list[Volume]
    mapped: np.ndarray  # the scans whose maps are saved
    jobs: int | None

    def __repr__(self) -> str:
        return repr(self.predictions)

    @property
    def predictions(self) -> "pd.DataFrame":
        """One row for each scan."""
        return data_frame(known_columns(self.predicted.scan_rows()))

    @property
    def patients(self) -> "pd.DataFrame":
        """One row for each patient, from the mean of their scans' probabilities."""
        return data_frame(known_columns(self.predicted.patient_rows()))

    def report(self) -> str:
        from braincad.report.prediction import prediction_report

        entries, labels = self.predicted.entries, self.predicted.probabilities.argmax(axis=1)
        fitted = self.model.fitted
        shown = self.predicted.most_doubtful()[: FEW_MAPS if fitted.costly else _PICTURED].tolist()
        maps = explain_all([(fitted, entries[at], labels[at]) for at in shown], jobs=self.jobs)
        pictures = dict(zip(shown, map(heatmap, maps), strict=True))
        return prediction_report(
            self.model,
            self.predicted,
            pictures,
            self.outlines,
            self.findings,
            self.volumes,
            jobs=self.jobs,
        )

    def files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "predictions.csv", csv_text(known_columns(self.predicted.scan_rows()))
        yield "patients.csv", csv_text(known_columns(self.predicted.patient_rows()))
        yield from outline_files(self.outlines, self.model.method)
        entries = [self.predicted.entries[index] for index in self.mapped]
        tasks = list(zip(entries, self.predicted.probabilities[self.mapped].argmax(1), strict=True))
        work = partial(_map_file, self.model.fitted)
        maps = map_if_slow(work, tasks, jobs=self.jobs, title="Saving maps")
        for stem, (suffix, content) in zip(file_stems(entries), maps, strict=True):
            yield f"maps/{stem}{suffix}", content


def _map_file(fitted: FittedMethod, task: tuple[Entry, int]) -> tuple[str, bytes]:
    entry, label = task
    view = view_of(Case(entry.source, entry.box), fitted.frame)
    evidence = fitted.explain(view, label)
    if view.scan.is_picture:
        return ".jpg", heatmap(Explanation.of(view, evidence))
    return ".nii.gz", encode_values(view.on_scan_grid(evidence).astype(np.float32), view.scan)
