"""Find out what a file holds before it is taken for a scan. A damaged file is left to `read`."""

from pathlib import Path

import numpy as np

from braincad.errors import ScanError
from braincad.io import volumes
from braincad.io.formats import FORMATS, reading, split_name

_MAX_LABELS = 256  # FreeSurfer's largest parcellations have about 200.
_FEW_LABELS = 8  # With no more values than this, even a speckled image is no scan.
# Of neighbouring foreground voxels, noise leaves few equal in a scan, and most are in a label map.
_MIN_EQUAL_NEIGHBOURS = 0.6


def volume_shape(path: Path) -> tuple[int, ...] | None:
    """Read the shape in a volume's header, or return None if it is unreadable.

    It has three lengths, or more if the file holds several volumes.
    """
    try:
        with reading(path):
            return volumes.read_shape(path, FORMATS[split_name(path.name)[1]])
    except ScanError:
        return None


def is_label_map(path: Path) -> bool:
    """Tell by its values whether a volume's file is a mask or a parcellation, and so no scan."""
    try:
        with reading(path):
            voxels = volumes.read_volume(path, FORMATS[split_name(path.name)[1]]).voxels[0]
    except ScanError:
        return False
    return holds_labels(voxels)


def holds_labels(values: np.ndarray) -> bool:
    """Tell whether an array has few values, in flat regions. A constant array does not count."""
    values = np.nan_to_num(values.squeeze())
    # A sample is enough to dismiss nearly every scan.
    if len(np.unique(values.ravel(order="K")[::101])) > _MAX_LABELS:
        return False
    foreground = values != values.min()
    n_labels = len(np.unique(values[foreground]))
    if n_labels <= _FEW_LABELS or n_labels > _MAX_LABELS:
        return 0 < n_labels <= _FEW_LABELS
    equal = values[1:] == values[:-1]
    return bool(equal[foreground[1:]].mean() >= _MIN_EQUAL_NEIGHBOURS)
