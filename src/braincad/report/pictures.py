"""Scans as small pictures, framed as the model sees them."""

import io

import numpy as np
from PIL import Image

from braincad.errors import ScanError
from braincad.features.extraction import Case, view_of
from braincad.features.frame import Frame
from braincad.io.source import ScanSource


def middle_slice(source: ScanSource, frame: Frame | None, size: int) -> np.ndarray:
    """Of the first contrast. Black if the file has gone since it was scored."""
    try:
        slices = view_of(Case(source), frame).slices(size)
    except ScanError:
        return np.zeros((size, size), np.float32)
    return slices[len(slices) // 2, 0]


def thumbnail(source: ScanSource, frame: Frame | None, size: int = 160) -> bytes:
    pixels = middle_slice(source, frame, size)
    return jpeg((255 * pixels / (np.percentile(pixels, 99.5) or 1)).clip(0, 255))


def jpeg(pixels: np.ndarray) -> bytes:
    """Of a grey or RGB picture from 0 to 255."""
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=88)
    return file.getvalue()


def spread(count: int, most: int) -> list[int]:
    """Up to `most` indices, evenly spaced over `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
