"""Register a volume to the MNI template: the interface, and the record of its result.

The algorithm is in `template_search` and `template_fit`, which load only when a volume needs them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from braincad.preprocessing.head import Contrast
from braincad.runtime.cache import Arrays

REGISTRATION_VERSION = 7  # Raise it whenever a volume would get another affine or bias field.
SLAB_MM = 5  # The thickness of a registered volume's standard slices.


class RegistrationStatus(IntEnum):
    """How a registration ended."""

    ALIGNED = 1
    IN_PLACE = 2  # The header already put the volume on the template.
    TOO_SMALL = 3
    NO_MATCH = 4
    TURNED = 5

    @property
    def problem(self) -> str | None:
        """Why the registration failed, as a phrase for users, or None if it succeeded."""
        return {
            RegistrationStatus.TOO_SMALL: "too small or too thin to be a head",
            RegistrationStatus.NO_MATCH: "its anatomy does not match the template",
            RegistrationStatus.TURNED: "the head does not lie the way that its header says",
        }.get(self)


@dataclass(frozen=True, eq=False)
class Registration:
    """Where the template lies in a volume. After a failure, that is only the last attempt.

    Attributes
    ----------
    status
        Whether it succeeded, and if not, why.
    affine
        From MNI millimetres to the (column, row, slice) of `Scan.slices`.
    match
        The correlation of the edges inside the brain with the template's.
    coverage
        The share of the brain that the volume holds.
    bias
        A gain field for each contrast, on the grid of `template.bias_affine`. If it is empty, the
        intensities are not corrected.
    """

    status: RegistrationStatus
    affine: np.ndarray
    match: float = 0.0
    coverage: float = 0.0
    bias: np.ndarray = field(default_factory=lambda: np.ones(0))

    @property
    def failed(self) -> bool:
        return self.status.problem is not None

    def arrays(self) -> Arrays:
        """Give the fields as arrays, for the cache."""
        return {part.name: np.atleast_1d(getattr(self, part.name)) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild a registration from what `arrays` gave."""
        status, match, coverage = (arrays[key].item() for key in ("status", "match", "coverage"))
        return cls(RegistrationStatus(status), arrays["affine"], match, coverage, arrays["bias"])


def register(contrasts: Sequence[Contrast], affine: np.ndarray, *, in_mm: bool) -> Registration:
    """Register the contrasts of one volume to the template, and estimate their bias fields.

    `affine` takes their (column, row, slice) to RAS coordinates, which are millimetres if `in_mm`.
    """
    from braincad.preprocessing import template_search

    with threadpool_limits(1):  # Otherwise the sums, and so the result, would depend on the cores.
        return template_search.find_template(contrasts, affine, in_mm=in_mm)
