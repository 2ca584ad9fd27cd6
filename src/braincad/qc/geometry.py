"""A volume's slice gap and its share of the brain, for commands that work on its own grid.

Registration tells both, but takes far longer than a segmentation. So a volume is registered only
if its spacing is unknown, or if its outline suggests a cut.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from braincad.errors import Finding
from braincad.io.scan import Scan
from braincad.io.source import ScanSource
from braincad.preprocessing.field_of_view import guess_spacing, may_be_cut
from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels

_MIN_COVERAGE = 0.8  # A volume that holds less of the brain than this is reported.
_MIN_STRETCH = 1.3  # Heads differ so much in shape that less does not show a gap.


@dataclass(frozen=True)
class Geometry:
    """What was found of one scan. The defaults describe a scan of which nothing needs saying."""

    coverage: float = 1.0  # As in `Registration`.
    failed: bool = False  # Whether the registration failed, so that the numbers are rough.
    stretch: tuple[float, ...] = (1.0, 1.0, 1.0)  # The estimated size of a voxel, in pixels.

    @classmethod
    def of(cls, source: ScanSource, scan: Scan) -> Self:
        """Examine the `scan` that was read from `source`. Any registration is cached."""
        if scan.is_picture or (scan.in_mm and not may_be_cut(scan)):
            return cls()
        volume = PreprocessedScan(scan, digest=source.digest())
        found = volume.registration
        assert found is not None
        geometry = cls(found.coverage, found.failed)
        if scan.in_mm:
            return geometry
        if found.failed:
            sizes = guess_spacing(np.array([span.stop - span.start for span in volume.head_box]))
            sizes = sizes[::-1]
        else:
            sizes = np.linalg.norm(np.linalg.inv(found.affine)[:3, :3], axis=0)
        sizes = np.abs(stack_to_voxels(scan)[:3, :3]) @ sizes / scan.spacing
        ratios = sizes / np.median(sizes)
        stretch = np.where(ratios > _MIN_STRETCH, ratios.round(1), 1)
        return replace(geometry, stretch=tuple(stretch.tolist()))

    @property
    def partial(self) -> str | None:
        """How much of the brain it holds, as a phrase, if that is little."""
        share = f"{'at most about ' if self.failed else ''}{self.coverage:.0%} of the brain"
        return share if self.coverage < _MIN_COVERAGE else None

    @property
    def gap(self) -> str | None:
        """The gap between its slices, as a phrase, if it was estimated."""
        doubt = " (a rough guess, since it could not be aligned)" if self.failed else ""
        gap = max(self.stretch)
        return f"slices about {gap:g} pixels apart{doubt}" if gap > 1 else None

    def applied_to(self, scan: Scan) -> Scan:
        """Give `scan` the estimated gap. It still counts as having no spacing in millimetres."""
        return replace(scan, affine=scan.affine @ np.diag([*self.stretch, 1]))


def geometry_findings(images: Sequence[str], geometries: Sequence[Geometry]) -> Iterator[Finding]:
    """Name the scans that hold only part of the brain, and those whose slice gap was estimated."""
    named = list(zip(images, geometries, strict=True))
    if items := tuple(f"{image}: {each.partial}" for image, each in named if each.partial):
        text = "volume(s) hold only part of the brain. The results say nothing of the rest."
        doubt = f"{len(items)} of its training volumes held only part of the brain."
        yield Finding("warning", f"{len(items)} {text}", items, doubt)
    if items := tuple(f"{image}: {each.gap}" for image, each in named if each.gap):
        text = (
            "volume(s) do not give the gap between their slices, so it was estimated from the "
            "head. Sizes are in voxels. If you know the spacing, pass --spacing."
        )
        yield Finding("note", f"{len(items)} {text}", items)
