"""A picture of each volume's alignment, with the template's outline."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from markupsafe import Markup

from braincad.errors import ScanError
from braincad.features.extraction import Case, Step, run_step
from braincad.features.view import View
from braincad.imaging.resampling import grid, resample
from braincad.report.page import render
from braincad.report.pictures import jpeg
from braincad.results.alignments import Volume

_PICTURES = 60
_SIDE, _PIXEL_MM = 150, 1.5
_CROSSING = np.array([10.0, -18.0, 14.0])  # in MNI space; the planes all cut the ventricles
_PLANES = (  # the directions of each plane's columns and rows
    ([-1, 0, 0], [0, -1, 0]),
    ([-1, 0, 0], [0, 0, -1]),
    ([0, -1, 0], [0, 0, -1]),
)
_BRAIN, _VENTRICLES = (255, 150, 30), (40, 200, 255)


def alignment_section(volumes: Sequence[Volume], *, jobs: int | None) -> Markup:
    """Worst first. A volume whose file has gone since it was read gets no picture."""
    if not volumes:
        return Markup()
    volumes = sorted(volumes, key=lambda v: (not v.outcome.problem, v.match, v.entry.image))
    shown = volumes[:_PICTURES]
    drawn = run_step(_PICTURE, [Case(each.entry.source) for each in shown], jobs=jobs, title=None)
    pictures = [
        (volume, arrays["rows"].tobytes())
        for volume, arrays in zip(shown, drawn, strict=True)
        if not isinstance(arrays, ScanError)
    ]
    return Markup(render("alignments.html", volumes=volumes, pictures=pictures))


def _picture(view: View) -> np.ndarray:
    """The bytes of a JPEG of three planes. A failure is shown as the file has it, unmarked."""
    stack, head = view.first_contrast
    voxels = (stack.T - head.background) / (head.bright - head.background or 1)
    aligned = view.alignment if view.alignment and not view.alignment.failed else None
    affine = aligned.affine if aligned else _about_head(view)
    picture = np.dstack([255 * _sections(voxels, affine).clip(0, 1) ** 0.8] * 3)
    for colour, border in _template_borders().items() if aligned else ():
        picture[border] = colour
    return np.frombuffer(jpeg(picture), np.uint8)


def _about_head(view: View) -> np.ndarray:
    """An affine like an alignment's, that only fits the head into the picture."""
    box = view.head_box[::-1]
    steps = np.array([span.stop - span.start for span in box]) * [-1, -1, 1] / (_SIDE * _PIXEL_MM)
    middle = np.array([(span.start + span.stop - 1) / 2 for span in box])
    return grid(1.2 * steps, middle - 1.2 * steps * _CROSSING)


def _plane(columns: list[int], rows: list[int]) -> np.ndarray:
    """The affine from a panel's pixels to MNI millimetres."""
    affine = np.eye(4)
    affine[:3, :3] = _PIXEL_MM * np.column_stack([columns, rows, np.cross(columns, rows)])
    affine[:3, 3] = _CROSSING - affine[:3, :3] @ [_SIDE / 2, _SIDE / 2, 0]
    return affine


def _sections(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The three planes side by side. `affine` is from MNI millimetres to the voxels."""
    voxels, shape = np.asfortranarray(voxels), (_SIDE, _SIDE, 1)  # SimpleITK's order, made once
    return np.hstack(
        [resample(voxels, affine @ _plane(*axes), shape)[..., 0].T for axes in _PLANES]
    )


@cache
def _template_borders() -> dict[tuple[int, int, int], np.ndarray]:
    from skimage.segmentation import find_boundaries

    from braincad.imaging.alignment.template import template

    atlas = template()
    affine = np.linalg.inv(atlas.affine)
    outside, tissue = _sections(atlas.outside, affine), _sections(atlas.grey + atlas.white, affine)
    return {
        _BRAIN: find_boundaries(outside < 0, mode="outer"),
        _VENTRICLES: find_boundaries((tissue < 0.4) & (outside < -22), mode="outer"),
    }


_PICTURE = Step("alignment picture", 1, _picture)
