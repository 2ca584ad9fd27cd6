import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from simulated_volumes import T2, ball, pose, whole_head

from braincad.preprocessing import template_search
from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.registration import RegistrationStatus, template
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
