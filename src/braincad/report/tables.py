"""The rows of comparison.csv."""

from dataclasses import asdict

from braincad.results.evaluation import EvaluationRecord, MethodResult
from braincad.results.predictions import Row

MEASURES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision (macro)",
    "recall": "Recall (macro)",
    "f": "F (macro)",
    "auc": "AUC",
}


def comparison_rows(record: EvaluationRecord) -> list[Row]:
    return [_row(result, record) for result in record.methods]


def _row(result: MethodResult, record: EvaluationRecord) -> Row:
    row: Row = {"method": result.method, "split_by": result.split_by}
    for prefix, scores in (("", result.per_scan), ("patient_", result.per_patient)):
        for name in MEASURES:
            estimate = getattr(scores, name)
            for part, value in asdict(estimate).items() if estimate else ():
                row[f"{prefix}{name}_{part}".removesuffix("_value")] = value
    for other in result.other_splits:
        row[f"balanced_accuracy_by_{other.split_by}"] = other.per_scan.balanced_accuracy.value
        row[f"accuracy_by_{other.split_by}"] = other.per_scan.accuracy.value
    if result.permutation_p is not None:
        row["permutation_p"] = result.permutation_p
    estimated = ["patients estimated"] * record.patients_estimated
    return row | {
        "training_seconds": result.training_seconds,
        "prediction_seconds": result.prediction_seconds,
        "note": "; ".join(result.caveats + estimated),
    }
