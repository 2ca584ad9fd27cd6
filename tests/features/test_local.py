import numpy as np
import pytest
from heads import head
from scipy import ndimage

from braincad.features.local import (
    MAPS,
    MIRRORED,
    SHAPES,
    SIDE,
    TISSUES,
    channels,
    gradient_maps,
    local_features,
    shape_maps,
    tissue_maps,
)
from braincad.io.scan import Scan
from braincad.preprocessing.filters import block_means
from braincad.preprocessing.preprocessor import PreprocessedScan

ROWS, COLUMNS = np.indices((128, 128)) - 63.5
RADIUS = np.hypot(ROWS, COLUMNS)


def noise(seed):
    return np.random.default_rng(seed).random((2, 128, 128), np.float32)


@pytest.mark.parametrize("radius", [1, 2, 4])
@pytest.mark.parametrize("name", ["erosion", "dilation", "opening", "closing"])
def test_morphology_matches_scipy(name, radius):
    filtered = getattr(ndimage, f"grey_{name}")(
        block_means(noise(1), 2), size=(1, 2 * radius + 1, 2 * radius + 1), mode="nearest"
    )
    ours = shape_maps(noise(1))[SHAPES.index(f"{name} {radius}")]
    np.testing.assert_allclose(ours, block_means(filtered, 2), atol=1e-6)


def test_depth_follows_the_distance_from_the_outline_whatever_lies_within():
    disc = ((RADIUS < 60) & (np.abs(RADIUS - 50) > 3)).astype(np.float32) / 3
    depth = shape_maps(disc[np.newaxis])[SHAPES.index("depth"), 0]
    distance = block_means((60 - RADIUS).clip(0), 4)
    assert np.corrcoef(depth.ravel(), distance.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_a_mirrored_slice_has_mirrored_maps(seed):
    slices, mirrored = noise(seed), noise(seed)[..., ::-1]
    np.testing.assert_allclose(shape_maps(mirrored), shape_maps(slices)[..., ::-1], atol=1e-3)
    expected = gradient_maps(slices, 4)[MIRRORED][..., ::-1]
    np.testing.assert_allclose(gradient_maps(mirrored, 4), expected, atol=2e-3)


def brain(ventricle=10, cortex=12, gain=1.0):
    rings = np.select(
        [ventricle > RADIUS, 56 - cortex > RADIUS, RADIUS < 56], [0.15, 0.45, 0.31], 0
    )
    maps = tissue_maps(gain * ndimage.gaussian_filter(rings, 0.7)[np.newaxis].astype(np.float32))
    return dict(zip(TISSUES, 16 * maps.sum(axis=(1, 2, 3)), strict=True))


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_tissue_maps_measure_areas_at_any_gain(gain):
    areas = brain(ventricle=18, gain=gain)
    assert areas["grey"] == pytest.approx(np.pi * (56**2 - 44**2), rel=0.1)
    assert areas["white"] == pytest.approx(np.pi * (44**2 - 18**2), rel=0.1)
    assert areas["ventricles"] == pytest.approx(np.pi * 17**2, rel=0.15)
    assert areas["asymmetry"] < 1


def test_wider_ventricles_do_not_pass_for_more_grey_matter():
    assert brain(ventricle=28)["grey"] == pytest.approx(brain(ventricle=16)["grey"], rel=0.03)


@pytest.mark.parametrize("level", [0, 0.05, 1 / 3, 1])
def test_flat_slices_have_finite_maps(level):
    flat = np.full((1, 128, 128), level, np.float32)
    for maps in (shape_maps(flat), gradient_maps(flat, 4), tissue_maps(flat)):
        assert np.isfinite(maps).all()


def test_channels_find_each_contrasts_maps():
    image = head(0)[4]
    contrasts = [image, image[::-1, ::-1]]
    view = PreprocessedScan(Scan.from_picture(np.dstack(contrasts)))
    maps = local_features(view, standardise=0).reshape(2 * len(MAPS), SIDE, SIDE)
    expected = 255 * block_means(view.slices(128)[0], 4)
    np.testing.assert_allclose(maps[channels(["brightness"], 2)[0]], expected, atol=0.51)
    assert channels(["grey"], 2).tolist() == [[2 * MAPS.index("grey") + at for at in (0, 1)]]
