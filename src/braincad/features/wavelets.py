"""The approximation band of a Haar wavelet transform."""

import numpy as np

from braincad.features.view import View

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


def local_maximum(pictures: np.ndarray, radius: int) -> np.ndarray:
    """Over a square around each pixel. Each pass doubles the width covered, so few are needed."""
    width = 2 * radius + 1
    padded = np.pad(pictures, [(0, 0)] * (pictures.ndim - 2) + [(radius, radius)] * 2, "edge")
    for _ in range(2):
        covered = 1
        while covered < width:
            step = min(covered, width - covered)
            padded = np.maximum(padded[..., :-step, :], padded[..., step:, :])
            covered += step
        padded = padded.swapaxes(-1, -2)
    return padded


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
