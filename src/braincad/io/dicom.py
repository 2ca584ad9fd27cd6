"""The DICOM files of one series become a Scan."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from braincad.errors import ScanError
from braincad.io.formats import check_size, reading
from braincad.io.pictures import luminance
from braincad.io.scan import PICTURE_AFFINE, Scan
from braincad.io.volumes import LPS_TO_RAS

_SAME_PLACE_MM = 0.01
_UNEVEN_STEP = 0.1  # as a share of the usual step; positions are often rounded to 0.1 mm


@dataclass(frozen=True, eq=False)
class _Frame:
    pixels: np.ndarray  # real values, shaped (rows, columns)
    inverted: bool
    position: np.ndarray | None  # of the first pixel, in LPS millimetres
    directions: np.ndarray | None  # along a row, then down a column; shaped (2, 3)
    spacing: np.ndarray | None  # between columns, rows and slices


def open_dicom(path: Path, tags: Sequence[str] | None = None) -> Any:
    """The whole data set, or only `tags`. Old files lack the preamble, hence `force`."""
    import pydicom

    wanted: Any = tags and list(tags)
    return pydicom.dcmread(path, force=True, stop_before_pixels=bool(tags), specific_tags=wanted)


def read_dicom(files: Sequence[Path]) -> Scan:
    """One picture as stored, or a volume sorted along its slices' normal, in real values."""
    frames = [frame for path in files for frame in _read_frames(path, len(files))]
    name = str(files[0]) if len(files) == 1 else f"The DICOM series of {files[0]}"
    if len({frame.pixels.shape for frame in frames}) > 1:
        raise ScanError(f"{name} mixes slices of several sizes. Export one volume a series.")
    first = frames[0]
    placed = all(frame.position is not None for frame in frames)
    if placed:
        frames, affine = _arrange(frames, name)
    elif len(files) > 1:
        raise ScanError(f"{name} has slices without a position. List the files in a table.")
    else:
        affine = PICTURE_AFFINE * (1 if first.spacing is None else [*first.spacing, 1])
    voxels = np.stack([frame.pixels for frame in frames]).T[np.newaxis]
    if first.inverted:
        voxels = voxels.max() + voxels.min() - voxels
    in_mm = first.spacing is not None
    return Scan(voxels, affine, in_mm=in_mm, placed=placed and in_mm)


def _read_frames(path: Path, files: int) -> list[_Frame]:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    # pydicom's warnings quote the values of elements, which may identify a patient.
    with reading(path), warnings.catch_warnings(action="ignore"):
        data = open_dicom(path)
        if not any(tag in data for tag in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise ValueError("it holds no DICOM image, or is cut short")
        if "MOSAIC" in data.get("ImageType", ""):
            raise ScanError(
                f"{path} is a mosaic: many slices tiled into one picture, as in functional and "
                "diffusion series. Choose a structural series, or convert it with dcm2niix."
            )
        count = int(data.get("NumberOfFrames") or 1)
        check_size(path, (data.Columns, data.Rows, count * files))
        stored = data.pixel_array
        if data.PhotometricInterpretation == "PALETTE COLOR":
            stored = luminance(apply_color_lut(stored, data)[..., :3])
        elif data.SamplesPerPixel == 3:
            stored = luminance(stored)
        frames = []
        for index, pixels in enumerate(stored.reshape(-1, data.Rows, data.Columns)[:count]):
            scaling = _group(data, index, "PixelValueTransformationSequence")
            real = apply_modality_lut(pixels, scaling).astype(np.float32)
            inverted = data.PhotometricInterpretation == "MONOCHROME1"
            frames.append(_Frame(real, inverted, *_geometry(data, index)))
        return frames


def _group(data: Any, frame: int, name: str) -> Any:
    """Where a frame's attributes lie: its own functional group, the shared one, or the top."""
    own = data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *data.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(name):
            return groups.get(name)[0]
    return data


def _geometry(
    data: Any, frame: int
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    measures = _group(data, frame, "PixelMeasuresSequence")
    step = float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1)
    pixel = measures.get("PixelSpacing")  # between rows first
    spacing = np.abs(np.array([pixel[1], pixel[0], step], float)) if pixel and all(pixel) else None
    place = _group(data, frame, "PlanePositionSequence")
    corner = place.get("ImagePositionPatient")
    cosines = _group(data, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    if not (corner and cosines and any(cosines)):
        return None, None, spacing
    position, directions = (
        np.array(corner, float).reshape(3),
        np.array(cosines, float).reshape(2, 3),
    )
    if place is data:  # at the top of a multi-frame file, the position is the first frame's
        position += frame * step * np.cross(*directions)
    return position, directions, spacing


def _arrange(frames: list[_Frame], name: str) -> tuple[list[_Frame], np.ndarray]:
    """The frames in order along their normal, and the affine of their stack."""
    directions = np.array([frame.directions for frame in frames])
    if np.ptp(directions, axis=0).max() > 0.01:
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
    if repeats := int((steps < _SAME_PLACE_MM).sum()):
        raise ScanError(
            f"{name} has repeated positions: {len(steps) + 1} slices at "
            f"{len(steps) + 1 - repeats} positions, as in a time series, several echoes or "
            "copied files. Choose a structural series, or remove the repeats."
        )
    if np.ptp(steps) > max(_UNEVEN_STEP * np.median(steps), 0.11):
        raise ScanError(
            f"{name} has a gap: its slices lie {steps.min():.3g} to {steps.max():.3g} mm apart. "
            "Restore the missing files, or list the slices in a table to use each as a picture."
        )
