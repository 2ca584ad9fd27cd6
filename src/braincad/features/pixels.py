"""The pixels themselves."""

import numpy as np

from braincad.features.view import View


def pixel_features(view: View, *, size: int) -> np.ndarray:
    slices = view.slices(size)
    return slices.reshape(len(slices), -1)
