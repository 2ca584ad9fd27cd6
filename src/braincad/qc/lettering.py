"""Finish a report's picture: write the patient's sides and other text on it, and encode it."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from braincad.io.scan import Scan

Text = tuple[str, tuple[float, float]]  # With its centre, in shares of the width and the height.

_ENDS = (("L", "R"), ("P", "A"), ("I", "S"))  # Of the three axes of RAS coordinates.


def side_letters(scan: Scan) -> list[Text]:
    """Label the left and right edges of `scan.slices()`, if the scan tells how the patient lies."""
    if not scan.tells_sides:
        return []
    left, right = "R", "L"
    if scan.is_picture:
        step = scan.affine[:3, 0]
        axis = int(np.abs(step).argmax())
        left, right = _ENDS[axis] if step[axis] > 0 else _ENDS[axis][::-1]
    return [(left, (0.05, 0.5)), (right, (0.95, 0.5))]


def lettered(pixels: np.ndarray, texts: Sequence[Text], *, size: int) -> np.ndarray:
    """Write on a grey or RGB image, in white on black, which shows on any tissue."""
    image = Image.fromarray(pixels.astype(np.uint8))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    for text, (across, down) in texts:
        place = across * image.width, down * image.height
        draw.rectangle(draw.textbbox(place, text, font, anchor="mm", stroke_width=2), "black")
        draw.text(place, text, "white", font, anchor="mm")
    return np.asarray(image)


def jpeg(pixels: np.ndarray) -> bytes:
    """Encode a grey or RGB image whose values run from 0 to 255."""
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=88)
    return file.getvalue()
