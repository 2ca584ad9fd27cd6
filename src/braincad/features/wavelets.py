"""Features from wavelet transforms: Haar's approximation band and packets, and ripplets."""

from functools import cache, partial

import numpy as np

from braincad.features.extractor import Extractor, rows_from_images
from braincad.preprocessing.filters import local_maximum
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter, Settings

_HAAR_SIZE = 256  # Of a slice, as in the papers.
_RIPPLET_SIZE = 128
_RIPPLET_SCALES = 3


def haar_approximation(images: np.ndarray, level: int) -> np.ndarray:
    """Compute the approximation band over the last two axes, whose lengths 2 ** level must divide.

    Each level adds neighbouring pairs along both axes and halves the sum. The detail bands, which
    are most of a full transform's work, are never needed.
    """
    for _ in range(level):
        images = images[..., ::2, :] + images[..., 1::2, :]
    for _ in range(level):
        images = images[..., ::2] + images[..., 1::2]
    return images / 2**level


def wavelet_features(scan: PreprocessedScan, *, level: int, envelope: int) -> np.ndarray:
    """Describe each slice by its approximation band, and those of its upper and lower envelopes.

    Block means wash out thin structures: bright ones such as enhancing rims, and dark ones such as
    widened sulci. The envelopes keep them, and also tolerate their shifting a little.
    """
    halved = haar_approximation(scan.slices(_HAAR_SIZE), 1)  # The envelopes then cost a quarter.
    images = [halved]
    if envelope:
        images += [local_maximum(halved, envelope), -local_maximum(-halved, envelope)]
    bands = [haar_approximation(each, level - 1).reshape(len(halved), -1) for each in images]
    return np.hstack(bands)


def packet_entropies(image: np.ndarray, *, level: int = 2, q: float = 1.0) -> np.ndarray:
    """Compute the entropy of the energy in each of the 4 ** level Haar packets, in natural order.

    It is Tsallis's entropy of index `q`, which at 1 is Shannon's, in nats.
    """
    import pywt

    packets = image[np.newaxis].astype(float)
    for _ in range(level):
        approximation, details = pywt.dwt2(packets, "haar")
        bands = np.stack([approximation, *details], axis=1)
        packets = bands.reshape(-1, *bands.shape[2:])
    energy = packets.reshape(len(packets), -1) ** 2
    shares = energy / np.maximum(energy.sum(axis=1, keepdims=True), 1e-12)
    information = -np.log(np.where(shares > 0, shares, 1))
    if q != 1:
        information = np.expm1((1 - q) * information) / (1 - q)
    return np.sum(shares * information, axis=1)


def packet_features(scan: PreprocessedScan, *, level: int, q: float) -> np.ndarray:
    """Describe each slice by its `packet_entropies`."""
    return rows_from_images(scan.slices(_HAAR_SIZE), partial(packet_entropies, level=level, q=q))


def ripplet_bands(image: np.ndarray, *, degree: int = 4) -> np.ndarray:
    """Split a square image into complex bands: the low-pass, then wedges from coarse to fine.

    This is the ripplet transform of type I: curvelets whose anisotropy has a free degree. The bands
    keep the image's size. The frame is tight, so together they have the image's energy.
    """
    from scipy import fft

    return fft.ifft2(fft.fft2(image) * _frequency_windows(len(image), degree), overwrite_x=True)


def pooled_bands(image: np.ndarray, *, degree: int = 4) -> np.ndarray:
    """Average the low-pass band on a 16 x 16 grid, and each wedge's magnitude on a 4 x 4 grid.

    The image's side must be a multiple of 16.
    """
    bands = ripplet_bands(image, degree=degree)
    return np.concatenate([_pool(bands[:1].real, 16), _pool(np.abs(bands[1:]), 4)])


def ripplet_features(scan: PreprocessedScan, *, degree: int) -> np.ndarray:
    """Describe each slice by its `pooled_bands`."""
    return rows_from_images(scan.slices(_RIPPLET_SIZE), partial(pooled_bands, degree=degree))


def _pool(bands: np.ndarray, side: int) -> np.ndarray:
    """Average each band on a grid of `side` cells a side, and flatten the result.

    `filters.block_means` sums in another order, which would change saved models' features slightly.
    """
    block = bands.shape[1] // side
    return bands.reshape(-1, side, block, side, block).mean(axis=2).mean(axis=3).ravel()


def _meyer_window(offset: np.ndarray) -> np.ndarray:
    """Evaluate Meyer's window on (-1, 1). The squares of its shifts by whole numbers sum to 1."""
    distance = np.minimum(np.abs(offset), 1)
    return np.cos(np.pi / 2 * distance**2 * (3 - 2 * distance))


@cache
def _frequency_windows(size: int, degree: int) -> np.ndarray:
    """Make polar wedges over half of the spectrum, which for a real image mirrors the other."""
    frequencies = np.fft.fftfreq(size)
    plane = frequencies + 1j * frequencies[:, np.newaxis]
    octave = (
        np.log2(np.clip(np.abs(plane), 2.0 ** -(_RIPPLET_SCALES + 2), 1 / 4)) + _RIPPLET_SCALES + 2
    )
    windows = [_meyer_window(octave)]
    for scale in range(1, _RIPPLET_SCALES + 1):
        radial = 2**0.5 * _meyer_window(octave - scale)
        # A wedge 2^j long is 2^(j / degree) wide: that scaling law is what defines ripplets.
        wedges = 4 * 2 ** (scale * (degree - 1) // degree)
        for wedge in range(wedges):
            angle = np.angle(plane * np.exp(-1j * np.pi * wedge / wedges))
            windows.append(radial * _meyer_window(angle * wedges / np.pi))
    return np.array(windows, dtype=np.float32)


def _image_side(settings: Settings) -> int:
    return _HAAR_SIZE // 2 ** settings["level"]


DWT = Extractor(
    name="dwt",
    summary="Haar wavelet approximation of the slice at 256 x 256",
    paper="dwt-pca-classifiers",
    parameters={
        "level": Parameter("of the transform; 3 gives 32 x 32", (3,), limits=(1, 7)),
        "envelope": Parameter(
            "radius, at level 1, of a local maximum and minimum that are added; 0 for none",
            (5,),
            limits=(0, 32),
        ),
    },
    function=wavelet_features,
    image_side=_image_side,
)

DWPT = Extractor(
    name="dwpt",
    summary="the entropy of each Haar wavelet packet",
    paper="dwt-pca-classifiers",
    parameters={
        "level": Parameter("levels of splitting, giving 4^level packets", (2,), limits=(1, 5)),
        "q": Parameter("Tsallis's index; 1 gives Shannon's entropy", (1.0,), limits=(0.1, 4)),
    },
    function=packet_features,
)

RIPPLET = Extractor(
    name="ripplet",
    summary="the type I ripplet transform: its low-pass band, and the strength of the others",
    paper="dwt-pca-classifiers",
    parameters={"degree": Parameter("anisotropy; 2 gives curvelets", (4,), limits=(1, 16))},
    function=ripplet_features,
)
