"""Patient ids: from a column, or else from headers and the names of files and folders."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from braincad.cohort.columns import name_key, read_names
from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Folders, Row
from braincad.errors import Finding


def read_patients(cells: Sequence[str]) -> list[str | None]:
    """Read a column of ids. Visits of one person, and spellings that differ by case, are one id."""
    people = {cell: naming.without_visit(cell) for cell in set(cells)}
    return read_names([people[cell] for cell in cells])


def infer_patients(
    rows: Sequence[Row], findings: list[Finding], *, sheet_ids: Sequence[str] | None = None
) -> list[str | None]:
    """Work out each scan's patient where no column gives it, or None where nothing tells.

    Scans that share a sheet's id, a header's id or an id in their names are one patient. Failing
    those, one of a scan's `patient_folders` is taken for its patient's. If that is wrong it joins
    too many scans, which inflates no score.
    """
    name_ids = _ids_in_names(rows)
    header_ids = [row.header_id or "" for row in rows]
    folder_ids = [_patient_folder(row.patient_folders) for row in rows]
    if all(header_ids) and len(set(header_ids)) == 1:
        others = zip(sheet_ids or name_ids, name_ids, folder_ids, strict=True)
        if len({sheet or name or folder for sheet, name, folder in others}) > 2:
            text = f"Every header has the patient id {header_ids[0]}, so it is ignored."
            findings.append(Finding("note", text))
            header_ids = [""] * len(rows)
    evidence = list(zip(sheet_ids or header_ids, header_ids, name_ids, folder_ids, strict=True))
    aliases = {ids: _aliases(*ids) for ids in set(evidence)}
    first_ids = {ids[0] for ids in aliases.values()}
    if guessed := (first_ids & set(folder_ids)) - {"", *name_ids, *header_ids}:
        text = "Each of these folders is taken to hold one patient's scans."
        findings.append(Finding("note", text, tuple(sorted(guessed))))
    patients = _link(aliases.values())
    return read_names([patients[aliases[ids][0]] for ids in evidence])


def _aliases(sheet_id: str, header_id: str, name_id: str, folder_id: str) -> list[str]:
    """List the ids of one scan's patient, the most reliable first."""
    known = [naming.without_visit(each) for each in (sheet_id, header_id, name_id) if each]
    return known or [folder_id]


def _ids_in_names(rows: Sequence[Row]) -> list[str]:
    """Find each scan's id in the outermost folder that has one, or else in its file's name.

    A folder that holds all the scans may be the project's. It counts only if they lie directly in
    it and its name starts with an unmistakable id.
    """
    paths = list({row.folders for row in rows})
    folder_ids = {}
    for path, own in zip(paths, naming.without_common_folders(paths), strict=True):
        ids = (naming.patient_id_in(name, folder=True) for name in own)
        folder_ids[path] = next(filter(None, ids), "")
    parent = paths[0][-1] if len(paths) == 1 and paths[0] else ""
    shared = naming.patient_id_in(parent) or ""
    if not parent.startswith(shared):
        shared = ""
    return [folder_ids[row.folders] or naming.patient_id_in(row.stem) or shared for row in rows]


@lru_cache(1024)
def _patient_folder(folders: Folders) -> str:
    """Return the first folder that is not named for a view, format or batch, without its visit."""
    for folder in folders:
        name = naming.without_view(folder)
        if name and not naming.is_generic(folder) and not naming.is_generic(name):
            return naming.without_visit(name)
    return ""


def _link(aliases: Collection[Sequence[str]]) -> dict[str, str]:
    """Map the first id of each list to the least first id among all lists linked by shared ids."""
    first_ids = sorted({ids[0] for ids in aliases})
    nodes: dict[str, int] = {}
    edges = {
        (
            nodes.setdefault(name_key(ids[0]), len(nodes)),
            nodes.setdefault(name_key(each), len(nodes)),
        )
        for ids in aliases
        for each in ids
    }
    groups: Sequence[int] = range(len(nodes))
    # Most cohorts have one id for each scan, and are spared SciPy's import.
    if len(first_ids) > 1 and len(edges) > len({start for start, _ in edges}):
        from scipy.sparse import coo_array, csgraph

        graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), (len(nodes),) * 2)
        groups = csgraph.connected_components(graph, directed=False)[1]
    least: dict[int, str] = {}
    return {name: least.setdefault(groups[nodes[name_key(name)]], name) for name in first_ids}
