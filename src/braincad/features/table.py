"""The feature table: rows of features, each of which belongs to a scan."""

import tempfile
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from braincad.errors import InputError
from braincad.io.source import ScanSource
from braincad.runtime.output import scratch_folder, writing_to

POOLED_SLICES = 3  # A volume's score is the mean of this many of its highest slice scores.
_MAX_BYTES_IN_MEMORY = 2**27  # A larger table goes into a temporary file.


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The features of some scans: one row for a 2D image, and one for each slice of a volume.

    This is all that a model knows of the scans that it is applied to, so no label or mask can
    reach a prediction. Subsets share one store, which workers memory-map, but a table gives access
    to its own rows only: a fold cannot read those of its test scans.
    """

    _store: np.ndarray
    _rows: np.ndarray
    scans: np.ndarray  # The scan of each row. They ascend from 0, and leave none out.
    sources: tuple[ScanSource, ...] = ()  # Only for a method that reads the voxels itself.
    # A value for each scan, of only those covariates that the user has let the method see.
    covariates: Mapping[str, np.ndarray] = field(default_factory=dict)
    # A row for each scan that describes its whole brain, or NaN, for a method that uses that too.
    anatomy: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray, scans: np.ndarray | None = None) -> Self:
        """Wrap an array shaped (rows, features). By default, each row is a scan of its own."""
        rows = np.arange(len(values))
        return cls(values, rows, rows if scans is None else scans)

    @classmethod
    def of_sources(cls, sources: tuple[ScanSource, ...]) -> Self:
        """Make a table with no columns, and a row for each of `sources`."""
        rows = np.arange(len(sources))
        return cls(np.empty((len(sources), 0), np.float32), rows, rows, sources)

    def __len__(self) -> int:
        """Count the scans, rather than the rows."""
        return int(self.scans[-1]) + 1 if len(self.scans) else 0

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        return len(self._rows), self._store.shape[1]

    @property
    def positions(self) -> np.ndarray:
        """For each row, its place among the rows of its scan, from 0."""
        return np.arange(len(self.scans)) - np.searchsorted(self.scans, self.scans)

    def values(self) -> np.ndarray:
        """Copy the rows into memory, as an array shaped (rows, features)."""
        store = self._store
        if isinstance(store, np.memmap) and store.filename:
            # Mapped anew, or every page that was ever read would stay in this process.
            store = np.memmap(store.filename, store.dtype, "r", store.offset, store.shape)
        return np.asarray(store[self._rows])

    def take(self, indices: np.ndarray) -> Self:
        """Keep the scans at `indices`, and number them anew in that order. No row is copied."""
        counts = np.bincount(self.scans)
        firsts, kept = (np.cumsum(counts) - counts)[indices], counts[indices]
        scans = np.repeat(np.arange(len(kept)), kept)
        rows = firsts[scans] + np.arange(len(scans)) - (np.cumsum(kept) - kept)[scans]
        sources = tuple(self.sources[index] for index in indices) if self.sources else ()
        covariates = {name: values[indices] for name, values in self.covariates.items()}
        anatomy = None if self.anatomy is None else self.anatomy[indices]
        return type(self)(self._store, self._rows[rows], scans, sources, covariates, anatomy)

    def batches(self, size: int) -> list[Self]:
        """Divide the table evenly into parts of at most `size` scans."""
        count = -(-len(self) // size)
        return [self.take(part) for part in np.array_split(np.arange(len(self)), count)]

    def pool(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores shaped (rows, outputs) into (scans, outputs), by the mean of the highest.

        A mean of all the slices would dilute a lesion that shows in two of them. A single column
        is a predicted number, to which every slice contributes, and so it gets the plain mean.
        """
        counts = np.bincount(self.scans)
        if len(counts) == len(scores):
            return np.asarray(scores, float)
        if scores.shape[1] == 1:
            return (np.bincount(self.scans, scores[:, 0]) / counts)[:, np.newaxis]
        padded = np.full((len(counts), counts.max(), scores.shape[1]), -np.inf)
        padded[self.scans, self.positions] = scores
        highest = np.sort(padded, axis=1)[:, -POOLED_SLICES:]
        return highest.mean(axis=1, where=highest != -np.inf)


class TableBuilder:
    """Gather a `FeatureTable` scan by scan, in a temporary file once it outgrows memory."""

    def __init__(self) -> None:
        self._pending: list[np.ndarray] = []
        self._pending_bytes = 0
        self._counts: list[int] = []
        self._file: Path | None = None
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)

    def add(self, rows: np.ndarray) -> None:
        """Append the rows of the next scan."""
        if self._pending and rows.shape[1] != self._pending[-1].shape[1]:
            raise InputError(
                f"One scan has {self._pending[-1].shape[1]} features and the next has "
                f"{rows.shape[1]}. An extractor must give the same number for every scan."
            )
        if self._pending_bytes > (_MAX_BYTES_IN_MEMORY if self._file is None else 2**22):
            self._flush()
        self._pending.append(rows)
        self._pending_bytes += rows.nbytes
        self._counts.append(len(rows))

    def finish(self) -> FeatureTable:
        """Return the table. Its file, if it has one, is removed when the last subset is dropped."""
        scans = np.repeat(np.arange(len(self._counts)), self._counts)
        if self._file is None:
            return FeatureTable.of(np.concatenate(self._pending), scans)
        last = self._pending[-1]
        self._flush()
        store = np.memmap(self._file, last.dtype, "r", shape=(len(scans), last.shape[1]))
        weakref.finalize(store, self._cleanup.pop_all().close)
        return FeatureTable.of(store, scans)

    def _flush(self) -> None:
        if self._file is None:
            folder = self._cleanup.enter_context(scratch_folder(Path(tempfile.gettempdir())))
            self._file = folder / "features"
        with writing_to(self._file), self._file.open("ab") as file:
            file.writelines(rows.tobytes() for rows in self._pending)
        self._pending, self._pending_bytes = [], 0
