"""Group DICOM files into series, and read a series as a scan. Patients' names are never used."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braincad.errors import ScanError
from braincad.io.dicom_frames import (
    FRAME_TAGS,
    Frame,
    best_component,
    echoes,
    frames_of,
    functional_group,
    has_repeats,
    image_type,
    number,
    parallel_frames,
)
from braincad.io.formats import check_size, reading
from braincad.io.pictures import luminance
from braincad.io.scan import PICTURE_AFFINE, Scan
from braincad.io.volumes import LPS_TO_RAS

# The only elements that are read to group files into series.
_SERIES_TAGS: tuple[Any, ...] = (
    *("SpecificCharacterSet", "SOPClassUID", "Modality", "PatientID", "SeriesInstanceUID"),
    *("SeriesNumber", "SeriesDescription", "ProtocolName", *FRAME_TAGS),
)
_LOCALISER_NAME = re.compile(
    r"(?i)locali[sz]er|scout|survey|(3|three|tri).?pl(?!e)|(?<![a-z])loc(?![a-z])"
)
_MAX_LOCALISER_SLICES = 9  # A series in one plane that has more is a scan, whatever its name.
_NON_IMAGE_MODALITIES = {"SEG", "SR", "PR", "KO", "REG", "DOC", "RTSTRUCT", "RTDOSE", "RTPLAN"}
_PLACEHOLDER_ID = re.compile(r"(?i)(anon|anonymous|anonymi[sz]ed|unknown|none|removed)?")

_SAME_POSITION_MM = 0.01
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
    localiser: bool = False  # It may also be the picture that shows where a series' slices lie.
    phase: bool = False  # Whether it is a phase image, or a real one beside its magnitude.
    placed: bool = False  # Whether it tells its position and spacing.
    repeats: bool = False  # Whether it is a mosaic or a time series, which reading will refuse.
    n_slices: int = 1
    n_echoes: int = 1


class Slice(NamedTuple):
    """Where one slice of a scan is stored."""

    path: Path
    class_uid: str
    instance_uid: str
    number: int  # Among the frames of its file, from 0.
    is_one_of_several: bool  # Whether its file is of a kind that holds several frames.
    frame: Frame


class _File(NamedTuple):
    """The header of one file."""

    series: Series  # As if the file stood alone.
    frames: list[Frame]


def find_series(files: Iterable[Path]) -> list[Series]:
    """Group `files` into series by their headers, leaving out objects without pixels.

    The phase images and the reference pictures of a series are set apart as series of their own,
    with the same UID. A damaged file stands alone, so that it is listed when the scans are read.
    """
    groups: dict[object, list[_File]] = defaultdict(list)
    for path in files:
        try:
            file = _read_header(path)
        except ScanError:
            file = _File(Series((path,)), [])
        if file:
            one = file.series
            may_join = one.uid or len(file.frames) == 1
            key = (path.parent, one.patient, one.uid, one.localiser) if may_join else path
            groups[key].append(file)
    return [series for group in groups.values() for series in _split(group)]


def _split(files: list[_File]) -> list[Series]:
    """Make a scan of a series' files, and further series of those that are no part of it."""
    placed = [frame for file in files for frame in file.frames if frame.position is not None]
    if not placed:  # Nothing puts them in order, so each is a scan.
        return [file.series for file in files]
    best = best_component(placed)
    slices = parallel_frames(best)
    in_scan, in_best = set(slices), set(best)
    kinds = defaultdict(list)
    for file in files:
        if in_scan.intersection(file.frames):
            kinds["scan"].append(file.series)
        elif in_best.intersection(file.frames) or file.frames[0].position is None:
            kinds["localiser"].append(replace(file.series, localiser=True))
        else:
            kinds["phase"].append(replace(file.series, phase=True))
    found = {
        kind: replace(ones[0], files=tuple(one.files[0] for one in ones))
        for kind, ones in kinds.items()
    }
    if scan := found.pop("scan", None):
        is_thin = len(slices) <= _MAX_LOCALISER_SLICES
        is_scout = is_thin and bool(_LOCALISER_NAME.search(scan.description or ""))
        repeats = scan.repeats or has_repeats(slices)
        scan = replace(scan, n_slices=len(slices), n_echoes=len(echoes(slices)))
        return [
            replace(scan, localiser=scan.localiser or is_scout, repeats=repeats),
            *found.values(),
        ]
    return list(found.values())


def read_header(path: Path) -> list[Frame]:
    """Describe the frames of one file, without decoding them."""
    file = _read_header(path)
    return file.frames if file else []


def _read_header(path: Path) -> _File | None:
    """Describe one file, or return None for an object that holds no image."""
    from pydicom import dcmread

    # Old files lack the preamble, hence `force`.
    with reading(path), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        data = dcmread(file, force=True, stop_before_pixels=True, specific_tags=[*_SERIES_TAGS])
        sop_class = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        # An image of a standard class that has no pixels is damaged, and must be reported.
        has_pixels = data.get("Rows") and file.read(1)
        is_other_object = sop_class and "Image" not in sop_class.name and not has_pixels
        if is_other_object or data.get("Modality") in _NON_IMAGE_MODALITIES:
            return None
        frames = _checked_frames(data, path, 1)
        series_number = str(data.get("SeriesNumber") or "")
        description = str(data.get("SeriesDescription") or data.get("ProtocolName") or "").strip()
        patient = str(data.get("PatientID") or "").strip()
        series = Series(
            (path,),
            uid=str(data.get("SeriesInstanceUID") or series_number),
            patient=None if _PLACEHOLDER_ID.fullmatch(patient) else patient,
            description=description,
            number=series_number,
            localiser="LOCALIZER" in image_type(data),
            phase=all(frame.component == "phase" for frame in frames),
            placed=frames[0].position is not None and frames[0].spacing is not None,
            repeats="MOSAIC" in image_type(data),
        )
        return _File(series, frames)


def _checked_frames(data: Any, path: Path, n_files: int) -> list[Frame]:
    """Describe the frames in one file of a series that has `n_files`, unless it is too large."""
    if not (data.get("Rows") and data.get("Columns")):
        raise ValueError("it holds no image")
    check_size(path, (data.Columns, data.Rows, int(number(data, "NumberOfFrames") or 1) * n_files))
    return frames_of(data)


def read_dicom(files: Sequence[Path]) -> Scan:
    """Read one slice as it is stored, or a volume sorted along its normal, in rescaled values.

    Echoes are contrasts. Phase images and reference pictures among the slices are left out.
    """
    decoded = [_decode(path, len(files)) for path in files]
    pixels = {frame: values for each, _ in decoded for frame, values in each.items()}
    volumes, affine = _arrange(list(pixels), files)
    first = volumes[0][0]
    voxels = np.array([[pixels[frame] for frame in each] for each in volumes]).transpose(0, 3, 2, 1)
    if next(inverted for each, inverted in decoded if first in each):
        voxels = voxels.max() + voxels.min() - voxels
    in_mm = first.spacing is not None
    placed = in_mm and first.position is not None
    names = tuple(f"echo{n + 1}" for n in range(len(volumes))) if len(volumes) > 1 else ()
    return Scan(voxels, affine, in_mm=in_mm, placed=placed, contrast_names=names)


def scan_slices(files: Sequence[Path]) -> list[Slice]:
    """List the slices of the first contrast that `read_dicom` gives, in its order."""
    from pydicom import dcmread

    slices = {}
    for path in files:
        with reading(path), warnings.catch_warnings(action="ignore"):
            tags = [*_SERIES_TAGS, "SOPInstanceUID"]
            data = dcmread(path, force=True, stop_before_pixels=True, specific_tags=tags)
            uids = str(data.get("SOPClassUID") or ""), str(data.get("SOPInstanceUID") or "")
            for index, frame in enumerate(_checked_frames(data, path, len(files))):
                slices[frame] = Slice(path, *uids, index, "NumberOfFrames" in data, frame)
    return [slices[frame] for frame in _arrange(list(slices), files)[0][0]]


def _arrange(frames: list[Frame], files: Sequence[Path]) -> tuple[list[list[Frame]], np.ndarray]:
    """Choose the frames that make up the scan in `files`. Give each echo's, and the affine."""
    name = str(files[0]) if len(files) == 1 else f"The DICOM series of {files[0]}"
    frames = parallel_frames(best_component(frames))
    if not frames:
        raise ScanError(
            f"{name} has slices in several planes or sizes, as a localiser has. Choose another "
            "series."
        )
    first = frames[0]
    if first.component == "phase":
        raise ScanError(
            f"{name} is a phase or imaginary image, which shows no anatomy. Choose the magnitude "
            "series."
        )
    if first.position is not None:
        ordered = [_sort_frames(volume, name) for volume in echoes(frames)]
        return [volume for volume, _ in ordered], ordered[0][1]
    if len(files) > 1:
        raise ScanError(f"{name} has slices without a position. List the files in a table.")
    return [frames], PICTURE_AFFINE * (1 if first.spacing is None else [*first.spacing, 1])


def _decode(path: Path, n_files: int) -> tuple[dict[Frame, np.ndarray], bool]:
    """Give each frame's real values, shaped (rows, columns), and whether the lowest is white."""
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut

    # pydicom's warnings quote the values of elements, which may identify a patient.
    with reading(path), warnings.catch_warnings(action="ignore"):
        data = dcmread(path, force=True)
        if not any(tag in data for tag in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise ValueError("it holds no DICOM image, or is cut short")
        if data.get("Modality") == "SEG":
            raise ScanError(
                f"{path} is a DICOM SEG: a mask, and no scan. Put it in its series' folder, or in "
                "a table's column mask."
            )
        if "MOSAIC" in image_type(data):
            raise ScanError(
                f"{path} is a mosaic: many slices tiled into one picture, as in functional and "
                "diffusion series. Choose a structural series, or convert it with dcm2niix."
            )
        frames = _checked_frames(data, path, n_files)
        data.NumberOfFrames = len(frames)  # pydicom cannot decode with an empty one.
        stored = data.pixel_array
        if data.PhotometricInterpretation == "PALETTE COLOR":
            stored = luminance(apply_color_lut(stored, data)[..., :3])
        elif data.SamplesPerPixel == 3:
            stored = luminance(stored)
        stored = stored.reshape(-1, data.Rows, data.Columns)
        pixels = {
            frame: _rescaled(stored[index], data, index) for index, frame in enumerate(frames)
        }
        return pixels, data.PhotometricInterpretation == "MONOCHROME1"


def _rescaled(stored: np.ndarray, data: Any, frame: int) -> np.ndarray:
    """Convert a frame's stored values to real ones, by its look-up table or slope and intercept."""
    from pydicom.pixels import apply_modality_lut

    scaling = functional_group(data, frame, "PixelValueTransformationSequence")
    if scaling.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, scaling).astype(np.float32)
    slope, intercept = number(scaling, "RescaleSlope") or 1.0, number(scaling, "RescaleIntercept")
    return (stored * slope + intercept).astype(np.float32)


def _sort_frames(frames: list[Frame], name: str) -> tuple[list[Frame], np.ndarray]:
    """Sort the frames along their normal, and return them with the affine of their stack."""
    directions = np.array([frame.directions for frame in frames])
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
            f"{len(steps) + 1 - repeats} positions, as in a time series, diffusion or "
            "copied files. Choose a structural series, or remove the repeats."
        )
    if np.ptp(steps) > max(_MAX_STEP_VARIATION * np.median(steps), _POSITION_ROUNDING_MM):
        raise ScanError(
            f"{name} has a gap: its slices lie {steps.min():.3g} to {steps.max():.3g} mm apart. "
            "Restore the missing files, or list the slices in a table to use each as a picture."
        )
