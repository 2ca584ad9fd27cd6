"""How each volume's alignment went."""

from dataclasses import dataclass

from braincad.cohort.cohort import Entry
from braincad.imaging.alignment.record import Outcome


@dataclass(frozen=True)
class Volume:
    entry: Entry
    outcome: Outcome
    match: float
    coverage: float
