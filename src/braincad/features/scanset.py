"""Scans with their feature rows: what a method is fitted on, and what a model is applied to."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from braincad.features.extraction import Case, Step, run_strictly
from braincad.features.frame import Frame
from braincad.runtime.output import writing_to
from braincad.runtime.scratch import scratch_folder

BEST_SLICES = 3
_IN_MEMORY = 2**27  # bytes of a table of features


@dataclass(frozen=True, eq=False)
class FeatureRows:
    """Rows of features, with the scan that each belongs to. A volume has a row for each slice."""

    values: np.ndarray  # (rows, features)
    scans: np.ndarray  # (rows,), ascending, with each of 0 .. scans - 1 present

    def take(self, indices: np.ndarray) -> "FeatureRows":
        """The rows of the scans `indices`, which are numbered anew in that order."""
        counts = np.bincount(self.scans)
        taken = counts[indices]
        shifts = (np.cumsum(counts) - counts)[indices] - (np.cumsum(taken) - taken)
        rows = np.arange(taken.sum()) + np.repeat(shifts, taken)
        return FeatureRows(_read(self.values, rows), np.repeat(np.arange(len(taken)), taken))

    def pool(self, scores: np.ndarray) -> np.ndarray:
        """From each row's score for each class to each scan's: the mean of its best few.

        A mean of all the slices would dilute a lesion that shows in two of them.
        """
        counts = np.bincount(self.scans)
        if len(counts) == len(scores):
            return np.asarray(scores, float)
        padded = np.full((len(counts), counts.max(), scores.shape[1]), -np.inf)
        padded[np.arange(counts.max()) < counts[:, np.newaxis]] = scores
        best = np.sort(padded, axis=1)[:, -BEST_SLICES:]
        return best.mean(axis=1, where=best != -np.inf)


@dataclass(frozen=True, eq=False)
class ScanSet:
    """Some of a cohort's scans. Subsets share its feature tables, which workers memory-map."""

    cases: Sequence[Case]  # of the whole cohort, as are `shapes`, `margins` and `tables`
    shapes: np.ndarray
    margins: np.ndarray
    indices: np.ndarray
    tables: Mapping[Step, FeatureRows] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def own_cases(self) -> list[Case]:
        return [self.cases[index] for index in self.indices]

    @property
    def contrasts(self) -> int:
        return int(self.shapes[self.indices[0], 1])

    @property
    def frame(self) -> Frame | None:
        return Frame.shared_by(self.shapes[self.indices], self.margins[self.indices])

    def take(self, indices: np.ndarray) -> "ScanSet":
        return replace(self, indices=self.indices[indices])

    def batches(self, size: int) -> Iterator["ScanSet"]:
        """A few scans at a time, so that only their features need be in memory."""
        return map(self.take, np.array_split(np.arange(len(self)), -(-len(self) // size)))

    def with_features(self, steps: Sequence[Step], *, jobs: int | None) -> "ScanSet":
        """Extract features ahead of the folds, which then share them."""
        missing = [step for step in dict.fromkeys(steps) if step not in self.tables]
        tables = {step: _extract(step, self.cases, jobs, "Extracting features") for step in missing}
        return replace(self, tables={**self.tables, **tables})

    def table_shape(self, step: Step) -> tuple[int, int]:
        """That of `features(step).values`. If it is not extracted yet, the first scan tells it."""
        if table := self.tables.get(step):
            return int(np.bincount(table.scans)[self.indices].sum()), table.values.shape[1]
        rows, width = self.take(np.arange(1)).features(step).values.shape
        return rows * len(self), width

    def features(self, *steps: Step) -> FeatureRows:
        """The rows of each step, side by side."""
        parts = [
            self.tables[step].take(self.indices)
            if step in self.tables
            else _extract(step, self.own_cases, 1, None)
            for step in steps
        ]
        if len(parts) == 1:
            return parts[0]
        return FeatureRows(np.hstack([part.values for part in parts]), parts[0].scans)


def _extract(step: Step, cases: Sequence[Case], jobs: int | None, title: str | None) -> FeatureRows:
    parts = run_strictly(step, cases, jobs=jobs, title=title)
    first = next(parts)
    # A step may choose a narrower type than float32, to spare memory.
    precision = np.dtype(np.float32) if first.itemsize > 4 else first.dtype
    counts: list[int] = []

    def blocks() -> Iterator[np.ndarray]:
        for part in chain([first], parts):
            counts.append(len(part))
            yield np.ascontiguousarray(part, precision)

    if first.nbytes * len(cases) < _IN_MEMORY:
        values = np.concatenate(list(blocks()))
    else:
        values = _mapped(blocks(), precision).reshape(-1, first.shape[1])
    return FeatureRows(values, np.repeat(np.arange(len(counts)), counts))


def _read(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A file is mapped anew, or each page that was ever read would stay in the process."""
    if isinstance(values, np.memmap) and values.filename:
        values = np.memmap(values.filename, values.dtype, "r", values.offset, values.shape)
    return np.asarray(values[rows])


def _mapped(blocks: Iterable[np.ndarray], precision: np.dtype) -> np.ndarray:
    """The blocks in a temporary file, whose pages all processes share. It goes with the array."""
    with ExitStack() as stack:
        path = stack.enter_context(scratch_folder(Path(tempfile.gettempdir()))) / "features"
        with writing_to(path), path.open("wb") as file:
            file.writelines(block.tobytes() for block in blocks)
        values = np.memmap(path, precision, "r")
        weakref.finalize(values, stack.pop_all().close)
    return values
