"""Read images that are already in memory, exactly as their files would be read."""

import hashlib
import io
import sys
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from braincad.errors import InputError, ScanError
from braincad.io.checks import check_size, reading
from braincad.io.pictures import mask_of_pages, on_black, pillow_pixels, scan_of_pages
from braincad.io.scan import Mask, Scan
from braincad.io.volumes import nibabel_scan, three_axes

_Content = np.ndarray | Scan | Mask | ScanError

_ACCEPTED = (
    "Give a path, a nibabel or Pillow image, or a NumPy array of real numbers shaped "
    "(rows, columns), (rows, columns, 3 or 4) for colour, or (x, y, z)."
)


def is_nibabel_image(value: object) -> bool:
    """Tell whether `value` is a nibabel image, without importing nibabel to find out."""
    module = sys.modules.get("nibabel.spatialimages")
    return module is not None and isinstance(value, module.SpatialImage)


@dataclass(frozen=True)
class MemoryImage:
    """A private copy of a user's image, which is compared and hashed by its name and content.

    Attributes
    ----------
    name
        What messages call it.
    format
        What it was given as: "array", "nibabel", "Pillow", "Scan" or "Mask".
    digest
        A hash of `content`.
    content
        The copy. If the image is no usable scan, this is the error, which waits for `read` so
        that the image can be skipped like a damaged file.
    """

    name: str
    format: str
    digest: str
    content: _Content = field(compare=False, repr=False)

    @classmethod
    def of(cls, value: object, name: str, *, is_mask: bool) -> Self:
        """Copy an image. Raise an InputError if `value` is not one."""
        kind = _format_of(value, name, is_mask)
        content: _Content
        try:
            with reading(name):
                content = _copy(value, name, is_mask)
        except ScanError as error:
            content = ScanError(str(error))  # without a traceback that holds the user's image
        return cls(name, kind, _digest(content), content)

    @property
    def n_bytes(self) -> int:
        """The size of the copy."""
        return sum(part.nbytes for part in _parts(self.content) if isinstance(part, np.ndarray))

    @property
    def is_volume(self) -> bool:
        """Whether, as a scan, it has three axes of its own like a volume's file."""
        if isinstance(self.content, np.ndarray):
            return self.content.ndim == 3 and not _is_colour(self.content)
        return self.format == "nibabel"

    def check(self) -> None:
        """Raise the ScanError of an image that is no usable scan."""
        if isinstance(self.content, ScanError):
            raise ScanError(str(self.content))

    def read(self, *, is_mask: bool = False, may_be_colour: bool = True) -> tuple[Scan, bool]:
        """Return the values as a new scan, and whether they lie on the axes of a volume's file.

        Unless `may_be_colour`, a last axis of length 3 or 4 is taken for z.
        """
        content = self.content
        if isinstance(content, ScanError):
            raise ScanError(str(content))
        if isinstance(content, Scan):
            return deepcopy(content), self.is_volume
        if isinstance(content, Mask):
            in_mm = content.grid.in_mm
            return Scan(content.labels[np.newaxis], content.affine, in_mm, placed=in_mm), False
        if content.ndim == 2 or (may_be_colour and _is_colour(content)):
            return _picture_from_array(content, is_mask), False
        voxels = content.astype(np.float32, order="F")  # the order in which nibabel reads a file
        return Scan(voxels[np.newaxis], np.eye(4), in_mm=False), True


def _format_of(value: object, name: str, is_mask: bool) -> str:
    """Name the type of an image, or raise an InputError that says what is accepted."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.ndim in (2, 3) and value.size:
            return "array"
        raise InputError(f"{name} holds {value.dtype} values shaped {value.shape}. {_ACCEPTED}")
    if is_nibabel_image(value):
        return "nibabel"
    if isinstance(value, Image.Image):
        return "Pillow"
    if isinstance(value, Mask if is_mask else Scan):
        return "Mask" if is_mask else "Scan"
    wanted = "mask" if is_mask else "scan"
    raise InputError(f"{name} is of type {type(value).__name__}, not a {wanted}. {_ACCEPTED}")


def _copy(value: Any, name: str, is_mask: bool) -> np.ndarray | Scan | Mask:
    """Copy an image, decoding it unless it is an array, which is smallest as it is."""
    if isinstance(value, np.ndarray):
        check_size(name, value.shape)
        return np.array(value, order="C")
    if isinstance(value, Mask):
        return deepcopy(value)
    if isinstance(value, Scan):
        if value.voxels.ndim != 4:
            raise ValueError("its voxels are not shaped (contrasts, x, y, z)")
        check_size(name, value.voxels.shape)
        return deepcopy(replace(value, voxels=np.asarray(value.voxels, np.float32)))
    if isinstance(value, Image.Image):
        return _scan_from_pillow(value, name, is_mask)
    return deepcopy(nibabel_scan(_as_saved(value, name), name))


def _as_saved(image: Any, name: str) -> Any:
    """Return a nibabel image as it would be loaded from its file.

    Saving rounds the affine and casts the values to the header's type, so an image that was made
    in memory is saved to memory and loaded again.
    """
    import nibabel

    if nibabel.is_proxy(image.dataobj):
        return image
    three_axes(name, image.shape)
    image_class = type(image)
    files = image_class.make_file_map({part: io.BytesIO() for part, _ in image_class.files_types})
    # Saving changes an image's header and file names, so it is done on a shallow copy.
    image_class(image.dataobj, image.affine, image.header).to_file_map(files)
    return image_class.from_file_map(files)


def _scan_from_pillow(image: Image.Image, name: str, is_mask: bool) -> Scan:
    """Decode the current frame of a Pillow image. A palette mask gives its indices."""
    check_size(name, image.size)
    frame = image.copy()  # decoding rotates it in place
    frame.format = image.format
    pages = pillow_pixels(frame, is_mask=is_mask, by_index=is_mask)[np.newaxis]
    if is_mask:
        return mask_of_pages(pages)
    return scan_of_pages(pages, channels_are_contrasts=image.format == "TIFF")


def _is_colour(array: np.ndarray) -> bool:
    return array.ndim == 3 and array.shape[2] in (3, 4)


def _picture_from_array(array: np.ndarray, is_mask: bool) -> Scan:
    """Read a grey, RGB or RGBA array as its PNG file would be read."""
    pixels = np.atleast_3d(array)
    if pixels.shape[-1] == 4:
        pixels, alpha = pixels[..., :3], pixels[..., 3:]
        if alpha.max() <= 255:  # the alpha of 16-bit files is ignored too
            opaque = 1 if alpha.dtype.kind == "f" and alpha.max() <= 1 else 255
            pixels = on_black(pixels, alpha, is_mask=is_mask, opaque=opaque)
    pages = pixels[np.newaxis]
    return mask_of_pages(pages) if is_mask else scan_of_pages(pages, channels_are_contrasts=False)


def _parts(content: _Content) -> list[object]:
    """List the arrays and plain values that decide what reading `content` gives."""
    if isinstance(content, Mask):
        grid = content.grid
        return [content.crop, content.offset, grid.shape, grid.affine, grid.in_mm]
    if isinstance(content, Scan):
        axes = content.stored_axes
        stored = [axes.affine, axes.orientation] if axes else []
        return [content.voxels, content.affine, content.in_mm, content.placed, *stored]
    return [content]


def _digest(content: _Content) -> str:
    """Hash the content, whatever the order of its arrays in memory."""
    digest = hashlib.sha256()
    for part in _parts(content):
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str} {part.shape}".encode())
            digest.update(part.tobytes())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()
