"""The checks that every reader shares: the limits on size, and errors that name the file."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from braincad.errors import ScanError

# These keep a damaged header from exhausting memory.
MAX_VOXELS = 2**30
MAX_PIXELS = 2**26  # of one slice: 8192 x 8192

_ITK_SOURCE_LOCATION = re.compile(r"Exception thrown in .*|\S+\.[ch]xx:\d+:")


def shape_text(shape: Sequence[int]) -> str:
    """Format a shape for a message, as in "256 x 256 x 20"."""
    return " x ".join(map(str, shape))


def check_size(name: Path | str, shape: Sequence[int]) -> None:
    """Refuse a scan that is too large. Readers pass the header's shape, before they decode."""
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
    except Exception as error:  # decoders raise anything from struct.error to RuntimeError
        message = " ".join(_ITK_SOURCE_LOCATION.sub("", str(error)).split())
        cause = message[:300].rstrip(".") or type(error).__name__
        with suppress(OSError, ValueError):
            if isinstance(name, Path) and name.is_file() and not name.stat().st_size:
                cause = "the file is empty"
        raise ScanError(f"{name} cannot be read: {cause}. Replace or remove it.") from error
