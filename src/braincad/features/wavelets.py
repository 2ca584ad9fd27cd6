"""Features from Haar wavelets: the approximation band, and the entropies of wavelet packets."""

from functools import partial

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.rows import rows_from_images
from braincad.preprocessing.filters import local_maximum
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter, Settings

_SIZE = 256  # Of a slice, as in the papers.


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
    halved = haar_approximation(scan.slices(_SIZE), 1)  # The envelopes then cost a quarter.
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
    return rows_from_images(scan.slices(_SIZE), partial(packet_entropies, level=level, q=q))


def _image_side(settings: Settings) -> int:
    return _SIZE // 2 ** settings["level"]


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
