"""The general look of a scan, by which unfamiliar ones are told."""

import numpy as np

from braincad.imaging.thumbnail import thumbnail, tissue_units
from braincad.scans.scan import Scan

VERSION = 1


def appearance(scan: Scan) -> np.ndarray:
    stack = scan.slices()[0]
    small = thumbnail(tissue_units(stack[len(stack) // 2].mean(axis=0)), (64, 64), blur=1 / 80)
    return np.sort(small, axis=None)[128::256]
