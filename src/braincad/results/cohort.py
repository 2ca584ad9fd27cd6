"""A cohort in numbers, and what its checks found."""

from dataclasses import dataclass

from braincad.cohort.cohort import Finding
from braincad.results.scores import Baseline


@dataclass(frozen=True)
class ClassSummary:
    scans: int
    patients: int
    covariates: dict[str, str]  # over patients: mean, deviation and range, or the commonest values
    formats: dict[str, int]
    sizes: dict[str, int]


@dataclass(frozen=True)
class CohortSummary:
    name: str
    simulated: bool
    scans: int
    patients: int
    patients_estimated: bool
    masks: int
    classes: dict[str, ClassSummary]

    @property
    def people(self) -> str:
        """What to call the groups of scans."""
        return "estimated patients" if self.patients_estimated else "patients"


@dataclass(frozen=True)
class CheckRecord:
    cohort: CohortSummary
    findings: tuple[Finding, ...]
    baselines: tuple[Baseline, ...]

    @property
    def tone(self) -> str:
        severities = {finding.severity for finding in self.findings}
        return next((tone for tone in ("serious", "warning") if tone in severities), "good")

    @property
    def headline(self) -> str:
        return {
            "serious": "Something here would spoil a score.",
            "warning": "The data can be used, but read the warnings first.",
            "good": "Nothing was found that would spoil a score.",
        }[self.tone]
