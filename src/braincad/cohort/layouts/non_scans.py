"""Files that lie among scans and are none: label maps, time series, previews and matrices.

Each is set aside only if something else is left to be the scans.
"""

import re
from collections import defaultdict
from pathlib import Path

from braincad.cohort.layouts import naming
from braincad.cohort.layouts.generic import is_scan_volume
from braincad.cohort.manifest import Row, report_left_out
from braincad.errors import Finding, ScanError
from braincad.io.formats import split_name
from braincad.io.probing import holds_labels, is_label_map, volume_shape

_PHASE = re.compile(r"(?i)[-_ ](?:pha?|phase|real|imaginary)$")  # As dcm2niix names them.
_PREVIEW = re.compile(r"(?i)(?<![a-z])(?:preview|thumb|snapshot|screenshot|montage|qc(?![a-z]))")
_MAX_PATTERNS = 20  # With more patterns of names than this, the names follow none.
_N_SAMPLES = 5


def set_aside(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Drop and list the files that are no scans, but keep label maps as possible masks."""
    volumes = [row for row in rows if is_scan_volume(row) and not row.source.channels]
    time_series = [row for row in volumes if len(volume_shape(row.file) or ()) > 3]
    for what, unwanted in (
        ("4D files, such as time series,", time_series),
        ("Phase images", [row for row in volumes if _PHASE.search(row.stem)]),
        ("Previews of volumes", _previews(rows)),
        (".mat files that hold no scan, such as registration matrices,", _matrices(rows)),
    ):
        if unwanted and _has_other_scans(rows, dropped := set(unwanted)):
            report_left_out(findings, what, unwanted, "warning" if "4D" in what else "note")
            rows = [row for row in rows if row not in dropped]
    still = set(rows).difference(time_series) if volumes else ()
    label_maps = [row for row in volumes if row in still and is_label_map(row.file)]
    label_maps += _label_pictures(rows)
    if label_maps and _has_other_scans(rows, set(label_maps)):
        for row in label_maps:
            row.is_label_map, row.contrast = True, None
    elif label_maps:
        text = "These files look like label maps by their values, but there are no other scans."
        findings.append(Finding("warning", text, tuple(row.image for row in label_maps)))
    return rows


def _has_other_scans(rows: list[Row], dropped: set[Row]) -> bool:
    return any(row not in dropped and not row.is_mask for row in rows)


def _previews(rows: list[Row]) -> list[Row]:
    """Find the 2D images that are named after a volume beside them, or named as previews."""
    stems = defaultdict(set)
    for row in rows:
        if row.is_volume_file:
            stems[row.folders].add(naming.tokens(split_name(row.file.name)[0]))
        elif row.series and len(row.source.files) > 1:
            stems[row.folders].add(())  # Any picture in the folder of a series shows that series.

    def is_preview(row: Row) -> bool:
        words = naming.tokens(row.stem)
        is_named_after = any(words[:n] in stems[row.folders] for n in range(len(words) + 1))
        return is_named_after or bool(_PREVIEW.search("/".join((*row.folders, row.stem))))

    pictures = [row for row in rows if row.is_picture and not row.is_mask] if stems else []
    return list(filter(is_preview, pictures))


def _matrices(rows: list[Row]) -> list[Row]:
    """Find the .mat files, if none holds a scan. FSL, SPM and ANTs save transforms as such."""
    files = [row for row in rows if row.format == "MATLAB"]
    return [] if any(row.layout for row in files) else files


def _label_pictures(rows: list[Row]) -> list[Row]:
    """Find the 2D label maps that are not named as masks.

    Decoding every image would be slow. So those whose paths differ only by numbers are judged
    together by a few, and only if each is named after an image with another pattern of path.
    """
    pictures = [row for row in rows if row.is_picture and not row.is_mask and not row.contrast]
    patterns = defaultdict(list)
    for row in pictures:
        patterns[re.sub(r"\d+", "", row.image)].append(row)
        if len(patterns) > _MAX_PATTERNS:
            return []
    stems = {pattern: {row.stem for row in group} for pattern, group in patterns.items()}
    found = []
    for pattern, group in patterns.items():
        sample = group[:: -(-len(group) // _N_SAMPLES)]
        others = [names for other, names in stems.items() if other != pattern]
        sources = ({row.stem, re.sub(r"[-_ ]\D+$", "", row.stem)} for row in sample)
        if all(any(names & other for other in others) for names in sources):
            verdicts = set(map(_holds_labels, sample))
            found += group if verdicts - {None} == {True} else []
    return found


def _holds_labels(row: Row) -> bool | None:
    """Judge one image by its values, or return None if it is blank, as a mask may be."""
    try:
        return holds_labels(row.source.read().voxels[0])
    except ScanError:
        return None
