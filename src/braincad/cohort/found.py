"""A scan found on disk, before anything is known of it but what its files say."""

from collections.abc import Mapping
from dataclasses import dataclass

from braincad.io.series import Series
from braincad.io.source import MaskSource, ScanSource


@dataclass(frozen=True, slots=True)
class Found:
    image: str  # its name in outputs
    source: ScanSource
    folders: tuple[str, ...]  # on the way from the folder given
    name: str  # its file's name without suffix, contrast or slice number; "" for a DICOM series
    mask: MaskSource | None = None
    patient: str | None = None  # from a header
    label: str | None = None  # from a header
    series: Series | None = None  # while it is open whether this DICOM series is wanted
    contrasts: Mapping[str, "Found"] | None = None  # likewise, the files of each contrast
