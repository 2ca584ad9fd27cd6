"""The report of a model's predictions."""

from collections.abc import Mapping, Sequence

from braincad.cohort.cohort import Finding
from braincad.methods.model_file import ModelRecord
from braincad.report.alignments import alignment_section
from braincad.report.outlines import outline_section
from braincad.report.page import render
from braincad.report.verdict import about_model
from braincad.results.alignments import Volume
from braincad.results.outlines import Outline
from braincad.results.predictions import Predicted

_PATIENTS = 200


def prediction_report(
    model: ModelRecord,
    predicted: Predicted,
    pictures: Mapping[int, bytes],
    outlines: Sequence[Outline],
    findings: Sequence[Finding],
    volumes: Sequence[Volume],
    *,
    jobs: int | None,
) -> str:
    rows, patients = predicted.scan_rows(), predicted.patient_rows()
    return render(
        "prediction.html",
        model=model,
        about=about_model(model),
        findings=findings,
        rows=rows,
        alignments=alignment_section(volumes, jobs=jobs),
        unfamiliar=sum(row["unfamiliar"] for row in rows),
        cards=[(rows[index], picture) for index, picture in pictures.items()],
        patients=patients[:_PATIENTS] if len(patients) < len(rows) else [],
        patient_count=len(patients),
        outlines=outline_section(outlines, model.method),
    )
