"""`check`: what is in the data, and what would spoil a score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.loading import cohort_rows
from braincad.errors import InputError, ScanError
from braincad.features.frame import Frame
from braincad.results.alignments import Volume
from braincad.results.cohort import CheckRecord
from braincad.results.scores import Baseline
from braincad.runtime.output import csv_text
from braincad.runtime.workers import map_batches
from braincad.study import preparing
from braincad.study.preparing import Data
from braincad.study.protocol import Protocol
from braincad.study.result import Result
from braincad.study.screening import Screened, drop_conflicts, screen, with_test_set
from braincad.study.shortcuts import find_shortcuts
from braincad.study.summary import summarise


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    command = "check"
    outputs = ("report.html", "scans.csv")

    record: CheckRecord
    cohort: Cohort  # as braincad understood it, with a patient for every scan
    frame: Frame | None
    volumes: list[Volume]
    jobs: int | None

    def __repr__(self) -> str:
        return "\n".join([self.record.headline, *(finding.text for finding in self.findings)])

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.record.findings

    def report(self) -> str:
        from braincad.report.check import check_report

        return check_report(self.record, self.cohort, self.frame, self.volumes, jobs=self.jobs)

    def files(self, folder: Path) -> Iterator[tuple[str, str]]:
        yield "scans.csv", csv_text(cohort_rows(self.cohort, folder))


def check(
    cohort: Data, *, test: Data | None = None, seed: int = 0, jobs: int | None = None
) -> Check:
    """Look for all that would spoil a score. What `evaluate` would refuse is a finding here."""
    scans = preparing.as_cohort(cohort)
    if test is not None:
        scans = with_test_set(scans, preparing.as_cohort(test))
    whole = screen(scans, skip_bad=True, jobs=jobs)
    screened = drop_conflicts(whole)
    baselines, findings = run_checks(screened, seed, pooled=test is None)
    findings += _bad_masks(whole.cohort, jobs)
    record = CheckRecord(summarise(screened), preparing.by_severity(findings), baselines)
    understood = whole.scans.take(np.argsort(whole.rows)).cohort
    return Check(record, understood, screened.scans.scan_set().frame, whole.scans.volumes, jobs)


def run_checks(
    screened: Screened, seed: int, *, pooled: bool = True
) -> tuple[tuple[Baseline, ...], list[Finding]]:
    """Every finding, with shortcuts scored on the folds that `evaluate` would use."""
    findings = [
        *screened.cohort.findings,
        *preparing.about_classes(screened),
        *preparing.about_halves(screened, pooled=pooled),
    ]
    usual = Protocol(seed=seed)
    for protocol in (usual, replace(usual, repeats=1)):  # the second ignores a faulty fold column
        try:
            baselines, shortcuts = find_shortcuts(screened, protocol.plan(screened))
        except InputError as error:
            findings.append(Finding("serious", str(error)))
        else:
            return baselines, findings + shortcuts
    return (), findings


def _bad_masks(cohort: Cohort, jobs: int | None) -> list[Finding]:
    masked = [entry for entry in cohort.entries if entry.mask]
    size = len(masked) // 30 + 1
    results = map_batches(_mask_problem, masked, size=size, jobs=jobs, title="Reading masks")
    problems = tuple(sorted(filter(None, results)))
    return (
        [Finding("warning", f"{len(problems)} mask(s) cannot be used.", problems)]
        if problems
        else []
    )


def _mask_problem(entry: Entry) -> str | None:
    try:
        if entry.mask:
            entry.mask.read(entry.source.read())
    except ScanError as error:
        return str(error)
    return None
