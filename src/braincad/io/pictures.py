"""Pictures, read by Pillow as a viewer shows them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from braincad.errors import ScanError
from braincad.io.formats import check_size, too_large
from braincad.io.scan import PICTURE_AFFINE, Scan
from braincad.io.tiff import TIFF_SIGNATURES, read_tiff
from braincad.io.volumes import read_itk_picture

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_DECODERS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")
_GREY_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L")
# Bytes 24 and 25 of a PNG are its depth and colour type. Pillow cuts these kinds to 8 bits.
_DEEP_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")


def read_picture(path: Path) -> Scan:
    """A grey picture. Only in a TIFF are channels contrasts, and pages slices."""
    pages, is_tiff = _decode(path)
    # TCGA-LGG repeats the FLAIR where a patient lacks a contrast, so equal channels count there.
    if pages.shape[-1] > 1 and not (is_tiff and path.name.startswith("TCGA_")):
        if (pages == pages[..., :1]).all():
            pages = pages[..., :1]
        elif not is_tiff:
            pages = luminance(pages)[..., np.newaxis]
    return _scan(pages)


def read_picture_labels(path: Path, *, by_index: bool) -> Scan:
    """A mask's values: its brightest channel, or with `by_index` its palette's indices."""
    pages, _ = _decode(path, mask=True, by_index=by_index)
    return _scan(pages.max(axis=-1, keepdims=True))


def luminance(colours: np.ndarray) -> np.ndarray:
    return colours.astype(np.float32) @ _LUMINANCE


def _scan(pages: np.ndarray) -> Scan:
    return Scan(pages.astype(np.float32).T, PICTURE_AFFINE, in_mm=False)


def _decode(path: Path, *, mask: bool = False, by_index: bool = False) -> tuple[np.ndarray, bool]:
    """Values shaped (pages, rows, columns, channels), and whether the file is a TIFF."""
    with path.open("rb") as file:
        header = file.read(26)
        is_tiff = header[:4] in TIFF_SIGNATURES
        if is_tiff and (samples := read_tiff(path)) is not None:
            return samples, True
        try:
            image = Image.open(file, formats=_DECODERS)
        except Image.DecompressionBombError as error:
            raise too_large(path, "too many pixels") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError(f"its content is none of {', '.join(_DECODERS)}") from error
        count = getattr(image, "n_frames", 1) if image.format != "MPO" else 1
        check_size(path, (*image.size, count))
        if count > 1 and not is_tiff:
            raise ScanError(f"{path} is an animation of {count} frames. Save each as a picture.")
        if image.format == "PNG" and header[24:] in _DEEP_COLOUR:
            samples = read_itk_picture(path, "PNGImageIO")
            return samples[..., : 3 if samples.shape[-1] >= 3 else 1], False
        if count == 1:
            return _pixels(image, mask, by_index)[np.newaxis], is_tiff
        pages = []
        for page in range(count):
            image.seek(page)
            pages.append(_pixels(image, mask, by_index))
        return np.stack(pages), True


def _pixels(image: Image.Image, mask: bool, by_index: bool) -> np.ndarray:
    """One frame, shaped (rows, columns, channels), with anything transparent shown on black."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _GREY_MODES:
        pixels = np.atleast_3d(np.asarray(image))
        if mask and image.format == "JPEG":
            return pixels > pixels.max() / 2  # compression leaves ripples around the outline
        return pixels
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[..., :3], rgba[..., 3:]
    if image.mode == "P":
        if by_index and np.ptp(colours, axis=-1).any():
            return np.atleast_3d(np.asarray(image))
        colours = colours if mask else np.atleast_3d(np.asarray(image.convert("L")))
    if mask and image.format == "JPEG":
        return colours > colours.max() / 2
    if alpha.min() == alpha.max():
        return colours
    if mask:
        return colours * (alpha > 0) if colours.any() else alpha
    return colours * (alpha / np.float32(255))
