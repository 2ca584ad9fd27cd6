"""The report of a model's predictions."""

from collections.abc import Sequence

import numpy as np

from braincad.cohort.cohort import Finding
from braincad.methods.model_file import ModelRecord
from braincad.report.page import render
from braincad.report.pictures import thumbnail
from braincad.report.verdict import about_model
from braincad.results.predictions import Predicted

_PICTURES = 60
_PATIENTS = 200


def prediction_report(model: ModelRecord, predicted: Predicted, findings: Sequence[Finding]) -> str:
    rows = predicted.scan_rows()
    unfamiliar = np.array([row["unfamiliar"] for row in rows])
    # What most needs a human eye comes first: unfamiliar scans, then the least certain.
    order = np.lexsort((predicted.probabilities.max(axis=1), ~unfamiliar))[:_PICTURES]
    frame = model.fitted.frame
    patients = predicted.patient_rows()
    return render(
        "prediction.html",
        model=model,
        about=about_model(model),
        findings=findings,
        rows=rows,
        unfamiliar=int(unfamiliar.sum()),
        cards=[(rows[i], thumbnail(predicted.entries[i].source, frame)) for i in order],
        patients=patients[:_PATIENTS] if len(patients) < len(rows) else [],
        patient_count=len(patients),
    )
