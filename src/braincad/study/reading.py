"""Read every scan of a cohort once, before anything is learned or predicted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from braincad.cohort.cohort import Cohort, Finding
from braincad.errors import InputError, ScanError, listing
from braincad.features.crop import MOST_SLICES
from braincad.features.extraction import Case, Step, run_step, run_strictly
from braincad.features.scanset import ScanSet
from braincad.features.survey import Notes
from braincad.imaging.alignment.record import Outcome
from braincad.results.alignments import Volume
from braincad.runtime.cache import Cache

Noted = TypeVar("Noted", bound=Notes)

_PARTIAL = 0.8  # a volume that holds less of the brain is named


@dataclass(frozen=True, eq=False)
class Surveyed(Generic[Noted]):
    """The usable scans of a cohort, with what was noted of each."""

    cohort: Cohort
    survey: Noted

    @property
    def cases(self) -> list[Case]:
        return [Case(entry.source, entry.box) for entry in self.cohort.entries]

    @property
    def volumes(self) -> list[Volume]:
        rows = zip(self.cohort.entries, self.survey.alignments.tolist(), strict=True)
        return [Volume(entry, Outcome(int(code)), *rest) for entry, (code, *rest) in rows if code]

    def scan_set(self) -> ScanSet:
        survey = self.survey
        return ScanSet(self.cases, survey.shapes, survey.margins, np.arange(len(self.cohort)))

    def scan_sets(self, slices: int) -> list[ScanSet]:
        """Parts that stand alone, of about as many standard `slices` each."""
        each = min(int(self.survey.shapes[:, 0].max()), MOST_SLICES)
        count = len(self.cohort)
        parts = np.array_split(np.arange(count), -(-count * each // slices))
        return [self.take(indices).scan_set() for indices in parts]

    def stacked(self, step: Step, *, jobs: int | None) -> np.ndarray:
        """What a step that was cached `ahead` gives, with a row for each scan."""
        return np.stack(list(run_strictly(step, self.cases, jobs=jobs, title=None)))

    def take(self, indices: np.ndarray, *findings: Finding) -> "Surveyed[Noted]":
        entries = [self.cohort.entries[index] for index in indices]
        return Surveyed(self.cohort.with_entries(entries, *findings), self.survey.take(indices))


def read_scans(
    cohort: Cohort,
    noted: type[Noted],
    *,
    ahead: Sequence[Step] = (),
    contrasts: int | None = None,
    skip_bad: bool,
    jobs: int | None,
) -> Surveyed[Noted]:
    """Survey the scans, and while each is in memory, cache the steps that lie `ahead`.

    A scan is bad if it cannot be read, or has another number of contrasts than `contrasts` (by
    default, than most of the cohort). All bad scans are listed at once.
    """
    cases = [Case(entry.source, entry.box) for entry in cohort.entries]
    Cache().bound()
    results = run_step(noted.step, cases, ahead=ahead, jobs=jobs, title="Reading scans")
    notes, problems = {}, {}
    for index, result in enumerate(results):
        if isinstance(result, ScanError):
            problems[index] = str(result)
        else:
            notes[index] = result

    counts = {index: int(note["shapes"][1]) for index, note in notes.items()}
    wanted = contrasts or np.bincount(list(counts.values()), minlength=1).argmax()
    for index, count in counts.items():
        if count != wanted:
            del notes[index]
            problems[index] = (
                f"{cohort.entries[index].image} has {count} contrast(s), but "
                f"{'the model takes' if contrasts else 'most scans have'} {wanted}."
            )

    left_out = bad_scans([problems[index] for index in sorted(problems)], len(cohort), skip_bad)
    cohort = cohort.with_entries([cohort.entries[index] for index in notes], *left_out)
    survey = noted.of(list(notes.values()))
    findings = _alignment_findings(Surveyed(cohort, survey).volumes)
    return Surveyed(cohort.with_entries(cohort.entries, *findings), survey)


def bad_scans(causes: Sequence[str], total: int, skip_bad: bool) -> tuple[Finding, ...]:
    """Refuse them all at once, or if they may be skipped and others remain, record them."""
    if not causes:
        return ()
    if skip_bad and len(causes) < total:
        text = f"Left out {len(causes)} scan(s) that cannot be used."
        return (Finding("warning", text, tuple(causes)),)
    lines = listing(causes, limit=200, separator="\n  ")
    advice = "\nMend or remove them, or pass --skip-bad." * (len(causes) < total)
    raise InputError(f"{len(causes)} of {total} scans cannot be used:\n  {lines}{advice}")


def _alignment_findings(volumes: Sequence[Volume]) -> Iterator[Finding]:
    failed, partial = [], []
    for volume in volumes:
        if problem := volume.outcome.problem:
            failed.append(f"{volume.entry.image}: {problem}")
        elif volume.coverage < _PARTIAL:
            partial.append(f"{volume.entry.image}: {volume.coverage:.0%} of the brain")
    if failed:
        yield Finding(
            "warning",
            f"{len(failed)} of {len(volumes)} volume(s) could not be aligned "
            "to the MNI template. They are only cropped to the head, so they do not compare with "
            "aligned volumes. See their pictures in the report: if a head lies the wrong way, "
            "pass --orientation.",
            tuple(failed),
        )
    if partial:
        text = f"{len(partial)} volume(s) hold only part of the brain. The rest is not scored."
        yield Finding("warning", text, tuple(partial))
