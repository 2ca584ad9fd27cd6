"""Apply --orientation and --spacing to a cohort's scans, and report what had to be assumed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from braincad.cohort.manifest import Row
from braincad.errors import Finding, InputError
from braincad.io.formats import PICTURES
from braincad.io.probing import StatedGeometry, stated_geometry
from braincad.io.volumes import check_spacing

_DIRECTIONS = {
    **{"L": "left", "R": "right", "A": "anterior"},
    **{"P": "posterior", "S": "superior", "I": "inferior"},
}
_SUBJECTS = {"array": "3D arrays", "nibabel": "These nibabel images", "Scan": "These scans"}
# Nobody expects a 2D image in these formats to have a size in millimetres.
_WITHOUT_GEOMETRY = {*PICTURES.values(), "MATLAB", "array", "Pillow", "Scan"}
_APPLIES_TO = {
    "orientation": "volume files, stacks and 3D arrays",
    "spacing": "pictures, stacks, arrays, and files that do not tell their voxel size",
}


class UnusedGeometryError(InputError):
    """The `option` "orientation" or "spacing" applies to none of the scans."""

    def __init__(self, option: str) -> None:
        super().__init__(
            f"--{option} applies to none of these scans: it is for {_APPLIES_TO[option]}. "
            "Leave it out."
        )
        self.option = option


def declare_geometry(
    rows: Sequence[Row], orientation: str | None, spacing: Sequence[float] | str | None
) -> list[Finding]:
    """Give each option to the scans that lack it or, if none does, to all that can take it.

    Report the scans whose axes or voxel size remain unknown.
    """
    # An enhanced DICOM header is too slow to read a second time without need.
    stated = {
        row: StatedGeometry() if row.series and row.series.placed else stated_geometry(row.source)
        for row in rows
    }
    if orientation and rows:
        able = [row for row in rows if stated[row].assumed_axes or row.source.takes_orientation]
        untold = [row for row in able if stated[row].assumed_axes]
        # The identity tells no more, though it is taken at its word.
        untold = untold or [row for row in able if stated[row].is_placeholder]
        lacking = [row for row in untold if not row.source.orientation]
        if not able:
            raise UnusedGeometryError("orientation")
        for row in lacking or untold or able:
            row.source = replace(row.source, orientation=orientation)
    if spacing and rows:
        spacing = check_spacing(spacing)
        lacking = [row for row in rows if stated[row].spacing != "known" and not row.source.spacing]
        chosen = lacking or [row for row in rows if row.source.spacing]
        if not chosen:
            raise UnusedGeometryError("spacing")
        for row in chosen:
            if len(spacing) < 3 and stated[row].is_volume:
                raise InputError(
                    f"{row.image} has several slices, so --spacing needs a third number: the step "
                    "between slices in millimetres, as in 1,1,5."
                )
            row.source = replace(row.source, spacing=spacing)
    images = defaultdict(list)
    for row in rows:
        if stated[row].is_volume or row.format not in _WITHOUT_GEOMETRY:
            for finding in _assumptions(row, stated[row]):
                images[finding].append(row.image)
    return [replace(finding, items=tuple(names)) for finding, names in images.items()]


def _assumptions(row: Row, stated: StatedGeometry) -> Iterator[Finding]:
    """Say what is assumed of a scan."""
    source, is_stack = row.source, row.format in PICTURES.values()
    subject = "Stacks" if is_stack else _SUBJECTS.get(row.format, f"These {row.format} headers")
    if stated.assumed_axes and not source.orientation:
        first, second, third = (_DIRECTIONS[letter] for letter in stated.assumed_axes)
        yield Finding(
            "note" if is_stack else "warning",  # Nearly every stack is axial.
            f"{subject} do not tell how the head lies, so the axes are taken to point {first}, "
            f"{second} and {third} ({stated.assumed_axes}). If the previews are not axial slices "
            "with the nose up, set --orientation.",
        )
    if source.spacing:
        return
    remedy = f"Give it in millimetres, as in --spacing {'1,1,5' if stated.is_volume else '1,1'}."
    counted = f"so sizes are counted in {'voxels' if stated.is_volume else 'pixels'}"
    problems = {
        "missing": f"do not tell their spacing, {counted}",
        "default": "have no affine, and their spacing of 1 mm may be a default",
        "implausible": f"give a spacing that no brain scan has: its unit may be wrong, {counted}",
    }
    if stated.spacing in problems:
        yield Finding("warning", f"{subject} {problems[stated.spacing]}. {remedy}")
    elif stated.is_placeholder:
        yield Finding(
            "note",
            "Some affines are the identity, which scripts write for an array without geometry. "
            "They are taken at their word, with voxels of 1 mm. If that spacing or orientation is "
            "wrong, save the scans with their own affines.",
        )
