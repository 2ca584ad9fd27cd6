"""How well something told the classes apart."""

from dataclasses import dataclass

from braincad.validation.intervals import Estimate


@dataclass(frozen=True)
class ClassScores:
    """One class against all the others."""

    recall: Estimate
    specificity: Estimate
    precision: Estimate
    f: Estimate
    auc: Estimate | None  # None if the test side held no other class


@dataclass(frozen=True)
class Scores:
    """Means over repeats. Precision, recall, F and AUC are macro averages."""

    count: int  # of scans or patients in one repeat
    balanced_accuracy: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    precision: Estimate
    recall: Estimate
    f: Estimate
    auc: Estimate | None
    chance: float  # the balanced accuracy of guessing
    majority: float  # the accuracy of always naming the commonest class
    classes: dict[str, ClassScores]
    confusion: list[list[float]]  # true class by predicted class

    @property
    def above_chance(self) -> bool:
        return self.balanced_accuracy.low > self.chance


@dataclass(frozen=True)
class Baseline:
    """What something other than the brain in the scan achieves alone, on the same folds."""

    name: str
    kind: str  # covariate, file, background or boxes
    per_scan: Scores
    per_patient: Scores

    @property
    def subject(self) -> str:
        return f"the column '{self.name}'" if self.kind == "covariate" else self.name

    @property
    def gives_away(self) -> dict[str, float]:
        """The AUC for each class that it picks out well: the mark of a strong shortcut."""
        aucs = {name: scores.auc for name, scores in self.per_scan.classes.items()}
        return {
            name: auc.value
            for name, auc in aucs.items()
            if auc and auc.value >= 0.85 and auc.low > 0.6
        }
