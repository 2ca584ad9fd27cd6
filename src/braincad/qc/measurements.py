"""What quality control measures on each scan. The arrays become columns of the cohort."""

import hashlib
from functools import partial

import numpy as np

from braincad.features.extraction import Measurement
from braincad.preprocessing.head import grey_image
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.qc import acquisition, duplicates, patients
from braincad.qc.appearance import APPEARANCE_VERSION, appearance_descriptor
from braincad.runtime.cache import Arrays

SHAPE_COLUMNS = ["n_slices", "n_contrasts", "n_rows", "n_columns"]
MARGIN_COLUMNS = ["margin_top", "margin_left", "margin_right"]  # As shares of the scan.
REGISTRATION_COLUMNS = ["registration", "registration_match", "brain_coverage"]  # 0 if 2D.
BACKGROUND_COLUMNS = ["background_mean", "background_spread", "background_flat"]

# These arrays give a column for each element. To store and send each apart would take longer than
# to measure it.
COLUMNS_OF_ARRAYS = {
    "shape": SHAPE_COLUMNS,
    "margins": MARGIN_COLUMNS,
    "registration_fit": REGISTRATION_COLUMNS[1:],
    "background": BACKGROUND_COLUMNS,
}


def _geometry(scan: PreprocessedScan) -> Arrays:
    """Measure the scan's shape, the margins around its head, and how its registration went."""
    found = scan.registration
    return {
        "shape": np.array(scan.scan.slices()[0].shape),
        "margins": scan.margins,
        "registration": np.array([int(found.status) if found else 0]),
        "registration_fit": np.array([found.match, found.coverage] if found else [0, 0], float),
    }


def _background(scan: PreprocessedScan) -> Arrays:
    """Measure the air around the head in the middle slice, relative to the head's brightness."""
    stack, head = scan.first_contrast
    _, rows, columns = scan.head_box
    pixels = stack[len(stack) // 2]
    above_and_below = pixels[: rows.start], pixels[rows.stop :]
    beside = pixels[rows, : columns.start], pixels[rows, columns.stop :]
    air = np.concatenate([part[::2, ::2] for part in above_and_below + beside], axis=None)
    air = (air - head.background) / (head.median - head.background or 1)
    values = (air.mean(), air.std(), np.mean(air <= 0)) if air.size else (0.0, 0.0, 1.0)
    return {"background": np.array(values, float)}


def _acquisition(scan: PreprocessedScan) -> Arrays:
    """Take the measures of acquisition, shaped (contrasts, measures)."""
    measures = [acquisition.measure_acquisition(*contrast) for contrast in scan.contrasts]
    return {"acquisition": np.array(measures, float)}


def _screening(scan: PreprocessedScan) -> Arrays:
    pixels = np.ascontiguousarray(scan.scan.slices()[0])
    grey = grey_image(scan.scan)
    identity = {
        "pixel_hash": np.frombuffer(hashlib.sha256(pixels.data).digest(), np.uint8),
        "fingerprint": duplicates.fingerprint(grey),
        "patient_descriptor": patients.descriptor(grey, scan.in_mni),
    }
    return _geometry(scan) | _background(scan) | _acquisition(scan) | identity


def _appearance(version: int, scan: PreprocessedScan) -> Arrays:
    return _geometry(scan) | {"appearance": appearance_descriptor(scan.scan, version)}


def appearance(version: int) -> Measurement:
    """Give the measurement of appearance for a detector with this `descriptor_version`."""
    return Measurement("appearance", (2, version), partial(_appearance, version))


# Every entry of the cache is a file, so the geometry is part of the next two rather than a third.
GEOMETRY = Measurement("geometry", 2, _geometry)
SCREENING = Measurement(
    "screening",
    (
        3,
        acquisition.ACQUISITION_VERSION,
        duplicates.FINGERPRINT_VERSION,
        patients.DESCRIPTOR_VERSION,
    ),
    _screening,
)
APPEARANCE = appearance(APPEARANCE_VERSION)
