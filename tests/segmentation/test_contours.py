import numpy as np
import pytest
from phantoms import biased, disc, flower, noisier
from scipy.stats import norm
from skimage.segmentation import chan_vese

from braincad.errors import InputError
from braincad.imaging import anisotropic_diffusion, lgdf_contour
from braincad.segmentation.contours import _LocalGaussians
from braincad.segmentation.metrics import dice


@pytest.mark.parametrize("phantom", [biased, noisier])
@pytest.mark.parametrize("seed", range(2))
def test_finds_the_border_where_chan_vese_fails(phantom, seed):
    truth, start = flower(), disc()
    image = phantom(truth, seed)
    contour = lgdf_contour(image, start)
    assert contour.converged
    assert dice(contour.inside, truth) > 0.96
    assert dice(chan_vese(image, init_level_set=np.where(start, 1.0, -1.0)), truth) < 0.8


def test_force_is_the_windowed_log_likelihood_ratio():
    random = np.random.default_rng(0)
    membership = random.random((10, 12)) < 0.5
    values = random.normal(0.5 * membership, 1 + membership).astype("f4")
    fit = _LocalGaussians(values, np.array([4.0, 4.0]))
    windows = [np.outer(down, along) for down in fit.windows[0] for along in fit.windows[1]]

    def log_density(weights):
        mean = np.average(values, weights=weights)
        return norm.logpdf(values, mean, np.average((values - mean) ** 2, weights=weights) ** 0.5)

    ratios = [log_density(w * membership) - log_density(w * ~membership) for w in windows]
    expected = np.average(ratios, axis=0, weights=windows)  # ours also has a floor on variances
    np.testing.assert_allclose(fit.force(membership.astype("f4")), expected, rtol=0.1, atol=0.1)


def test_follows_a_sphere_through_thick_slices():
    spacing = (3, 1, 1)
    offsets = np.indices((16, 48, 48)).T - [7.5, 23.5, 23.5]
    radius = np.linalg.norm(offsets * spacing, axis=-1).T
    image = (radius < 16) + np.random.default_rng(0).normal(0, 0.2, radius.shape)
    contour = lgdf_contour(image, radius < 12, spacing=spacing)
    assert dice(contour.inside, radius < 16) > 0.97


def test_smoothing_counts_in_the_units_of_the_spacing():
    """With nothing to fit, a sphere shrinks into a sphere, though its voxels are not cubes."""
    offsets = np.indices((24, 48, 48)).T - [11.5, 23.5, 23.5]
    start = np.linalg.norm(offsets * (2, 1, 1), axis=-1).T < 9
    inside = lgdf_contour(np.zeros(start.shape), start, spacing=(2, 1, 1), max_iterations=40).inside
    spread = np.argwhere(inside).std(0) * (2, 1, 1)
    assert 0 < inside.sum() < start.sum()
    assert spread[0] == pytest.approx(spread[1], rel=0.15)


def test_keeps_to_its_band_and_sprouts_nowhere():
    image = flower() * 1.0
    image[:6, :6] = 1
    assert not lgdf_contour(image, disc()).inside[:10, :10].any()
    band = disc(radius=25)
    assert not (lgdf_contour(image, disc(), band=band).inside & ~band).any()


def test_says_when_it_was_stopped_early():
    contour = lgdf_contour(biased(flower()), disc(), max_iterations=12)
    assert (contour.converged, contour.iterations) == (False, 12)


def test_a_start_of_another_shape_is_refused():
    with pytest.raises(InputError, match="shaped like the image"):
        lgdf_contour(np.ones((8, 8)), disc())


CONDUCTANCES = {"rational": lambda r: 1 / (1 + r**2), "exponential": lambda r: np.exp(-(r**2))}


def diffused(image, iterations, kappa, step, conductance, spacing):
    for _ in range(iterations):
        change = 0
        for axis, size in enumerate(spacing):
            difference = np.diff(image, axis=axis)
            flow = difference * CONDUCTANCES[conductance](difference / kappa) / size
            change += np.diff(flow, axis=axis, prepend=0, append=0)
        image = image + step * change
    return image


@pytest.mark.parametrize("conductance", CONDUCTANCES)
@pytest.mark.parametrize("shape", [(31, 18), (1, 9), (9, 1), (7, 12, 19), (2, 1, 5), (1, 6, 6)])
def test_diffusion_matches_the_plain_equations(shape, conductance):
    random = np.random.default_rng(0)
    image, spacing = random.random(shape), random.uniform(1, 4, len(shape))
    settings = {"iterations": 7, "kappa": 0.2, "step": 0.15, "conductance": conductance}
    smooth = anisotropic_diffusion(image, spacing=spacing, **settings)
    np.testing.assert_allclose(smooth, diffused(image, spacing=spacing, **settings), atol=1e-5)


@pytest.mark.parametrize("conductance", CONDUCTANCES)
def test_diffusion_removes_noise_and_keeps_the_edge_the_mean_and_the_input(conductance):
    clean = np.tile(np.repeat([0.0, 1000.0], 16), (32, 1))
    noisy = (clean + np.random.default_rng(0).normal(0, 5, clean.shape)).astype("f4")
    before = noisy.copy()
    smooth = anisotropic_diffusion(
        noisy, iterations=30, kappa=15, step=0.2, conductance=conductance
    )
    assert np.abs(smooth - clean).max() < 3
    assert smooth.mean() == pytest.approx(noisy.mean())
    assert (noisy == before).all()


@pytest.mark.parametrize(
    ("image", "settings", "message"),
    [
        (np.ones(5), {}, "2D or 3D"),
        (np.full((3, 3), np.nan), {}, "NaN"),
        (np.ones((3, 3, 3)), {"step": 0.25}, "up to 0.1667 are stable"),
        (np.ones((3, 3)), {"kappa": 0}, "kappa > 0"),
        (np.ones((3, 3)), {"spacing": (1, 1, 1)}, "2 positive numbers"),
        (np.ones((3, 3)), {"conductance": "linear"}, "rational or exponential"),
    ],
)
def test_bad_input_to_diffusion_is_refused(image, settings, message):
    with pytest.raises(InputError, match=message):
        anisotropic_diffusion(image, **{"iterations": 1, "kappa": 1, "step": 0.1} | settings)
