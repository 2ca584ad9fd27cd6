"""A picture of each volume's alignment, with the template's outline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from markupsafe import Markup

from braincad.cohort.cohort import Entry
from braincad.errors import ScanError
from braincad.features.extraction import Case, Step, run_step
from braincad.features.survey import SURVEY
from braincad.features.view import View
from braincad.imaging.alignment.record import Outcome
from braincad.imaging.resampling import grid, resample
from braincad.report.page import render
from braincad.report.pictures import jpeg
from braincad.runtime.cache import Arrays

_PICTURES = 60
_SIDE, _PIXEL_MM = 150, 1.5
_CROSSING = np.array([10.0, -18.0, 14.0])  # in MNI space; the planes all cut the ventricles
_PLANES = (  # the directions of each plane's columns and rows
    ([-1, 0, 0], [0, -1, 0]),
    ([-1, 0, 0], [0, 0, -1]),
    ([0, -1, 0], [0, 0, -1]),
)
_BRAIN, _VENTRICLES = (255, 150, 30), (40, 200, 255)


@dataclass(frozen=True)
class _Volume:
    entry: Entry
    outcome: Outcome
    match: float
    coverage: float


def alignment_section(entries: Sequence[Entry], *, jobs: int | None) -> Markup:
    """The section of a report on scans that have been read, worst first. Empty for pictures."""
    # Where a cohort's pictures are known by their format, none need be opened again.
    entries = [entry for entry in entries if _may_be_volume(entry)]
    volumes = [
        _Volume(entry, Outcome(int(note["alignments"][0])), *note["alignments"][1:].tolist())
        for entry, note in _run(SURVEY, entries, jobs)
        if note["alignments"][0]
    ]
    if not volumes:
        return Markup()
    volumes.sort(key=lambda each: (not each.outcome.problem, each.match, each.entry.image))
    drawn = _run(_PICTURE, [volume.entry for volume in volumes[:_PICTURES]], jobs)
    pictures = {entry.image: arrays["rows"].tobytes() for entry, arrays in drawn}
    return Markup(render("alignments.html", volumes=volumes, pictures=pictures))


def _may_be_volume(entry: Entry) -> bool:
    source = entry.source
    return source.format not in ("PNG", "JPEG") or len(source.files) > max(1, len(source.counts))


def _run(step: Step, entries: Sequence[Entry], jobs: int | None) -> list[tuple[Entry, Arrays]]:
    """Without the scans whose files have gone since they were read."""
    results = run_step(step, [Case(entry.source) for entry in entries], jobs=jobs, title=None)
    pairs = zip(entries, results, strict=True)
    return [(entry, result) for entry, result in pairs if not isinstance(result, ScanError)]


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
