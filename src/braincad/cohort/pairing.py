"""Telling masks from scans by name, and giving each scan its mask."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.found import Found
from braincad.io.formats import VOLUMES, split_name
from braincad.io.source import MaskSource, ScanSource


def as_mask(source: ScanSource) -> MaskSource:
    return MaskSource(source.files, spellings=source.spellings)


def pair_masks(
    files: Sequence[Found],
    join: Callable[[Sequence[Found]], list[Found]],
    findings: list[Finding],
) -> list[Found]:
    """The scans that `join` makes of the files that are no masks, with the masks that fit."""
    masks, others = list[Found](), list[Found]()
    for file in files:
        if not _outlines_head(file):
            (masks if _is_mask(file) else others).append(file)
    scans = join(others)
    if not masks:
        return scans
    by_key = defaultdict(list)
    for index, mask in enumerate(masks):
        for key in _keys(mask, naming.masked_name(mask.name), mask=True):
            by_key[key].append(index)
    keys = [list(_keys(scan, None, mask=False)) for scan in scans]
    claims = Counter(key for each in keys for key in each)
    used = set()
    for position, each in enumerate(keys):
        # Only a key that one scan and one mask have alone is proof that they belong together.
        fits = [by_key[key][0] for key in each if claims[key] == len(by_key[key]) == 1]
        if fits and fits[0] not in used:
            scans[position] = replace(scans[position], mask=as_mask(masks[fits[0]].source))
            used.add(fits[0])
    if unused := [mask.image for index, mask in enumerate(masks) if index not in used]:
        text = (
            f"Files named like masks that fit no one scan are not used: {len(unused):,}. "
            "Name each SCAN_mask, or pair them in a table."
        )
        findings.append(Finding("warning", text, tuple(unused)))
    return scans


def _outlines_head(file: Found) -> bool:
    return naming.is_head_mask(file.name) and file.source.format in VOLUMES.values()


def _is_mask(file: Found) -> bool:
    marked = naming.masked_name(file.name) is not None
    marked = marked or any(map(naming.is_mask_folder, file.folders))
    return marked and file.source.format not in ("DICOM", "MATLAB")


def _keys(file: Found, name: str | None, *, mask: bool) -> Iterator[tuple[object, ...]]:
    """Ways to tell a scan's mask, the surest first."""
    place = tuple(
        folder.casefold()
        for folder in file.folders
        if not (naming.is_mask_folder(folder) or naming.is_image_word(folder))
    )
    name = file.name if name is None else name
    whole = split_name(file.source.files[0].name)[0] if file.contrasts else name
    yield "name", place, naming.words(whole)
    case = naming.words(naming.split_contrast(name)[0])
    case = tuple(word for word in case if not naming.is_image_word(word))
    yield "case", place, case
    if file.source.format == "DICOM":  # p1/ beside p1_mask.nii
        yield "case", place[:-1], naming.words(" ".join(place[-1:]))
    elif not mask and file.source.format in VOLUMES.values():  # p1_mprage.nii beside p1_seg.nii
        yield from (("case", place, case[:length]) for length in range(1, len(case)))
    if not mask or any(map(naming.is_mask_folder, file.folders)):
        yield "anywhere", case
    # A case folder with one scan and one mask, as in BraTS. A mask that bears a number of its own
    # belongs to a scan that is missing.
    numbered = {word for word in case if word[-1].isdigit()}
    if not mask or numbered <= set(naming.words(" ".join(place))):
        yield "folder", place
