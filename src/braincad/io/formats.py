"""Which files hold scans, and how large one may be."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from braincad.errors import ScanError

MOST_VOXELS = 2**30
MOST_PIXELS = 2**26  # of one slice: 8192 x 8192

PICTURES = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".gif": "GIF",
    ".bmp": "BMP",
    ".webp": "WEBP",
}
VOLUMES = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".hdr": "Analyze",
    ".img": "Analyze",
    ".hdr.gz": "Analyze",
    ".img.gz": "Analyze",
    ".mgz": "MGZ",
    ".mgh": "MGZ",
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
    ".mha": "MHA",
    ".mhd": "MHA",
}
FORMATS = PICTURES | VOLUMES | {".mat": "MATLAB", ".dcm": "DICOM", ".ima": "DICOM"}


# Unlike Path's methods, these do not raise on a name that is too long or a folder that is locked.
is_file, is_folder = os.path.isfile, os.path.isdir


@lru_cache(64)  # each name is asked about several times in a row
def split_name(name: str) -> tuple[str, str]:
    """A file's name without its suffix, and that suffix in lower case if it is a scan's."""
    lower = name.lower()
    dot = lower.rfind(".", 0, -3 if lower.endswith(".gz") else None)
    suffix = lower[dot:]
    return (name[: -len(suffix)], suffix) if suffix in FORMATS else (name, "")


def format_of(path: Path) -> str | None:
    """The format's name, or None. DICOM files often lack a suffix, so their signature counts."""
    if suffix := split_name(path.name)[1]:
        return FORMATS[suffix]
    if not is_file(path):
        return None
    with reading(path), path.open("rb") as file:
        return "DICOM" if file.read(132)[128:] == b"DICM" else None


def with_companions(path: Path) -> tuple[Path, ...]:
    """`path`, or the header and data file of a format that keeps the two apart."""
    stem, suffix = split_name(path.name)
    if FORMATS.get(suffix) == "Analyze":
        given = path.name[len(stem) :]
        kinds = (".HDR", ".IMG") if given[:4].isupper() else (".hdr", ".img")
        pair = (path.with_name(stem + kind + given[4:]) for kind in kinds)
        return tuple(file for file in pair if file == path or is_file(file))
    if suffix in (".mhd", ".nhdr"):
        # What is wrong with a header is told when its scan is read.
        with suppress(OSError, ValueError), path.open(errors="surrogateescape") as file:
            named = re.search(r"(?im)^(?:ElementDataFile *=|data ?file:) *(.+)", file.read(2**16))
            if named and is_file(data := path.parent / named[1].strip()):
                return path, data
    return (path,)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse a scan that is too large, from the shape in its header."""
    if math.prod(shape) > MOST_VOXELS or math.prod(sorted(shape)[-2:]) > MOST_PIXELS:
        raise too_large(path, f"{shape_text(shape)} voxels")


def too_large(path: Path, size: str) -> ScanError:
    return ScanError(
        f"{path} has {size}, and the limits are {MOST_PIXELS:,} a slice and {MOST_VOXELS:,} "
        "a scan. Downsample it."
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into a ScanError that names the file."""
    try:
        yield
    except ScanError:
        raise
    except FileNotFoundError as error:
        raise ScanError(
            f"{error.filename or path} does not exist. Restore it or correct the path."
        ) from error
    except Exception as error:  # decoders raise anything from struct.error to RuntimeError
        told = re.sub(r"Exception thrown in .*|\S+\.[ch]xx:\d+:", "", str(error))  # ITK's sources
        cause = " ".join(told.split())[:300].rstrip(".") or type(error).__name__
        if is_file(path) and not path.stat().st_size:
            cause = "the file is empty"
        raise ScanError(f"{path} cannot be read: {cause}. Replace or remove it.") from error
