"""Fisher vectors: how a slice's local descriptors depart from a dictionary of usual ones."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.encoders import Encoder, places


def patches(maps: np.ndarray, window: int) -> np.ndarray:
    """Each square of `window` cells as a column: (rows, maps * window ** 2, squares)."""
    squares = np.lib.stride_tricks.sliding_window_view(maps, (window, window), axis=(2, 3))
    return squares.transpose(0, 1, 4, 5, 2, 3).reshape(len(maps), maps.shape[1] * window**2, -1)


def descriptors(maps: np.ndarray, window: int, axes: np.ndarray, reach: float) -> np.ndarray:
    """The patches along `axes`, then `reach` times their position: (rows, numbers, squares)."""
    projected = axes.astype(maps.dtype) @ patches(maps, window)
    if not reach:
        return projected
    where = reach * places(maps.shape[-1] - window + 1, maps.dtype)
    return np.concatenate([projected, np.broadcast_to(where, (len(maps), *where.shape))], axis=1)


@dataclass(frozen=True, eq=False)
class FisherVectors(Encoder, kind="fisher-vectors"):
    """Each descriptor goes to its nearest word. A word's code is the excess in its count, and the
    sums of its descriptors' standard scores and, if `second_order`, of their squares less 1.

    Signed roots then keep common structures from drowning rare ones, and the length is set to 1.
    """

    window: int
    axes: np.ndarray  # (components, maps * window ** 2)
    reach: float
    words: np.ndarray  # (words, numbers)
    spreads: np.ndarray  # (words, numbers)
    shares: np.ndarray  # (words,), of the training descriptors
    second_order: bool

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        sums = self._sums(*self._assigned(maps)).reshape(len(maps), -1)
        roots = np.copysign(np.sqrt(np.abs(sums)), sums)
        return roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-12)

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        numbers, members = self._assigned(maps)
        sums = self._sums(numbers, members)
        # What a unit of each sum is worth. The root is steep near 0, so it is eased there.
        sizes = np.abs(sums)
        total = sizes.sum(axis=(1, 2), keepdims=True).clip(1e-12)
        worth = slopes.reshape(sums.shape) / np.sqrt(total * (sizes + total / sizes[0].size / 4))
        worth /= np.sqrt(self.shares)[:, np.newaxis]
        nearest = members.argmax(axis=1)
        scores = (numbers.swapaxes(1, 2) - self.words[nearest]) / self.spreads[nearest]
        terms = self._terms(np.ones_like(scores[..., :1]), scores, scores**2)
        shares = (terms * np.take_along_axis(worth, nearest[..., np.newaxis], axis=1)).sum(axis=2)
        inner, before = self.side - self.window + 1, (self.window - 1) // 2
        margins = (before, self.window - 1 - before)
        return np.pad(shares.reshape(-1, inner, inner), [(0, 0), margins, margins])

    def _assigned(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The descriptors, and whether each word is each one's nearest: (rows, words, squares)."""
        numbers = descriptors(maps, self.window, self.axes, self.reach)
        nearness = self.words @ numbers
        nearness -= (self.words**2).sum(axis=1, keepdims=True) / 2
        return numbers, np.equal(nearness, nearness.max(axis=1, keepdims=True), out=nearness)

    def _sums(self, numbers: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Shaped (rows, words, terms)."""
        counts = members.sum(axis=2, keepdims=True)
        plain = members @ numbers.swapaxes(1, 2)
        first = plain - counts * self.words
        second = first  # unused
        if self.second_order:
            second = members @ (numbers**2).swapaxes(1, 2) - self.words * (plain + first)
        sums = self._terms(counts, first / self.spreads, second / self.spreads**2)
        sums[..., 0] -= self.shares * numbers.shape[2]
        return sums / np.sqrt(self.shares)[:, np.newaxis]

    def _terms(self, counts: np.ndarray, scores: np.ndarray, squares: np.ndarray) -> np.ndarray:
        higher = [(squares - counts) / 2**0.5] if self.second_order else []
        return np.concatenate([counts, scores, *higher], axis=2)
