"""A trained model, and `predict`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braincad.cohort.cohort import Cohort, Finding
from braincad.cohort.loading import load_scans
from braincad.errors import InputError, listing
from braincad.features.survey import APPEARANCE
from braincad.methods.model_file import ModelRecord, read_model, write_model
from braincad.report.verdict import about_model
from braincad.results.predictions import Predicted, known_columns
from braincad.runtime.output import csv_text
from braincad.study.reading import read_scans
from braincad.study.result import Result, data_frame

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Result):
    command = "predict"
    outputs = ("report.html", "predictions.csv", "patients.csv")

    model: ModelRecord
    predicted: Predicted
    findings: tuple[Finding, ...]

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

        return prediction_report(self.model, self.predicted, self.findings)

    def files(self, folder: Path) -> Iterator[tuple[str, str]]:
        yield "predictions.csv", csv_text(known_columns(self.predicted.scan_rows()))
        yield "patients.csv", csv_text(known_columns(self.predicted.patient_rows()))


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    record: ModelRecord
    findings: tuple[Finding, ...] = ()  # of the checks before training; they are not saved

    def __repr__(self) -> str:
        return about_model(self.record)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def score(self) -> dict[str, Any] | None:
        """The cross-validated balanced accuracy, if `train` was asked for it."""
        return self.record.training["score"]

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(self.record, Path(path))

    def predict(
        self,
        scans: Cohort | str | Path | Sequence[str | Path],
        *,
        skip_bad: bool = False,
        jobs: int | None = None,
    ) -> Prediction:
        """Class probabilities for files, folders, a table or a cohort."""
        record, steps = self.record, self.record.fitted.steps
        if not isinstance(scans, Cohort):
            paths = [scans] if isinstance(scans, str | Path) else scans
            scans = load_scans(paths, series=record.series)
        unboxed = [entry.image for entry in scans.entries if entry.box is None]
        if record.training["given_location"] and unboxed:
            raise InputError(
                f"This model was trained with boxes around the lesions, and {listing(unboxed)} "
                "have none. Give a table with the columns x0, y0, x1 and y1."
            )
        read = read_scans(
            scans,
            ahead=[*steps, APPEARANCE],
            contrasts=record.contrasts,
            skip_bad=skip_bad,
            jobs=jobs,
        )
        predicted = Predicted(
            record.method,
            record.classes,
            read.cohort.entries,
            record.fitted.predict(read.scan_set().with_features(steps, jobs=jobs)).probabilities,
            unfamiliar=record.familiarity(read.stacked(APPEARANCE, jobs=jobs))[:, 0] > 1,
        )
        return Prediction(record, predicted, read.cohort.findings)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model file, and check that it still gives the results that it was saved with."""
    return Model(read_model(Path(path)))
