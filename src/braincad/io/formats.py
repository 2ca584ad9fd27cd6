"""The file formats, how a file's format is recognised, and the checks that all readers share."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from braincad.errors import ScanError

# The name that users know each format by, under its suffixes. 2D images can be stacked as slices.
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
# A volume has axes of its own, which the user may override, and on which its masks are drawn.
VOLUMES = {
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **dict.fromkeys((".hdr", ".img", ".hdr.gz", ".img.gz"), "Analyze"),
    **dict.fromkeys((".mgz", ".mgh"), "MGZ"),
    **dict.fromkeys((".nrrd", ".nhdr"), "NRRD"),
    **dict.fromkeys((".mha", ".mhd"), "MHA"),
}
FORMATS = PICTURES | VOLUMES | {".mat": "MATLAB", ".dcm": "DICOM", ".ima": "DICOM"}

# These keep a damaged header from exhausting memory.
MAX_VOXELS = 2**30
MAX_PIXELS = 2**26  # In one slice: 8192 x 8192.

# Unlike Path's methods, these do not raise on a name that is too long or a folder that is locked.
is_file, is_folder = os.path.isfile, os.path.isdir

_DATA_FILE_FIELD = re.compile(r"(?im)^(?:ElementDataFile *=|data ?file:) *(.+)")  # MHD and NHDR.
_ITK_SOURCE_LOCATION = re.compile(r"Exception thrown in .*|\S+\.[ch]xx:\d+:")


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


def shape_text(shape: Sequence[int]) -> str:
    """Format a shape for a message, as in "256 x 256 x 20"."""
    return " x ".join(map(str, shape))


def check_size(name: Path | str, shape: Sequence[int]) -> None:
    """Refuse an empty or oversized scan. Readers pass the header's shape, before they decode."""
    if 0 in shape:
        raise ScanError(f"{name} cannot be read: it holds no voxels. Replace or remove it.")
    if math.prod(shape) > MAX_VOXELS or math.prod(sorted(shape)[-2:]) > MAX_PIXELS:
        raise too_large(name, f"{shape_text(shape)} voxels")


def too_large(name: Path | str, size: str) -> ScanError:
    """Make the error for a scan whose `size` is over the limits."""
    return ScanError(
        f"{name} has {size}, and the limits are {MAX_PIXELS:,} a slice and {MAX_VOXELS:,} "
        "a scan. Downsample it."
    )


@contextmanager
def reading(name: Path | str) -> Iterator[None]:
    """Turn whatever a decoder raises into a ScanError that names the file or in-memory image."""
    try:
        yield
    except ScanError:
        raise
    except FileNotFoundError as error:
        raise ScanError(
            f"{error.filename or name} does not exist. Restore it or correct the path."
        ) from error
    except Exception as error:  # Decoders raise anything from struct.error to RuntimeError.
        message = " ".join(_ITK_SOURCE_LOCATION.sub("", str(error)).split())
        cause = message[:300].rstrip(".") or type(error).__name__
        with suppress(OSError, ValueError):
            if isinstance(name, Path) and name.is_file() and not name.stat().st_size:
                cause = "the file is empty"
        raise ScanError(f"{name} cannot be read: {cause}. Replace or remove it.") from error
