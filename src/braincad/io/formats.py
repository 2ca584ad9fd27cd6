"""The table of file formats with their readers, and how a file's format is recognised."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from braincad.errors import ScanError
from braincad.io.checks import reading
from braincad.io.dicom import read_dicom
from braincad.io.pictures import read_matlab, read_matlab_mask, read_picture_masks, read_pictures
from braincad.io.scan import Scan
from braincad.io.volumes import read_metaimage, read_nibabel, read_nrrd


@dataclass(frozen=True)
class Reader:
    """How the files of one format are read.

    Attributes
    ----------
    suffixes
        The endings of its files' names, in lower case.
    kind
        Files of the kind ``picture`` can be stacked as slices. A ``volume`` has axes of its own,
        which the user may override, and on which its masks are drawn.
    read
        The function from the files of one contrast to a scan.
    read_mask
        The function for masks, if it is not `read`. It is also told whether a palette's indices
        are wanted in place of its colours.
    """

    suffixes: tuple[str, ...]
    kind: Literal["picture", "volume", "other"]
    read: Callable[[Sequence[Path]], Scan]
    read_mask: Callable[[Sequence[Path], bool], Scan] | None = None


# Every format that braincad reads, under the name that users know it by.
READERS = {
    "PNG": Reader((".png",), "picture", read_pictures, read_picture_masks),
    "JPEG": Reader((".jpg", ".jpeg"), "picture", read_pictures, read_picture_masks),
    "TIFF": Reader((".tif", ".tiff"), "picture", read_pictures, read_picture_masks),
    "GIF": Reader((".gif",), "picture", read_pictures, read_picture_masks),
    "BMP": Reader((".bmp",), "picture", read_pictures, read_picture_masks),
    "WEBP": Reader((".webp",), "picture", read_pictures, read_picture_masks),
    "NIfTI": Reader((".nii", ".nii.gz"), "volume", read_nibabel),
    "Analyze": Reader((".hdr", ".img", ".hdr.gz", ".img.gz"), "volume", read_nibabel),
    "MGZ": Reader((".mgz", ".mgh"), "volume", read_nibabel),
    "NRRD": Reader((".nrrd", ".nhdr"), "volume", read_nrrd),
    "MHA": Reader((".mha", ".mhd"), "volume", read_metaimage),
    "MATLAB": Reader((".mat",), "other", read_matlab, read_matlab_mask),
    "DICOM": Reader((".dcm", ".ima"), "other", read_dicom),
}

# The name of the format for each suffix.
FORMATS = {suffix: name for name, reader in READERS.items() for suffix in reader.suffixes}
PICTURES = {suffix: name for suffix, name in FORMATS.items() if READERS[name].kind == "picture"}
VOLUMES = {suffix: name for suffix, name in FORMATS.items() if READERS[name].kind == "volume"}

# Unlike Path's methods, these do not raise on a name that is too long or a folder that is locked.
is_file, is_folder = os.path.isfile, os.path.isdir

_DATA_FILE_FIELD = re.compile(r"(?im)^(?:ElementDataFile *=|data ?file:) *(.+)")  # MHD and NHDR


@lru_cache(64)  # each name is asked about several times in a row
def split_name(name: str) -> tuple[str, str]:
    """Split a file's name into its stem and lower-case suffix, which is "" unless a scan's."""
    lower = name.lower()
    dot = lower.rfind(".", 0, -3 if lower.endswith(".gz") else None)
    suffix = lower[dot:]
    return (name[: -len(suffix)], suffix) if suffix in FORMATS else (name, "")


def format_of(path: Path) -> str | None:
    """Name the file's format, if it has one. DICOM often lacks a suffix, so a signature counts."""
    if suffix := split_name(path.name)[1]:
        return FORMATS[suffix]
    if not is_file(path):
        return None
    with reading(path), path.open("rb") as file:
        return "DICOM" if file.read(132)[128:] == b"DICM" else None


def reader_for(path: Path) -> Reader:
    """Find the reader of a file's format, or raise a ScanError that lists the formats."""
    if name := format_of(path):
        return READERS[name]
    with reading(path):
        path.stat()  # a file that is missing is reported as such
    raise ScanError(
        f"{path} is in no format that braincad reads. Convert it to one of {', '.join(READERS)}."
    )


def with_companions(path: Path) -> tuple[Path, ...]:
    """Return the header and data file of a format that keeps the two apart, or else `path`."""
    stem, suffix = split_name(path.name)
    if FORMATS.get(suffix) == "Analyze":
        given = path.name[len(stem) :]
        endings = (".HDR", ".IMG") if given[:4].isupper() else (".hdr", ".img")
        pair = (path.with_name(stem + ending + given[4:]) for ending in endings)
        return tuple(file for file in pair if file == path or is_file(file))
    if suffix in (".mhd", ".nhdr"):
        # A damaged header is reported when its scan is read.
        with suppress(OSError, ValueError), path.open(errors="surrogateescape") as file:
            field = _DATA_FILE_FIELD.search(file.read(2**16))
            if field and is_file(data := path.parent / field[1].strip()):
                return path, data
    return (path,)
