from dataclasses import replace

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage
from simulated_volumes import TUMOUR, ball, pose, whole_head

from braincad.io.scan import Scan
from braincad.io.source import ScanSource
from braincad.preprocessing import template_search
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor, stack_to_voxels
from braincad.preprocessing.registration import Registration, RegistrationStatus, template
from braincad.preprocessing.views import Frame

TURNED = pose((15, 0, 0), (12, 0, 16), 0.95)


@pytest.fixture(scope="module")
def upright():
    return PreprocessedScan(whole_head()[0])


@pytest.fixture(scope="module")
def diseased():
    scan, tumour = whole_head(TURNED, radius=32)
    return PreprocessedScan(scan), tumour


def difference(first, second):
    return np.linalg.norm(first.slices(32) - second.slices(32)) / np.linalg.norm(first.slices(32))


def reordered(scan):
    image = nibabel.Nifti1Image(scan.voxels[0], scan.affine)
    image = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    return replace(scan, voxels=image.get_fdata(dtype=np.float32)[None], affine=image.affine)


def test_pose_barely_changes_the_slices(upright):
    assert (
        difference(upright, PreprocessedScan(whole_head(TURNED)[0])) < 0.07
    )  # the blur of 3 mm voxels


def test_shading_is_removed(upright):
    shaded = PreprocessedScan(whole_head(shading=0.6)[0])
    left, right = np.split(shaded.slices(32), 2, axis=-1)
    assert left.sum() / right.sum() == pytest.approx(1, abs=0.04)  # uncorrected, 1.3
    assert difference(upright, shaded) < 0.04


def test_the_scalp_is_masked(upright):
    assert difference(upright, PreprocessedScan(whole_head(scalp=False)[0])) < 0.03


def test_a_large_tumour_keeps_its_size_and_contrast(diseased):
    view, tumour = diseased
    slices = view.slices(96)[:, 0]
    assert view.on_scan_grid(slices > 0)[tumour].mean() > 0.99
    inside = view.from_scan_grid(tumour, 96) > 0.99
    mirrored = inside[..., ::-1] & ~inside
    before = view.from_scan_grid(view.scan.voxels[0], 96)
    contrasts = [each[inside].mean() / each[mirrored].mean() for each in (slices, before)]
    assert contrasts[0] == pytest.approx(contrasts[1], rel=0.05)


def test_the_standard_affine_leads_to_mni_space():
    scan, tumour = whole_head(TURNED, radius=12)
    view = PreprocessedScan(scan)
    centre = ndimage.center_of_mass(view.from_scan_grid(tumour, 64).T)
    assert apply_affine(view.standard_affine(64), centre) == pytest.approx(TUMOUR, abs=1.5)


def test_the_order_of_axes_changes_nothing(diseased):
    for view in diseased[0], PreprocessedScan(ball(40, 1)):
        assert np.array_equal(PreprocessedScan(reordered(view.scan)).slices(48), view.slices(48))


def test_a_slab_of_the_brain_gives_only_the_slices_that_it_reaches(upright):
    view = PreprocessedScan(replace(upright.scan, voxels=upright.scan.voxels[..., 32:44]))
    assert 6 <= len(view.slices(32)) <= 9  # 36 mm
    assert 0.25 < view.registration.coverage < 0.45
    assert view.standard_affine(32) is None


def test_a_failed_volume_is_cropped_and_misses_no_slice():
    scan = ball(60, 1)
    for level in range(24, 28):
        marked = scan.voxels.copy()
        marked[0, 15:20, 28:33, level] = 250
        view = PreprocessedScan(replace(scan, voxels=marked))
        assert view.slices(64).max() > 1.3 * PreprocessedScan(scan).slices(64).max()
    assert view.standard_affine(64) is None


@pytest.mark.parametrize("kind", ["picture", "cropped", "aligned"])
def test_maps_go_to_the_scan_and_back(kind, diseased):
    head, tumour = diseased[0].scan, diseased[1]
    view = {
        "picture": PreprocessedScan(Scan.from_picture(head.voxels[0, :, :, 45])),
        "cropped": PreprocessedScan(reordered(replace(head, affine=np.diag([0.5, 0.5, 1, 1])))),
        "aligned": diseased[0],
    }[kind]
    voxels, slices = view.scan.voxels[0], view.slices(128)[:, 0]
    brain = slices > 0.1
    assert np.corrcoef(view.from_scan_grid(voxels, 128)[brain], slices[brain])[0, 1] > 0.97
    bright = ndimage.gaussian_filter(voxels, 2) > 480
    back = view.on_scan_grid(view.from_scan_grid(bright, 128)) > 0.5
    assert back.shape == view.scan.shape
    assert 0 < bright.sum() < tumour.sum()
    assert (back ^ bright).sum() < 0.08 * bright.sum()


def test_a_registered_volume_can_be_sampled_on_any_grid_in_mni_space(diseased):
    atlas = template()
    [image] = diseased[0].in_mni.sample(atlas.affine, atlas.white.shape)
    centre = apply_affine(np.linalg.inv(atlas.affine), TUMOUR).round().astype(int)
    assert image[*centre] / np.median(image[atlas.white > 0.9]) == pytest.approx(1.3 / 0.9, rel=0.1)
    assert PreprocessedScan(ball(40, 1)).in_mni is None


def test_a_known_registration_replaces_the_search(upright, monkeypatch):
    scan, _ = whole_head(TURNED)
    affine = np.linalg.solve(scan.affine @ stack_to_voxels(scan), TURNED)
    expected = upright.slices(32)
    monkeypatch.delattr(template_search, "find_template")
    known = Registration(RegistrationStatus.ALIGNED, affine)
    slices = PreprocessedScan(scan, known_registration=known).slices(32)
    assert np.linalg.norm(slices - expected) < 0.07 * np.linalg.norm(expected)


def test_reading_takes_the_registration_through_the_cache(upright, monkeypatch):
    source = ScanSource.from_memory(upright.scan)
    expected = Preprocessor().read(source).slices(24)
    monkeypatch.delattr(template_search, "find_template")
    again = Preprocessor(Frame(1, 0.1, 0.1, 0.1)).read(source, digest=source.digest())
    assert np.array_equal(again.slices(24), expected)


def test_the_middle_slice_alone_differs_only_in_scale(upright):
    for view in upright, PreprocessedScan(ball(40, 1)):
        slices, alone = view.slices(32), view.middle_slice(32)
        expected = slices[len(slices) // 2, 0]
        assert np.allclose(alone / alone.max(), expected / expected.max(), atol=1e-3)


@pytest.mark.parametrize("frame", [None, Frame(1, 0.3, 0.3, 0.3)])
def test_a_mask_of_a_2d_image_lands_on_its_lesion_in_the_standard_slice(frame):
    pixels = np.zeros((90, 140))
    pixels[10:80, 50:120], pixels[20:35, 60:90] = 100, 300
    view = PreprocessedScan(Scan.from_picture(pixels), Preprocessor(frame))
    shares = view.from_scan_grid(view.scan.voxels[0] == 300, 48)
    assert np.array_equal(shares > 0.999, view.slices(48)[:, 0] > 0.999)
    centre = apply_affine(view.to_scan(48), ndimage.center_of_mass(shares.T))
    assert centre == pytest.approx([74.5, 27, 0], abs=0.1)
