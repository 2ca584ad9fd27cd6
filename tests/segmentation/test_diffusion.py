import numpy as np
import pytest

from braincad.errors import InputError
from braincad.imaging import anisotropic_diffusion

CONDUCTANCES = {"rational": lambda r: 1 / (1 + r**2), "exponential": lambda r: np.exp(-(r**2))}


def reference(image, iterations, kappa, step, conductance, spacing):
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
def test_matches_the_plain_equations(shape, conductance):
    random = np.random.default_rng(0)
    image, spacing = random.random(shape), random.uniform(1, 4, len(shape))
    settings = {"iterations": 7, "kappa": 0.2, "step": 0.15, "conductance": conductance}
    smooth = anisotropic_diffusion(image, spacing=spacing, **settings)
    np.testing.assert_allclose(smooth, reference(image, spacing=spacing, **settings), atol=1e-5)


@pytest.mark.parametrize("conductance", CONDUCTANCES)
def test_removes_noise_and_keeps_the_edge_the_mean_and_the_input(conductance):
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
def test_bad_input_is_refused(image, settings, message):
    with pytest.raises(InputError, match=message):
        anisotropic_diffusion(image, **{"iterations": 1, "kappa": 1, "step": 0.1} | settings)
