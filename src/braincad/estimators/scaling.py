"""The transformers that keep every feature: standardisation, and no change at all."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from braincad.estimators.base import Transformer
from braincad.estimators.predictors import Chain, Scaling

# This share of the mean standard deviation is added to each pixel's, so that the noise in an
# image's empty corners is not magnified.
_PIXEL_FLOOR = 0.02


class Standardiser(Transformer):
    """Give each feature a mean of 0 and a standard deviation of 1, in single precision.

    If a row is a stack of images, `layout` is its (images, rows, columns), and pixels that hardly
    vary are scaled up less.
    """

    def __init__(self, layout: tuple[int, ...] | None = None) -> None:
        self.layout = layout

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        rows = validate_data(self, X, dtype="numeric")  # Small integers are not copied as floats.
        centre = rows.mean(axis=0, dtype=float).astype(np.float32)
        centred = rows - centre
        scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(rows))
        if self.layout:
            scale += _PIXEL_FLOOR * scale.mean()
        scale[scale <= 1e-6 * np.abs(centre)] = 1  # These are constant, but for rounding.
        self.predictor_ = Scaling(centre, scale)
        return self


class Identity(Transformer):
    """Leave the features as they are."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        validate_data(self, X)
        self.predictor_ = Chain()
        return self
