"""Finding the scans in a folder, or among files: series, stacks, contrasts and their masks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.found import Found
from braincad.cohort.pairing import pair_masks
from braincad.cohort.walking import walk
from braincad.errors import InputError, ScanError
from braincad.io.formats import PICTURES, VOLUMES, split_name, with_companions
from braincad.io.matlab import matlab_facts
from braincad.io.series import Series, find_series
from braincad.io.source import MaskSource, ScanSource

_UNWRITABLE = re.compile(r"[\r\ud800-\udfff]")  # Python keeps undecodable bytes as surrogates
_TCGA_SLICE = re.compile(r"(TCGA_\w+?)_([0-9]+)(_mask)?")


def find_in_folder(root: Path, findings: list[Finding]) -> list[Found]:
    """Every scan below `root`, in the order of their names, each named relative to `root`."""
    files = [_file(path, "/".join((*folders, path.name)), folders) for path, folders in walk(root)]
    found = _gather(_stack_slices(files, findings), findings)
    return sorted(found, key=lambda scan: [*map(naming.natural_key, scan.image.split("/"))])


def find_among(paths: Iterable[Path], findings: list[Finding]) -> list[Found]:
    """The scans that files named one by one make up, each named as given."""
    files = [named_file(path.parent.resolve() / path.name, path.as_posix()) for path in paths]
    order = {file.source.files[0]: index for index, file in enumerate(files)}
    found = _gather(files, findings) if len(files) > 1 else []
    found = found or [with_header(file) for file in files]  # one file is a scan, whatever its name
    return sorted(found, key=lambda scan: order[scan.source.files[0]])


def named_file(path: Path, image: str) -> Found:
    """The file that a user calls `image`, whose folders may tell whose it is."""
    return _file(path, image, folder_names(image.replace("\\", "/").rpartition("/")[0]))


@lru_cache(1024)
def folder_names(folder: str) -> tuple[str, ...]:
    return tuple(filter(None, folder.replace("\\", "/").split("/")))


def with_header(scan: Found) -> Found:
    """A single file with what its header says of it, if its format has such a header."""
    files, kind = scan.source.files, scan.source.format
    try:
        if kind == "MATLAB":
            label, patient, has_mask = matlab_facts(files[0])
            # In the figshare set, a final letter marks another scan of the same person.
            patient = patient and re.sub(r"(?<=\d)[A-Za-z]$", "", patient)
            return replace(
                scan, label=label, patient=patient, mask=MaskSource(files) if has_mask else None
            )
    except ScanError:
        return scan  # the cause is told when the scan is read
    if kind == "DICOM" and (series := find_series(files)):
        return replace(scan, patient=series[0].patient)
    return scan


def series_source(series: Series) -> ScanSource:
    if len(series.files) == 1:
        return ScanSource(series.files)
    return ScanSource(series.files, spellings=(f"{series.files[0].parent}{_selector(series)}",))


def _selector(series: Series) -> str:
    """What tells a series from the rest of its folder."""
    with os.scandir(series.files[0].parent) as entries:  # which may be thousands of series
        alone = next(islice(entries, len(series.files), None), None) is None
    return "" if alone else f"?series={series.uid}"


def check_name(name: str) -> None:
    if _UNWRITABLE.search(name):
        raise InputError(
            f"The name {name!a} is not UTF-8 text, or holds a carriage return, so no table of "
            "results could hold it. Rename the file or folder."
        )


def _file(path: Path, image: str, folders: tuple[str, ...]) -> Found:
    check_name(image)
    return Found(image, ScanSource(with_companions(path)), folders, split_name(path.name)[0])


def _gather(files: Sequence[Found], findings: list[Finding]) -> list[Found]:
    # Both halves of an Analyze pair lead to the same first file.
    dicom, others = dict[Path, Found](), dict[str, Found]()
    for file in files:
        if file.source.format == "DICOM":
            dicom.setdefault(file.source.files[0], file)
        else:
            others.setdefault(str(file.source.files[0]), with_header(file))
    series = [_series(each, dicom[each.files[0]]) for each in find_series(dicom)]
    return pair_masks([*series, *others.values()], _join_contrasts, findings)


def _series(series: Series, first: Found) -> Found:
    scan = replace(first, source=series_source(series), patient=series.patient, series=series)
    if len(series.files) == 1:
        return scan
    folder = first.image.rpartition("/")[0] or series.files[0].parent.name
    return replace(scan, image=folder + _selector(series), name="")


def _stack_slices(files: list[Found], findings: list[Finding]) -> list[Found]:
    """TCGA-LGG comes as a folder of numbered slices and masks for each patient's volume."""
    stacks: dict[tuple[tuple[str, ...], str], dict[str, Found]] = defaultdict(dict)
    others = []
    for file in files:
        path, match = file.source.files[0], _TCGA_SLICE.fullmatch(file.name)
        if match and match[1] == path.parent.name and path.suffix.lower() in PICTURES:
            pattern = f"{match[1]}_*{match[3] or ''}{path.suffix}"
            stacks[file.folders, pattern][match[2]] = file
        else:
            others.append(file)
    named = {"/".join((*folders, pattern)): stack for (folders, pattern), stack in stacks.items()}
    if gaps := [name for name, stack in named.items() if not _is_run(stack)]:
        text = "Some numbered slices are missing or repeated, so each counts as a picture."
        findings.append(Finding("warning", text, tuple(gaps)))
        return files
    for image, stack in named.items():
        first, pattern = stack[min(stack, key=int)], image.rpartition("/")[2]
        paths = tuple(stack[number].source.files[0] for number in sorted(stack, key=int))
        source = ScanSource(paths, spellings=(str(paths[0].with_name(pattern)),))
        others.append(Found(image, source, first.folders, split_name(pattern)[0].replace("_*", "")))
    return others


def _is_run(numbers: Iterable[str]) -> bool:
    return all(b == a + 1 for a, b in pairwise(sorted(map(int, numbers))))


def _join_contrasts(files: Sequence[Found]) -> list[Found]:
    """Volumes whose names differ only by contrast, or of one BIDS session, form one scan."""
    cases: dict[object, dict[str, list[Found]]] = defaultdict(lambda: defaultdict(list))
    scans = []
    for file in files:
        if file.source.format not in VOLUMES.values():
            scans.append(file)
            continue
        name, contrast = naming.split_contrast(file.name)
        session = re.match(r"sub-[^\W_]+(_ses-[^\W_]+)?(?=_)", file.name)
        if contrast:
            name = session[0] if session else name
            key = file.source.files[0].parent, naming.words(name)
            cases[key][contrast].append(replace(file, name=name))
        elif not (session and file.source.files[0].parent.name == "anat"):  # a map or angiogram
            scans.append(file)
    for case in cases.values():
        for run in range(max(map(len, case.values()))):  # a contrast not repeated serves each run
            contrasts = {
                contrast: case[contrast][min(run, len(case[contrast]) - 1)]
                for contrast in sorted(case, key=naming.contrast_rank)
            }
            scans.append(replace(next(iter(contrasts.values())), contrasts=contrasts))
    return scans
