"""The layouts of nnU-Net and the Medical Segmentation Decathlon, which dataset.json describes.

Scans lie in imagesTr/ and imagesTs/, and masks in labelsTr/. nnU-Net has a file for each contrast,
numbered CASE_0000, CASE_0001 and so on. The Decathlon stacks them along a fourth axis. See
https://github.com/MIC-DKFZ/nnUNet/blob/master/documentation/dataset_format.md.
"""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from braincad.cohort.layouts import sequences
from braincad.cohort.manifest import Row
from braincad.errors import Finding, InputError
from braincad.io.formats import split_name
from braincad.io.probing import volume_shape

_FOLDER = re.compile(r"images(?:Tr|Ts|Va|Val)")
_CHANNEL = re.compile(r"(?P<case>.+)_(?P<number>00[0-9]{2})")


def read(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Give each file its contrasts, and name those of one case alike."""
    by_folder = defaultdict(list)
    for row in rows:
        if row.source.files and _FOLDER.fullmatch(row.file.parts[-2]):
            by_folder[row.file.parent.parent].append(row)
    for folder, files in by_folder.items():
        names = _channel_names(folder / "dataset.json")
        if _are_channels(files, names):
            for row in files:
                row.stem, _, number = split_name(row.file.name)[0].rpartition("_")
                row.contrast = row.kind = names[int(number)] if names else number
                row.layout = "nnU-Net"
                if names and row.format != "TIFF":  # A TIFF may itself hold several contrasts.
                    row.source = replace(row.source, contrast_names=_known((row.contrast,), names))
        elif names:
            for row in files:
                declare_axis(row)
    return rows


def _are_channels(files: list[Row], names: tuple[str, ...]) -> bool:
    """Tell numbered channels from cases that are numbered in the same way, such as amos_0001."""
    numbers = defaultdict(set)
    for row in files:
        if not (match := _CHANNEL.fullmatch(split_name(row.file.name)[0])):
            return False
        numbers[match["case"]].add(int(match["number"]))
    if names:
        return max(map(max, numbers.values())) < len(names)
    return len(numbers) > 1 and all(0 in each for each in numbers.values())


def declare_axis(row: Row) -> None:
    """Declare the contrasts of a file that holds all of them, if it lies in such a layout."""
    if not _FOLDER.fullmatch(row.file.parent.name):
        return
    names = _channel_names(row.file.parent.parent / "dataset.json")
    shape = volume_shape(row.file) if row.is_volume_file and names else None
    if shape and shape[3:] == (len(names),):
        row.source = replace(row.source, channels=tuple(range(len(names))), contrast_names=names)
    elif shape and len(names) == 1:
        row.source = replace(row.source, contrast_names=_known(names, names))
    else:
        return
    row.layout = "Medical Segmentation Decathlon"


def _known(own: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """Keep a file's `own` names, unless the only channel is called something like MRI."""
    return own if len(names) > 1 or sequences.contrast_in(names[0]) else ()


def _channel_names(path: Path) -> tuple[str, ...]:
    """Read the channels' names in order, in their standard form if they have one."""
    if not path.is_file():
        return ()
    try:
        dataset = json.loads(path.read_bytes())
        channels = dataset.get("channel_names") or dataset.get("modality") or {}
        given = [str(channels[number]) for number in sorted(channels, key=int)]
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read: {error}. Correct or remove it.") from error
    standard = [sequences.contrast_in(name) or name.casefold() for name in given]
    return tuple(
        name if standard.count(name) == 1 else f"{name}_{number}"
        for number, name in enumerate(standard)
    )
