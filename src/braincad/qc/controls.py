"""Compare the volumes of structures with those of the cohort's own controls."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import NumberReader, rows_where
from braincad.cohort.tables import Table, read_table
from braincad.errors import Finding, InputError
from braincad.report.wording import and_list
from braincad.segmentation.anatomy_structures import VOLUME_NAMES, log_volumes
from braincad.stats.normative import z_scores

MIN_CONTROLS = 10  # People. Fewer cannot tell the spread.
_CURVE_CONTROLS = 40  # With so many, an amount such as age also gets a quadratic term.
_USUAL_HEADINGS = {
    "age": re.compile(r"(?i)age([\W_]*(in|at)?[\W_]*(y|yrs?|years|scan|mri|visit)\W*)?"),
    "sex": re.compile(r"(?i)(pt)?(sex|gender)([\W_].*)?|m/f"),
}
_SEXES = {"male": "m", "man": "m", "female": "f", "woman": "f"}


@dataclass(frozen=True, eq=False)
class Controls:
    """Which of a cohort's scans are controls, and what the volumes are adjusted for."""

    cohort: Cohort
    is_control: np.ndarray
    covariates: pd.DataFrame  # Amounts are floats, and categories are text.
    findings: tuple[Finding, ...]

    @classmethod
    def select(
        cls, cohort: Cohort, conditions: Sequence[str] | str, adjust: Sequence[str] | str | None
    ) -> Self:
        """Find the scans that meet all `conditions`, and the columns to `adjust` for.

        By default those are the columns that are named like age and sex.
        """
        table, findings = _as_table(cohort), list[Finding]()
        conditions = [conditions] if isinstance(conditions, str) else conditions
        try:
            rows = rows_where(table, conditions, findings, blanks_differ=False)
        except InputError as error:
            raise InputError(str(error).replace("--where", "--controls")) from None
        findings = [
            replace(each, text=each.text.replace("--where", "--controls"))
            for each in findings
            if each.severity != "note"
        ]
        if adjust is None:
            headings = _usual_headings(table, findings)
        else:
            names = adjust.split(",") if isinstance(adjust, str) else adjust
            remedy = "Name some of them in --adjust."
            headings = [table.require(name, remedy) for name in names if name.strip()]
        columns = {each: _read_covariate(table, each, cohort) for each in headings}
        covariates = pd.DataFrame(columns, index=range(len(cohort)))
        controls = cls(cohort, np.isin(range(len(cohort)), rows), covariates, tuple(findings))
        if (count := controls._count(np.ones(len(cohort), bool))) < MIN_CONTROLS:
            having = f" with a known {and_list(headings)}" if headings else ""
            raise InputError(
                f"--controls selects {count} patient(s){having}, and z-scores need at least "
                f"{MIN_CONTROLS}. Widen the condition, or leave it out."
            )
        return controls

    def compare(self, volumes: pd.DataFrame) -> tuple[pd.DataFrame | None, list[Finding]]:
        """Make the table of z-scores from that of the volumes, or None if too few were measured."""
        logs = log_volumes(volumes[list(VOLUME_NAMES)].to_numpy(float))
        measured = np.isfinite(logs).all(axis=1)
        if (count := self._count(measured)) < MIN_CONTROLS:
            text = f"Only {count} control(s) could be measured, and z-scores need {MIN_CONTROLS}."
            return None, [*self.findings, Finding("serious", text)]
        design = self._design(curved=count >= _CURVE_CONTROLS)
        head_size, others = logs[:, :1], logs[:, 1:]  # The intracranial volume comes first.
        scores = np.hstack(
            [
                z_scores(head_size, design, self.is_control, self._patients),
                z_scores(others, np.hstack([design, head_size]), self.is_control, self._patients),
            ]
        )
        table = pd.DataFrame(scores.round(3), columns=VOLUME_NAMES)
        table.insert(0, "image", self.cohort["image"])
        table.insert(1, "control", self.is_control)
        text = (
            f"Z-scores compare each scan with {count} controls, adjusted for "
            f"{and_list([*self.covariates.columns, 'head size'])}; --adjust picks other columns."
        )
        doubts = self._doubts(measured, np.isfinite(scores).any(axis=1))
        return table, [*self.findings, *doubts, Finding("note", text)]

    @property
    def _patients(self) -> np.ndarray:
        """Number the patients. A scan without an id is a patient of its own."""
        own = len(self.cohort) + np.arange(len(self.cohort))
        return np.where(self.cohort.has("patient"), self.cohort.codes("patient"), own)

    def _usable(self, measured: np.ndarray) -> np.ndarray:
        return self.is_control & measured & self.covariates.notna().all(axis=1).to_numpy()

    def _count(self, measured: np.ndarray) -> int:
        return len(np.unique(self._patients[self._usable(measured)]))

    def _design(self, *, curved: bool) -> np.ndarray:
        """Turn the covariates into regressors, with NaN in the rows that lack one."""
        amounts = self.covariates.select_dtypes("number")
        terms = [amounts, (amounts - amounts.mean()) ** 2] if curved else [amounts]
        terms += [
            pd.get_dummies(self.covariates[each])
            for each in self.covariates.drop(columns=amounts.columns)
        ]
        design = np.hstack([each.to_numpy(float) for each in terms])
        return np.where(self.covariates.notna().all(axis=1).to_numpy()[:, None], design, np.nan)

    def _doubts(self, measured: np.ndarray, scored: np.ndarray) -> Iterator[Finding]:
        if unscored := self.cohort.names(measured & ~scored):
            text = (
                f"{len(unscored)} scan(s) have no z-scores, since a cell to adjust for is blank or "
                "holds a value that no other control has."
            )
            yield Finding("warning", text, unscored)
        for heading, values in self.covariates.select_dtypes("number").items():
            low, high = values[self._usable(measured)].agg(["min", "max"])
            if beyond := self.cohort.names(scored & ~values.between(low, high).to_numpy()):
                text = (
                    f"The {heading} of {len(beyond)} scan(s) lies outside the controls' range, "
                    f"{low:g} to {high:g}, so their z-scores are extrapolated."
                )
                yield Finding("warning", text, beyond)


def _as_table(cohort: Cohort) -> Table:
    """Write what is known of the scans as text again, under the user's own headings."""
    frame, schema = cohort.covariates.copy(), cohort.schema
    for column, heading in ("label", schema.label), ("patient", schema.patient), ("image", None):
        frame[heading or column] = cohort[column]
    return replace(read_table(frame.reset_index(drop=True), ["image"], remedy=""), name=cohort.name)


def _usual_headings(table: Table, findings: list[Finding]) -> list[str]:
    headings = []
    for name, pattern in _USUAL_HEADINGS.items():
        if heading := table.find(name) or next(filter(pattern.fullmatch, table.columns), None):
            headings.append(heading)
        else:
            text = (
                f"No column is named like {name}, so z-scores are not adjusted for it. Name the "
                "columns to adjust for with --adjust."
            )
            findings.append(Finding("warning", text))
    return headings


def _read_covariate(table: Table, heading: str, cohort: Cohort) -> pd.Series:
    """Read a column as the cohort does, except that an age must be a number."""
    is_age = _USUAL_HEADINGS["age"].fullmatch(heading) and heading not in cohort.schema.declared
    kind = "continuous" if is_age else cohort.schema.covariates.get(heading)
    kind, values = NumberReader(table).covariate(heading, [], kind)
    if kind == "continuous":
        return pd.Series(values, dtype=float)
    return pd.Series(values, dtype=object).str.casefold().replace(_SEXES)
