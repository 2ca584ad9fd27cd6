"""What a model remembers of its training. None of it is a path or a patient's id."""

from dataclasses import dataclass
from typing import Any

from braincad.validation.intervals import Estimate


@dataclass(frozen=True)
class Provenance:
    scans: int
    patients: int
    patients_estimated: bool
    simulated: bool
    pictures: bool  # whether any of its scans were pictures
    volumes: bool
    given_location: bool  # whether boxes around the lesions were an input
    outlines: bool  # whether it learned from masks
    shortcuts: tuple[str, ...]  # what gave a class away without the brain
    priors: tuple[float, ...]
    seed: int
    chosen: dict[str, Any]
    # Cross-validated balanced accuracies, if they were asked for.
    per_scan: Estimate | None
    per_patient: Estimate | None
