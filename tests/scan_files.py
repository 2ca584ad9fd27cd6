"""Builds small pictures, volumes and tables for the tests of reading and loading."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
from PIL import Image

from braincad.cohort.cohort import Cohort
from braincad.cohort.loading import cohort_rows, load_cohort
from braincad.io.scan import Scan
from braincad.io.source import ScanSource
from braincad.runtime.output import csv_text

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16), dtype=np.uint8)
VOXELS = np.random.default_rng(1).integers(0, 999, (6, 7, 5)).astype(np.int16)
AFFINE = np.array([[1.5, 0, 0, -20], [0, 2, 0, 10], [0, 0, 5, -7], [0, 0, 0, 1]])


def read(*files: Path, **options: object) -> Scan:
    return ScanSource(files, **options).read()


def picture(path: Path, pixels: np.ndarray = PIXELS, **options: object) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def volume(path: Path, voxels: np.ndarray = VOXELS, affine: np.ndarray | None = AFFINE) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return path


def figshare_mat(path: Path, label: int, patient: str) -> Path:
    """As MATLAB 7.3 writes it: HDF5 after a 512-byte block, with arrays transposed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["cjdata/image"] = PIXELS.T.astype(np.int16)
        file["cjdata/tumorMask"] = (PIXELS.T > 200).astype(np.uint8)
        file["cjdata/label"] = [[float(label)]]
        file["cjdata/PID"] = np.array([[ord(letter)] for letter in patient], np.uint16)
    return path


def tree(root: Path, *names: str) -> Path:
    """Write a picture, volume or other file under each name."""
    for name in names:
        path = root / name
        if name.endswith((".nii", ".nii.gz")):
            volume(path)
        elif name.lower().endswith((".png", ".jpg", ".tif")):
            picture(path)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("not a scan")
    return root


def table(path: Path, *lines: str) -> Path:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def column(cohort: Cohort, name: str) -> list[object]:
    return [getattr(entry, name) for entry in cohort.entries]


def covariates(cohort: Cohort) -> list[dict[str, object]]:
    """Return each scan's covariates by name, with None for blanks."""
    values = cohort.covariates.astype(object).where(cohort.covariates.notna(), None)
    return [dict(zip(values.columns, row, strict=True)) for row in values.to_numpy()]


def reported(cohort: Cohort, words: str) -> tuple[str, ...]:
    """The items of the one finding whose text has `words`."""
    (finding,) = (finding for finding in cohort.findings if words in finding.text)
    return finding.items


def assert_loads_back(cohort: Cohort, folder: Path) -> None:
    """The cohort's own table, written into `folder`, gives the same cohort."""
    folder.mkdir(exist_ok=True)
    (folder / "scans.csv").write_text(csv_text(cohort_rows(cohort, folder)), encoding="utf-8")
    again = load_cohort(folder / "scans.csv", labelled=False)
    assert again.schema.series == cohort.schema.series
    assert again.covariates.equals(cohort.covariates)
    for before, after in zip(cohort.entries, again.entries, strict=True):
        assert after._replace(image=before.image) == before
