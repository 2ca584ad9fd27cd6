import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from simulated_volumes import T2, ball, pose, whole_head

from braincad.io.source import ScanSource
from braincad.preprocessing import template_search
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor, stack_to_voxels
from braincad.preprocessing.registration import (
    FULL_SEARCH_VERSION,
    Registration,
    RegistrationStatus,
    template,
)
from braincad.preprocessing.resampling import along_axes, blurring
from braincad.preprocessing.template_fit import AffineFitter, _trilinear
from braincad.preprocessing.template_search import separation

TURNED = pose((14, -6, 9), (8, -10, 12), 0.92)


def error_mm(view, scan, placed):
    return separation(
        stack_to_voxels(view.scan) @ view.registration.affine, np.linalg.solve(scan.affine, placed)
    )


def test_the_template_lies_where_nilearn_puts_it():
    from nilearn import datasets

    theirs, atlas = datasets.load_mni152_wm_template(), template()
    places = np.random.default_rng(0).integers(25, 85, (3, 2000))
    there = np.linalg.solve(theirs.affine, atlas.affine) @ np.vstack([places, np.ones(2000)])
    expected = theirs.get_fdata()[*there[:3].round().astype(int)]
    assert np.abs(atlas.white[*places] - expected).mean() < 0.02


@pytest.mark.parametrize(
    "options",
    [{}, {"levels": T2}, {"scalp": False}, {"radius": 35, "shading": 0.5}, {"spacing": (2, 2, 7)}],
    ids=["T1", "T2", "stripped", "tumour and shading", "thick slices"],
)
def test_a_known_pose_is_recovered(options):
    scan, _ = whole_head(TURNED, **options)
    view = PreprocessedScan(scan)
    assert view.registration.status is RegistrationStatus.ALIGNED
    assert error_mm(view, scan, TURNED) < 1.5


def test_the_gap_between_slices_need_not_be_known():
    scan, _ = whole_head(TURNED, spacing=(2, 2, 7))
    assert (
        error_mm(PreprocessedScan(replace(scan, affine=np.eye(4), in_mm=False)), scan, TURNED) < 1.5
    )


def test_an_aligned_volume_skips_the_search(monkeypatch):
    monkeypatch.delattr(template_search, "_starting_affines")
    scan, _ = whole_head(scalp=False)
    view = PreprocessedScan(scan)
    assert view.registration.status is RegistrationStatus.IN_PLACE
    assert error_mm(view, scan, pose()) < 1e-6


def test_a_blank_contrast_is_aligned_by_the_other():
    scan, _ = whole_head(TURNED)
    blank = 100 * (scan.voxels > 60).astype(np.float32)
    view = PreprocessedScan(replace(scan, voxels=np.concatenate([blank, scan.voxels])))
    assert error_mm(view, scan, TURNED) < 1.5
    assert view.slices(32).shape == (29, 2, 32, 32)


@pytest.mark.parametrize("axis", [2, 3], ids=["back to front", "upside down"])
def test_a_head_that_lies_the_wrong_way_fails(axis):
    scan, _ = whole_head(TURNED)
    view = PreprocessedScan(replace(scan, voxels=np.flip(scan.voxels, axis)))
    assert view.registration.status is RegistrationStatus.TURNED


@pytest.mark.parametrize(
    ("side", "voxel_mm", "status"),
    [
        (6, 30, RegistrationStatus.TOO_SMALL),
        (40, 1, RegistrationStatus.TOO_SMALL),
        (40, 5, RegistrationStatus.NO_MATCH),
    ],
)
def test_what_is_no_head_fails(side, voxel_mm, status):
    assert PreprocessedScan(ball(side, voxel_mm)).registration.status is status


def test_noise_fails_without_an_error():
    rng = np.random.default_rng(0)
    voxels = rng.random((1, *rng.integers(20, 40, 3)), np.float32) ** 9
    view = PreprocessedScan(
        replace(ball(4, 1), voxels=voxels, affine=np.diag([*rng.uniform(2, 9, 3), 1]))
    )
    assert view.registration.failed
    assert np.isfinite(view.slices(16)).all()


def test_a_cached_template_needs_neither_nilearn_nor_ndimage():
    code = (
        "import sys, braincad.preprocessing.registration as module; module.template(); "
        "print(*sys.modules)"
    )
    template.cache_clear()
    template()
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"nilearn", "scipy.ndimage"} & set(run.stdout.split())


def search(scan, version, monkeypatch):
    """Register a scan, and count the starts that were tried."""
    refine, steps_taken = AffineFitter.refine, []

    def counted(self, affine, steps):
        steps_taken.append(steps)
        return refine(self, affine, steps)

    with monkeypatch.context() as patch:
        patch.setattr(AffineFitter, "refine", counted)
        found = PreprocessedScan(scan, Preprocessor(registration_version=version)).registration
    return found, steps_taken.count(14)


def test_a_clear_head_needs_four_starts_but_old_models_try_them_all(monkeypatch):
    scan, _ = whole_head(TURNED)
    full, n_full = search(scan, FULL_SEARCH_VERSION, monkeypatch)
    quick, n_quick = search(scan, FULL_SEARCH_VERSION + 1, monkeypatch)
    assert (n_full, n_quick) == (36, 4)
    assert separation(full.affine, quick.affine) < 0.5


def test_a_head_that_lies_the_wrong_way_gets_no_early_exit(monkeypatch):
    scan, _ = whole_head(TURNED)
    flipped = replace(scan, voxels=np.flip(scan.voxels, 2))
    found, n_starts = search(flipped, FULL_SEARCH_VERSION + 1, monkeypatch)
    assert (found.status, n_starts) == (RegistrationStatus.TURNED, 36)


def test_each_version_of_the_search_has_its_own_entry_in_the_cache(monkeypatch):
    def tell_search(*_, in_mm, early_exit):
        return Registration(RegistrationStatus.NO_MATCH, np.eye(4), match=float(early_exit))

    monkeypatch.setattr(template_search, "find_template", tell_search)
    source = ScanSource.from_memory(ball(7, 11))
    versions = (Preprocessor(registration_version=FULL_SEARCH_VERSION + step) for step in (0, 1))
    assert [each.read(source).registration.match for each in versions] == [0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_the_fit_blurs_and_interpolates_as_scipy_does(seed):
    rng = np.random.default_rng(seed)
    voxels, sigmas = rng.random(rng.integers(1, 12, 3), np.float32), rng.uniform(0.1, 6, 3)
    blurred = along_axes(blurring(voxels.shape, sigmas, 2.5), voxels)
    assert np.allclose(blurred, ndimage.gaussian_filter(voxels, sigmas, truncate=2.5), atol=1e-5)
    last = np.reshape(voxels.shape, (3, 1)) - 1
    indices = (last * rng.uniform(-0.2, 1.2, (3, 500)).clip(0, 1)).astype(np.float32)
    expected = ndimage.map_coordinates(voxels, indices, order=1, mode="nearest")
    assert np.allclose(_trilinear(voxels, indices), expected, atol=1e-5)
