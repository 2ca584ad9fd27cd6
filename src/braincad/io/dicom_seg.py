"""Write a mask as a DICOM Segmentation (SEG) of its source images, and read one as a mask.

A SEG belongs in the patient's study, so it is the one output that carries their identity.
"""

import hashlib
import io
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braincad.errors import ScanError
from braincad.io.dicom import Slice, scan_slices
from braincad.io.dicom_frames import Frame, frames_of, functional_group
from braincad.io.formats import check_size, reading, shape_text
from braincad.io.labels import MAX_LABEL, label_colour
from braincad.io.scan import Grid, Mask, Scan
from braincad.io.volumes import LPS_TO_RAS
from braincad.version import VERSION

_SERIES_NUMBER = 9001  # After any that a scanner gives.
_ANATOMY_CODES = {"91723000", "123037004", "T-D000A"}  # "Anatomical structure" in SNOMED.
# The standard lets these be empty. Anonymisers also remove them, or fill them with words.
_BLANK_IF_INVALID = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_OF_SEVERAL_FRAMES = (
    *("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
)


class SegHeader(NamedTuple):
    """What tells whose mask a SEG is."""

    series_uids: frozenset[str]  # Of the images that it refers to.
    is_of_anatomy: bool  # Whether all its segments are normal structures.


def read_seg_header(path: Path) -> SegHeader | None:
    """Describe a SEG, or return None for any other file. A damaged one counts as another."""
    with suppress(ScanError), reading(path), warnings.catch_warnings(action="ignore"):
        data = _read_header(path, ["Modality", "ReferencedSeriesSequence", "SegmentSequence"])
        if data.get("Modality") == "SEG":
            series = data.get("ReferencedSeriesSequence") or []
            categories = {
                code.get("CodeValue")
                for segment in data.get("SegmentSequence") or []
                for code in segment.get("SegmentedPropertyCategoryCodeSequence") or []
            }
            uids = frozenset(str(each.get("SeriesInstanceUID")) for each in series)
            return SegHeader(uids, bool(categories) and categories <= _ANATOMY_CODES)
    return None


def read_seg(path: Path, scan: Scan, wanted: Sequence[int] | None) -> Mask:
    """Read the `wanted` segments of a SEG, or else all, onto the grid of `scan`.

    A segment's number is its label. Where segments overlap, the smaller one shows.
    """
    with reading(path), warnings.catch_warnings(action="ignore"):
        frames, planes = _decode(path, wanted)
    grid = scan.grid.as_stored()
    is_placed = frames[0].position is not None and frames[0].spacing is not None
    if is_placed and (scan.placed or scan.stored_axes is not None):
        labels = _place(frames, planes, grid)
        # A single slice may well lie beyond the lesion in its series.
        if not labels.any() and planes.any() and not scan.is_picture:
            raise ScanError(
                f"{path} lies wholly outside its scan, going by their positions. Check that the "
                "two belong together."
            )
        return Mask.of(scan.grid.from_stored(labels), scan.grid)
    if planes.T.shape != scan.shape or not scan.is_picture:
        raise ScanError(
            f"{path} has slices of {shape_text(frames[0].size)} and its scan the shape "
            f"{shape_text(scan.shape)}, and without positions in both there is no telling how they "
            "overlap. Give the DICOM series that it was drawn on."
        )
    return Mask.of(planes.T, scan.grid)


def _decode(path: Path, wanted: Sequence[int] | None) -> tuple[list[Frame], np.ndarray]:
    """Give a frame for each position, and the labels there, shaped (positions, rows, columns)."""
    from pydicom import dcmread

    data = dcmread(path, force=True)
    frames = frames_of(data)
    check_size(path, (data.Columns, data.Rows, len(frames)))
    pixels = data.pixel_array.reshape(-1, data.Rows, data.Columns)
    if data.SegmentationType != "LABELMAP":
        groups = (
            functional_group(data, at, "SegmentIdentificationSequence") for at in range(len(frames))
        )
        numbers = np.array([group.ReferencedSegmentNumber for group in groups], np.uint16)
        inside = pixels > int(data.get("MaximumFractionalValue") or 1) / 2
        pixels = inside * numbers[:, np.newaxis, np.newaxis]
    if wanted:
        pixels = pixels * np.isin(pixels, wanted)
    sizes = np.bincount(pixels[pixels > 0], minlength=1)
    if len(sizes) > MAX_LABEL + 1:
        raise ValueError(f"its segments are numbered beyond {MAX_LABEL}")

    by_position: dict[object, tuple[Frame, np.ndarray]] = {}
    for at in np.argsort(-sizes[pixels.max(axis=(1, 2))], kind="stable").tolist():
        position = frames[at].position
        key = None if position is None else tuple(position.round(2))
        _, plane = by_position.setdefault(key, (frames[at], np.zeros(pixels.shape[1:], np.uint8)))
        np.copyto(plane, pixels[at], where=pixels[at] > 0, casting="unsafe")
    frames, planes = map(list, zip(*by_position.values(), strict=True))
    return frames, np.array(planes)


def _place(frames: list[Frame], planes: np.ndarray, grid: Grid) -> np.ndarray:
    """Give each voxel of `grid` the label of the pixel that its centre lies in.

    A SEG leaves out its empty frames, so its frames need not make up a regular volume.
    """
    directions, spacing = frames[0].directions, frames[0].spacing
    assert directions is not None and spacing is not None
    # Its own coordinates are columns, rows, and millimetres along the normal.
    axes = np.column_stack([*(directions * spacing[:2, np.newaxis]), np.cross(*directions)])
    origins = np.linalg.solve(axes, np.array([frame.position for frame in frames]).T).T
    order = np.argsort(origins[:, 2])
    origins, planes = origins[order], planes[order]
    depths = origins[:, 2]
    reach = 0.499 * np.diff(depths).min(initial=spacing[2])
    to_own = np.linalg.solve(axes, (LPS_TO_RAS @ grid.affine)[:3])

    labels = np.zeros(grid.shape, np.uint8)
    first_slice = np.indices(grid.shape[:2]).transpose(1, 2, 0) @ to_own[:, :2].T + to_own[:, 3]
    for z in range(grid.shape[2]):
        points = first_slice + z * to_own[:, 2]
        nearest = np.searchsorted((depths[1:] + depths[:-1]) / 2, points[..., 2])
        near = np.abs(points[..., 2] - depths[nearest]) <= reach
        pixels = np.floor(points[near, :2] - origins[nearest[near], :2] + 0.5).astype(int)
        within = ((pixels >= 0) & (pixels < frames[0].size)).all(axis=1)
        near[near] = within
        labels[near, z] = planes[nearest[near], pixels[within, 1], pixels[within, 0]]
    return labels


def encode_seg(
    mask: Mask, files: Sequence[Path], *, method: str, prompted: bool, names: Mapping[int, str]
) -> bytes:
    """Encode a mask of the DICOM scan in `files` as a binary SEG. `writing.seg_of` has the details.

    Its UIDs follow from its source and content, so an archive sees the same result as one object.
    """
    import highdicom
    from pydicom.uid import generate_uid

    slices, labels = scan_slices(files), mask.grid.to_stored(mask.labels).T
    if slices[0].frame.position is None and len(slices) > 1:
        raise ScanError(f"{files[0]} does not tell where its frames lie.")
    # pydicom's warnings quote the values of elements, which may identify a patient.
    with reading(files[0]), warnings.catch_warnings(action="ignore"):
        header = _valid_header(slices[0])
        content = [
            *(each.instance_uid for each in slices),
            *(hashlib.sha256(labels.tobytes()).hexdigest(), method, repr(names), VERSION),
        ]
        # Segments must be numbered without gaps, so a label that is not used gets an empty one.
        numbers = range(1, max(mask.values, default=1) + 1)
        seg = highdicom.seg.Segmentation(
            [_stand_in(header, each.frame, at) for at, each in enumerate(slices)],
            labels,
            "BINARY",
            [_segment(n, names.get(n, f"Label {n}"), method, prompted) for n in numbers],
            series_instance_uid=generate_uid(entropy_srcs=["series", *content]),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=generate_uid(entropy_srcs=["instance", *content]),
            instance_number=1,
            manufacturer="braincad",
            manufacturer_model_name="braincad",
            software_versions=VERSION,
            device_serial_number="none",
            omit_empty_frames=mask.count > 0,
            content_label="LESIONS",
            series_description="braincad outline, for research only",
            specific_character_set=None,  # highdicom refuses the usual one of Japanese and Korean.
        )
        if characters := header.get("SpecificCharacterSet"):
            seg.SpecificCharacterSet = characters
        _refer_to(slices, seg)
        file = io.BytesIO()
        seg.save_as(file)
    return file.getvalue()


def _read_header(path: Path, tags: Any = None) -> Any:
    from pydicom import dcmread

    return dcmread(path, force=True, stop_before_pixels=True, specific_tags=tags)


def _valid_header(first: Slice) -> Any:
    """Make the header of a series' first slice into that of a valid, classic single image."""
    from pydicom import uid, valuerep

    header, frame = _read_header(first.path), first.frame
    for name in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        if not header.get(name):
            raise ScanError(f"{first.path} has no {name}, by which a SEG could refer to it.")
    checks: dict[str, Any] = {"DA": valuerep.DA, "TM": valuerep.TM, "CS": ["M", "F", "O"].index}
    for name in _BLANK_IF_INVALID:
        try:
            checks.get(header[name].VR, str)(header[name].value)
        except (KeyError, ValueError):
            setattr(header, name, "")
    thickness = functional_group(header, first.number, "PixelMeasuresSequence").get(
        "SliceThickness"
    )
    for name in (*_OF_SEVERAL_FRAMES, "SpacingBetweenSlices"):  # highdicom measures the spacing.
        header.pop(name, None)
    header.Modality = header.get("Modality") or "OT"
    if frame.directions is None or frame.spacing is None:
        header.SOPClassUID = uid.SecondaryCaptureImageStorage
        header.pop("FrameOfReferenceUID", None)
        return header
    header.SOPClassUID = uid.MRImageStorage
    if not header.get("FrameOfReferenceUID"):
        header.FrameOfReferenceUID = uid.generate_uid(entropy_srcs=[header.SeriesInstanceUID])
    header.ImageOrientationPatient = _decimal_strings(frame.directions.ravel())
    header.PixelSpacing = _decimal_strings(frame.spacing[1::-1])
    header.SliceThickness = thickness or _decimal_strings(frame.spacing)[2]
    return header


def _stand_in(header: Any, frame: Frame, number: int) -> Any:
    """Make a classic image's header for one slice, with its `number` in place of a UID.

    highdicom refuses much that scanners write: several echoes in a file, an enhanced series in
    several files, or directions that differ in their last digit. So it is shown these instead.
    """
    from pydicom import Dataset

    image = Dataset({element.tag: copy(element) for element in header})
    image.file_meta, image.SOPInstanceUID = header.file_meta, str(number)
    if frame.position is not None:
        image.ImagePositionPatient = _decimal_strings(frame.position)
    return image


def _refer_to(slices: Sequence[Slice], seg: Any) -> None:
    """Point the references to stand-ins at the real images, and frames, that they stand for."""

    def redirected(reference: Any, *, with_frame: bool) -> Any:
        real, reference = slices[int(reference.ReferencedSOPInstanceUID)], deepcopy(reference)
        reference.ReferencedSOPInstanceUID = real.instance_uid
        reference.ReferencedSOPClassUID = real.class_uid or reference.ReferencedSOPClassUID
        if with_frame and real.is_one_of_several:
            reference.ReferencedFrameNumber = real.number + 1
        return reference

    def distinct(references: Sequence[Any]) -> list[Any]:
        images = (redirected(each, with_frame=False) for each in references)
        return list({image.ReferencedSOPInstanceUID: image for image in images}.values())

    series = seg.ReferencedSeriesSequence[0]
    series.ReferencedInstanceSequence = distinct(series.ReferencedInstanceSequence)
    seg.SourceImageSequence = distinct(seg.SourceImageSequence)
    for groups in seg.PerFrameFunctionalGroupsSequence:
        [derivation] = deepcopy(groups.DerivationImageSequence)  # Segments share the original.
        [source] = derivation.SourceImageSequence
        derivation.SourceImageSequence = [redirected(source, with_frame=True)]
        groups.DerivationImageSequence = [derivation]


def _segment(number: int, name: str, method: str, prompted: bool) -> Any:
    """Describe one segment, as a lesion that `method` found."""
    import highdicom
    from pydicom.sr.coding import Code

    family = Code("123110", "DCM", "Artificial Intelligence")
    return highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=name[:64],
        segmented_property_category=Code("49755003", "SCT", "Morphologically Altered Structure"),
        segmented_property_type=Code("52988006", "SCT", "Lesion"),
        algorithm_type="SEMIAUTOMATIC" if prompted else "AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            f"braincad {method}"[:64], family, VERSION
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*label_colour(number)),
    )


def _decimal_strings(numbers: np.ndarray) -> list[str]:
    from pydicom.valuerep import format_number_as_ds

    return [format_number_as_ds(float(number)) for number in numbers]
