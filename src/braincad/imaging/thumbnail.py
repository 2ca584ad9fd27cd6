"""Thumbnails of the head that come out alike however a scan was resized or padded.

The frame comes from the moments of the intensities. A bounding box moves by whole pixels when a
picture is resized; moments move by a small fraction of one, which telling copies apart needs.
"""

from collections.abc import Sequence

import numpy as np

from braincad.imaging.head import darken_backdrop

_REACH = 2.0  # standard deviations from the centre to the frame, where a solid ellipse ends
_AIR, _CEILING = 0.15, 3.0  # in units of the tissue level


def tissue_units(image: np.ndarray) -> np.ndarray:
    """The image with air at 0 and typical tissue at 1, and hot pixels clipped."""
    image = darken_backdrop(image)
    step = max(1, round((image.size / 4096) ** (1 / image.ndim)))
    sample = np.sort(image[(slice(None, None, step),) * image.ndim], axis=None)
    air = sample[len(sample) // 50]
    bright = sample[: len(sample) - len(sample) // 1000] - air
    # Weighing intensities by themselves ignores air, and so the width of the margins.
    mass = np.cumsum(bright, dtype=np.float64)
    level = bright[np.searchsorted(mass, mass[-1] / 2)] if mass[-1] > 0 else image.max() - air
    scaled = image - air
    scaled /= level if level > 0 else 1
    return np.clip(scaled, 0, _CEILING, out=scaled)


def thumbnail(image: np.ndarray, shape: Sequence[int], *, blur: float) -> np.ndarray:
    """Sample the head on a grid of `shape`. Proportions are not kept.

    `image` is in `tissue_units`, with as many axes as `shape`. `blur` is the standard deviation of
    each sample's Gaussian footprint, as a share of the head's width.
    """
    tissue = np.maximum(image, np.float32(_AIR))
    tissue -= np.float32(_AIR)
    for axis, samples in enumerate(shape):
        weights = _footprints(_profile(tissue, axis), samples, blur)
        # Each product takes the first axis and puts the sampled one last.
        image = image.reshape(len(image), -1).T.dot(weights.T).reshape(*image.shape[1:], samples)
    return image


def _profile(tissue: np.ndarray, axis: int) -> np.ndarray:
    """The share of the tissue in each plane across `axis`."""
    mass = np.einsum(tissue, range(tissue.ndim), [axis]).astype(np.float64) + 1e-9
    return mass / mass.sum()


def _footprints(profile: np.ndarray, samples: int, blur: float) -> np.ndarray:
    """Weights shaped (samples, pixels). Whatever lies outside the image counts as air."""
    pixels = np.arange(len(profile))
    centre = profile @ pixels
    width = 2 * _REACH * np.sqrt(profile @ (pixels - centre) ** 2 + 1 / 12)
    places = centre + width * ((np.arange(samples) + 0.5) / samples - 0.5)
    sigma = float(max(blur * width, 0.6))  # a narrower one would fall between pixels
    weights = (places / sigma).astype(np.float32)[:, None] - (pixels / sigma).astype(np.float32)
    weights *= weights
    np.minimum(weights, np.float32(50), out=weights)  # denormal numbers are slow
    weights *= np.float32(-0.5)
    np.exp(weights, out=weights)
    weights *= np.float32(1 / (sigma * np.sqrt(2 * np.pi)))
    return weights
