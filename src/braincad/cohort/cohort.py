"""The cohort: a table with a row for each scan, and a schema that says what its columns mean."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from braincad.errors import Finding
from braincad.io.scan import Box
from braincad.io.source import MaskSource, ScanSource

CovariateKind = Literal["continuous", "categorical"]

_DTYPES = {"continuous": float, "categorical": object}


class Entry(NamedTuple):
    """One row of a cohort. Its fields are the columns that every cohort has.

    Attributes
    ----------
    image
        The scan's name as the user's table has it, or else its path within the folder given.
    source
        Where the scan lies. ``source.read()`` gives its voxels.
    label, patient, fold
        The cells of the user's table, or None where they are blank.
    estimated
        Whether `patient` was estimated from the pixels rather than given.
    split
        The half of the data set in which its publisher put the scan, if any.
    mask
        Where the reference mask lies, if there is one.
    box
        The box around the lesion, if there is one.
    """

    image: str
    source: ScanSource
    label: str | None = None
    patient: str | None = None
    estimated: bool = False
    fold: str | None = None
    split: Literal["train", "test"] | None = None
    mask: MaskSource | None = None
    box: Box | None = None


@dataclass(frozen=True)
class Schema:
    """What was declared or inferred about the user's table.

    Attributes
    ----------
    label, patient
        The headings from which labels and patient ids were read. Each is None if the values came
        from elsewhere, such as the names of folders, or if there are none.
    covariates
        The kind of each covariate, by name.
    series
        The pattern that selected DICOM series, contrasts or files. A model remembers it.
    layout
        How the input is laid out, such as "table", "class folders", "BIDS" or "YOLO".
    label_origin, patient_origin
        Where labels and patient ids came from, in words such as "the column CDR" or "the names of
        folders". Each is None if no scan has one.
    contrasts
        The names of the contrasts, such as ``("t1", "flair")``, if they are known and the same
        for all scans that name them.
    declared
        The covariates whose kind the user declared. That of the others was inferred.
    numeric_label
        Whether the labels are amounts, to be predicted by regression, rather than classes.
    """

    label: str | None = None
    patient: str | None = None
    covariates: Mapping[str, CovariateKind] = field(default_factory=dict)
    series: str | None = None
    layout: str | None = None
    label_origin: str | None = None
    patient_origin: str | None = None
    contrasts: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()
    numeric_label: bool = False


@dataclass(frozen=True)
class Origin:
    """How a cohort was loaded, so that a report can say so and a rerun can do it again."""

    loader: str = ""  # "load_cohort" or "load_scans".
    paths: tuple[str, ...] = ()  # As they were given. There are none if any input was in memory.
    options: Mapping[str, Any] = field(default_factory=dict)  # The loader's keywords.
    directory: Path = Path()  # The working directory at the time.
    tables: tuple[Path, ...] = ()  # The table files that were read.
    rows: Mapping[str, int] = field(default_factory=dict)  # The rows left after each step.
    digest: str = ""  # That of the cohort, when it was loaded.

    def option(self, name: str) -> Any:
        """Give a reading option that applied, or None."""
        return self.options.get(name) or self.options.get("defaults", {}).get(name)


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Scans, and what is known about each. `load_cohort` and `load_scans` make one.

    A cohort never changes: its methods return a new one.

    Attributes
    ----------
    name
        What reports call the cohort.
    table
        A row for each scan, with the fields of `Entry` as columns. Quality control adds further
        columns. The index is the scan's position in the user's table, whatever the rows' order.
    covariates
        The user's other columns, with the same index. A continuous one holds floats with NaN for
        blanks, and a categorical one holds text with None for blanks.
    schema
        What the user's columns were taken to mean.
    findings
        What a reader of any result on this cohort should know about the data.
    simulated
        Whether braincad simulated the scans.
    origin
        How it was loaded.
    """

    name: str
    table: pd.DataFrame
    covariates: pd.DataFrame
    schema: Schema = Schema()
    findings: tuple[Finding, ...] = ()
    simulated: bool = False
    origin: Origin = Origin()

    def __post_init__(self) -> None:
        if missing := set(Entry._fields) - set(self.table.columns):
            raise ValueError(f"the table lacks the columns {sorted(missing)}")
        if list(self.covariates.columns) != list(self.schema.covariates):
            raise ValueError("the covariates are not those that the schema declares")

    @classmethod
    def from_entries(
        cls,
        name: str,
        entries: Sequence[Entry],
        *,
        covariates: Mapping[str, Sequence[Any] | np.ndarray] | None = None,
        schema: Schema | None = None,
        findings: Sequence[Finding] = (),
    ) -> Self:
        """Make a cohort from its rows, and the values of each covariate that `schema` declares."""
        schema = schema or Schema()
        table = pd.DataFrame(list(entries), columns=Entry._fields, dtype=object)
        columns = {
            name: pd.Series(values, dtype=_DTYPES[schema.covariates[name]])
            for name, values in (covariates or {}).items()
        }
        return cls(
            name,
            table.astype({"estimated": bool}),
            pd.DataFrame(columns, index=table.index),
            schema,
            tuple(findings),
        )

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        classes = f", with the labels {', '.join(self.classes)}" if self.classes else ""
        return f"Cohort {self.name}: {len(self):,} scans{classes}"

    def __getitem__(self, column: str | list[str]) -> np.ndarray:
        """Return one column of the table as an array, or several as a matrix."""
        return self.table[column].to_numpy()

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        """The rows, for work that goes scan by scan."""
        return tuple(map(Entry._make, self[list(Entry._fields)]))

    @cached_property
    def classes(self) -> list[str]:
        """The distinct labels, sorted. There are none once they are declared to be amounts."""
        return [] if self.schema.numeric_label else sorted(self.table["label"].dropna().unique())

    @property
    def labelled(self) -> bool:
        """Whether any scan has a label."""
        return bool(self.has("label").any())

    def digest(self) -> str:
        """Hash what is known of each scan, apart from its files."""
        known = self[["image", "label", "patient", "fold", "split", "box"]].tolist()
        return hashlib.sha256(repr((known, self.covariates.to_dict("list"))).encode()).hexdigest()

    @property
    def has_unreliable_ids(self) -> bool:
        """Whether quality control found that the given ids name scans rather than people."""
        return "unreliable_id" in self.table and bool(self["unreliable_id"].any())

    @property
    def patients_estimated(self) -> bool:
        """Whether the pixels had to tell who is who, because ids are missing or unreliable."""
        return bool(self["estimated"].any()) or self.has_unreliable_ids

    @property
    def public_names(self) -> dict[str, str]:
        """What reports call each patient, by id: see `is_private_id`."""
        given = self.take(self.has("patient")).entries
        names = {str(entry.patient): str(entry.patient) for entry in given}
        for entry in sorted(given, key=lambda entry: entry.image, reverse=True):
            if not entry.estimated and is_private_id(entry.patient, entry.image, entry.source):
                names[str(entry.patient)] = entry.image
        return names

    @property
    def boxed_sources(self) -> list[tuple[ScanSource, Box | None]]:
        """Each scan with its box, which is all that a model may know of it."""
        return list(zip(self["source"], self["box"], strict=True))

    def has(self, column: str) -> np.ndarray:
        """Tell for each scan whether its cell in `column` is filled."""
        return self.table[column].notna().to_numpy()

    def codes(self, column: str) -> np.ndarray:
        """Number the values of `column` from 0, in order of appearance. Blank is a value too."""
        return pd.factorize(self.table[column], use_na_sentinel=False)[0]

    def names(self, selected: np.ndarray) -> tuple[str, ...]:
        """List the `selected` scans by name, sorted, for a message."""
        return tuple(sorted(self["image"][selected]))

    def take(self, selected: np.ndarray) -> Self:
        """Keep the scans `selected` by a Boolean mask, or by positions and in their order."""
        return replace(
            self, table=self.table.iloc[selected], covariates=self.covariates.iloc[selected]
        )

    def in_table_order(self) -> Self:
        """Put the scans back in the order of the user's table."""
        return self.take(np.argsort(self.table.index))

    def with_columns(self, **columns: Any) -> Self:
        """Add or replace columns, each given as one value or as a value for each scan."""
        table = self.table.copy()
        for name, values in columns.items():
            # pandas would store text with NaN for blanks, and an entry's blanks are None.
            is_object = name in Entry._fields and name != "estimated"
            if values is None:
                values = [None] * len(table)
            table[name] = pd.Series(values, index=table.index, dtype=object if is_object else None)
        return replace(self, table=table)

    def with_categorical(self, name: str) -> Self:
        """Declare that a covariate holds categories, even if they are written as numbers."""
        if self.schema.covariates[name] == "categorical":
            return self
        codes = [None if np.isnan(value) else f"{value:.15g}" for value in self.covariates[name]]
        column = pd.Series(codes, index=self.covariates.index, dtype=object)
        schema = replace(
            self.schema,
            covariates={**self.schema.covariates, name: "categorical"},
            declared=tuple(dict.fromkeys([*self.schema.declared, name])),
        )
        return replace(self, covariates=self.covariates.assign(**{name: column}), schema=schema)

    def without_measurements(self) -> Self:
        """Drop the columns that quality control added, except for ``fold_group``."""
        return replace(self, table=self.table.filter([*Entry._fields, "fold_group"]))

    def with_findings(self, *findings: Finding) -> Self:
        """Add findings, such as those that explain why scans were left out."""
        return replace(self, findings=self.findings + findings)


def is_private_id(patient: str | None, image: str, source: ScanSource) -> bool:
    """Tell whether an id may be a hospital's, so that reports name the patient by a scan instead.

    That holds for any id of a DICOM scan that its name does not show: even one from a table may be
    the PatientID, as it is in scans.csv.
    """
    return patient is not None and source.format == "DICOM" and patient not in image
