"""Describe a cohort class by class, as the first table of a paper does."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from braincad.errors import listing
from braincad.results.cohort import ClassSummary, CohortSummary
from braincad.study.screening import Screened


def summarise(screened: Screened, name: str | None = None) -> CohortSummary:
    cohort = screened.cohort
    return CohortSummary(
        name=name or cohort.name,
        simulated=cohort.simulated,
        scans=len(cohort),
        patients=len(np.unique(screened.groups)),
        patients_estimated=any(entry.estimated for entry in cohort.entries),
        masks=sum(entry.mask is not None for entry in cohort.entries),
        classes={
            label: _summarise_class(screened, np.flatnonzero(screened.labels == code))
            for code, label in enumerate(screened.classes)
        },
    )


def _summarise_class(screened: Screened, scans: np.ndarray) -> ClassSummary:
    entries = screened.cohort.entries
    one_each = scans[np.unique(screened.groups[scans], return_index=True)[1]]
    sizes = (
        f"{columns} × {rows}" + f" × {slices}" * (slices > 1)
        for slices, _, rows, columns in screened.scans.survey.shapes[scans].tolist()
    )
    return ClassSummary(
        scans=len(scans),
        patients=len(one_each),
        covariates={
            name: _describe([entries[index].covariates[name] for index in one_each])
            for name in entries[0].covariates
        },
        formats=dict(Counter(entries[index].source.format for index in scans).most_common()),
        sizes=dict(Counter(sizes).most_common()),
    )


def _describe(values: Sequence[float | str | None]) -> str:
    known = [value for value in values if value is not None]
    blanks = f"; {len(values) - len(known)} blank" * (len(known) < len(values))
    counts = Counter(known)
    if any(isinstance(value, str) for value in known) and len(counts) > max(4, len(known) / 2):
        return f"{len(counts)} different values{blanks}"  # perhaps names, which stay out of reports
    if len(counts) <= 4 or any(isinstance(value, str) for value in known):
        shown = (f"{v if isinstance(v, str) else f'{v:g}'}: {n}" for v, n in counts.most_common())
        return (listing(shown, limit=5) + blanks).removeprefix("; ")
    numbers = np.array(known, dtype=float)
    spread = f"{numbers.mean():.4g} ± {numbers.std(ddof=1):.3g}"
    return f"{spread} ({numbers.min():.4g} to {numbers.max():.4g}){blanks}"
