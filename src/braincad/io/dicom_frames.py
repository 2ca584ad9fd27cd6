"""What a DICOM header says about each of its frames, and which frames make up a scan.

Classic files keep a slice's attributes at the top level, and enhanced files in functional groups.
An element that is present but empty counts as absent.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

_GE_CREATOR, _GE_IMAGE_TYPE = 0x00430010, 0x0043102F  # GE names the component only in private.
# The top-level elements that `frames_of` reads.
FRAME_TAGS = (
    *("Rows", "Columns", "NumberOfFrames", "ImageType", "ComplexImageComponent"),
    *("ImagePositionPatient", "ImageOrientationPatient", "EchoTime", "EchoNumbers"),
    *("PixelSpacing", "SpacingBetweenSlices", "SliceThickness"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *(_GE_CREATOR, _GE_IMAGE_TYPE),
)

Component = Literal["magnitude", "real", "phase"]

# An imaginary image shows no more anatomy than a phase image. A real one does, after inversion.
_PHASE_WORDS = {"P", "PHASE", "PHASE MAP", "I", "IMAGINARY"}
_REAL_WORDS = {"R", "REAL"}
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}

_MAX_COSINE_DIFFERENCE = 0.01  # Between the direction cosines of parallel slices.
_MIN_SLICES_BESIDE_REFERENCE = 3  # With fewer, one picture in another plane makes a localiser.
_MAX_REFERENCE_SHARE = 0.1  # So do several that are more than this share of the frames.


@dataclass(frozen=True, eq=False)
class Frame:
    """The header of one slice."""

    size: tuple[int, int]  # Columns and rows.
    position: np.ndarray | None  # Of the first pixel, in LPS millimetres.
    directions: np.ndarray | None  # Along a row, then down a column; shaped (2, 3).
    spacing: np.ndarray | None  # Between columns, rows and slices.
    echo: float  # Its echo time, or else its echo's number, or else 0.
    component: Component  # Of the complex signal.


def frames_of(data: Any) -> list[Frame]:
    """Describe each frame of a data set."""
    count = int(number(data, "NumberOfFrames") or 1)
    size = int(data.Columns), int(data.Rows)
    return [
        Frame(size, *_geometry(data, index), _echo(data, index), _component(data, index))
        for index in range(count)
    ]


def image_type(data: Any) -> list[str]:
    """List the values of ImageType."""
    return [str(value).strip().upper() for value in _values(data, "ImageType")]


def functional_group(data: Any, frame: int, name: str) -> Any:
    """Find a frame's attributes: in its own functional group, the shared one, or the top level."""
    own = (data.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for groups in (*own, *(data.get("SharedFunctionalGroupsSequence") or [])):
        if groups.get(name):
            return groups.get(name)[0]
    return data


def number(data: Any, name: str) -> float:
    """Read the first number of an element, or 0 if it is absent."""
    numbers = _numbers(data, name)
    return numbers[0] if numbers else 0.0


def best_component(frames: Sequence[Frame]) -> list[Frame]:
    """Keep the magnitude images, or failing those the real ones, or else all."""
    for component in ("magnitude", "real"):
        if kept := [frame for frame in frames if frame.component == component]:
            return kept
    return list(frames)


def parallel_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Keep the frames of one plane and size, without the pictures that show where they lie.

    The result is empty if no plane prevails, as in a localiser.
    """
    planes: list[list[Frame]] = []
    for frame in frames:
        if plane := next((each for each in planes if _are_alike(each[0], frame)), None):
            plane.append(frame)
        else:
            planes.append([frame])
    main = max(planes, key=len)
    n_others = len(frames) - len(main)
    has_one_reference = n_others == 1 and len(main) >= _MIN_SLICES_BESIDE_REFERENCE
    return main if has_one_reference or n_others <= _MAX_REFERENCE_SHARE * len(frames) else []


def echoes(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Split frames into a volume for each echo, earliest first, if all cover the same slices."""
    by_echo = defaultdict(list)
    for frame in frames:
        by_echo[frame.echo].append(frame)
    volumes = [by_echo[echo] for echo in sorted(by_echo)]
    same_slices = len({_positions(volume) for volume in volumes}) == 1
    return volumes if same_slices and frames[0].position is not None else [list(frames)]


def has_repeats(frames: Sequence[Frame]) -> bool:
    """Tell whether one echo shows a position twice, as a time series does."""
    placed = [frame for frame in echoes(frames)[0] if frame.position is not None]
    return len(_positions(placed)) < len(placed)


def _positions(frames: Sequence[Frame]) -> frozenset[tuple[float, ...]]:
    return frozenset(tuple(each.position.round(2)) for each in frames if each.position is not None)


def _are_alike(first: Frame, second: Frame) -> bool:
    """Tell whether two frames could be slices of one volume."""
    if first.size != second.size or (first.directions is None) != (second.directions is None):
        return False
    if first.directions is None or second.directions is None:
        return True
    return bool(np.abs(first.directions - second.directions).max() <= _MAX_COSINE_DIFFERENCE)


def _values(data: Any, name: str) -> list[Any]:
    """List the values of an element that are not empty."""
    value = data.get(name)
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    return [each for each in values if each is not None and str(each).strip()]


def _numbers(data: Any, name: str) -> list[float]:
    return list(map(float, _values(data, name)))


def _geometry(
    data: Any, frame: int
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """Read a frame's position, directions and spacing, as `Frame` holds them."""
    measures = functional_group(data, frame, "PixelMeasuresSequence")
    step = number(measures, "SpacingBetweenSlices") or number(measures, "SliceThickness") or 1
    pixel = _numbers(measures, "PixelSpacing")  # Between rows first.
    spacing = np.abs([pixel[1], pixel[0], step]) if len(pixel) == 2 and all(pixel) else None
    place = functional_group(data, frame, "PlanePositionSequence")
    corner = _numbers(place, "ImagePositionPatient")
    plane = functional_group(data, frame, "PlaneOrientationSequence")
    cosines = _numbers(plane, "ImageOrientationPatient")
    if len(corner) != 3 or len(cosines) != 6 or not any(cosines):
        return None, None, spacing
    position, directions = np.array(corner), np.reshape(cosines, (2, 3))
    if place is data and frame:  # At the top of a multi-frame file, it is the first frame's.
        position += frame * step * np.cross(*directions)
    return position, directions, spacing


def _echo(data: Any, frame: int) -> float:
    time = number(functional_group(data, frame, "MREchoSequence"), "EffectiveEchoTime")
    return time or number(data, "EchoTime") or number(data, "EchoNumbers")


def _component(data: Any, frame: int) -> Component:
    group = functional_group(data, frame, "MRImageFrameTypeSequence")
    words = set(_values(group, "ComplexImageComponent") or image_type(data)[2:])
    if _GE_IMAGE_TYPE in data and data[_GE_IMAGE_TYPE].private_creator == "GEMS_PARM_01":
        words.add(_GE_COMPONENTS.get(data[_GE_IMAGE_TYPE].value))
    if words & _PHASE_WORDS:
        return "phase"
    return "real" if words & _REAL_WORDS else "magnitude"
