"""Finding the scans in a folder, or among files: series, stacks, contrasts and their masks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.found import Found
from braincad.cohort.pairing import pair_masks
from braincad.cohort.table import MOST_ROWS
from braincad.errors import InputError, ScanError
from braincad.runtime.output import OutputFolder
from braincad.scans.formats import PICTURES, VOLUMES, format_of, split_name, with_companions
from braincad.scans.matlab import matlab_facts
from braincad.scans.series import Series, find_series
from braincad.scans.source import MaskSource, ScanSource

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "dicomdir", "cvind.mat"}
_BIDS_ASIDES = {"derivatives", "sourcedata", "code", "stimuli"}
_BIDS_OTHER_DATA = {"func", "dwi", "fmap", "perf", "pet", "meg", "eeg", "ieeg", "beh"}
_TCGA_SLICE = re.compile(r"(TCGA_\w+?)_([0-9]+)(_mask)?")


def find_in_folder(root: Path, findings: list[Finding]) -> list[Found]:
    """Every scan below `root`, in the order of their names, each named relative to `root`."""
    files = [_file(path, "/".join((*folders, path.name)), folders) for path, folders in _walk(root)]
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
    return _file(path, image, tuple(image.replace("\\", "/").split("/")[:-1]))


def with_header(scan: Found) -> Found:
    """A single file with what its header says of it, if its format has such a header."""
    files = scan.source.files
    try:
        if scan.source.format == "MATLAB":
            label, patient, has_mask = matlab_facts(files[0])
            # In the figshare set, a final letter marks another scan of the same person.
            patient = patient and re.sub(r"(?<=\d)[A-Za-z]$", "", patient)
            return replace(
                scan, label=label, patient=patient, mask=MaskSource(files) if has_mask else None
            )
    except ScanError:
        return scan  # the cause is told when the scan is read
    if scan.source.format == "DICOM" and (series := find_series(files)):
        return replace(scan, patient=series[0].patient)
    return scan


def series_source(series: Series) -> ScanSource:
    if len(series.files) == 1:
        return ScanSource(series.files)
    return ScanSource(series.files, spellings=(f"{series.files[0].parent}{_selector(series)}",))


def _selector(series: Series) -> str:
    """What tells a series from the rest of its folder."""
    alone = sum(1 for _ in series.files[0].parent.iterdir()) == len(series.files)
    return "" if alone else f"?series={series.uid}"


def scan_files(folder: Path) -> list[Path]:
    """The files directly in `folder` that hold scans or masks, in the order of their names."""
    return [path for path, _ in _walk(folder, deep=False)]


def _walk(root: Path, *, deep: bool = True) -> Iterator[tuple[Path, tuple[str, ...]]]:
    pending: list[tuple[Path, tuple[str, ...], frozenset[Path]]] = [(root, (), frozenset())]
    count, results = 0, set[Path]()
    while pending:
        folder, folders, above = pending.pop()
        real = folder.resolve()
        if real in above:  # a link back to a folder above
            continue
        names, subfolders = _listing(folder)
        count += len(names)
        if count > 5 * MOST_ROWS:
            raise InputError(f"{root} holds over {5 * MOST_ROWS:,} files. Name a smaller folder.")
        results |= OutputFolder(folder).results()
        paths = (folder / name for name in names if _holds_scan(folder, name))
        yield from ((path, folders) for path in paths if path not in results)
        if deep:
            wanted = _without_asides(subfolders, (root.name, *folders))
            pending += [(folder / name, (*folders, name), above | {real}) for name in wanted[::-1]]


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders, without hidden ones and clutter."""
    try:
        with os.scandir(folder) as entries:
            kinds = {
                entry.name: entry.is_dir()
                for entry in entries
                if not entry.name.startswith(".") and entry.name.casefold() not in _CLUTTER
            }
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error
    names = sorted(kinds, key=naming.natural_key)
    return [name for name in names if not kinds[name]], [name for name in names if kinds[name]]


def _without_asides(subfolders: list[str], above: tuple[str, ...]) -> list[str]:
    """In BIDS, only each subject's anat folders hold structural scans."""
    if any(name.startswith("sub-") for name in subfolders):
        return [name for name in subfolders if name not in _BIDS_ASIDES]
    if above[-1].startswith(("sub-", "ses-")):
        return [name for name in subfolders if name not in _BIDS_OTHER_DATA]
    return subfolders


def _holds_scan(folder: Path, name: str) -> bool:
    return bool(split_name(name)[1] or format_of(folder / name))


def _file(path: Path, image: str, folders: tuple[str, ...]) -> Found:
    return Found(image, ScanSource(with_companions(path)), folders, split_name(path.name)[0])


def _gather(files: Sequence[Found], findings: list[Finding]) -> list[Found]:
    # Both halves of an Analyze pair lead to the same source.
    files = list({file.source: file for file in reversed(files)}.values())[::-1]
    dicom = {file.source.files[0]: file for file in files if file.source.format == "DICOM"}
    series = [_series(each, dicom[each.files[0]]) for each in find_series(dicom)]
    others = [with_header(file) for file in files if file.source.format != "DICOM"]
    return pair_masks(series + others, _join_contrasts, findings)


def _series(series: Series, first: Found) -> Found:
    scan = replace(first, source=series_source(series), patient=series.patient, series=series)
    if len(series.files) == 1:
        return scan
    folder = first.image.rpartition("/")[0] or series.files[0].parent.name
    return replace(scan, image=folder + _selector(series), name="")


def _stack_slices(files: list[Found], findings: list[Finding]) -> list[Found]:
    """TCGA-LGG comes as a folder of numbered slices and masks for each patient's volume."""
    stacks: dict[tuple[tuple[str, ...], str], dict[int, Found]] = defaultdict(dict)
    others = []
    for file in files:
        path, match = file.source.files[0], _TCGA_SLICE.fullmatch(file.name)
        if match and match[1] == path.parent.name and path.suffix.lower() in PICTURES:
            pattern = f"{match[1]}_*{match[3] or ''}{path.suffix}"
            stacks[file.folders, pattern][int(match[2])] = file
        else:
            others.append(file)
    named = {"/".join((*folders, pattern)): stack for (folders, pattern), stack in stacks.items()}
    if gaps := [name for name, stack in named.items() if max(stack) - min(stack) >= len(stack)]:
        text = "Some numbered slices are missing, so every slice counts as a picture of its own."
        findings.append(Finding("warning", text, tuple(gaps)))
        return files
    for image, stack in named.items():
        first, pattern = stack[min(stack)], image.rpartition("/")[2]
        paths = tuple(stack[number].source.files[0] for number in sorted(stack))
        source = ScanSource(paths, spellings=(str(paths[0].with_name(pattern)),))
        others.append(Found(image, source, first.folders, split_name(pattern)[0].replace("_*", "")))
    return others


def _join_contrasts(files: Sequence[Found]) -> list[Found]:
    """Volumes whose names differ only by contrast, or of one BIDS session, form one scan."""
    cases: dict[object, dict[str, list[Found]]] = defaultdict(lambda: defaultdict(list))
    scans = []
    for file in files:
        name, contrast = naming.split_contrast(file.name)
        session = re.match(r"sub-[^\W_]+(_ses-[^\W_]+)?(?=_)", file.name)
        if file.source.format not in VOLUMES.values():
            scans.append(file)
        elif contrast:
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
