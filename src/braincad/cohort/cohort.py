"""A cohort: scans, and what is known about each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from braincad.scans.source import MaskSource, ScanSource


@dataclass(frozen=True)
class Finding:
    """Something about the data that a reader of the score should know, in plain sentences."""

    severity: Literal["note", "warning", "serious"]
    text: str
    items: tuple[str, ...] = ()  # the files, rows or ids concerned


@dataclass(frozen=True, slots=True)
class Entry:
    """One scan of a cohort. What is not known is None."""

    image: str  # as the table has it, else relative to the folder given
    source: ScanSource
    label: str | None = None
    patient: str | None = None
    estimated: bool = False  # whether `patient` was estimated from the pixels
    fold: str | None = None
    split: Literal["train", "test"] | None = None  # the half that the data's publisher put it in
    mask: MaskSource | None = None
    box: tuple[int, ...] | None = None  # x0, y0, x1, y1, and in a volume z0, z1
    covariates: Mapping[str, float | str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Cohort:
    """Scans in the order of their table, or of their names.

    Every entry has the same covariates, and each covariate is all numbers or all text.
    """

    name: str
    entries: tuple[Entry, ...]
    findings: tuple[Finding, ...] = ()
    simulated: bool = False
    series: str | None = None  # the pattern that picked DICOM series, which a model remembers

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def classes(self) -> list[str]:
        return sorted({entry.label for entry in self.entries if entry.label is not None})

    def with_entries(self, entries: Sequence[Entry], *findings: Finding) -> "Cohort":
        """The cohort with other entries, and the findings that explain the change."""
        return replace(self, entries=tuple(entries), findings=self.findings + findings)
