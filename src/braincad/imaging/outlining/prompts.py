"""What a user says about where a lesion lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.errors import InputError, ScanError, listing
from braincad.io.formats import shape_text
from braincad.io.grids import as_stored, from_stored
from braincad.io.scan import Scan

_FORMS = {"box": ("x0,y0,x1,y1", "x0,y0,x1,y1,z0,z1"), "point": ("x,y", "x,y,z")}


@dataclass(frozen=True)
class Prompt:
    """A box around a lesion, or a point in it. Make one with `Prompt.box` or `Prompt.point`.

    In a picture x is the column and y the row, from 0, and a box excludes its upper ends. In a
    volume x, y and z count voxels along the file's own axes.
    """

    kind: str
    numbers: tuple[int, ...]

    @classmethod
    def box(cls, numbers: Sequence[float] | str) -> "Prompt":
        """x0, y0, x1, y1, and in a volume z0, z1."""
        prompt = cls("box", _whole_numbers(numbers, "box"))
        if any(side.start >= side.stop for side in prompt.sides):
            raise InputError(
                f"The {prompt} is empty. Each upper end must exceed its lower end, in the order "
                f"{_FORMS['box'][len(prompt.sides) - 2]}."
            )
        return prompt

    @classmethod
    def point(cls, numbers: Sequence[float] | str) -> "Prompt":
        """x, y, and in a volume z."""
        return cls("point", _whole_numbers(numbers, "point"))

    def __str__(self) -> str:
        return f"{self.kind} {listing(self.numbers, separator=',')}"

    @property
    def sides(self) -> tuple[slice, ...]:
        """What it spans along x, y and perhaps z."""
        if self.kind == "point":
            return tuple(slice(number, number + 1) for number in self.numbers)
        x0, y0, x1, y1, *depth = self.numbers
        return (slice(x0, x1), slice(y0, y1), *([slice(*depth)] if depth else []))

    def paint(self, scan: Scan) -> np.ndarray:
        """The voxels of `scan` that it covers. Raises ScanError unless it lies inside the scan."""
        sides = self.sides
        if len(sides) == 2 and not scan.is_picture:
            raise ScanError(
                f"The {self} has no z, but the scan is a volume of {shape_text(scan.shape)}. "
                f"Give {_FORMS[self.kind][1]}."
            )
        shape = as_stored(scan).shape if len(sides) == 3 else scan.shape
        for axis, side, length in zip("xyz", sides, shape, strict=False):
            if side.start < 0 or side.stop > length:
                raise ScanError(
                    f"The {self} lies outside the scan of {shape_text(shape[: len(sides)])}. "
                    f"Keep {axis} from 0 to {length - (self.kind == 'point')}, in the order "
                    f"{_FORMS[self.kind][len(sides) - 2]}."
                )
        covered = np.zeros(shape, bool)
        covered[sides] = True
        return from_stored(covered[np.newaxis], scan)[0] if len(sides) == 3 else covered


def _whole_numbers(given: Sequence[float] | str, kind: str) -> tuple[int, ...]:
    flat, solid = _FORMS[kind]
    try:
        numbers = [float(item) for item in (given.split(",") if isinstance(given, str) else given)]
    except (TypeError, ValueError):
        numbers = []
    counts = (flat.count(",") + 1, solid.count(",") + 1)
    if len(numbers) not in counts or not all(number.is_integer() for number in numbers):
        raise InputError(
            f"The {kind} {given!r} is not understood. Give whole numbers of pixels: {flat}, or "
            f"in a volume {solid}."
        )
    return tuple(map(int, numbers))
