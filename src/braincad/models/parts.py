"""The parts of a trained model: all that a model file holds."""

from dataclasses import dataclass
from typing import Any

from braincad.models.method import FittedMethod
from braincad.models.tasks import Task
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc.out_of_distribution import OutOfDistributionDetector
from braincad.stats.intervals import Estimate


@dataclass(frozen=True)
class Provenance:
    """What a model records about its training. None of it is a path or a patient's id.

    Attributes
    ----------
    scans, patients
        How many it was trained on.
    patients_estimated
        Whether the patients were estimated from the pixels, for want of ids.
    simulated
        Whether the scans were simulated.
    pictures, volumes
        Whether any of the scans were 2D images, and whether any were volumes.
    given_location
        Whether boxes around the lesions were an input.
    segments
        Whether it learned from masks to segment lesions.
    shortcuts
        The covariates and properties of the files that predicted the label without the brain.
    seed
        The seed of every random choice.
    chosen
        The settings that the fit chose.
    per_scan, per_patient
        The cross-validated headline scores, if they were asked for.
    ignores_boxes
        Whether the boxes of new scans are ignored, since training had none for it to follow.
    """

    scans: int
    patients: int
    patients_estimated: bool
    simulated: bool
    pictures: bool
    volumes: bool
    given_location: bool
    segments: bool
    shortcuts: tuple[str, ...]
    seed: int
    chosen: dict[str, Any]
    per_scan: Estimate | None
    per_patient: Estimate | None
    ignores_boxes: bool = False


@dataclass(frozen=True, eq=False)
class ModelParts:
    """Everything that is needed to apply a trained model, and to say what it is for.

    Attributes
    ----------
    method
        The name of the method, such as ``dwt+pca+svm``.
    task
        What it predicts.
    n_contrasts
        The number of contrasts that a scan must have.
    preprocessor
        What turns a scan into the standard slices that it was trained on.
    fitted
        The map from a preprocessed scan to the task's outputs.
    detector
        What flags scans that are unlike the training scans.
    series
        The pattern that selects DICOM series, if one was given for training.
    provenance
        What it records about its training.
    """

    method: str
    task: Task
    n_contrasts: int
    preprocessor: Preprocessor
    fitted: FittedMethod
    detector: OutOfDistributionDetector
    series: str | None
    provenance: Provenance
