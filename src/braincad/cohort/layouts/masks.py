"""Tell masks from scans by their names, and give each lesion mask to the scan that it fits."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

from braincad.cohort.layouts import naming, sequences
from braincad.cohort.manifest import Row, as_mask, report_left_out
from braincad.errors import Finding, ScanError
from braincad.io.dicom_seg import read_seg_header
from braincad.io.formats import split_name

_MAX_LESION_SHARE = 0.1  # A label map that fills more of its image outlines the head or brain.


def by_name(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Mark the files that are named like masks, and drop those of the brain or head."""
    kept, of_anatomy = [], []
    for row in rows:
        if not (row.contrast or row.is_mask or row.format in ("DICOM", "MATLAB")):
            if row.is_volume_file and naming.HEAD_MASK.search(row.stem):
                of_anatomy.append(row)
                continue
            in_folder = any(map(naming.is_mask_folder, row.folders))
            row.is_mask = in_folder or naming.is_mask_name(row.stem)
        kept.append(row)
    report_left_out(findings, "Masks of the brain or head", of_anatomy)
    return kept


def pair(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Give each mask to the one scan that it fits, and list the rest.

    A label map that is not named as a mask serves for a scan without one, if it may be a lesion's.
    """
    scans = [row for row in rows if not (row.is_mask or row.is_label_map)]
    masks = [row for row in rows if row.is_mask]
    used = _give(masks, scans)
    if unused := [mask.image for mask in masks if mask not in used]:
        text = (
            "Files named like masks that fit no one scan are not used. Name each SCAN_mask, or "
            "pair them in a table."
        )
        findings.append(Finding("warning", text, tuple(unused), topic="unused masks"))
    label_maps = [row for row in rows if row.is_label_map]
    used = _give([row for row in label_maps if not _is_of_anatomy(row)], scans)
    if used:
        text = f"Files whose values show a label map, taken for lesion masks: {len(used):,}."
        findings.append(Finding("warning", text, tuple(sorted(row.image for row in used))))
    others = [row for row in label_maps if row not in used]
    report_left_out(findings, "Files whose values show a label map", others)
    return scans


def pair_segs(objects: list[Row], scans: list[Row], findings: list[Finding]) -> None:
    """Give each DICOM series the one SEG among `objects` that refers to it, and list the rest."""
    headers = {row: header for row in objects if (header := read_seg_header(row.file))}
    of_anatomy = [row for row, header in headers.items() if header.is_of_anatomy]
    report_left_out(findings, "DICOM SEG files of normal anatomy", of_anatomy)
    segs = [row for row in headers if row not in of_anatomy]
    by_series, used = defaultdict(list), set()
    for seg in segs:
        for uid in headers[seg].series_uids:
            by_series[uid].append(seg)
    # Images without positions are each a scan, so their series does not tell which one is meant.
    counts = Counter(scan.series.uid for scan in scans if scan.series)
    for scan in scans:
        series = scan.series
        if (
            series
            and len(by_series[series.uid]) == 1
            and (series.placed or counts[series.uid] == 1)
        ):
            [seg] = by_series[series.uid]
            scan.mask = as_mask(seg.source)
            used.add(seg)
    if unused := tuple(seg.image for seg in segs if seg not in used):
        text = (
            "Some DICOM SEG files are not used, since their series is absent or has several. Name "
            "the one to use in a table's column mask."
        )
        findings.append(Finding("warning", text, unused, topic="unused masks"))


def _is_of_anatomy(label_map: Row) -> bool:
    """Tell by its name whether a label map shows structures or tissues."""
    return any(map(naming.ANATOMY_WORD.fullmatch, naming.tokens(label_map.stem)[-2:]))


def _may_be_lesion(label_map: Row) -> bool:
    try:
        return bool((label_map.source.read().voxels != 0).mean() <= _MAX_LESION_SHARE)
    except ScanError:  # It is blank, as the mask of a healthy slice is.
        return True


def _give(masks: list[Row], scans: list[Row]) -> set[Row]:
    """Set the mask of each scan that has none and that one of `masks` fits. Return those used."""
    if not masks:
        return set()
    masks_by_key, owners_by_key = defaultdict(list), defaultdict(set)
    for mask in masks:
        for key in _pairing_keys(mask, is_mask=True):
            masks_by_key[key].append(mask)
    scan_keys = {scan: list(_pairing_keys(scan, is_mask=False)) for scan in scans}
    for scan, keys in scan_keys.items():
        for key in keys:
            owners_by_key[key].add(_owner(scan))
    owners: dict[Row, Hashable] = {}
    for scan, keys in scan_keys.items():
        # A key pairs a scan with a mask only if no other mask, and no one else's scan, has it.
        fits = (key for key in keys if len(owners_by_key[key]) == len(masks_by_key[key]) == 1)
        fit = next((masks_by_key[key][0] for key in fits), None)
        if fit and fit.is_mask and scan.series:  # A file named as its mask comes before any SEG.
            scan.mask = None
        if not fit or scan.mask or not (fit.is_mask or fit in owners or _may_be_lesion(fit)):
            continue
        if owners.setdefault(fit, _owner(scan)) == _owner(scan):
            scan.mask = as_mask(fit.source)
    return set(owners)


def _owner(scan: Row) -> Hashable:
    """Return what is equal for the volumes that may share a mask, as 1_T1_bias and 1_ADC do."""
    return (scan.folders, sequences.owner(scan.stem)) if scan.is_volume_file else scan


def _pairing_keys(row: Row, *, is_mask: bool) -> Iterator[tuple[object, ...]]:
    """Yield the keys that a scan and its mask may share, from the most reliable to the least."""
    if row.is_label_map and row.is_picture:  # Its folder is one of masks, whatever its name.
        yield "anywhere", naming.tokens(row.stem)
    place = tuple(
        folder.casefold()
        for folder in row.folders
        if not (naming.is_mask_folder(folder) or naming.is_image_word(folder))
    )
    stem = naming.MASK_WORD.sub("", row.stem) if is_mask else row.stem
    # The same name in the same place: a.png and a_mask.png, or images/a.png and masks/a.png.
    yield "name", place, naming.tokens(split_name(row.file.name)[0] if row.contrasts else stem)
    # The same name but for a contrast or a word such as image: a_flair.nii and a_seg.nii.
    case = naming.tokens(naming.split_contrast(stem)[0])
    case = tuple(token for token in case if not naming.is_image_word(token))
    yield "case", place, case
    if row.is_label_map and case[1:] and case[-1].isalpha():  # This pairs p1 with p1_outline.
        yield "case", place, case[:-1]
    if row.format == "DICOM":  # This pairs p1/ with p1_mask.nii.
        yield "case", place[:-1], naming.tokens(" ".join(place[-1:]))
    elif not is_mask and row.is_volume_file:  # This pairs p1_mprage with p1_seg.
        yield from (("case", place, case[:length]) for length in range(1, len(case)))
    # The same name, with the mask in a folder of masks anywhere.
    if not is_mask or any(map(naming.is_mask_folder, row.folders)):
        yield "anywhere", case
    # The only scan and mask of a folder. A mask with a number of its own belongs to a missing scan.
    numbered = {token for token in case if token[-1].isdigit()}
    is_named_after_folder = numbered <= set(naming.tokens(" ".join(place)))
    if not is_mask or is_named_after_folder:
        yield "folder", place
    # In a folder that is named after its scan, a label map may have any name.
    if row.is_label_map or (is_named_after_folder and not is_mask):
        yield "own folder", place
