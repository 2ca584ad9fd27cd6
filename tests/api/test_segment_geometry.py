import re
from dataclasses import replace

import nibabel
import pytest
from PIL import Image
from simulated_volumes import whole_head

import braincad
from braincad.io.source import ScanSource
from braincad.qc import geometry
from braincad.web.display import Display


@pytest.fixture(scope="module")
def head():
    return whole_head(radius=20, spacing=(1.5, 1.5, 7.5))[0]


def nifti(scan, path):
    nibabel.save(nibabel.Nifti1Image(scan.voxels[0], scan.affine), path)
    return path


def tiff(scan, path):
    first, *others = (Image.fromarray(page) for page in scan.slices()[0][:, 0].copy())
    first.save(path, save_all=True, append_images=others)
    return path


def items(result):
    return " ".join(item for finding in result.findings for item in finding.items)


def test_a_whole_head_is_segmented_without_a_remark(head, tmp_path):
    assert not braincad.segment(nifti(head, tmp_path / "head.nii"), point=(92, 104, 16)).findings


@pytest.mark.parametrize(
    ("kept", "said"), [(slice(14, None), r"\d\d%"), (slice(15, 18), r"at most about \d\d%")]
)
def test_segment_and_the_viewer_say_how_much_of_the_brain_a_slab_holds(head, tmp_path, kept, said):
    path = nifti(replace(head, voxels=head.voxels[..., kept]), tmp_path / "slab.nii")
    partial = Display.read(ScanSource((path,))).describe()["partial"]
    assert re.fullmatch(f"{said} of the brain", partial)
    assert partial in items(braincad.segment(path, point=(92, 104, 1)))


def test_a_stack_is_segmented_with_its_estimated_gap_and_measured_in_voxels(head, tmp_path):
    path = tiff(head, tmp_path / "head.tif")
    stacked, known = braincad.segment(path), braincad.segment(nifti(head, tmp_path / "head.nii"))
    assert "slices about 5 pixels apart" in items(stacked)
    assert stacked.masks[0].count == pytest.approx(known.masks[0].count, rel=0.02) != 0
    assert stacked.table["size_unit"][0] == "voxels"
    assert stacked.masks[0].grid.spacing.tolist() == [1, 1, 1]

    shown = Display.read(ScanSource((path,)))
    assert shown.describe()["spacing"] == [5, 1, 1]
    assert shown.from_runs([0, 1]).grid.spacing.tolist() == [1, 1, 1]


def test_the_gap_of_a_stack_that_cannot_be_registered_is_guessed(head, tmp_path):
    path = tiff(replace(head, voxels=head.voxels[..., 13:19]), tmp_path / "slab.tif")
    found = geometry.Geometry.of(ScanSource((path,)), ScanSource((path,)).read())
    assert found.stretch == pytest.approx((1, 1, 5), abs=1)
    assert "a rough guess" in items(braincad.segment(path))
