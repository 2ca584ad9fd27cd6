"""Learn the dictionary of a Fisher vector."""

import numpy as np

from braincad.predictors.descriptors import Describer
from braincad.predictors.fisher import FisherVectors

_DESCRIPTORS = 12_000  # that the dictionary is learned from
_ROUNDS = 8
_DOUBT = 5  # descriptors of the usual spread added to each word's, lest a small one's be 0


def learn_fisher_vectors(
    pictures: np.ndarray,
    channels: np.ndarray,
    describer: Describer,
    *,
    components: int = 32,
    whitening: float = 0.5,
    words: int = 64,
    second_order: bool = True,
    seed: int,
) -> FisherVectors:
    """From the `channels` of a few hundred stacks of maps, shaped (rows, maps, side, side).

    `whitening` 1 gives all components equal variance, which amplifies noise; 0 leaves them be.
    """
    rng = np.random.default_rng(seed)
    sample = _some(describer(pictures[:, channels].astype(np.float32)), rng)
    axes = _whitened_axes(sample, components, whitening)
    sample = sample @ axes.T
    centres, members = _k_means(sample, words, rng)
    counts = members.sum(axis=1)
    squares = (sample - members.T @ centres) ** 2
    usual = squares.mean(axis=0) + 1e-6
    spreads = np.sqrt((members @ squares + _DOUBT * usual) / (counts[:, np.newaxis] + _DOUBT))
    shares = counts / counts.sum()
    return FisherVectors(
        pictures.shape[-1], channels, describer, axes, centres, spreads, shares, second_order
    )


def _some(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows, _, squares = columns.shape
    chosen = rng.choice(rows * squares, min(_DESCRIPTORS, rows * squares), replace=False)
    return columns[chosen // squares, :, chosen % squares]


def _whitened_axes(sample: np.ndarray, components: int, whitening: float) -> np.ndarray:
    """Principal axes, along which the sample has a total variance of 1."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
    variances, axes = variances[::-1][:components], axes.T[::-1][:components]
    variances = variances.clip(max(1e-6 * variances[0], 1e-12))
    gains = variances**-whitening / np.sum(variances ** (1 - whitening))
    return (axes * np.sqrt(gains)[:, np.newaxis]).astype(np.float32)


def _k_means(
    sample: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` centres, and their members as 0 or 1, shaped (centres, len(sample)).

    These few rounds take a tenth of the time of importing scikit-learn's.
    """
    centres = rng.permutation(np.unique(sample[: 4 * count].round(4), axis=0))[:count]
    for _ in range(_ROUNDS):
        nearest = (sample @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        members = (np.unique(nearest)[:, np.newaxis] == nearest).astype(np.float32)
        centres = members @ sample / members.sum(axis=1, keepdims=True)
    return centres, members
