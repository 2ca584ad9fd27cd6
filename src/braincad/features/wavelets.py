"""The approximation band of a Haar wavelet transform."""

import numpy as np

from braincad.features.view import View
from braincad.imaging.morphology import local_maximum

SIZE = 256


def haar_approximation(pictures: np.ndarray, level: int) -> np.ndarray:
    """The level's approximation over the last two axes, whose lengths 2 ** level must divide.

    Each level adds neighbouring pairs along both axes and halves the sum. The detail bands, most
    of a full transform's work, are never needed.
    """
    for _ in range(level):
        pictures = pictures[..., ::2, :] + pictures[..., 1::2, :]
    for _ in range(level):
        pictures = pictures[..., ::2] + pictures[..., 1::2]
    return pictures / 2**level


def wavelet_features(view: View, *, level: int, envelope: int) -> np.ndarray:
    """The approximation of each slice, then of its upper and its lower envelope.

    Block means wash out thin structures: bright ones such as enhancing rims, and dark ones such as
    widened sulci. The envelopes keep them, and also tolerate their shifting a little.
    """
    halved = haar_approximation(view.slices(SIZE), 1)  # a quarter of the work for the envelopes
    pictures = [halved]
    if envelope:
        pictures += [local_maximum(halved, envelope), -local_maximum(-halved, envelope)]
    bands = [haar_approximation(each, level - 1).reshape(len(halved), -1) for each in pictures]
    return np.hstack(bands)
