"""What an evaluation found. As JSON, this is metrics.json."""

from dataclasses import dataclass

from braincad.cohort.cohort import Finding
from braincad.methods.method import Account
from braincad.results.cohort import CohortSummary
from braincad.results.scores import Baseline, Scores
from braincad.validation.intervals import Estimate

NOT_VALID = "split by image: not valid for new patients"
GIVEN_LOCATION = "given the lesion's location"


@dataclass(frozen=True)
class Design:
    scheme: str  # cross-validation, given folds, leave-one-out, hold-out or external test
    split_by: str
    folds: int
    repeats: int
    holdout: float | None
    permutations: int
    regressed_out: list[str]
    positive: str | None
    prevalence: dict[str, float] | None
    seed: int


@dataclass(frozen=True)
class Performance:
    """One method's scores, on one way of splitting the cohort."""

    split_by: str  # patient, image, or merged (estimated patients, merged further)
    valid_for_new_patients: bool
    per_scan: Scores
    per_patient: Scores


@dataclass(frozen=True)
class Subgroup:
    covariate: str
    name: str
    patients: int
    per_scan: Scores


@dataclass(frozen=True)
class MethodResult(Performance):
    method: str
    stages: list[str]  # in words
    given_location: bool  # whether boxes around the lesions were an input
    optimistic: bool  # whether it was picked as the best of several, on these same folds
    without_rare_classes: Scores | None
    other_splits: list[Performance]
    subgroups: list[Subgroup]
    outline_scores: dict[str, float]  # means over the scans whose reference mask holds a lesion
    permutation_p: float | None
    training_seconds: float  # for one fold, tuning included
    prediction_seconds: float  # for one scan, from its features
    roc: dict[str, list[float]]  # true positive rates at false positive rates 0, 0.01 .. 1
    calibration: list[list[float]]  # [confidence, share right]
    folds: list[Account]

    @property
    def caveats(self) -> list[str]:
        flags = {
            NOT_VALID: not self.valid_for_new_patients,
            GIVEN_LOCATION: self.given_location,
            "best of several: optimistic": self.optimistic,
        }
        return [text for text, raised in flags.items() if raised]


@dataclass(frozen=True)
class Difference:
    """In balanced accuracy: `method` minus `other`, on the same folds."""

    method: str
    other: str
    per_scan: Estimate
    per_patient: Estimate


@dataclass(frozen=True)
class EvaluationRecord:
    cohort: CohortSummary
    test_cohort: CohortSummary | None
    excluded_from_test: dict[str, int]  # scans of each class that overlapped the training set
    classes: list[str]
    rare_classes: list[str]
    findings: tuple[Finding, ...]
    design: Design
    suite: str | None
    methods: list[MethodResult]
    differences: list[Difference]
    baselines: tuple[Baseline, ...]
    feature_seconds: float  # reading and checking all scans, and extracting their features
    versions: dict[str, str]

    @property
    def patients_estimated(self) -> bool:
        return any(each and each.patients_estimated for each in (self.cohort, self.test_cohort))

    @property
    def people(self) -> str:
        """What to call the groups of scans that were kept apart."""
        return "estimated patients" if self.patients_estimated else "patients"

    @property
    def best(self) -> MethodResult:
        return max(self.methods, key=lambda result: result.per_scan.balanced_accuracy.value)
