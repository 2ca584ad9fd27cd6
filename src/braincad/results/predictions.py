"""Probabilities for scans, and the rows of predictions.csv and patients.csv."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from braincad.cohort.cohort import Entry

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Predicted:
    """One method's probabilities in one repeat, in the order of the user's table."""

    method: str
    classes: Sequence[str]
    entries: Sequence[Entry]
    probabilities: np.ndarray  # (scans, classes)
    repeat: int | None = None
    folds: Sequence[str] | None = None
    unfamiliar: np.ndarray | None = None
    notes: Row = field(default_factory=dict)  # more columns, the same for every row

    def most_doubtful(self) -> np.ndarray:
        """The scans by their need of a human eye: unfamiliar ones, then the least certain."""
        familiar = np.ones(len(self.entries)) if self.unfamiliar is None else ~self.unfamiliar
        return np.lexsort((self.probabilities.max(axis=1), familiar))

    def scan_rows(self) -> list[Row]:
        return [
            self._row({"image": entry.image}, [index], self.probabilities[index])
            for index, entry in enumerate(self.entries)
        ]

    def patient_rows(self) -> list[Row]:
        """A row for each patient and label. A scan without a patient stands for itself."""
        members: dict[tuple[str, str | None], list[int]] = {}
        for index, entry in enumerate(self.entries):
            members.setdefault((entry.patient or entry.image, entry.label), []).append(index)
        return [
            self._row(
                {"image": None if self.entries[scans[0]].patient else patient},
                scans,
                self.probabilities[scans].mean(axis=0),
            )
            | {"scans": len(scans)}
            for (patient, _), scans in members.items()
        ]

    def _row(self, name: Row, scans: list[int], probabilities: np.ndarray) -> Row:
        entry = self.entries[scans[0]]
        folds = sorted({self.folds[scan] for scan in scans}) if self.folds is not None else []
        row = {"method": self.method, "repeat": self.repeat, **name}
        row.setdefault("patient", entry.patient)
        row |= {
            "fold": " ".join(folds) or None,
            "label": entry.label,
            "predicted": self.classes[int(probabilities.argmax())],
            **{f"p_{c}": p for c, p in zip(self.classes, probabilities.tolist(), strict=True)},
            "unfamiliar": None if self.unfamiliar is None else bool(self.unfamiliar[scans].any()),
            "patient_source": entry.patient and ("estimated" if entry.estimated else "given"),
        }
        return row | self.notes


def known_columns(rows: list[Row]) -> list[Row]:
    """Without the columns that are empty throughout."""
    kept = [column for column in rows[0] if any(row[column] is not None for row in rows)]
    return [{column: row[column] for column in kept} for row in rows]
