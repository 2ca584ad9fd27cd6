"""Whose scan is it? Ids from headers, names and folders, joined wherever they overlap."""

from collections.abc import Sequence
from functools import lru_cache

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.columns import name_key, names
from braincad.cohort.found import Found
from braincad.cohort.layouts import Folders, below_common


def given_patients(cells: Sequence[str]) -> list[str | None]:
    """A column of ids. Visits of one person, and spellings that differ by case, are one id."""
    people = {cell: naming.without_visit(cell) for cell in set(cells)}
    return names([people[cell] for cell in cells])


def find_patients(
    scans: Sequence[Found],
    findings: list[Finding],
    *,
    ids: Sequence[str] | None = None,
    folders: Sequence[Folders] | None = None,
) -> list[str | None]:
    """Each scan's patient, where no column gives it.

    Scans that share a sheet's id, a header's id, or an id in their names are one patient.
    Failing those, the first of a scan's `folders` that is not plainly something else is taken
    for its patient's: if that is wrong it joins too many scans, which inflates no score.
    """
    named = _named(scans)
    headers = [scan.patient or "" for scan in scans]
    fallbacks = [_patient_folder(path) for path in folders or [()] * len(scans)]
    others = [a or b or c for a, b, c in zip(ids or named, named, fallbacks, strict=True)]
    if len(set(headers) - {""}) == 1 and all(headers) and len(set(others)) > 2:
        text = f"Every header has the patient id {headers[0]}, so it is ignored."
        findings.append(Finding("note", text))
        headers = [""] * len(scans)
    claims = [
        [naming.without_visit(each) for each in known if each] or [fallback]
        for *known, fallback in zip(ids or headers, headers, named, fallbacks, strict=True)
    ]
    if guessed := ({claim[0] for claim in claims} & set(fallbacks)) - {"", *named, *headers}:
        text = "Each of these folders is taken to hold one patient's scans."
        findings.append(Finding("note", text, tuple(sorted(guessed))))
    return names(_join(claims))


def _named(scans: Sequence[Found]) -> list[str]:
    """The id in the outermost folder that has one, else in the file's name.

    A folder that all scans lie in may be the project's, so there only a sure id counts.
    """
    paths = [scan.folders for scan in scans]
    own = dict(zip(paths, below_common(paths), strict=True))
    in_folder = {
        path: next(filter(None, (naming.person_in(name, folder=True) for name in rest)), "")
        for path, rest in own.items()
    }
    last = paths[0][-1] if len(own) == 1 and paths[0] else ""
    shared = naming.person_in(last) or ""
    shared = shared if last.startswith(shared) else ""
    return [in_folder[scan.folders] or naming.person_in(scan.name) or shared for scan in scans]


@lru_cache(1024)
def _patient_folder(folders: Folders) -> str:
    bare = (naming.without_view(folder) for folder in folders if not naming.is_generic(folder))
    return naming.without_visit(next((n for n in bare if n and not naming.is_generic(n)), ""))


def _join(claims: Sequence[Sequence[str]]) -> list[str]:
    """One id for each set of scans linked by shared ids: the least of their first ones."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = parents.get(parent, parent)
            key = parent
        return key

    distinct = {tuple(claim) for claim in claims}
    for first, *others in distinct:
        for other in others:
            parents[root(name_key(other))] = root(name_key(first))
    roots = {claim[0]: root(name_key(claim[0])) for claim in distinct}
    spelt = {roots[first]: first for first in sorted(roots, reverse=True)}
    return [spelt[roots[claim[0]]] for claim in claims]
