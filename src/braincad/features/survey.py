"""What is noted of every scan, whatever the method."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Self

import numpy as np

from braincad.features import appearance, fingerprint, likeness
from braincad.features.extraction import Step
from braincad.features.frame import margins_around
from braincad.features.view import View
from braincad.runtime.cache import Arrays


@dataclass(frozen=True, eq=False)
class Notes:
    """One row for each scan, of what `step` gives."""

    step: ClassVar[Step]

    shapes: np.ndarray  # slices, contrasts, rows, columns
    margins: np.ndarray  # around the head, as shares of the scan: top, left, right
    alignments: np.ndarray  # of a volume: its outcome, match and coverage; of a picture, zeros

    @classmethod
    def of(cls, scans: Sequence[Arrays]) -> Self:
        return cls(*(np.stack([scan[field.name] for scan in scans]) for field in fields(cls)))

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))


def _notes(view: View) -> Arrays:
    shape, found = view.scan.slices()[0].shape, view.alignment
    _, rows, columns = view.head_box
    return {
        "shapes": np.array(shape),
        "margins": margins_around(rows, columns, shape[2:]),
        "alignments": np.array(
            [found.outcome, found.match, found.coverage] if found else [0.0] * 3
        ),
    }


def _glance(view: View) -> Arrays:
    return _notes(view) | {"appearances": _appearance(view)}


def _survey(view: View) -> Arrays:
    pixels = np.ascontiguousarray(view.scan.slices()[0])
    return _notes(view) | {
        "digests": np.frombuffer(hashlib.sha256(pixels.data).digest(), np.uint8),
        "backgrounds": _background(view),
        "fingerprints": fingerprint.fingerprint(view.scan),
    }


@dataclass(frozen=True, eq=False)
class Glance(Notes):
    """Of scans that a model is applied to."""

    step = Step(f"glance {appearance.VERSION}", 1, _glance)

    appearances: np.ndarray


@dataclass(frozen=True, eq=False)
class Survey(Notes):
    """Of a cohort that is learned from."""

    step = Step(f"survey {fingerprint.VERSION}", 2, _survey)

    digests: np.ndarray  # of the pixels; they order scans in a way that names cannot change
    backgrounds: np.ndarray  # outside the head: mean, spread, and the share that is flat
    fingerprints: np.ndarray


def _background(view: View) -> np.ndarray:
    stack, head = view.first_contrast
    _, rows, columns = view.head_box
    pixels = stack[len(stack) // 2]
    sides = pixels[: rows.start], pixels[rows.stop :]
    ends = pixels[rows, : columns.start], pixels[rows, columns.stop :]
    air = np.concatenate([part[::2, ::2] for part in sides + ends], axis=None)
    if not air.size:
        return np.array([0.0, 0.0, 1.0])
    air = (air - head.background) / (head.median - head.background or 1)
    return np.array([air.mean(), air.std(), np.mean(air <= 0)], dtype=float)


def _likeness(view: View) -> np.ndarray:
    return likeness.likeness(view.scan)


def _appearance(view: View) -> np.ndarray:
    return appearance.appearance(view.scan)


APPEARANCE = Step("appearance", appearance.VERSION, _appearance)  # to flag unfamiliar scans
LIKENESS = Step("likeness", likeness.VERSION, _likeness)  # needed only where ids are missing
