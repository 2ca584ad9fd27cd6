import numpy as np
import pytest
from phantoms import box_around, disc, head_with_lesion
from scipy import stats
from skimage.feature import graycomatrix, graycoprops

from braincad.features.texture import (
    LESION_TEXTURES,
    head_statistics,
    lesion_region,
    region_statistics,
    sub_band_features,
)
from braincad.io.scan import Box
from braincad.preprocessing.preprocessor import PreprocessedScan


def test_describes_the_head_and_not_its_background():
    head = np.random.default_rng(0).uniform(0.5, 0.9, (30, 40)) ** 2
    features = head_statistics(np.pad(head, 10))
    values = head.ravel()
    moments = values.mean(), values.std(), stats.skew(values), stats.kurtosis(values)
    np.testing.assert_allclose(features[:4], moments)
    np.testing.assert_allclose(features[:40], head_statistics(np.pad(head, 25))[:40])


def test_stripes_have_contrast_across_them_only():
    stripes = np.tile([8 / 32, 16 / 32], (40, 20))
    features = head_statistics(stripes)
    assert features[10:12] == pytest.approx([64 * 3 / 4, 64 / 2])  # diagonals round to one column
    assert features[25] == pytest.approx(64)  # the range over directions


def test_shape_of_an_ellipse_with_a_hole():
    y, x = np.mgrid[-64:65, -64:65]
    radius = np.hypot(x / 30, y / 50)
    shape = head_statistics(((radius > 0.5) & (radius < 1)) * 0.5)[40:]
    assert shape[[0, 1, 2, 4, 7]] == pytest.approx([0.8, 1, np.pi / 4, 0.75, 0], abs=0.03)


@pytest.mark.parametrize("bright", [0, 1, 64])
def test_degenerate_slices_give_finite_features(bright):
    features = head_statistics((np.arange(64) < bright).reshape(8, 8).astype(np.float32))
    assert features.shape == (48,)
    assert np.isfinite(features).all()


def test_statistics_match_scipy_and_scikit_image_and_ignore_the_outside():
    levels = np.random.default_rng(0).integers(0, 8, (20, 20), dtype=np.uint8)
    values = levels.ravel().astype(float)
    pairs = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 8, True).sum(3, keepdims=True)
    gaps = np.abs(np.arange(8) - np.arange(8)[:, np.newaxis])
    expected = [
        *(values.mean(), values.std(), stats.entropy(np.bincount(levels.ravel()), base=2)),
        *(np.sqrt(np.mean(values**2)), values.var(), values.var() / (1 + values.var())),
        *(stats.kurtosis(values, fisher=False), stats.skew(values)),
        *(graycoprops(pairs, p).item() for p in ("homogeneity", "contrast", "correlation", "ASM")),
        np.average(1 / (1 + gaps), weights=pairs[..., 0, 0]),
    ]
    band = np.pad(levels.astype(float), 3, constant_values=99)
    assert region_statistics(band, band < 99) == pytest.approx(expected)
    assert len(expected) == 13


def test_stripes_show_in_the_sub_band_of_their_direction():
    stripes = np.tile([[1.0], [-1.0]], (48, 96))
    rms = sub_band_features(5 + stripes, disc())[:, 3]
    assert rms == pytest.approx([10, 2, 0, 0], abs=1e-6)


def test_the_lesion_region_lies_on_the_lesion_in_the_views_slices():
    scan, truth = head_with_lesion()
    view = PreprocessedScan(scan, box=Box.of(box_around(truth).numbers))
    region = lesion_region(view, "otsu")
    slices = view.slices(region.shape[-1])[:, 0]
    assert slices[region > 0.9].mean() == pytest.approx(1.7 / 3, rel=0.1)


@pytest.mark.parametrize("extractor", LESION_TEXTURES, ids=lambda extractor: extractor.name)
@pytest.mark.parametrize("slices", [1, 30])
def test_extractors_describe_the_lesion_with_or_without_a_box(extractor, slices):
    scan, truth = head_with_lesion(slices=slices)
    boxed, searched = (
        extractor(PreprocessedScan(scan, box=box))
        for box in (Box.of(box_around(truth).numbers), None)
    )
    healthy = extractor(PreprocessedScan(head_with_lesion(gain=0, slices=slices)[0]))
    assert boxed.shape[1] == 52
    assert (len(boxed) > 1) == (slices > 1)
    assert boxed[:, 0].mean() == pytest.approx(searched[:, 0].mean(), rel=0.05)
    assert boxed[:, 0].mean() > 1.5 * healthy[0, 0]
    assert np.isfinite(healthy).all()
