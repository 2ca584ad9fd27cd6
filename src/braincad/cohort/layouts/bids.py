"""The Brain Imaging Data Structure, in which a file's suffix and entities say what it is.

See https://bids-specification.readthedocs.io. A name is sub-LABEL, then KEY-VALUE entities, and
then a suffix, all joined by underscores.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from braincad.cohort.layouts import naming, sequences
from braincad.cohort.manifest import Row, report_left_out
from braincad.cohort.tables import Table, read_table
from braincad.errors import Finding

SHEET = "participants.tsv"

_NAME = re.compile(r"(?P<session>(?P<subject>sub-[^\W_]+)(?:_ses-[^\W_]+)?)_(?P<rest>.+)")
_NOT_RAW = {"derivatives", "sourcedata", "code", "stimuli"}
_OTHER_DATATYPES = {
    *("func", "dwi", "fmap", "perf", "pet", "mrs", "micr"),
    *("meg", "eeg", "ieeg", "emg", "nirs", "motion", "beh"),
}
_LABEL_SUFFIXES = {"mask", "msk", "roi", "dseg", "probseg", "defacemask"}
_LESION = re.compile(r"(?i)lesion|tumou?r|wmh|label-L(?![a-z])")
_PARTS_OF_COMPLEX = {"part-phase", "part-real", "part-imag"}


def contrast_in(stem: str) -> str | None:
    """Find the contrast in any file's name. In a BIDS name, only the suffix and ce- count."""
    match = _NAME.fullmatch(stem)
    if not match:
        return sequences.contrast_in(stem)
    parts = match["rest"].split("_")
    words = [part for part in parts if not re.match(r"[a-z]+-", part)] or parts
    contrast = sequences.contrast_in("_".join(words))
    agent = any(re.match(r"(?i)ce-(?!no|pre|false)", part) for part in parts)
    return "t1ce" if contrast == "t1" and agent else contrast


def read(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Name each volume and lesion mask after its session, so that these form one scan."""
    kept, label_maps, phases = [], [], []
    for row in rows:
        if row.is_volume_file and (match := _NAME.fullmatch(row.stem)):
            *entities, suffix = parts = match["rest"].split("_")
            contrast, in_anat = contrast_in(row.stem), row.file.parent.name == "anat"
            if suffix in _LABEL_SUFFIXES or naming.is_mask_name(suffix) or suffix == "lesion":
                if not _is_lesion_mask(parts):
                    label_maps.append(row)
                    continue
                row.stem, row.is_mask = match["session"], True
            elif _PARTS_OF_COMPLEX.intersection(entities):
                phases.append(row)
                continue
            elif (contrast or in_anat) and not any(map(naming.is_mask_folder, row.folders)):
                row.stem, row.contrast = match["session"], contrast or suffix.casefold()
                row.kind = "_".join(part for part in parts if not part.startswith("run-"))
            row.layout = "BIDS" if in_anat else row.layout
        kept.append(row)
    report_left_out(findings, "Label maps of anatomy", label_maps)
    report_left_out(findings, "Phase images", phases)
    return kept


def _is_lesion_mask(parts: Sequence[str]) -> bool:
    """Tell a lesion's mask from a brain's mask, a parcellation or a map of probabilities."""
    name = "_".join(parts)
    if parts[-1] in ("probseg", "defacemask"):
        return False
    if _LESION.search(name):
        return True
    return parts[-1] != "dseg" and not naming.ANATOMY_WORD.search(name)


def skipped_subfolders(parent: str, subfolders: list[str]) -> set[str]:
    """Find the subfolders that, in BIDS, hold no raw structural scans."""
    if any(name.startswith("sub-") or name == "rawdata" for name in subfolders):
        return _NOT_RAW.intersection(subfolders)
    if parent.startswith(("sub-", "ses-")):
        return _OTHER_DATATYPES.intersection(subfolders)
    return set()


def with_sessions(participants: Table, scans: Sequence[Row]) -> Table | None:
    """Join the sessions.tsv files to participants.tsv, as a row for each session that has scans.

    Returns None if there are no such files, or if the participants' rows are already sessions.
    """
    subjects = participants.cells(participants.find("participant_id"))
    files = [participants.folder / each / f"{each}_sessions.tsv" for each in subjects]
    if len(set(subjects)) < len(subjects) or not any(file.is_file() for file in files):
        return None
    sessions: dict[str, dict[str, None]] = {subject: {} for subject in subjects}
    for scan in scans:
        if match := _NAME.fullmatch(scan.file.name):
            sessions.get(match["subject"], {})[match["session"].partition("_")[2]] = None
    records, numbers = [], []
    for line, (subject, file) in enumerate(zip(subjects, files, strict=True)):
        shared = {heading: cells[line] for heading, cells in participants.columns.items()}
        own = {}
        if file.is_file():
            table = read_table(file, ["session_id"], remedy="BIDS requires that column.")
            for row, name in enumerate(table.cells(table.find("session_id"))):
                own[f"ses-{name.removeprefix('ses-')}"] = {
                    participants.find(heading) or heading: cells[row]
                    for heading, cells in table.columns.items()
                }
        for session in sessions[subject] or [""]:
            records.append(shared | own.get(session, {}) | {"session_id": session})
            numbers.append(participants.row_numbers[line])
    headings = dict.fromkeys(heading for record in records for heading in record)
    columns = {heading: [record.get(heading, "") for record in records] for heading in headings}
    return Table(f"{participants.name} with its sessions", columns, numbers, participants.folder)
