"""A scan as the page holds it: (slices, rows, columns), the way a radiologist views it.

Masks travel as runs, [start, length, start, length, ...], over the flattened array.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nibabel import orientations

from braincad import imaging
from braincad.errors import InputError, ScanError
from braincad.imaging.head import find_head
from braincad.imaging.outlining.prompts import Prompt
from braincad.imaging.outlining.regions import as_slices
from braincad.io.formats import shape_text
from braincad.io.scan import Mask, Scan
from braincad.io.source import ScanSource

MOST_VOXELS = 2**27  # of one contrast: 512 x 512 x 512, which takes half a gigabyte in a tab


@dataclass(frozen=True, eq=False)
class Display:
    """`scan` is on its file's grid. In `turned`, x, y and z are the slices, rows and columns.

    A picture is not turned.
    """

    scan: Scan
    turned: Scan
    oriented: bool  # whether the file or the user said how the head lies

    @classmethod
    def read(cls, source: ScanSource) -> "Display":
        scan = source.read()
        if math.prod(scan.shape) > MOST_VOXELS:
            raise ScanError(
                f"{source.files[0]} has {shape_text(scan.shape)} voxels, and the viewer's limit "
                f"is {MOST_VOXELS:,}. Downsample it, or use `braincad segment`."
            )
        return cls.of(scan, oriented=scan.placed or source.orientation is not None)

    @classmethod
    def of(cls, scan: Scan, *, oriented: bool = False) -> "Display":
        if scan.is_picture:
            return cls(scan, scan, oriented)
        # Turning a large volume takes longer than outlining it, so that is done once.
        voxels = np.ascontiguousarray(scan.slices()[0].swapaxes(0, 1))
        turn = orientations.ornt_transform(
            orientations.io_orientation(scan.affine), orientations.axcodes2ornt("SPL")
        )
        affine = scan.affine @ orientations.inv_ornt_aff(turn, scan.shape)
        return cls(scan, replace(scan, voxels=voxels, affine=affine, file_grid=None), oriented)

    @property
    def stacks(self) -> np.ndarray:
        """Shaped (contrasts, slices, rows, columns)."""
        return self.turned.slices()[0].swapaxes(0, 1)

    def describe(self) -> dict[str, Any]:
        """What the page needs besides the voxels. Lists run over slices, rows and columns."""
        scan, stacks = self.turned, self.stacks
        order = [2, 1, 0] if scan.is_picture else [0, 1, 2]
        towards = orientations.aff2axcodes(scan.affine)
        tilt = np.abs(scan.affine[:3, :3] / scan.spacing).max(axis=0).min()
        return {
            "shape": stacks.shape[1:],
            "spacing": scan.spacing[order].tolist(),
            "in_mm": scan.in_mm,
            "towards": [towards[axis] for axis in order],
            "oriented": self.oriented,
            "tilt": round(math.degrees(math.acos(min(tilt, 1)))),
            "windows": [_window(stack) for stack in stacks],
        }

    def outline(
        self,
        start: Sequence[int],
        stop: Sequence[int] | None,
        method: str = "auto",
        contrast: int | None = None,
    ) -> list[int]:
        """The lesion in the box from `start` to `stop`, or with no `stop` at that point."""
        axes = (2, 1) if self.scan.is_picture else (0, 1, 2)
        low = [start[axis] for axis in axes]
        if stop is None:
            prompt = Prompt.point(low)
        else:
            high = [stop[axis] for axis in axes]
            prompt = Prompt.box([*low[:2], *high[:2], *low[2:], *high[2:]])
        mask = imaging.outline_lesion(self.turned, prompt, method, contrast=contrast)
        return _runs(as_slices(mask.voxels, self.turned))

    def picture(self, axis: int, level: int) -> "Display":
        """One slice across an axis of `stacks`, as a picture."""
        if not 0 <= level < self.stacks.shape[1 + axis]:
            raise InputError(f"The scan has no slice {level + 1}. Reload the page.")
        contrasts = np.moveaxis(self.stacks, 1 + axis, 0)[level]
        return Display.of(Scan.from_picture(np.dstack(list(contrasts))))

    def runs(self, mask: Mask) -> list[int]:
        return _runs(as_slices(mask.voxels, self.scan))

    def mask(self, runs: Sequence[int]) -> Mask:
        """The inverse of `runs`: a mask on the scan's own grid."""
        drawn = np.zeros(self.stacks.shape[1:], bool)
        flat, spans = drawn.reshape(-1), list(zip(runs[::2], runs[1::2], strict=False))
        if len(runs) % 2 or min(runs, default=0) < 0 or max(map(sum, spans), default=0) > flat.size:
            raise InputError("The outline does not fit this scan. Reload the page.")
        for start, length in spans:
            flat[start : start + length] = True
        voxels = np.zeros(self.scan.shape, bool)
        as_slices(voxels, self.scan)[:] = drawn
        return Mask(voxels, self.scan.affine)

    def map_bytes(self, values: np.ndarray) -> bytes:
        """A map on the scan's grid as signed bytes, of which its strongest value is 127."""
        scaled = values * (127 / (np.abs(values).max() or 1))
        return as_slices(scaled.round().astype(np.int8), self.scan).tobytes()


def _window(stack: np.ndarray) -> tuple[float, float]:
    """The values shown as black and white. Enhancing lesions lie above the tissue's brightest."""
    head = find_head(stack)
    if head.bright <= head.background:
        return float(stack.min()), float(stack.max())
    return head.background, head.bright + 0.1 * (head.bright - head.background)


def _runs(mask: np.ndarray) -> list[int]:
    """Only the rows that hold any of the mask are searched."""
    lines = mask.reshape(-1, mask.shape[2])
    filled = np.flatnonzero(lines.any(axis=1))
    padded = np.pad(lines[filled], ((0, 0), (1, 1)))
    row, column = np.divmod(np.flatnonzero(np.diff(padded.ravel())), padded.shape[1])
    edges = filled[row] * mask.shape[2] + column
    return np.column_stack([edges[::2], edges[1::2] - edges[::2]]).ravel().tolist()


def warm_up() -> None:
    """Load the compiled kernels, which would else hold up the first box."""
    radius = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)
    ball = np.select([radius < 4, radius < 10], [200, 100]).astype(np.float32)
    volume = Display.of(Scan(ball[np.newaxis], np.eye(4), in_mm=True))
    volume.outline((12, 6, 6), (13, 18, 18))
    volume.outline((12, 12, 12), None)
    Display.of(Scan.from_picture(ball[12])).outline((0, 6, 6), (1, 18, 18))
