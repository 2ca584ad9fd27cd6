"""The report of a check."""

from collections.abc import Sequence
from functools import partial

from braincad.cohort.cohort import Cohort
from braincad.features.frame import Frame
from braincad.report.alignments import alignment_section
from braincad.report.page import render
from braincad.report.pictures import spread, thumbnail
from braincad.results.alignments import Volume
from braincad.results.cohort import CheckRecord
from braincad.runtime.workers import map_if_slow

_PICTURES = 72  # in the whole contact sheet


def check_report(
    record: CheckRecord,
    cohort: Cohort,
    frame: Frame | None,
    volumes: Sequence[Volume],
    *,
    jobs: int | None,
) -> str:
    classes = cohort.classes
    shown = []
    for label in classes:
        own = [entry for entry in cohort.entries if entry.label == label]
        shown += [own[at] for at in spread(len(own), min(12, max(2, _PICTURES // len(classes))))]
    draw, sources = partial(thumbnail, frame=frame), [entry.source for entry in shown]
    pictures = list(zip(shown, map_if_slow(draw, sources, jobs=jobs, title="Drawing"), strict=True))
    sheet = {label: [pair for pair in pictures if pair[0].label == label] for label in classes}
    return render(
        "check.html",
        record=record,
        sheet=sheet,
        framed=frame is not None,
        alignments=alignment_section(volumes, jobs=jobs),
    )
