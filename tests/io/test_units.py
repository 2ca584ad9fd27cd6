"""A header's unit of length, and one that cannot be true."""

import nibabel
import numpy as np
import pytest
from scan_files import AFFINE, VOXELS, read

from braincad.io.scan import Mask
from braincad.io.writing import encode_mask
from braincad.segmentation.metrics import measure_mask


def nifti(path, affine, unit):
    image = nibabel.Nifti1Image(VOXELS, affine)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


@pytest.mark.parametrize(("unit", "step"), [("mm", 2), ("cm", 0.2), ("microns", 2000), ("m", 2)])
def test_nrrd_gives_millimetres(unit, step, tmp_path):
    header = (
        "NRRD0004\ntype: short\ndimension: 3\nspace: left-posterior-superior\nsizes: 6 7 5\n"
        f"space directions: ({step},0,0) (0,{step},0) (0,0,{step})\n"
        f'space units: "{unit}" "{unit}" "{unit}"\nendian: little\nencoding: raw\n\n'
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + VOXELS.astype("<i2").tobytes("F"))
    np.testing.assert_allclose(read(tmp_path / "a.nrrd").spacing, 2)


@pytest.mark.parametrize("unit", ["meter", "micron"])
def test_a_unit_that_was_named_by_mistake_is_ignored(unit, tmp_path):
    scan = read(nifti(tmp_path / "a.nii", AFFINE, unit))
    np.testing.assert_allclose(scan.affine, AFFINE)
    (tmp_path / "mask.nii.gz").write_bytes(encode_mask(Mask.of(VOXELS > 500, scan.grid))[1])
    assert nibabel.load(tmp_path / "mask.nii.gz").header.get_xyzt_units()[0] == unit


def test_an_impossible_spacing_gives_no_millimetres(tmp_path):
    scan = read(nifti(tmp_path / "a.nii", np.diag([0.001, 0.001, 0.001, 1]), "mm"))
    measured = measure_mask(Mask.of(VOXELS > 500, scan.grid), scan, None, image="a", stem="a")
    assert (measured.size, measured.unit) == ((VOXELS > 500).sum(), "voxels")
