"""Builds small DICOM series for tests."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import EnhancedMRImageStorage, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

PATIENT_NAME = "Secret^Person"  # in every file, for tests that it reaches no output
AXIAL = (1, 0, 0, 0, 1, 0)
CORONAL = (1, 0, 0, 0, 0, -1)
SAGITTAL = (0, 1, 0, 0, 0, -1)
OBLIQUE = tuple(Rotation.from_euler("xyz", [17, -9, 12], degrees=True).as_matrix().T[:2].ravel())


def dicom_image(pixels: np.ndarray, photometric: str = "MONOCHROME2", **tags: object) -> Dataset:
    """An MR image of 16-bit `pixels`, shaped (rows, columns) or (frames, rows, columns)."""
    data = Dataset()
    data.SOPClassUID, data.Modality, data.PatientName = MRImageStorage, "MR", PATIENT_NAME
    data.ImageType = ["ORIGINAL", "PRIMARY"]
    pixels = np.asarray(pixels)
    data.set_pixel_data(pixels.astype("i2" if pixels.min() < 0 else "u2"), photometric, 16)
    data.update(tags)
    return data


def save_dicom(data: Dataset, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def write_series(
    folder: Path,
    slices: np.ndarray,
    *,
    patient: str = "p1",
    description: str = "T1",
    number: int = 1,
    spacing: Sequence[float] = (2.0, 1.0, 1.0),
    directions: Sequence[float] = AXIAL,
    steps: Sequence[float] | None = None,
    suffix: str = "",
    **tags: object,
) -> list[Path]:
    """Write `slices`, shaped (slices, rows, columns), and return their files in that order.

    `spacing` is between slices, rows and columns, and `steps` places each slice along the normal
    in units of the first. Neither the files' names nor their instance numbers are in order.
    """
    uid = generate_uid(entropy_srcs=[patient, description, str(number)])
    normal = np.cross(directions[:3], directions[3:])
    order = np.random.default_rng(0).permutation(len(slices))
    files = []
    for index, pixels in enumerate(slices):
        position = normal * spacing[0] * (index if steps is None else steps[index]) - 10
        data = dicom_image(
            pixels,
            PatientID=patient,
            StudyInstanceUID=generate_uid(entropy_srcs=[patient]),
            SeriesInstanceUID=uid,
            SeriesDescription=description,
            SeriesNumber=number,
            InstanceNumber=int(order[index]) + 1,
            ImageOrientationPatient=[round(float(value), 6) for value in directions],
            ImagePositionPatient=[round(float(value), 4) for value in position],
            PixelSpacing=list(spacing[1:]),
            SliceThickness=spacing[0],
            **tags,
        )
        files.append(save_dicom(data, folder / f"IM{number:02}{order[index]:03}{suffix}"))
    return files


def write_enhanced(folder: Path, slices: np.ndarray, **options: object) -> list[Path]:
    """Write what `write_series` would as one enhanced file, with its frames in reverse order."""
    files = write_series(folder, slices, **options)
    images = [dcmread(file) for file in reversed(files)]
    groups = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    }
    frames = [Dataset() for _ in images]
    for frame, image in zip(frames, images, strict=True):
        for group, names in groups.items():
            setattr(frame, group, [Dataset({image[n].tag: image.pop(n) for n in names})])
    data = images[0]
    data.SOPClassUID, data.PerFrameFunctionalGroupsSequence = EnhancedMRImageStorage, frames
    data.set_pixel_data(slices[::-1].astype("u2"), "MONOCHROME2", 16)
    for file in files:
        file.unlink()
    return [save_dicom(data, folder / "enhanced.dcm")]
