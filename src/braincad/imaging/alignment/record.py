"""What aligning a volume gave."""

from dataclasses import dataclass, field, fields
from enum import IntEnum

import numpy as np

from braincad.runtime.cache import Arrays

VERSION = 7  # raise it whenever a volume would get another alignment or bias field
SLAB_MM = 5  # the thickness of an aligned volume's slices


class Outcome(IntEnum):
    ALIGNED = 1
    IN_PLACE = 2  # its header already put it on the template
    TOO_SMALL = 3
    NO_MATCH = 4
    TURNED = 5

    @property
    def problem(self) -> str | None:
        return {
            Outcome.TOO_SMALL: "too small or too thin to be a head",
            Outcome.NO_MATCH: "its anatomy does not match the template",
            Outcome.TURNED: "the head does not lie the way that its header says",
        }.get(self)


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where the template lies in a volume. After a failure, that is only the last attempt."""

    outcome: Outcome
    affine: np.ndarray  # from MNI millimetres to (column, row, slice) of `scan.slices()`
    match: float = 0.0  # correlation of the edges inside the brain with the template's
    coverage: float = 0.0  # the share of the brain that the volume holds
    bias: np.ndarray = field(default_factory=lambda: np.ones(0))  # a gain field for each contrast

    @property
    def failed(self) -> bool:
        return self.outcome.problem is not None

    def arrays(self) -> Arrays:
        return {part.name: np.atleast_1d(getattr(self, part.name)) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Alignment":
        outcome, match, coverage = (arrays[key].item() for key in ("outcome", "match", "coverage"))
        return cls(Outcome(outcome), arrays["affine"], match, coverage, arrays["bias"])
