"""The report of a check."""

from braincad.cohort.cohort import Cohort
from braincad.features.frame import Frame
from braincad.report.alignments import alignment_section
from braincad.report.page import render
from braincad.report.pictures import spread, thumbnail
from braincad.results.cohort import CheckRecord

_PICTURES = 72  # in the whole contact sheet


def check_report(record: CheckRecord, cohort: Cohort, frame: Frame | None) -> str:
    classes = cohort.classes
    sheet = {}
    for label in classes:
        entries = [entry for entry in cohort.entries if entry.label == label]
        chosen = spread(len(entries), min(12, max(2, _PICTURES // len(classes))))
        sheet[label] = [(entries[i], thumbnail(entries[i].source, frame)) for i in chosen]
    return render(
        "check.html",
        record=record,
        sheet=sheet,
        framed=frame is not None,
        alignments=alignment_section(cohort.entries),
    )
