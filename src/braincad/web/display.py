"""Convert between a scan's own grid and the page's (slices, rows, columns), in radiological view.

Masks are run-length encoded, as [start, length, start, length, ...] over the flattened array. One
with labels also has a list with the label of each run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nibabel import orientations
from scipy import ndimage

from braincad import imaging
from braincad.errors import InputError, ScanError
from braincad.io.formats import shape_text
from braincad.io.labels import MAX_LABEL
from braincad.io.scan import Mask, Scan
from braincad.io.source import ScanSource
from braincad.preprocessing.head import find_head
from braincad.qc.geometry import Geometry
from braincad.segmentation.prompts import Prompt
from braincad.segmentation.regions import as_slices

_MAX_VOXELS = 2**27  # One contrast of 512 x 512 x 512 takes half a gigabyte in the browser.


@dataclass(frozen=True, eq=False)
class Display:
    """A scan, prepared for the page."""

    scan: Scan
    axial: Scan  # A volume reoriented so that x, y and z are slices, rows and columns, or `scan`.
    geometry: Geometry = field(default_factory=Geometry)  # Only `axial` has its estimated gap.

    @classmethod
    def read(cls, source: ScanSource) -> "Display":
        """Read a scan, and refuse one that is too large for a browser."""
        scan = source.read()
        if math.prod(scan.shape) > _MAX_VOXELS:
            raise ScanError(
                f"{source.name} has {shape_text(scan.shape)} voxels, and the viewer's limit "
                f"is {_MAX_VOXELS:,}. Downsample it, or use `braincad segment`."
            )
        geometry = Geometry.of(source, scan)
        return replace(cls.of(geometry.applied_to(scan)), scan=scan, geometry=geometry)

    @classmethod
    def of(cls, scan: Scan) -> "Display":
        """Reorient a scan once, since for a large volume that takes longer than segmenting it."""
        if scan.is_picture:
            return cls(scan, scan)
        voxels = np.ascontiguousarray(scan.slices()[0].swapaxes(0, 1))
        transform = orientations.ornt_transform(
            orientations.io_orientation(scan.affine), orientations.axcodes2ornt("SPL")
        )
        affine = scan.affine @ orientations.inv_ornt_aff(transform, scan.shape)
        return cls(scan, replace(scan, voxels=voxels, affine=affine, stored_axes=None))

    @property
    def stacks(self) -> np.ndarray:
        """The voxels, shaped (contrasts, slices, rows, columns)."""
        return self.axial.slices()[0].swapaxes(0, 1)

    def describe(self) -> dict[str, Any]:
        """Give the geometry, in the order slices, rows and columns, and each contrast's window."""
        scan, stacks = self.axial, self.stacks
        order = [2, 1, 0] if scan.is_picture else [0, 1, 2]
        towards = orientations.aff2axcodes(scan.affine)
        tilt_cosine = np.abs(scan.affine[:3, :3] / scan.spacing).max(axis=0).min()
        return {
            "shape": stacks.shape[1:],
            "spacing": scan.spacing[order].tolist(),
            "in_mm": scan.grid.has_scale,
            "voxel_size": scan.grid.voxel_size,
            "towards": [towards[axis] for axis in order],
            "oriented": self.scan.tells_sides,
            "partial": self.geometry.partial,
            "gap": self.geometry.gap,
            "tilt": round(math.degrees(math.acos(min(tilt_cosine, 1)))),
            "windows": [_default_window(stack) for stack in stacks],
        }

    def segment(
        self,
        start: Sequence[int],
        stop: Sequence[int] | None,
        method: str = "auto",
        contrast: int | None = None,
    ) -> list[int]:
        """Return the runs of the lesion in the box from `start` to `stop`, or else at `start`."""
        axes = (2, 1) if self.scan.is_picture else (0, 1, 2)
        low = [start[axis] for axis in axes]
        if stop is None:
            prompt = Prompt.point(low)
        else:
            high = [stop[axis] for axis in axes]
            prompt = Prompt.box([*low[:2], *high[:2], *low[2:], *high[2:]])
        mask = imaging.outline_lesion(self.axial, prompt, method, contrast=contrast)
        return _encode_runs(as_slices(mask.voxels, self.axial))[0]

    def slice(self, axis: int, level: int) -> "Display":
        """Take slice number `level` across a spatial `axis` of `stacks`, as a 2D image."""
        if not 0 <= level < self.stacks.shape[1 + axis]:
            raise InputError(f"The scan has no slice {level + 1}. Reload the page.")
        contrasts = np.moveaxis(self.stacks, 1 + axis, 0)[level]
        return Display.of(Scan.from_picture(np.dstack(list(contrasts))))

    def to_runs(self, mask: Mask) -> dict[str, list[int]]:
        """Encode a mask on the scan's own grid as the page's `runs` and `labels`."""
        runs, labels = _encode_runs(as_slices(mask.labels, self.scan))
        return {"runs": runs, "labels": labels}

    def from_runs(self, runs: Sequence[int], labels: Sequence[int] | None = None) -> Mask:
        """Decode the page's runs as a mask on the scan's own grid. The default label is 1."""
        drawn = np.zeros(self.stacks.shape[1:], np.uint8)
        flat, spans = drawn.reshape(-1), list(zip(runs[::2], runs[1::2], strict=False))
        labels = [1] * len(spans) if labels is None else labels
        if (
            len(runs) != 2 * len(labels)
            or min(runs, default=0) < 0
            or max(map(sum, spans), default=0) > flat.size
            or not all(0 < label <= MAX_LABEL for label in labels)
        ):
            raise InputError("The outline does not fit this scan. Reload the page.")
        for (start, length), label in zip(spans, labels, strict=True):
            flat[start : start + length] = label
        voxels = np.zeros(self.scan.shape, np.uint8)
        as_slices(voxels, self.scan)[:] = drawn
        return Mask.of(voxels, self.scan.grid)

    def encode_labels(self, mask: Mask) -> bytes:
        """Encode a mask on the scan's own grid as a byte for each voxel."""
        return as_slices(mask.labels, self.scan).tobytes()

    def places_in(self, mask: Mask) -> dict[int, list[int]]:
        """Find a (slice, row, column) in each label: its voxel that is nearest to its centre."""
        labels, places = as_slices(mask.labels, self.scan), {}
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            if box:
                voxels = np.argwhere(labels[box] == label) + [side.start for side in box]
                distances = np.linalg.norm(voxels - voxels.mean(axis=0), axis=1)
                places[label] = voxels[distances.argmin()].tolist()
        return places

    def encode_map(self, values: np.ndarray) -> bytes:
        """Encode a map on the scan's grid as signed bytes, with its largest magnitude as 127."""
        scaled = values * (127 / (np.abs(values).max() or 1))
        return as_slices(scaled.round().astype(np.int8), self.scan).tobytes()


def _default_window(stack: np.ndarray) -> tuple[float, float]:
    """Choose the values shown as black and white, with room above tissue for enhancing lesions."""
    head = find_head(stack)
    if head.bright <= head.background:
        return float(stack.min()), float(stack.max())
    return head.background, head.bright + 0.1 * (head.bright - head.background)


def _encode_runs(mask: np.ndarray) -> tuple[list[int], list[int]]:
    """Give the runs in a stack of slices, and their labels. For speed, empty rows are skipped."""
    lines = mask.reshape(-1, mask.shape[2])
    filled = np.flatnonzero(lines.any(axis=1))
    padded = np.pad(lines[filled], ((0, 0), (1, 1)))
    values = padded.ravel()
    changes = np.flatnonzero(values[1:] != values[:-1])
    row, column = np.divmod(changes, padded.shape[1])
    labels = values[changes[:-1] + 1].astype(int)
    runs = np.column_stack([(filled[row] * mask.shape[2] + column)[:-1], np.diff(changes)])
    return runs[labels > 0].ravel().tolist(), labels[labels > 0].tolist()


def warm_up() -> None:
    """Load the compiled kernels, which would otherwise delay the first segmentation."""
    radius = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)
    ball = np.select([radius < 4, radius < 10], [200, 100]).astype(np.float32)
    volume = Display.of(Scan(ball[np.newaxis], np.eye(4), in_mm=True))
    volume.segment((12, 6, 6), (13, 18, 18))
    volume.segment((12, 12, 12), None)
    Display.of(Scan.from_picture(ball[12])).segment((0, 6, 6), (1, 18, 18))
