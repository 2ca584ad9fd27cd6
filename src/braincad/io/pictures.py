"""Read 2D images and stacks of them, as a viewer shows them.

tifffile decodes TIFF files, h5py MATLAB files, and Pillow the others, but for the PNGs that it
would cut to 8 bits. Decoded values are called `pages` here, and are shaped
(pages, rows, columns, channels).
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from braincad.errors import ScanError
from braincad.io import tiff
from braincad.io.formats import check_size, reading, shape_text, too_large
from braincad.io.scan import PICTURE_AFFINE, Scan

_LUMINANCE_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow.
_PILLOW_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")
_GREY_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L")
# Bytes 24 and 25 of a PNG are its depth and colour type. Pillow cuts these kinds to 8 bits.
_16_BIT_COLOUR_PNGS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")

_MAX_MATLAB_FIELD_SIZE = 1000  # A label or patient id is read whole, so it must be small.


def read_picture(path: Path, *, keep_equal_channels: bool) -> Scan:
    """Read one image file. Only in a TIFF are channels contrasts, and pages slices."""
    if not is_tiff(path):
        return _scan_of_pages(_decode(path, is_mask=False), channels_are_contrasts=False)
    decoded = tiff.decode(path)
    pages = _tiff_pages(decoded, is_mask=False)
    scan = (
        _as_scan(pages)
        if keep_equal_channels
        else _scan_of_pages(pages, channels_are_contrasts=True)
    )
    if decoded.spacing:
        return replace(scan, affine=scan.affine * [*decoded.spacing, 1], in_mm=True)
    return scan


def read_picture_mask(path: Path, *, by_index: bool) -> Scan:
    """Read a mask's grey values, colours or palette indices. See `_indices_are_labels`."""
    if is_tiff(path):
        return _as_scan(_tiff_pages(tiff.decode(path), is_mask=True, by_index=by_index))
    return _as_scan(_decode(path, is_mask=True, by_index=by_index))


def is_tiff(path: Path) -> bool:
    """Tell a TIFF by its content, whatever its suffix."""
    with path.open("rb") as file:
        return file.read(4) in tiff.SIGNATURES


def read_stack(files: Sequence[Path], read: Callable[[Path], Scan]) -> Scan:
    """Read each file with `read`, and join them in order as the slices of a volume."""
    if len(files) == 1:
        return read(files[0])
    slices: list[Scan] = []
    for path in files:
        with reading(path):
            slices.append(read(path))
        check_size(path, (*slices[-1].voxels.shape, len(files)))
        if slices[-1].shape != slices[0].shape:
            raise ScanError(
                f"{path} is {shape_text(slices[-1].shape[:2])}, unlike the first slice of its "
                f"stack, which is {shape_text(slices[0].shape[:2])}. Give all one size."
            )
    # A slice whose channels are equal, such as a blank one, has one contrast until it is repeated.
    voxels = np.concatenate(np.broadcast_arrays(*(each.voxels for each in slices)), axis=-1)
    return replace(slices[0], voxels=voxels)


def from_pillow(image: Image.Image, name: str, *, is_mask: bool) -> Scan:
    """Decode the current frame of a Pillow image. A palette mask gives its indices."""
    check_size(name, image.size)
    frame = image.copy()  # Decoding rotates it in place.
    frame.format = image.format
    pages = _pillow_pixels(frame, is_mask=is_mask, by_index=is_mask)[np.newaxis]
    if is_mask:
        return _as_scan(pages)
    return _scan_of_pages(pages, channels_are_contrasts=image.format == "TIFF")


def from_array(array: np.ndarray, *, is_mask: bool) -> Scan:
    """Read a grey, RGB or RGBA array as its PNG file would be read."""
    pixels = np.atleast_3d(array)
    if pixels.shape[-1] == 4:
        pixels, alpha = pixels[..., :3], pixels[..., 3:]
        if alpha.max() <= 255:  # The alpha of 16-bit files is ignored too.
            opaque = 1 if alpha.dtype.kind == "f" and alpha.max() <= 1 else 255
            pixels = _on_black(pixels, alpha, is_mask=is_mask, opaque=opaque)
    pages = pixels[np.newaxis]
    return _as_scan(pages) if is_mask else _scan_of_pages(pages, channels_are_contrasts=False)


def fill_polygons(polygons: Sequence[Sequence[float]], shape: Sequence[int]) -> np.ndarray:
    """Mark the pixels of an (x, y, 1) grid whose centres lie in any of a mask's `polygons`."""
    from skimage.draw import polygon2mask

    inside = np.zeros(shape[:2], bool)
    for polygon in polygons:
        inside |= polygon2mask(shape[:2], np.reshape(polygon, (-1, 2)) * shape[:2] - 0.5)
    return inside[..., np.newaxis]


def _scan_of_pages(pages: np.ndarray, *, channels_are_contrasts: bool) -> Scan:
    """Make a scan of decoded pages. Equal channels become one, and colours their luminance."""
    if pages.shape[-1] > 1:
        if (pages == pages[..., :1]).all():
            pages = pages[..., :1]
        elif not channels_are_contrasts:
            pages = luminance(pages)[..., np.newaxis]
    return _as_scan(pages)


def _indices_are_labels(indices: np.ndarray, colours: np.ndarray, *, by_index: bool) -> bool:
    """Tell whether a mask's palette only colours its labels, and is no way to store its values.

    That is so if 0 alone is black. With `by_index`, it is enough that the palette is not grey.
    """
    is_zero_black = np.array_equal(indices[..., 0] != 0, colours.any(axis=-1))
    return bool(np.ptp(colours, axis=-1).any()) and (by_index or is_zero_black)


def luminance(colours: np.ndarray) -> np.ndarray:
    """Convert red, green and blue, along the last axis, to grey."""
    return colours.astype(np.float32) @ _LUMINANCE_WEIGHTS


def _on_black(
    colours: np.ndarray, alpha: np.ndarray, *, is_mask: bool, opaque: float = 255
) -> np.ndarray:
    """Show colours on a black background. A mask may be drawn in its alpha channel alone."""
    if alpha.min() == alpha.max():
        return colours
    if is_mask:
        return colours * (alpha > 0) if colours.any() else alpha
    return colours.astype(np.float32) * (alpha.astype(np.float32) / np.float32(opaque))


def _pillow_pixels(image: Image.Image, *, is_mask: bool, by_index: bool) -> np.ndarray:
    """Decode the current frame as (rows, columns, channels), after rotating `image` upright."""
    ImageOps.exif_transpose(image, in_place=True)
    is_lossy_mask = is_mask and image.format == "JPEG"  # Compression leaves ripples at its edges.
    if image.mode in _GREY_MODES:
        pixels = np.atleast_3d(np.asarray(image))
        return pixels > pixels.max() / 2 if is_lossy_mask else pixels
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[..., :3], rgba[..., 3:]
    if image.mode == "P":
        indices = np.atleast_3d(np.asarray(image))
        if is_mask and _indices_are_labels(indices, colours * (alpha > 0), by_index=by_index):
            return indices
        if not is_mask:
            colours = np.atleast_3d(np.asarray(image.convert("L")))
    if is_lossy_mask:
        return colours.max(axis=-1, keepdims=True) > colours.max() / 2
    return _on_black(colours, alpha, is_mask=is_mask)


def _as_scan(pages: np.ndarray) -> Scan:
    return Scan(pages.astype(np.float32).T, PICTURE_AFFINE, in_mm=False)


def _tiff_pages(decoded: tiff.Tiff, *, is_mask: bool, by_index: bool = False) -> np.ndarray:
    """Apply the palette and the transparency of a TIFF, as for the other formats."""
    pages, alpha, palette, _ = decoded
    if palette is not None:
        pages = pages.astype(int)
        colours = palette[pages[..., 0]]
        if not is_mask:
            pages = np.asarray(Image.fromarray(palette[np.newaxis]).convert("L"))[0, pages]
        elif not _indices_are_labels(pages, colours, by_index=by_index):
            pages = colours
    return pages if alpha is None else _on_black(pages, alpha, is_mask=is_mask)


def _decode(path: Path, *, is_mask: bool, by_index: bool = False) -> np.ndarray:
    """Decode the one page of a file that is no TIFF, by its content and whatever its suffix."""
    with path.open("rb") as file:
        header = file.read(26)
        try:
            image = Image.open(file, formats=_PILLOW_FORMATS)
        except Image.DecompressionBombError as error:
            raise too_large(path, "too many pixels") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError(
                f"its content is none of {', '.join(_PILLOW_FORMATS)}, TIFF"
            ) from error
        check_size(path, image.size)
        # The further frames of a camera's JPEG (MPO) are only previews.
        if image.format != "MPO" and (count := getattr(image, "n_frames", 1)) > 1:
            raise ScanError(f"{path} is an animation of {count} frames. Save each as a picture.")
        if image.format == "PNG" and header[24:] in _16_BIT_COLOUR_PNGS:
            from imagecodecs import png_decode

            pixels = png_decode(path.read_bytes())
            channels = 3 if pixels.shape[-1] >= 3 else 1  # Alpha is left out.
            return pixels[np.newaxis, ..., :channels]
        return _pillow_pixels(image, is_mask=is_mask, by_index=by_index)[np.newaxis]


def read_matlab(path: Path, *, is_mask: bool) -> Scan:
    """Read the image or the mask in a MATLAB 7.3 file with a `cjdata` structure."""
    with _open_matlab(path) as fields:
        pixels = fields["tumorMask" if is_mask else "image"]
        check_size(path, pixels.shape)
        return Scan.from_picture(pixels[()].T)  # MATLAB stores columns first.


def matlab_facts(path: Path) -> tuple[int | None, str | None, bool]:
    """Read a MATLAB file's label code and patient id, and whether it holds a mask."""
    with _open_matlab(path) as fields:
        sizes = [fields[name].size for name in ("label", "PID") if name in fields]
        if max(sizes, default=0) > _MAX_MATLAB_FIELD_SIZE:
            raise ValueError("its label or PID is a large array")
        label = int(fields["label"][()].item()) if "label" in fields else None
        characters = fields["PID"][()].ravel() if "PID" in fields else ()
        patient = "".join(map(chr, characters)).strip("\0 ") or None
        return label, patient, "tumorMask" in fields


@contextmanager
def _open_matlab(path: Path) -> Iterator[Any]:
    """Open the `cjdata` structure of a MATLAB 7.3 file, which is an HDF5 group."""
    import h5py

    with reading(path):
        if path.stat().st_size and not h5py.is_hdf5(path):
            raise ScanError(f"{path} is not a MATLAB 7.3 file. Save it with the option -v7.3.")
        with h5py.File(path, "r") as file:
            if "cjdata/image" not in file:
                raise ScanError(f"{path} holds no cjdata.image. Save the scan as NIfTI or PNG.")
            yield file["cjdata"]
