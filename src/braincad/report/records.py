"""What reports are made from: plain records of figures, and pictures that are already drawn.

As JSON, an `EvaluationRecord` is metrics.json, so the names of its fields are part of the contract.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from braincad.errors import Finding
from braincad.preprocessing.registration import RegistrationStatus
from braincad.report.wording import slug
from braincad.segmentation.location import Lesion
from braincad.segmentation.metrics import MeasuredMask
from braincad.stats.classification import Scores
from braincad.stats.detection import Detection
from braincad.stats.diagnostics import Diagnostics
from braincad.stats.intervals import Estimate
from braincad.stats.regression import RegressionScores
from braincad.stats.risk import RiskScores

AnyScores = Scores | RegressionScores
Place = Literal["one source", "held-out sites", "an external set"]  # Where a score was measured.
Inputs = Literal["scans", "clinical", "scans and clinical"]  # What a method sees.

NOT_VALID = "split by image: not valid for new patients"
GIVEN_LOCATION = "given the lesion's location"
# Orange and sky blue stay apart for colour-blind readers.
MASK_COLOURS = {"prompt": (255, 255, 255), "reference": (86, 180, 233), "outline": (255, 159, 0)}
# Over a reference whose labels are shaded in those colours and others.
COLOURS_OVER_LABELS = {"prompt": (150, 150, 150), "outline": (255, 255, 255)}

_MAX_DETAILED_METHODS = 3  # Of more than this, only the best gets a section of its own.
_RIVAL_SHARE = 0.75  # A baseline with this share of a method's lead over chance rivals it.
# Anatomy alone moves the measures of acquisition a little: an AUC of 0.65 or an R² of 0.15.
_MIN_ACQUISITION_LEAD = 0.15


@dataclass(frozen=True)
class ClassSummary:
    """One class of a cohort, as the first table of a paper describes it."""

    scans: int
    patients: int
    covariates: dict[str, str]  # Over patients: mean, deviation and range, or the commonest values.
    formats: dict[str, int]
    sizes: dict[str, int]


@dataclass(frozen=True)
class CohortSummary:
    """A cohort in numbers."""

    name: str
    simulated: bool
    scans: int
    volumes: int
    patients: int  # Given ids count as given, even where `fold_groups` joins some.
    fold_groups: int
    patients_estimated: bool
    unreliable_ids: bool  # Whether the given ids name scans rather than people.
    masks: int
    classes: dict[str, ClassSummary]

    @property
    def people(self) -> str:
        """What to call the units that `patients` counts."""
        if self.unreliable_ids:
            return "ids"
        return "estimated patients" if self.patients_estimated else "patients"

    @property
    def unit(self) -> str:
        """What to call one of its scans."""
        return "slice" if not self.volumes else "volume" if self.volumes == self.scans else "scan"


BaselineKind = Literal["covariate", "file", "background", "acquisition", "registration", "boxes"]


@dataclass(frozen=True)
class Baseline:
    """What a possible shortcut scores alone, on the same folds as the methods."""

    name: str
    kind: BaselineKind
    per_scan: AnyScores
    per_patient: AnyScores
    difference: str = ""  # How the classes differ in it, as a sentence, if it is informative.
    measures_disease: bool = False  # Whether its name says so. It is then no shortcut.

    @property
    def subject(self) -> str:
        """What a sentence calls it."""
        return f"the column '{self.name}'" if self.kind == "covariate" else self.name

    @property
    def informative(self) -> bool:
        """Whether it ranks the scans better than chance, by enough to be reported."""
        least = _MIN_ACQUISITION_LEAD if self.kind == "acquisition" else 0
        return self.per_scan.ranks_above_chance and self.per_scan.lead >= least

    @property
    def revealed_classes(self) -> dict[str, float]:
        """The AUC of each class that it picks out well, which is the mark of a strong shortcut."""
        if isinstance(self.per_scan, RegressionScores):
            return {}
        aucs = {name: scores.auc for name, scores in self.per_scan.classes.items()}
        return {
            name: auc.value
            for name, auc in aucs.items()
            if auc and auc.value >= 0.85 and auc.low > 0.6 and not self.measures_disease
        }

    def casts_doubt(self, method_scores: AnyScores) -> bool:
        """Tell whether it picks out a class, or ranks the scans nearly as well as a method.

        Only rankings are compared, so that no threshold or prevalence moves the answer. Boxes cast
        none, since they are an input of the method and its score says so.
        """
        if self.kind == "boxes" or self.measures_disease:
            return False
        rivals = self.informative and self.per_scan.lead >= _RIVAL_SHARE * method_scores.lead
        return rivals or bool(self.revealed_classes)


@dataclass(frozen=True)
class CheckRecord:
    """What `check` found."""

    cohort: CohortSummary
    findings: tuple[Finding, ...]
    baselines: tuple[Baseline, ...]


@dataclass(frozen=True, kw_only=True)
class Design:
    """How an evaluation was set up."""

    task: Literal["classification", "regression"] = "classification"
    label: str | None  # The column of labels, if they came from one.
    label_origin: str | None
    where: list[str]  # The inclusion rule.
    merge: list[str]
    # Cross-validation, given folds, leave-one-out, hold-out, held-out sites, external test or
    # saved model.
    scheme: str
    measured_on: Place
    split_by: str
    folds: int
    repeats: int
    holdout: float | None
    held_out_by: str | None
    permutations: int
    regressed_out: list[str]
    harmonised: str | None
    clinical: list[str]
    positive: str | None = None
    prevalence: dict[str, float] | None = None
    operating_point: str | None = None  # Such as "a sensitivity of 90%".
    seed: int

    @property
    def target(self) -> str:
        """What to call the label."""
        return self.label or "label"


@dataclass(frozen=True)
class Performance:
    """One method's scores under one way of splitting the cohort."""

    # "patient" or "image". Beside a headline by estimated patients, the other of their two
    # groupings: "estimated" for the finer one, and "merged" for the coarser.
    split_by: str
    valid_for_new_patients: bool
    per_scan: AnyScores
    per_patient: AnyScores


@dataclass(frozen=True)
class Subgroup:
    """One method's scores among the patients with one value, or range, of a covariate."""

    covariate: str
    name: str
    patients: int
    per_scan: AnyScores
    per_patient: AnyScores


@dataclass(frozen=True)
class MethodResult(Performance):
    """All the figures of one method."""

    method: str
    inputs: Inputs
    stages: list[str]  # Its steps, in words.
    given_location: bool  # Whether boxes around the lesions were an input.
    merit: float  # What picks the best method. No prevalence or threshold moves it.
    optimistic: bool  # Whether it was picked as the best of several, on these same folds.
    # If it can answer "no lesion found". Other scores are then of the class, given a lesion.
    detection: Detection | None
    without_rare_classes: AnyScores | None
    other_splits: list[Performance]
    subgroups: list[Subgroup]
    sites: list[Subgroup]  # Those that were held out in turn, if any.
    within_sites: Estimate | None  # The correlation of outputs and targets within those.
    risks: dict[str, RiskScores]  # Per patient, for the positive class or else for each.
    thresholds: list[float]  # Those that the folds chose for an operating point.
    outline_scores: dict[str, float]  # Means over the scans whose reference mask holds a lesion.
    permutation_p: float | None
    training_seconds: float  # For one fold, tuning included.
    prediction_seconds: float  # For one scan, from its features.
    folds: list[Diagnostics]
    # True positive rates per scan and per patient, at false positive rates of 0, 0.01 ... 1.
    roc: dict[str, list[float]] = field(default_factory=dict)
    patient_roc: dict[str, list[float]] = field(default_factory=dict)
    # Per scan, pairs of a mean confidence and the share that was right.
    calibration: list[list[float]] = field(default_factory=list)
    # In regression, each patient's target and prediction in the first repeat.
    scatter: list[list[float]] = field(default_factory=list)

    @property
    def caveats(self) -> list[str]:
        """The phrases that must go wherever its score goes."""
        applies = {
            NOT_VALID: not self.valid_for_new_patients,
            GIVEN_LOCATION: self.given_location,
            "best of several: optimistic": self.optimistic,
        }
        return [text for text in applies if applies[text]]


@dataclass(frozen=True)
class Difference:
    """The balanced accuracy or mean error of `method` minus that of `other`, on the same folds."""

    method: str
    other: str
    per_scan: Estimate
    per_patient: Estimate
    patient_auc: Estimate | None  # The same for the AUC per patient.


@dataclass(frozen=True)
class ExternalTest:
    """What was set aside when a saved model was scored, and what it had scored at home."""

    unknown_labels: dict[str, int]  # The scans of each label that the model lacks.
    trained_on: int  # The scans of patients whom it was trained on.
    own_score: Estimate | None  # Its cross-validated balanced accuracy or mean error per scan.
    copies: int = 0  # Of `trained_on`, the scans that are training scans, or copies of them.
    classes: tuple[str, ...] = ()  # The model's own.
    # Whether no scan had one of those, so that the scores are of a lesion against none.
    detection_only: bool = False

    @property
    def exclusions(self) -> str:
        """The scans that are `trained_on`, counted by the reason."""
        counts = {
            "training scan(s) or copies of them": self.copies,
            "other scan(s) of its training patients": self.trained_on - self.copies,
        }
        return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)


@dataclass(frozen=True)
class EvaluationRecord:
    """What `evaluate` found."""

    cohort: CohortSummary
    test_cohort: CohortSummary | None
    excluded_from_test: dict[str, int]  # The scans of each class that overlapped the training set.
    saved_model: ExternalTest | None
    flow: dict[str, int]  # What was left after each step, from the rows given to the patients.
    classes: list[str]
    rare_classes: list[str]
    findings: tuple[Finding, ...]
    design: Design
    preprocessing: str  # "crop" if 2D images were cropped to the head, and else "native".
    suite: str | None
    methods: list[MethodResult]
    differences: list[Difference]
    baselines: tuple[Baseline, ...]
    feature_seconds: float  # For reading and checking all scans, and extracting their features.
    versions: dict[str, str]

    @property
    def patients_estimated(self) -> bool:
        """Whether any patient of either cohort was estimated."""
        return any(each and each.patients_estimated for each in (self.cohort, self.test_cohort))

    @property
    def people(self) -> str:
        """What to call the groups of scans that were kept apart."""
        return "estimated patients" if self.patients_estimated else "patients"

    @property
    def best(self) -> MethodResult:
        """Of the methods that see the scans alone, the one with the best score per scan."""
        alone = [result for result in self.methods if result.inputs == "scans"]
        return max(alone, key=lambda result: result.merit)

    @property
    def detection_only(self) -> bool:
        """Whether the scores are of finding lesions, as no scan had one of a model's classes."""
        return bool(self.saved_model and self.saved_model.detection_only)

    @property
    def tested(self) -> CohortSummary:
        """The cohort on which the methods were scored."""
        return self.test_cohort or self.cohort

    def result(self, method: str) -> MethodResult:
        """Look up a method by its name."""
        return next(result for result in self.methods if result.method == method)

    def difference(self, method: str, other: str) -> Difference:
        """Look up the difference between two methods."""
        return next(d for d in self.differences if (d.method, d.other) == (method, other))

    @property
    def detailed(self) -> list[MethodResult]:
        """The methods that get a section of their own."""
        if self.design.clinical:
            return [self.best, self.result(f"{self.best.method}+clinical")]
        return self.methods if len(self.methods) <= _MAX_DETAILED_METHODS else [self.best]

    def figure_name(self, result: MethodResult, plot: str) -> str:
        """Name the file of one of a method's plots, without its suffix."""
        if len(self.methods) == 1:
            return plot
        number = [each.method for each in self.methods].index(result.method) + 1
        return f"{number}-{slug(result.method)}-{plot}"


@dataclass(frozen=True)
class Suite:
    """A paper's comparison, as a table of methods."""

    summary: str
    # The method at each row and column. A plain list has a single column.
    cells: Mapping[tuple[str, str], str]
    varies: str = ""  # What changes from column to column.
    folds: int = 5  # The number of outer folds that the paper used.

    @property
    def rows(self) -> list[str]:
        """The titles of the rows."""
        return list(dict.fromkeys(row for row, _ in self.cells))

    @property
    def columns(self) -> list[str]:
        """The titles of the columns."""
        return list(dict.fromkeys(column for _, column in self.cells))


class RegistrationSummary(NamedTuple):
    """How the registration of one volume went."""

    image: str
    status: RegistrationStatus
    match: float
    coverage: float


class Card(NamedTuple):
    """A JPEG of a scan, with the row of a table from which its caption is written."""

    row: Mapping[str, Any]
    jpeg: bytes


class Explanations(NamedTuple):
    """One method's mean evidence map for each class, and its most confident mistakes."""

    class_maps: dict[str, bytes]
    mistakes: list[Card]
    structures: dict[str, tuple[list[str], list[str]]]  # By class: those for it, and against.


class RegistrationGallery(NamedTuple):
    """Every volume's registration, and a JPEG of each of the worst."""

    volumes: list[RegistrationSummary]
    worst: list[tuple[RegistrationSummary, bytes]]


class MaskView(NamedTuple):
    """A JPEG of one slice of a mask."""

    picture: bytes
    lesions: tuple[Lesion, ...]  # Those whose largest slice it is.
    level: str  # Such as "z = 12", along the axes of a volume's file. A 2D image has none.


class MaskGallery(NamedTuple):
    """Views of the masks that most need checking, and of an even sample of the others."""

    worst: list[tuple[MeasuredMask, list[MaskView]]]
    typical: list[tuple[MeasuredMask, list[MaskView]]]


@dataclass(frozen=True, eq=False)
class Pictures:
    """All that a report shows of the scans themselves. A report leaves out what is missing."""

    cards: list[Card] = field(default_factory=list)
    explanations: Mapping[str, Explanations] = field(default_factory=dict)  # By method.
    mean_image: np.ndarray | None = None  # Selected features are drawn on it.
    registrations: RegistrationGallery | None = None
    masks: MaskGallery | None = None
