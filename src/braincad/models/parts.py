"""The parts of a trained model: all that a model file holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from braincad.models.method import FittedMethod
from braincad.models.tasks import Task
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc.out_of_distribution import OutOfDistributionDetector
from braincad.stats.detection import Detection
from braincad.stats.intervals import Estimate


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a model records about its training. None of it is a path or a readable id."""

    scans: int
    patients: int
    patients_estimated: bool
    simulated: bool
    pictures: bool  # Whether any of the scans were 2D images.
    volumes: bool  # Whether any were volumes.
    given_location: bool  # Whether boxes around the lesions were an input.
    segments: bool  # Whether it learned from masks to segment lesions.
    shortcuts: tuple[str, ...]  # What it may have learned in place of the disease.
    seed: int
    chosen: dict[str, Any]  # The settings that the fit chose.
    per_scan: Estimate | None  # The cross-validated headline scores, if they were asked for.
    per_patient: Estimate | None
    # Whether it was trained without boxes, and so must not be given any.
    ignores_boxes: bool = False
    doubts: tuple[str, ...] = ()  # What else the checks found that its users should know.
    verdict_level: str | None = None  # That of its cross-validation.
    scan_hashes: np.ndarray | None = None  # Of the training scans' pixels, to recognise them.
    patient_hashes: np.ndarray | None = None  # Of each training scan's id, or 0 if it had none.
    threshold: float | None = None  # For the positive class's probability, if one was chosen.
    fingerprints: np.ndarray | None = None  # By which it knows copies: see `qc.fingerprints`.
    detection: Detection | None = None  # How well it found lesions in its cross-validation.
    # For a model that is handed on, sentences on what it is for, and on its scores elsewhere.
    purpose: str = ""
    outside_scores: str = ""


@dataclass(frozen=True, eq=False)
class ModelParts:
    """Everything that is needed to apply a trained model, and to say what it is for."""

    method: str  # Its name, such as dwt+pca+svm.
    task: Task
    n_contrasts: int
    preprocessor: Preprocessor
    fitted: FittedMethod
    detector: OutOfDistributionDetector  # It flags scans that are unlike the training scans.
    series: str | None  # The pattern that selects DICOM series, if training had one.
    provenance: Provenance
    contrasts: tuple[str, ...] = ()  # Their names in order, if the training scans told them.
