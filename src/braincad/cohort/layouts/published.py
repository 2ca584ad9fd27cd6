"""Adapters for published layouts: OASIS-1, TCGA-LGG and the figshare brain tumour set.

BraTS needs none, since its case folders follow the generic rules for contrasts and masks.
"""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from braincad.cohort.manifest import Folders, Row
from braincad.errors import Finding, ScanError
from braincad.io.formats import PICTURES, split_name
from braincad.io.pictures import matlab_facts
from braincad.io.source import MaskSource, ScanSource

# The codes of `cjdata.label` (Cheng et al., 2015).
_FIGSHARE_LABELS: dict[int | None, str] = {1: "meningioma", 2: "glioma", 3: "pituitary"}
_OASIS_1 = re.compile(r"OAS[12]_\d{4}_MR\d+_mpr[-_](?P<kind>.+)")
_TCGA_SLICE = re.compile(r"(?P<case>TCGA_\w+?)_(?P<number>[0-9]+)(?P<mask>_mask)?")


def oasis(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Of the five T1 volumes of an OASIS-1 session, prefer the stripped one in atlas space."""
    for row in rows:
        if row.is_volume_file and (match := _OASIS_1.fullmatch(row.stem)):
            row.layout, row.preferred = "OASIS", row.stem.endswith("_t88_masked_gfc")
            row.kind = match["kind"].partition("anon")[2].strip("_") or "raw"
    return rows


def tcga_lgg(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Stack the numbered slices in each TCGA-LGG case folder into a volume, and its masks too."""
    if root is None:  # Slices that are named one by one stay 2D images.
        return rows
    stacks: dict[tuple[Folders, str], dict[str, Row]] = defaultdict(dict)
    stacked = []
    for row in rows:
        if match := _tcga_slice(row.file):
            pattern = f"{match['case']}_*{match['mask'] or ''}{row.file.suffix}"
            stacks[row.folders, pattern][match["number"]] = row
        else:
            stacked.append(row)
    broken = []
    for (folders, pattern), slices in stacks.items():
        image = "/".join((*folders, pattern))
        if any(after != before + 1 for before, after in pairwise(sorted(map(int, slices)))):
            broken.append(image)
        files = tuple(slices[number].file for number in sorted(slices, key=int))
        source = ScanSource(files, spellings=(str(files[0].with_name(pattern)),))
        stem = split_name(pattern)[0].replace("_*", "")
        stacked.append(Row(image, source, folders, stem, layout="TCGA-LGG", is_found=True))
    if broken:
        text = "Some numbered slices are missing or repeated, so each counts as a picture."
        findings.append(Finding("warning", text, tuple(broken)))
        return rows
    return stacked


def with_tcga_channels(source: ScanSource) -> ScanSource:
    """Declare that the channels of a TCGA-LGG case are contrasts, however its slices are listed.

    The set repeats FLAIR in place of a missing contrast, so a patient who has no other looks grey.
    """
    if source.format == "TIFF" and _tcga_slice(source.files[0]):
        return replace(source, keep_equal_channels=True)
    return source


def _tcga_slice(file: Path) -> re.Match[str] | None:
    """Parse the name of a numbered slice that lies in the folder of its TCGA-LGG case."""
    stem, suffix = split_name(file.name)
    match = _TCGA_SLICE.fullmatch(stem)
    return match if match and match["case"] == file.parent.name and suffix in PICTURES else None


def figshare(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Take the label, patient and mask from each .mat file, and drop the set's file of folds."""
    rows = [row for row in rows if row.format != "MATLAB" or row.stem.casefold() != "cvind"]
    for row in rows:
        if row.format == "MATLAB":
            add_figshare_fields(row)
    return rows


def add_figshare_fields(row: Row) -> None:
    """Add what one .mat file says about its scan."""
    try:
        code, patient, has_mask = matlab_facts(row.file)
    except ScanError:
        return  # The cause is reported when the scan is read.
    row.layout, row.label = "figshare", _FIGSHARE_LABELS.get(code)
    # A final letter marks another scan of the same person.
    row.header_id = patient and re.sub(r"(?<=\d)[A-Za-z]$", "", patient)
    row.mask = MaskSource(row.source.files) if has_mask else None
