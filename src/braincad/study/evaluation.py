"""What `evaluate` returns."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braincad.features.frame import Frame
from braincad.report.tables import comparison_rows
from braincad.report.verdict import verdict
from braincad.report.wording import slug
from braincad.results.alignments import Volume
from braincad.results.evaluation import EvaluationRecord
from braincad.results.predictions import Predicted, Row, known_columns
from braincad.runtime.output import Content, csv_text
from braincad.io.writing import encode_volume
from braincad.study.explaining import HeldOutModels
from braincad.study.measuring import outline_files
from braincad.study.result import Result, data_frame

if TYPE_CHECKING:
    import pandas as pd

    from braincad.report.evaluation import EvaluationReport


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    command = "evaluate"
    outputs = ("report.html", "predictions.csv", "patients.csv", "metrics.json", "comparison.csv")

    record: EvaluationRecord
    held_out: list[HeldOutModels]
    frame: Frame | None
    volumes: list[Volume]
    jobs: int | None

    def __repr__(self) -> str:
        return str(verdict(self.record))

    @property
    def metrics(self) -> dict[str, Any]:
        """Every number of the report, as in metrics.json."""
        return json.loads(self._json())

    @property
    def predictions(self) -> "pd.DataFrame":
        """One row for each scan, method and repeat."""
        return data_frame(self._scan_rows())

    @property
    def patients(self) -> "pd.DataFrame":
        """One row for each patient, method and repeat."""
        return data_frame(self._patient_rows())

    @property
    def comparison(self) -> "pd.DataFrame":
        """One row for each method."""
        return data_frame(comparison_rows(self.record))

    def report(self) -> str:
        return self._report.html()

    def files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "predictions.csv", csv_text(self._scan_rows())
        yield "patients.csv", csv_text(self._patient_rows())
        yield "comparison.csv", csv_text(comparison_rows(self.record))
        yield "metrics.json", self._json()
        for name, svg in self._report.figures.items():
            yield f"figures/{name}.svg", svg
        yield from outline_files(self._report.outlines, self._report.outliner)
        for number, (name, each) in enumerate(
            self._report.explanations[self.record.best.method].classes.items(), 1
        ):
            if each.affine is not None:
                yield (
                    f"maps/class-{number}-{slug(name)}.nii.gz",
                    encode_volume(each.evidence.T, each.affine),
                )

    @property
    def _predicted(self) -> list[Predicted]:
        return [repeat for method in self.held_out for repeat in method.repeats]

    @cached_property
    def _report(self) -> "EvaluationReport":
        from braincad.report.evaluation import EvaluationReport, shown_in_full

        methods = {each.predicted.method: each for each in self.held_out}
        outliner = max(methods, key=lambda name: len(methods[name].outlines))
        return EvaluationReport(
            self.record,
            self.held_out[0].predicted.entries,
            self.frame,
            self.volumes,
            {
                each.method: methods[each.method].explanations(jobs=self.jobs)
                for each in shown_in_full(self.record)
            },
            outliner,
            methods[outliner].outlines,
            self.jobs,
        )

    def _json(self) -> str:
        everything = {"verdict": str(verdict(self.record)), **asdict(self.record)}
        return json.dumps(everything, indent=1, allow_nan=False, default=lambda n: n.item())

    def _scan_rows(self) -> list[Row]:
        return known_columns([row for each in self._predicted for row in each.scan_rows()])

    def _patient_rows(self) -> list[Row]:
        return known_columns([row for each in self._predicted for row in each.patient_rows()])
