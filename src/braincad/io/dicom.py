"""Group DICOM files into series, and read a series as a scan. Patients' names are never used."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from braincad.errors import ScanError
from braincad.io.formats import check_size, reading
from braincad.io.pictures import luminance
from braincad.io.scan import PICTURE_AFFINE, Scan
from braincad.io.volumes import LPS_TO_RAS

# The only elements that are read to group files into series.
_SERIES_TAGS = (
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
_LOCALISER_NAME = re.compile(
    r"(?i)locali[sz]er|scout|survey|(3|three|tri).?pl|(?<![a-z])loc(?![a-z])"
)
_NON_IMAGE_MODALITIES = {"SEG", "SR", "PR", "KO", "REG", "DOC", "RTSTRUCT", "RTDOSE", "RTPLAN"}
_PLACEHOLDER_ID = re.compile(r"(?i)(anon|anonymous|anonymi[sz]ed|unknown|none|removed)?")

_SAME_POSITION_MM = 0.01
_MAX_COSINE_DIFFERENCE = 0.01  # Between the direction cosines of parallel slices.
_MAX_STEP_VARIATION = 0.1  # Between slices, as a fraction of the median step.
_POSITION_ROUNDING_MM = 0.11  # Positions are often rounded to 0.1 mm.


@dataclass(frozen=True)
class Series:
    """The DICOM files that belong to one scan, with what their headers say about it."""

    files: tuple[Path, ...]
    uid: str = ""
    patient: str | None = None  # None if the id is blank or a placeholder such as "anonymous".
    description: str | None = None  # Or else the protocol's name. None if the header is damaged.
    number: str = ""
    localiser: bool = False
    repeats: bool = False  # Whether it is a mosaic or a time series, which reading will refuse.


def find_series(files: Iterable[Path]) -> list[Series]:
    """Group `files` into series by their headers, leaving out objects such as reports.

    A damaged file stands alone, so that it is listed when the scans are read.
    """
    groups: dict[object, list[tuple[Series, object]]] = defaultdict(list)
    for path in files:
        try:
            header = _read_header(path)
        except ScanError:
            header = Series((path,)), None
        if header:
            single, position = header
            key = (path.parent, single.patient, single.uid, single.localiser)
            groups[key if position else path].append(header)
    found = []
    for group in groups.values():
        slices, positions = zip(*group, strict=True)
        repeats = slices[0].repeats or len(set(positions)) < len(positions)
        paths = tuple(single.files[0] for single in slices)
        found.append(replace(slices[0], files=paths, repeats=repeats))
    return found


def _read_header(path: Path) -> tuple[Series, tuple[float, ...] | None] | None:
    """Describe one file as a series, with its position if it is a slice that others may join.

    Return None for an object that holds no image.
    """
    from pydicom import dcmread

    # Old files lack the preamble, hence `force`.
    with reading(path), warnings.catch_warnings(action="ignore"):
        data = dcmread(path, force=True, stop_before_pixels=True, specific_tags=[*_SERIES_TAGS])
        sop_class = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        if data.get("Modality") in _NON_IMAGE_MODALITIES:
            return None
        if "Rows" not in data:
            if sop_class and "Storage" in sop_class.name and "Image" not in sop_class.name:
                return None
            raise ValueError("it holds no image")
        number = str(data.get("SeriesNumber") or "")
        description = str(data.get("SeriesDescription") or data.get("ProtocolName") or "").strip()
        patient = str(data.get("PatientID") or "").strip()
        image_type = data.get("ImageType") or ""
        series = Series(
            (path,),
            uid=str(data.get("SeriesInstanceUID") or number),
            patient=None if _PLACEHOLDER_ID.fullmatch(patient) else patient,
            description=description,
            number=number,
            localiser="LOCALIZER" in image_type or bool(_LOCALISER_NAME.search(description)),
            repeats="MOSAIC" in image_type,
        )
        position = int(data.get("NumberOfFrames") or 1) == 1 and data.get("ImagePositionPatient")
        return series, tuple(map(float, position)) if position else None


@dataclass(frozen=True, eq=False)
class _Frame:
    """One slice of a series, with its geometry where the file gives it."""

    pixels: np.ndarray  # Real values, shaped (rows, columns).
    inverted: bool  # Whether the lowest value is shown as white.
    position: np.ndarray | None  # Of the first pixel, in LPS millimetres.
    directions: np.ndarray | None  # Along a row, then down a column; shaped (2, 3).
    spacing: np.ndarray | None  # Between columns, rows and slices.


def read_dicom(files: Sequence[Path]) -> Scan:
    """Read one slice as it is stored, or a volume sorted along its normal, in rescaled values."""
    frames = [frame for path in files for frame in _read_frames(path, len(files))]
    name = str(files[0]) if len(files) == 1 else f"The DICOM series of {files[0]}"
    if len({frame.pixels.shape for frame in frames}) > 1:
        raise ScanError(f"{name} mixes slices of several sizes. Export one volume a series.")
    first = frames[0]
    placed = all(frame.position is not None for frame in frames)
    if placed:
        frames, affine = _sort_frames(frames, name)
    elif len(files) > 1:
        raise ScanError(f"{name} has slices without a position. List the files in a table.")
    else:
        affine = PICTURE_AFFINE * (1 if first.spacing is None else [*first.spacing, 1])
    voxels = np.stack([frame.pixels for frame in frames]).T[np.newaxis]
    if first.inverted:
        voxels = voxels.max() + voxels.min() - voxels
    in_mm = first.spacing is not None
    return Scan(voxels, affine, in_mm=in_mm, placed=placed and in_mm)


def _read_frames(path: Path, n_files: int) -> list[_Frame]:
    """Decode the frames in one file of a series that has `n_files`."""
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    # pydicom's warnings quote the values of elements, which may identify a patient.
    with reading(path), warnings.catch_warnings(action="ignore"):
        data = dcmread(path, force=True)
        if not any(tag in data for tag in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise ValueError("it holds no DICOM image, or is cut short")
        if "MOSAIC" in data.get("ImageType", ""):
            raise ScanError(
                f"{path} is a mosaic: many slices tiled into one picture, as in functional and "
                "diffusion series. Choose a structural series, or convert it with dcm2niix."
            )
        count = int(data.get("NumberOfFrames") or 1)
        check_size(path, (data.Columns, data.Rows, count * n_files))
        stored = data.pixel_array
        if data.PhotometricInterpretation == "PALETTE COLOR":
            stored = luminance(apply_color_lut(stored, data)[..., :3])
        elif data.SamplesPerPixel == 3:
            stored = luminance(stored)
        frames = []
        for index, pixels in enumerate(stored.reshape(-1, data.Rows, data.Columns)[:count]):
            scaling = _functional_group(data, index, "PixelValueTransformationSequence")
            real = apply_modality_lut(pixels, scaling).astype(np.float32)
            inverted = data.PhotometricInterpretation == "MONOCHROME1"
            frames.append(_Frame(real, inverted, *_geometry(data, index)))
        return frames


def _functional_group(data: Any, frame: int, name: str) -> Any:
    """Find a frame's attributes: in its own functional group, the shared one, or the top level."""
    own = data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *data.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(name):
            return groups.get(name)[0]
    return data


def _geometry(
    data: Any, frame: int
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """Read a frame's position, directions and spacing, as `_Frame` holds them."""
    measures = _functional_group(data, frame, "PixelMeasuresSequence")
    step = float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1)
    pixel = measures.get("PixelSpacing")  # Between rows first.
    spacing = np.abs(np.array([pixel[1], pixel[0], step], float)) if pixel and all(pixel) else None
    place = _functional_group(data, frame, "PlanePositionSequence")
    corner = place.get("ImagePositionPatient")
    cosines = _functional_group(data, frame, "PlaneOrientationSequence").get(
        "ImageOrientationPatient"
    )
    if not (corner and cosines and any(cosines)):
        return None, None, spacing
    position = np.array(corner, float).reshape(3)
    directions = np.array(cosines, float).reshape(2, 3)
    if place is data:  # At the top of a multi-frame file, the position is the first frame's.
        position += frame * step * np.cross(*directions)
    return position, directions, spacing


def _sort_frames(frames: list[_Frame], name: str) -> tuple[list[_Frame], np.ndarray]:
    """Sort the frames along their normal, and return them with the affine of their stack."""
    directions = np.array([frame.directions for frame in frames])
    if np.ptp(directions, axis=0).max() > _MAX_COSINE_DIFFERENCE:
        raise ScanError(
            f"{name} has slices in several planes, as a localiser has. Choose another series."
        )
    normal = np.cross(*directions[0])
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal)
    positions = positions[order]
    spacing = np.ones(3) if frames[0].spacing is None else frames[0].spacing
    step = normal * spacing[2]
    if len(frames) > 1:
        _check_steps(np.diff(positions @ normal), name)
        step = (positions[-1] - positions[0]) / (len(frames) - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(directions[0] * spacing[:2, np.newaxis]), step, positions[0]])
    return [frames[index] for index in order], LPS_TO_RAS @ affine


def _check_steps(steps: np.ndarray, name: str) -> None:
    """Refuse a series whose slices coincide or are unevenly spaced."""
    if repeats := int((steps < _SAME_POSITION_MM).sum()):
        raise ScanError(
            f"{name} has repeated positions: {len(steps) + 1} slices at "
            f"{len(steps) + 1 - repeats} positions, as in a time series, several echoes or "
            "copied files. Choose a structural series, or remove the repeats."
        )
    if np.ptp(steps) > max(_MAX_STEP_VARIATION * np.median(steps), _POSITION_ROUNDING_MM):
        raise ScanError(
            f"{name} has a gap: its slices lie {steps.min():.3g} to {steps.max():.3g} mm apart. "
            "Restore the missing files, or list the slices in a table to use each as a picture."
        )
