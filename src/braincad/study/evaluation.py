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
from braincad.results.evaluation import EvaluationRecord
from braincad.results.predictions import Predicted, Row, known_columns
from braincad.runtime.output import csv_text
from braincad.study.result import Result, data_frame

if TYPE_CHECKING:
    import pandas as pd

    from braincad.report.evaluation import EvaluationReport


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    command = "evaluate"
    outputs = ("report.html", "predictions.csv", "patients.csv", "metrics.json", "comparison.csv")

    record: EvaluationRecord
    predicted: list[Predicted]
    frame: Frame | None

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

    def files(self, folder: Path) -> Iterator[tuple[str, str]]:
        yield "predictions.csv", csv_text(self._scan_rows())
        yield "patients.csv", csv_text(self._patient_rows())
        yield "comparison.csv", csv_text(comparison_rows(self.record))
        yield "metrics.json", self._json()
        for name, svg in self._report.figures.items():
            yield f"figures/{name}.svg", svg

    @cached_property
    def _report(self) -> "EvaluationReport":
        from braincad.report.evaluation import EvaluationReport

        return EvaluationReport(self.record, self.predicted, self.frame)

    def _json(self) -> str:
        everything = {"verdict": str(verdict(self.record)), **asdict(self.record)}
        return json.dumps(everything, indent=1, allow_nan=False, default=lambda n: n.item())

    def _scan_rows(self) -> list[Row]:
        return known_columns([row for each in self.predicted for row in each.scan_rows()])

    def _patient_rows(self) -> list[Row]:
        return known_columns([row for each in self.predicted for row in each.patient_rows()])
