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


def thicken_bright(pictures: np.ndarray, radius: int) -> np.ndarray:
    """The maximum over a square around each pixel: grey dilation, by doubling the reach."""
    pictures = pictures.copy()
    for lines in (pictures, pictures.swapaxes(-1, -2)):
        reach = 0
        while reach < radius:
            step = min(reach + 1, radius - reach)
            before = lines.copy(order="K")
            np.maximum(lines[..., step:, :], before[..., :-step, :], out=lines[..., step:, :])
            np.maximum(lines[..., :-step, :], before[..., step:, :], out=lines[..., :-step, :])
            reach += step
    return pictures


def wavelet_features(view: View, *, level: int, thicken: int) -> np.ndarray:
    """Block means wash out thin enhancing rims and vessels, so these are thickened first."""
    slices = thicken_bright(view.slices(SIZE), thicken)
    return haar_approximation(slices, level).reshape(len(slices), -1)
