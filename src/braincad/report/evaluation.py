"""The report of an evaluation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braincad.cohort.cohort import Entry
from braincad.features.frame import Frame
from braincad.methods.stage import spell
from braincad.methods.suites import SUITES
from braincad.report import comparison_plots, plots
from braincad.report.alignments import alignment_section
from braincad.report.heatmaps import heatmap
from braincad.report.methods_text import methods_paragraph
from braincad.report.outlines import outline_section
from braincad.report.page import render
from braincad.report.pictures import middle_slice, spread, thumbnail
from braincad.report.tables import MEASURES
from braincad.report.verdict import verdict
from braincad.report.wording import in_points, sentence, slug
from braincad.results.alignments import Volume
from braincad.results.evaluation import GIVEN_LOCATION, NOT_VALID, EvaluationRecord, MethodResult
from braincad.results.explanations import Explanations
from braincad.results.outlines import Outline

_IN_FULL = 3  # of more methods than this, only the best gets a section of its own


def shown_in_full(record: EvaluationRecord) -> list[MethodResult]:
    return record.methods if len(record.methods) <= _IN_FULL else [record.best]


@dataclass(frozen=True, eq=False)
class EvaluationReport:
    record: EvaluationRecord
    entries: Sequence[Entry]
    frame: Frame | None
    volumes: Sequence[Volume]
    explanations: Mapping[str, Explanations]  # of the methods shown in full
    outliner: str  # the method that drew `outlines`, if there are any
    outlines: Sequence[Outline]
    jobs: int | None

    @property
    def shown(self) -> list[MethodResult]:
        return shown_in_full(self.record)

    @cached_property
    def figures(self) -> dict[str, str]:
        """Each plot as SVG, by the name of its file."""
        return dict(self._figures())

    def html(self) -> str:
        record = self.record
        return render(
            "evaluation.html",
            record=record,
            verdict=verdict(record),
            suite=SUITES.get(record.suite or ""),
            results={result.method: result for result in record.methods},
            shown=self.shown,
            figures=self.figures,
            figure_name=self._figure_name,
            explanations=self.explanations,
            heatmap=heatmap,
            alignments=alignment_section(self.volumes, jobs=self.jobs),
            thumbnail=lambda entry: thumbnail(entry.source, self.frame),
            outliner=self.outliner,
            outlines=outline_section(self.outlines, self.outliner),
            choices=_choices,
            share_kept=_share_kept,
            in_points=in_points,
            measures=MEASURES,
            paragraph=methods_paragraph(record, self.shown, framed=self.frame is not None),
        )

    def _figure_name(self, result: MethodResult, plot: str) -> str:
        if len(self.record.methods) == 1:
            return plot
        number = [each.method for each in self.record.methods].index(result.method) + 1
        return f"{number}-{slug(result.method)}-{plot}"

    def _figures(self) -> Iterator[tuple[str, str]]:
        record = self.record
        if len(record.methods) > 1:
            caveat = self._caveat(record.best)
            yield "comparison", comparison_plots.comparison_plot(caveat, record.methods)
            if record.suite and SUITES[record.suite].varies:
                results = {result.method: result for result in record.methods}
                yield "suite", comparison_plots.grid_plot(caveat, SUITES[record.suite], results)
        for result in record.methods:
            for plot, svg in self._plots(result, self._caveat(result)):
                yield self._figure_name(result, plot), svg

    def _plots(self, result: MethodResult, caveat: str) -> Iterator[tuple[str, str]]:
        if result in self.shown:
            yield "confusion", plots.confusion_plot(caveat, result, self.record.classes)
            yield "roc", plots.roc_plot(caveat, result, self.record.design.positive)
            yield "calibration", plots.calibration_plot(caveat, result)
        first = result.folds[0]
        if "kept" in first.details and len(first.trials) > 1:
            yield "search", plots.search_plot(caveat, first)
        if "selected" in first.details:
            layout = first.details["layout"]
            chosen = np.concatenate([fold.details["selected"] for fold in result.folds])
            counts = np.bincount(chosen.astype(int), minlength=np.prod(layout)).reshape(layout)
            shares = counts.max(axis=0) / len(result.folds)
            yield "selection", plots.selection_plot(caveat, self._mean_brain, shares)

    def _caveat(self, result: MethodResult) -> str:
        cohort = self.record.cohort
        parts = [caveat for caveat in result.caveats if caveat in (NOT_VALID, GIVEN_LOCATION)]
        parts += ["patients estimated"] * self.record.patients_estimated
        return sentence("; ".join(parts + ["simulated scans"] * cohort.simulated))

    @cached_property
    def _mean_brain(self) -> np.ndarray:
        sources = [self.entries[index].source for index in spread(len(self.entries), 60)]
        return np.mean([middle_slice(source, self.frame, 192) for source in sources], axis=0)


def _choices(result: MethodResult) -> str:
    """The settings that the folds chose, with how many folds chose each."""
    chosen: dict[str, Counter[str]] = {}
    for fold in result.folds:
        for name, value in fold.chosen.items():
            chosen.setdefault(name, Counter())[spell(value)] += 1
    return "; ".join(
        f"{key} " + ", ".join(f"{value} ({count})" for value, count in counts.most_common())
        for key, counts in chosen.items()
    )


def _share_kept(result: MethodResult) -> float:
    return float(np.mean([fold.details["kept"] / fold.details["rows"] for fold in result.folds]))
