"""Learn the dictionary of a Fisher vector."""

import numpy as np

from braincad.predictors.fisher import FisherVectors, descriptors, patches

_DESCRIPTORS = 20_000  # that the dictionary is learned from
_ROUNDS = 8
_DOUBT = 5  # descriptors of the usual spread added to each word's, lest a small one's be 0


def learn_fisher_vectors(
    pictures: np.ndarray,
    channels: np.ndarray,
    *,
    window: int,
    components: int,
    words: int,
    reach: float,
    second_order: bool,
    seed: int,
) -> FisherVectors:
    """From the `channels` of a few hundred stacks of maps, shaped (rows, maps, side, side).

    Descriptors have a total variance of 1, against which `reach` weighs their position.
    """
    rng = np.random.default_rng(seed)
    maps = pictures[:, channels].astype(np.float32)
    axes = _half_whitening(_some(patches(maps, window), rng), components)
    sample = _some(descriptors(maps, window, axes, reach), rng)
    centres, members = _k_means(sample, words, rng)
    counts = members.sum(axis=1)
    squares = (sample - members.T @ centres) ** 2
    usual = squares.mean(axis=0) + 1e-6
    spreads = np.sqrt((members @ squares + _DOUBT * usual) / (counts[:, np.newaxis] + _DOUBT))
    shares = counts / counts.sum()
    return FisherVectors(
        maps.shape[-1], channels, window, axes, reach, centres, spreads, shares, second_order
    )


def _some(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows, _, squares = columns.shape
    chosen = rng.choice(rows * squares, min(_DESCRIPTORS, rows * squares), replace=False)
    return columns[chosen // squares, :, chosen % squares]


def _half_whitening(sample: np.ndarray, components: int) -> np.ndarray:
    """Principal axes, scaled halfway to equal variance: all the way would amplify noise."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
    variances, axes = variances[::-1][:components], axes.T[::-1][:components]
    spreads = np.sqrt(variances.clip(max(1e-6 * variances[0], 1e-12)))
    return (axes / np.sqrt(spreads * spreads.sum())[:, np.newaxis]).astype(np.float32)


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
