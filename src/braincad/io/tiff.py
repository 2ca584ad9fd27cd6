"""Decode TIFF files with tifffile, as a viewer shows them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from braincad.errors import ScanError
from braincad.io.formats import check_size, shape_text

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# For each value of the Orientation tag: whether rows and columns swap, and the axes to flip then.
_ORIENTATIONS = {
    2: (False, (2,)),
    3: (False, (1, 2)),
    4: (False, (1,)),
    5: (True, ()),
    6: (True, (2,)),
    7: (True, (1, 2)),
    8: (True, (1,)),
}
# tifffile calls the first axis of an ImageJ stack channels unless it is told otherwise. ImageJ
# itself overlays no more channels than this.
_MAX_CHANNELS = 7
_MM_PER_IMAGEJ_UNIT = {"mm": 1.0, "cm": 10.0, "micron": 0.001, "um": 0.001}


class Tiff(NamedTuple):
    """A decoded file. Its arrays are shaped (pages, rows, columns, channels), and lie upright."""

    values: np.ndarray  # Grey levels, red, green and blue, contrasts, or a palette's indices.
    alpha: np.ndarray | None
    palette: np.ndarray | None  # The red, green and blue of each index, as uint8.
    spacing: tuple[float, ...]  # As `read_header` gives it.


def read_header(path: Path) -> tuple[int, tuple[float, ...]]:
    """Count a file's slices, and give its voxel size in millimetres if ImageJ calibrated it."""
    with _open(path) as (tiff, parts):
        axes = [zip(_axes(part), part.shape, strict=True) for part in parts]
        counts = (math.prod(n for axis, n in each if axis not in "CSYX") for each in axes)
        return sum(counts), _spacing(tiff, parts[0].keyframe)


def decode(path: Path) -> Tiff:
    """Decode every page of a file but its thumbnails."""
    with _open(path) as (tiff, parts):
        page, spacing = parts[0].keyframe, _spacing(tiff, parts[0].keyframe)
        check_size(path, (*parts[0].shape, len(parts)))
        arrays = [_arranged(path, part.asarray(maxworkers=1), _axes(part)) for part in parts]
        colormap, orientation = page.colormap, page.tags.valueof("Orientation", 1)
    values = np.concatenate(np.broadcast_arrays(*arrays)) if len(arrays) > 1 else arrays[0]
    swapped, flipped = _ORIENTATIONS.get(orientation, (False, ()))
    values = np.flip(values.swapaxes(1, 2) if swapped else values, flipped)

    alpha, palette, kind = None, None, page.photometric.name
    if n_alphas := sum(map(bool, page.extrasamples)):  # Unspecified samples are contrasts.
        values, alpha = values[..., :-n_alphas], values[..., -1:]
        # Associated alpha is already applied, and that of deeper files is ignored, as in a PNG.
        if page.extrasamples[-1] == 1 or alpha.dtype != np.uint8:
            alpha = None
    if kind == "PALETTE":
        palette = (colormap.T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)
    elif kind == "MINISWHITE":
        is_full_range = page.bitspersample <= 8 and values.dtype.kind in "bu"
        values = (2**page.bitspersample - 1 if is_full_range else values.max()) - values
    elif kind == "SEPARATED":
        values = _as_rgb(values, "CMYK")
    elif kind == "YCBCR" and "JPEG" not in page.compression.name:  # Its decoder gives RGB.
        values = _as_rgb(values, "YCbCr")
    return Tiff(values, alpha, palette, spacing)


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, list[Any]]]:
    """Open a file, and list the parts that hold its image: one series, or else pages in order."""
    import tifffile

    tiff: Any
    with tifffile.TiffFile(path) as tiff:
        whole = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series
        if not whole:
            raise ValueError("it holds no image")
        sizes = [(each.keyframe.imagewidth, each.keyframe.imagelength) for each in whole]
        full = max(sizes, key=math.prod)
        # A thumbnail is not always marked as one.
        if any(size != full and 2 * max(size) > max(full) for size in sizes):
            raise ScanError(
                f"{path} has pages of several sizes, so it is no stack of slices. Save each page "
                "that you need as a file of its own."
            )
        parts = [each for each, size in zip(whole, sizes, strict=True) if size == full]
        if len(parts) > 1:  # The pages were appended one by one, or differ in their encoding.
            pages = (page.aspage() for each in parts for page in each)
            parts = sorted(pages, key=lambda page: page.index)
        yield tiff, parts


def _axes(part: Any) -> str:
    """Name the axes of a series or page, as tifffile does."""
    if part.axes == "CYX" and part.shape[0] > _MAX_CHANNELS:
        return "ZYX"
    return str(part.axes)


def _arranged(path: Path, samples: np.ndarray, axes: str) -> np.ndarray:
    """Order tifffile's axes: Y and X span a slice, C or S the contrasts, any other the pages."""
    channel_axes = [index for index, axis in enumerate(axes) if axis in "CS"]
    page_axes = [index for index, axis in enumerate(axes) if axis not in "CSYX"]
    if sum(samples.shape[index] > 1 for index in page_axes) > 1 or len(channel_axes) > 1:
        raise ScanError(
            f"{path} has shape {shape_text(samples.shape)} ({axes}), which is more than one "
            "volume. Save the one you need as a file of its own."
        )
    y, x = axes.index("Y"), axes.index("X")
    channels = samples.shape[channel_axes[0]] if channel_axes else 1
    ordered = samples.transpose(*page_axes, y, x, *channel_axes)
    return ordered.reshape(-1, samples.shape[y], samples.shape[x], channels)


def _as_rgb(values: np.ndarray, mode: str) -> np.ndarray:
    """Convert pages from the 8-bit colour space that Pillow calls `mode`."""
    if values.dtype != np.uint8:
        raise ValueError(f"it holds {mode} colours of over 8 bits")
    image = Image.frombytes(mode, (values[..., 0].size, 1), values.tobytes())
    return np.asarray(image.convert("RGB")).reshape(*values.shape[:3], 3)


def _spacing(tiff: Any, page: Any) -> tuple[float, ...]:
    """Read ImageJ's calibration. The resolution of any other TIFF is one for printing."""
    metadata = tiff.imagej_metadata or {}
    unit = _MM_PER_IMAGEJ_UNIT.get(metadata.get("unit", ""))
    if not unit or not all(page.resolution):
        return ()
    in_plane = [unit / per_unit for per_unit in page.resolution]
    swapped, _ = _ORIENTATIONS.get(page.tags.valueof("Orientation", 1), (False, ()))
    return (*in_plane[:: -1 if swapped else 1], unit * abs(metadata.get("spacing") or 1))
