"""What a user gives to segment a lesion without a model: a box or a point, and a method's name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from braincad.errors import InputError, ScanError, listing
from braincad.io.formats import shape_text
from braincad.io.labels import MAX_LABEL
from braincad.io.scan import BOX_FORMS, Box, Grid, Scan, whole_numbers

METHODS = {
    "auto": "edges and grey levels along rays in a slice, and histograms in a volume",
    "lgdf": "the local Gaussian distribution fitting contour, after anisotropic diffusion",
    "otsu": "Otsu's threshold",
    "fcm": "fuzzy c-means with three clusters",
}

_POINT_FORMS = ("x,y", "x,y,z")  # How users write a point, in 2D and in 3D.


def check_method(name: str) -> None:
    """Raise InputError unless `name` is one of `METHODS`."""
    if name not in METHODS:
        raise InputError(f"There is no outlining method {name!r}. Choose from {listing(METHODS)}.")


@dataclass(frozen=True)
class Prompt:
    """A box around a lesion, or a point in it. Make one with `Prompt.box` or `Prompt.point`.

    In a 2D image x is the column and y is the row, from 0. In a volume x, y and z count voxels
    along the file's own axes.

    Attributes
    ----------
    kind
        ``"box"`` or ``"point"``.
    numbers
        The coordinates, in the order in which they were given.
    """

    kind: Literal["box", "point"]
    numbers: tuple[int, ...]

    @classmethod
    def box(cls, numbers: Box | Sequence[float] | str) -> Self:
        """Make a prompt from a box around the lesion.

        Parameters
        ----------
        numbers
            x0, y0, x1, y1, and in a volume z0, z1, as a sequence or as text with commas. The upper
            ends are excluded.

        Returns
        -------
        Prompt

        Raises
        ------
        InputError
            If there are not four or six whole numbers, or if the box is empty.
        """
        return cls("box", Box.of(numbers).numbers)

    @classmethod
    def point(cls, numbers: Sequence[float] | str) -> Self:
        """Make a prompt from a point in the lesion.

        Parameters
        ----------
        numbers
            x, y, and in a volume z, as a sequence or as text with commas.

        Returns
        -------
        Prompt

        Raises
        ------
        InputError
            If there are not two or three whole numbers.
        """
        return cls("point", whole_numbers(numbers, "point", _POINT_FORMS))

    @classmethod
    def several(cls, kind: Literal["box", "point"], given: Any) -> tuple[Self, ...]:
        """Make prompts from one box or point, or from a sequence with one for each lesion."""
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
        is_one = not items or not all(map(_is_whole_prompt, items))
        each = [given] if items is None else [items] if is_one else items
        if len(each) >= MAX_LABEL:
            raise InputError(f"A mask holds up to {MAX_LABEL - 1} lesions. Give fewer prompts.")
        return tuple(map(cls.box if kind == "box" else cls.point, each))

    def __str__(self) -> str:
        return f"{self.kind} {','.join(map(str, self.numbers))}"

    @property
    def sides(self) -> tuple[slice, ...]:
        """Its extent along x, y and, if it has depth, z."""
        if self.kind == "point":
            return tuple(slice(number, number + 1) for number in self.numbers)
        return Box(*self.numbers).slices

    def paint(self, scan: Scan | Grid) -> np.ndarray:
        """Mask the voxels of `scan` that it covers, or raise ScanError if it does not fit."""
        sides, grid = self.sides, scan.grid if isinstance(scan, Scan) else scan
        has_depth = len(sides) == 3
        forms = BOX_FORMS if self.kind == "box" else _POINT_FORMS
        if not has_depth and not scan.is_picture:
            raise ScanError(
                f"The {self} has no z, but the scan is a volume of {shape_text(scan.shape)}. "
                f"Give {forms[1]}."
            )
        shape = grid.as_stored().shape if has_depth else scan.shape
        for axis, side, length in zip("xyz", sides, shape, strict=False):
            if side.start < 0 or side.stop > length:
                limit = length if self.kind == "box" else length - 1
                raise ScanError(
                    f"The {self} lies outside the scan of {shape_text(shape[: len(sides)])}. "
                    f"Keep {axis} from 0 to {limit}, in the order {forms[len(sides) - 2]}."
                )
        covered = np.zeros(shape, bool)
        covered[sides] = True
        return grid.from_stored(covered) if has_depth else covered


def _is_whole_prompt(item: object) -> bool:
    """Tell a box or a point from one of its numbers."""
    return "," in item if isinstance(item, str) else isinstance(item, Iterable)
