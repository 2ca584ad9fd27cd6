"""TIFFs that Pillow would misread: deep colour, float channels, and stacks of contrasts."""

from pathlib import Path

import numpy as np

from braincad.errors import ScanError
from braincad.io.formats import check_size, shape_text
from braincad.io.volumes import read_itk_picture

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_tiff(path: Path) -> np.ndarray | None:
    """Samples shaped (pages, rows, columns, channels), or None where Pillow loses nothing.

    Pillow is preferred because it knows palettes, rotation and every usual compression.
    """
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        check_size(path, series.shape)
        inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        channels = page.samplesperpixel - _alphas(page.extrasamples)
        shown_as_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        if page.bitspersample <= 8:
            plain = series.dtype.kind != "i" and not (shown_as_grey and channels > 1)
        else:
            plain = page.samplesperpixel == 1 and series.dtype.char in "Hhif" and not inverted
        if plain and len(series.axes.replace("S", "")) <= 3 and "C" not in series.axes:
            return None
        if page.compression in tifffile.TIFF.DECOMPRESSORS:
            samples = _arrange(path, series.asarray(), series.axes)
        else:  # tifffile has no LZW of its own
            samples = read_itk_picture(path, "TIFFImageIO")
    if "S" in series.axes:
        samples = samples[..., :channels]
    return samples.max() - samples if inverted else samples


def _alphas(extra_samples: tuple[int, ...]) -> int:
    return sum(kind != 0 for kind in extra_samples)  # 0 marks data of no stated kind


def _arrange(path: Path, samples: np.ndarray, axes: str) -> np.ndarray:
    """Order tifffile's axes: Y and X span a slice, C or S the contrasts, any other the pages."""
    channels = [i for i, axis in enumerate(axes) if axis in "CS"]
    pages = [i for i, axis in enumerate(axes) if axis not in "CSYX"]
    if sum(samples.shape[i] > 1 for i in pages) > 1 or len(channels) > 1:
        raise ScanError(
            f"{path} has shape {shape_text(samples.shape)} ({axes}), which is more than one "
            "volume. Save the one you need as a file of its own."
        )
    y, x = axes.index("Y"), axes.index("X")
    depth = samples.shape[channels[0]] if channels else 1
    ordered = samples.transpose(*pages, y, x, *channels)
    return ordered.reshape(-1, samples.shape[y], samples.shape[x], depth)
