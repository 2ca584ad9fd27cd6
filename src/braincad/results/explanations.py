"""Maps of what drove predictions, with the slices that they lie on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from braincad.cohort.cohort import Entry
from braincad.features.view import View

SIZE = 160


@dataclass(frozen=True, eq=False)
class Explanation:
    pixels: np.ndarray  # (slices, SIZE, SIZE): standard slices of the first contrast
    evidence: np.ndarray  # the same shape: positive for the class, and negative against it
    affine: np.ndarray | None = None  # to the template's space, for an aligned volume

    @classmethod
    def of(cls, view: View, evidence: np.ndarray) -> "Explanation":
        planes = map(Image.fromarray, evidence.astype(np.float32))
        resized = [plane.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for plane in planes]
        return cls(view.slices(SIZE)[:, 0], np.array(resized), view.standard_affine(SIZE))

    @classmethod
    def mean(cls, parts: Sequence["Explanation"]) -> "Explanation":
        """Of the aligned volumes if there are any, and else of each scan's peak slice."""
        parts = [p for p in parts if p.affine is not None] or [p.peak_slice() for p in parts]
        pixels = np.mean([part.pixels for part in parts], axis=0)
        return cls(pixels, np.mean([part.evidence for part in parts], axis=0), parts[0].affine)

    def peak_slice(self) -> "Explanation":
        peaks = self.evidence.max(axis=(1, 2))
        at = int(peaks.argmax()) if peaks.any() else len(peaks) // 2
        return Explanation(self.pixels[at : at + 1].copy(), self.evidence[at : at + 1].copy())


@dataclass(frozen=True, eq=False)
class Mistake:
    entry: Entry
    called: str
    confidence: float
    why: Explanation | None  # None if the model of its fold was not kept


@dataclass(frozen=True, eq=False)
class Explanations:
    mistakes: list[Mistake]  # the most confident, one for each patient
    classes: dict[str, Explanation]
