"""Outlines of lesions, and the rows of outlines.csv."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, median

import numpy as np

from braincad.cohort.cohort import Entry
from braincad.imaging.outlining.prompts import Prompt
from braincad.results.file_names import file_stems
from braincad.results.predictions import Row, known_columns
from braincad.io.scan import Mask
from braincad.validation.overlap import Overlap

POOR_DICE = 0.5


@dataclass(frozen=True, eq=False)
class PackedMask:
    """A mask in a few kilobytes, so that thousands of volumes' masks fit in memory."""

    bits: bytes
    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def of(cls, mask: Mask) -> "PackedMask":
        return cls(
            zlib.compress(np.packbits(mask.voxels).tobytes()), mask.voxels.shape, mask.affine
        )

    def unpack(self) -> Mask:
        packed = np.frombuffer(zlib.decompress(self.bits), np.uint8)
        voxels = np.unpackbits(packed, count=int(np.prod(self.shape)))
        return Mask(voxels.reshape(self.shape).view(bool), self.affine)


@dataclass(frozen=True, eq=False)
class Outline:
    """What was drawn on one scan."""

    entry: Entry
    prompt: Prompt | None
    mask: PackedMask
    file: tuple[str, bytes]  # the suffix and content of the mask's file
    voxels: int
    size: float
    unit: str  # mm2 or mm3 where the spacing is known, else pixels or voxels
    contrast: int  # in which the outline stands out most, counting from 0
    distinctness: float  # how far it does
    overlap: Overlap | None  # with the reference mask

    @property
    def dice(self) -> float | None:
        return self.overlap.dice if self.overlap else None

    @property
    def lesion_free(self) -> bool:
        """Whether its reference mask is empty."""
        return self.overlap is not None and self.overlap.dice is None

    @property
    def distance_unit(self) -> str:
        return self.unit.rstrip("23")

    @property
    def size_text(self) -> str:
        if not self.voxels:
            return "no lesion found"
        return f"{self.size:,.0f} {self.unit.replace('2', '²').replace('3', '³')}"

    @property
    def rank(self) -> tuple[int, float]:
        """Lowest for what most needs a human eye: a low Dice, or else a faint outline."""
        if self.lesion_free:
            return (0, 0.0) if self.voxels else (2, 0.0)
        return (1, self.distinctness) if self.dice is None else (0, self.dice)


@dataclass(frozen=True)
class Average:
    """Of one measure, over the scans for which it is defined."""

    measure: str
    scans: int
    mean: float
    median: float


def averages(outlines: Sequence[Outline]) -> list[Average]:
    """Over the scans whose reference holds a lesion. Distances are kept apart by their unit."""
    values: dict[str, list[float]] = {}
    for outline in outlines:
        if (overlap := outline.overlap) and not outline.lesion_free:
            measures = {
                "Dice": overlap.dice,
                f"95% Hausdorff distance ({outline.distance_unit})": overlap.hausdorff95,
                "Sensitivity": overlap.sensitivity,
                "Specificity": overlap.specificity,
                "Accuracy": overlap.accuracy,
            }
            for name, value in measures.items():
                values.setdefault(name, []).extend([] if value is None else [value])
    return [Average(name, len(v), fmean(v), median(v)) for name, v in values.items() if v]


def outline_rows(outlines: Sequence[Outline], method: str) -> list[Row]:
    rows = [
        {
            "image": outline.entry.image,
            "mask": name,
            "method": method,
            "prompt": str(outline.prompt or "none"),
            "found": outline.voxels > 0,
            "voxels": outline.voxels,
            "size": outline.size,
            "size_unit": outline.unit,
        }
        | (asdict(outline.overlap) if outline.overlap else {})
        for outline, name in zip(outlines, mask_names(outlines), strict=True)
    ]
    columns = dict.fromkeys(column for row in rows for column in row)
    return known_columns([columns | row for row in rows])


def mask_names(outlines: Sequence[Outline]) -> list[str]:
    stems = file_stems([outline.entry for outline in outlines])
    return [f"masks/{stem}{each.file[0]}" for stem, each in zip(stems, outlines, strict=True)]
