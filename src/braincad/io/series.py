"""DICOM files sorted into series, from their headers alone. Patients' names are never read."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from braincad.errors import ScanError
from braincad.io.dicom import open_dicom
from braincad.io.formats import reading

_TAGS = (
    "SpecificCharacterSet",
    "ImageType",
    "SOPClassUID",
    "Modality",
    "PatientID",
    "SeriesInstanceUID",
    "SeriesNumber",
    "SeriesDescription",
    "ProtocolName",
    "ImagePositionPatient",
    "NumberOfFrames",
    "Rows",
)
_LOCALISER = re.compile(r"(?i)locali[sz]er|scout|survey|(3|three|tri).?pl|(?<![a-z])loc(?![a-z])")
_NO_SCANS = {"SEG", "SR", "PR", "KO", "REG", "DOC", "RTSTRUCT", "RTDOSE", "RTPLAN"}
_NO_IDS = {"", "anon", "anonymous", "anonymised", "anonymized", "unknown", "none", "removed"}


@dataclass(frozen=True)
class Series:
    """Files that belong to one scan."""

    files: tuple[Path, ...]
    uid: str = ""
    patient: str | None = None
    description: str | None = None  # None where the header is damaged
    number: str = ""
    localiser: bool = False
    repeats: bool = False  # a mosaic or time series, which reading will refuse


def find_series(files: Iterable[Path]) -> list[Series]:
    """The series among `files`, without the reports and other objects that hold no scan.

    A damaged file stands alone, so that it is listed when the scans are read.
    """
    groups: dict[object, list[tuple[Series, object]]] = defaultdict(list)
    for path in files:
        try:
            header = _read_header(path)
        except ScanError:
            header = Series((path,)), None
        if header:
            one, position = header
            key = (path.parent, one.patient, one.uid, one.localiser)
            groups[key if position else path].append(header)
    return [
        replace(
            group[0][0],
            files=tuple(one.files[0] for one, _ in group),
            repeats=group[0][0].repeats or len({place for _, place in group}) < len(group),
        )
        for group in groups.values()
    ]


def _read_header(path: Path) -> tuple[Series, tuple[float, ...] | None] | None:
    """A series of this one file, and its position if it is a slice that others may join."""
    with reading(path), warnings.catch_warnings(action="ignore"):
        data = open_dicom(path, _TAGS)
        kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        if data.get("Modality") in _NO_SCANS:
            return None
        if "Rows" not in data:
            if kind and "Storage" in kind.name and "Image" not in kind.name:
                return None
            raise ValueError("it holds no image")
        number = str(data.get("SeriesNumber") or "")
        description = str(data.get("SeriesDescription") or data.get("ProtocolName") or "").strip()
        patient, image_type = str(data.get("PatientID") or "").strip(), data.get("ImageType") or ""
        series = Series(
            (path,),
            uid=str(data.get("SeriesInstanceUID") or number),
            patient=None if patient.casefold() in _NO_IDS else patient,
            description=description,
            number=number,
            localiser="LOCALIZER" in image_type or bool(_LOCALISER.search(description)),
            repeats="MOSAIC" in image_type,
        )
        position = int(data.get("NumberOfFrames") or 1) == 1 and data.get("ImagePositionPatient")
        return series, tuple(map(float, position)) if position else None
