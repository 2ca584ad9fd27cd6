"""Fisher vectors of image patches, as a scikit-learn transformer.

The encoder itself is in `braincad.estimators.encoders`, which does not import scikit-learn.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from braincad.errors import InputError
from braincad.estimators.encoders import PatchSampler, fit_fisher_vectors
from braincad.estimators.predictors import Chain, Predictor, Scaling

_POSITION_SCALE = 2.0  # Half the side of an image counts as this many standard deviations.
_MAX_SAMPLES = 200  # The codebook is learned from this many rows, evenly spaced.
_PRECISIONS = [np.float64, np.float32]


class FisherEncoder(TransformerMixin, BaseEstimator):
    """Encode stacks of square images as centred Fisher vectors of their patches.

    Parameters
    ----------
    words
        The size of the codebook. It is smaller if there are fewer distinct patches.
    window
        The side of a patch, in pixels of the images.
    layout
        The shape (images, side, side) of one row. Its features should be standardised.
    random_state
        The seed for sampling patches and for starting k-means.

    Attributes
    ----------
    encoder_
        The fitted `braincad.estimators.encoders.FisherVectors`.
    mean_
        The mean vector of the training rows, which `transform` subtracts.
    """

    def __init__(
        self,
        words: int = 32,
        window: int = 3,
        layout: tuple[int, ...] | None = None,
        random_state: int = 0,
    ) -> None:
        self.words = words
        self.window = window
        self.layout = layout
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the codebook from `X`, shaped (samples, features). `y` is ignored.

        Raises
        ------
        InputError
            If there is no `layout`, because the features are not images.
        """
        if not self.layout:
            raise InputError(
                "fisher needs features that are pictures, such as hog, local or pixels."
            )
        rows = validate_data(self, X, dtype=_PRECISIONS)
        sample = rows[:: -(-len(rows) // _MAX_SAMPLES)]
        self.encoder_ = fit_fisher_vectors(
            sample.reshape(len(sample), *self.layout),
            np.arange(self.layout[0]),
            PatchSampler(_POSITION_SCALE, window=min(self.window, self.layout[-1])),
            n_codewords=self.words,
            seed=self.random_state,
        )
        self.mean_ = self.encoder_(sample).mean(axis=0)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Give the Fisher vector of each row of `X`."""
        return self.export()(validate_data(self, X, dtype=_PRECISIONS, reset=False))

    def export(self) -> Predictor:
        """Return the fitted transformation as plain arrays, for a model file."""
        check_is_fitted(self)
        return Chain((self.encoder_, Scaling(self.mean_, np.ones_like(self.mean_))))
