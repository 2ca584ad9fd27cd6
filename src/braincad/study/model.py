"""A trained model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.loading import load_scans
from braincad.errors import InputError, listing
from braincad.features.extraction import Case, view_of
from braincad.features.survey import Glance
from braincad.methods.method import Output
from braincad.methods.model_file import ModelRecord, read_model, write_model
from braincad.report.verdict import about_model
from braincad.results.outlines import Outline
from braincad.results.predictions import Predicted
from braincad.runtime.workers import map_tasks
from braincad.io.scan import Mask
from braincad.study.measuring import measure_drawn, unpack_mask
from braincad.study.prediction import Prediction
from braincad.study.reading import Surveyed, read_scans
from braincad.validation.intervals import Estimate

Scans = Cohort | str | Path | Sequence[str | Path]

# Slices for one task: with their features at hand, and for a method that has all its work ahead.
_BATCH, _BATCH_UNEXTRACTED = 256, 64


@dataclass(frozen=True, eq=False)
class Examination:
    """All that a model says of one scan. One trained on masks alone gives no class."""

    probabilities: dict[str, float]
    predicted: str
    unfamiliar: bool
    map: np.ndarray  # on the scan's own grid; positive speaks for the predicted class
    outline: Mask | None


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
    def score(self) -> Estimate | None:
        """The cross-validated balanced accuracy per scan, if `train` was asked for it."""
        return self.record.training.per_scan

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(self.record, Path(path))

    def predict(
        self, scans: Scans, *, maps: bool = False, skip_bad: bool = False, jobs: int | None = None
    ) -> Prediction:
        """Class probabilities for files, folders, a table or a cohort.

        When the result is saved, each volume gets a map of what drove its prediction, and with
        `maps` each picture too.
        """
        if not self.classes:
            raise InputError(
                "This model was trained on masks alone. Use it with `segment --model`."
            )
        read, output = self._apply(scans, skip_bad, jobs)
        entries, record = read.cohort.entries, self.record
        unfamiliar = self._unfamiliar(read)
        return Prediction(
            record,
            Predicted(
                record.method, self.classes, entries, output.probabilities, unfamiliar=unfamiliar
            ),
            measure_drawn(entries, output.outlines or [], jobs=jobs),
            read.cohort.findings,
            read.volumes,
            mapped=np.flatnonzero((read.survey.shapes[:, 0] > 1) | maps),
            jobs=jobs,
        )

    def outline(
        self, scans: Scans, *, skip_bad: bool = False, jobs: int | None = None
    ) -> tuple[tuple[Outline, ...], tuple[Finding, ...]]:
        """The outlines and findings that `segment(scans, model=...)` reports."""
        if not self.record.training.outlines:
            raise InputError(
                f"A {self.record.method} model draws no outlines. Train one with --method "
                "lesion-guided, or leave out --model."
            )
        read, output = self._apply(scans, skip_bad, jobs)
        entries, findings = read.cohort.entries, read.cohort.findings
        if strange := tuple(entries[i].image for i in np.flatnonzero(self._unfamiliar(read))):
            text = f"{len(strange)} scan(s) are unlike the training scans: do not trust these."
            findings += (Finding("warning", text, strange),)
        return measure_drawn(entries, output.outlines or [], jobs=jobs), findings

    def examine(self, case: Case) -> Examination:
        """One scan's probabilities, as `predict` gives them, with its map and outline."""
        entry = Entry(case.source.files[0].name, case.source, box=case.box)
        read, output = self._apply(Cohort("scan", (entry,)), False, 1)
        label = int(output.probabilities[0].argmax())
        view = view_of(case, self.record.fitted.frame)
        return Examination(
            dict(zip(self.classes, output.probabilities[0].tolist(), strict=False)),
            self.classes[label] if self.classes else "",
            bool(self._unfamiliar(read)[0]),
            view.on_scan_grid(self.record.fitted.explain(view, label)),
            unpack_mask(output.outlines[0], view.scan) if output.outlines else None,
        )

    def _apply(
        self, scans: Scans, skip_bad: bool, jobs: int | None
    ) -> tuple[Surveyed[Glance], Output]:
        record, steps = self.record, self.record.fitted.steps
        if not isinstance(scans, Cohort):
            paths = [scans] if isinstance(scans, str | Path) else scans
            scans = load_scans(paths, series=record.series)
        unboxed = [entry.image for entry in scans.entries if entry.box is None]
        if record.training.given_location and unboxed:
            raise InputError(
                f"This model was trained with boxes around the lesions, and {listing(unboxed)} "
                "have none. Give a table with the columns x0, y0, x1 and y1."
            )
        read = read_scans(
            scans, Glance, ahead=steps, contrasts=record.contrasts, skip_bad=skip_bad, jobs=jobs
        )
        parts = read.scan_sets(_BATCH if steps else _BATCH_UNEXTRACTED)
        scored = list(map_tasks(record.fitted.predict, parts, jobs=jobs, title="Scoring"))
        probabilities = np.concatenate([each.probabilities for each in scored])
        if len(unscored := np.flatnonzero(np.isnan(probabilities).any(axis=1))):
            raise InputError(
                f"The model gives no number for {read.cohort.entries[unscored[0]].image}, so it "
                "is damaged. Copy it again from its source, or train it anew."
            )
        outlines = [outline for each in scored for outline in each.outlines or ()]
        return read, Output(probabilities, outlines)

    def _unfamiliar(self, read: Surveyed[Glance]) -> np.ndarray:
        seen = self.record.training
        of_its_kind = np.where(read.survey.shapes[:, 0] > 1, seen.volumes, seen.pictures)
        novelty = self.record.familiarity(read.survey.appearances)[:, 0]
        return (novelty > 1) | ~of_its_kind


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model file, and check that it still gives the results that it was saved with."""
    return Model(read_model(Path(path)))
