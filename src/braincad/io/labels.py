"""Turn the values in a mask's file into labels from 1 to 255, and give each label a colour."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braincad.errors import ScanError, listing

MAX_LABEL = 255

# The palette of Okabe and Ito, which colour-blind readers can tell apart, and then grey.
_COLOURS = (
    *((255, 159, 0), (86, 180, 233), (0, 190, 140), (240, 228, 66)),
    *((204, 121, 167), (213, 94, 0), (0, 114, 178), (170, 170, 170)),
)
_FEW_LABELS = 8  # Values up to this are labels, however they are scattered.
_MIN_FLAT_SHARE = 0.3  # Of the voxels of a label map, far more lie in flat regions.


def label_colour(label: int) -> tuple[int, int, int]:
    """Give the red, green and blue in which a label is drawn. Colours repeat after eight labels."""
    return _COLOURS[(label - 1) % len(_COLOURS)]


def as_labels(channels: np.ndarray, wanted: Sequence[int] | None, name: Path | str) -> np.ndarray:
    """Read a mask's values as labels.

    Parameters
    ----------
    channels
        Shaped (1, x, y, z), or (3, x, y, z) for red, green and blue.
    wanted
        The values that are lesion, or None for all but 0.
    name
        What messages call the mask.

    Returns
    -------
    ndarray of shape (x, y, z)
        Labels as uint8. A binary mask has the label 1, even if it is white, coloured or smoothed.
    """
    channels = np.nan_to_num(channels)
    values = channels[0] if len(channels) == 1 else channels.max(axis=0)
    codes = _colour_codes(channels, values)
    if wanted:
        lesion = np.isin(values.round(), wanted) | np.isin(codes, wanted)
        codes = np.maximum(codes.round(), 1)  # An inverted mask has 0 for lesion.
    else:
        lesion = values != 0
        if lesion.all() and np.ptp(values):
            raise ScanError(
                f"The mask {name} has no background: its values are "
                f"{listing(f'{value:g}' for value in np.unique(values))}. Save it with 0 for "
                "background, or name the lesion's values with --mask-labels."
            )
    labels = lesion.astype(np.uint8)
    found = codes[lesion]
    # A file that stores scaled integers gives back whole numbers only roughly.
    if not found.size or np.abs(found - found.round()).max() > 0.01 or np.abs(found).min() < 0.5:
        return labels
    distinct, ranks = np.unique(found.round(), return_inverse=True)
    is_white = distinct.tolist() == [MAX_LABEL]
    if is_white or len(distinct) > MAX_LABEL or (not wanted and _is_smoothed(codes, distinct)):
        return labels
    labels[lesion] = distinct[ranks] if distinct[0] > 0 and distinct[-1] <= MAX_LABEL else ranks + 1
    return labels


def _colour_codes(channels: np.ndarray, brightest: np.ndarray) -> np.ndarray:
    """Give each colour of a mask a number of its own. Grey values stay as they are.

    Red counts 1, green 2 and blue 4, as in PASCAL VOC, so a colour has one number in all files.
    """
    if len(channels) == 1 or (channels == brightest).all():
        return brightest
    hues = np.tensordot(2 ** np.arange(len(channels)), channels > brightest / 2, axes=1)
    if len(np.unique(hues[brightest != 0])) == 1:
        return np.where(brightest != 0, MAX_LABEL, 0)
    packed = np.tensordot(256.0 ** np.arange(len(channels)), channels, axes=1)
    return hues if len(np.unique(hues)) == len(np.unique(packed)) else packed


def _is_smoothed(values: np.ndarray, distinct: np.ndarray) -> bool:
    """Tell whether all values but the highest are those of a blurred or resized mask's edge."""
    if len(distinct) == 1 or distinct[-1] <= _FEW_LABELS:
        return False
    corner = values[:-1, :-1]
    lower = (corner != 0) & (corner < distinct[-1] - 0.5)
    flat = lower & (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
    return bool(np.count_nonzero(flat) < _MIN_FLAT_SHARE * np.count_nonzero(lower))
