"""Fisher vectors: how a slice's local descriptors depart from a dictionary of usual ones."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.descriptors import Describer, Descriptors
from braincad.predictors.encoders import Encoder


@dataclass(frozen=True, eq=False)
class FisherVectors(Encoder, kind="fisher-vectors"):
    """Each descriptor goes to its nearest word. A word's code is the excess in its count, and the
    sums of its descriptors' standard scores and, if `second_order`, of their squares less 1.

    Signed roots then keep common structures from drowning rare ones, and the length is set to 1.
    """

    describer: Describer
    axes: np.ndarray  # (numbers, a descriptor's length)
    words: np.ndarray  # (words, numbers)
    spreads: np.ndarray  # (words, numbers)
    shares: np.ndarray  # (words,), of the training descriptors
    second_order: bool

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        sums = self._sums(*self._assigned(self.describer.describe(maps))).reshape(len(maps), -1)
        roots = np.copysign(np.sqrt(np.abs(sums)), sums)
        return roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-12)

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        descriptors = self.describer.describe(maps)
        numbers, members = self._assigned(descriptors)
        sizes = np.abs(self._sums(numbers, members))
        # What a unit of each sum is worth. The root is steep near 0, so it is eased there.
        total = sizes.sum(axis=(1, 2), keepdims=True).clip(1e-12)
        worth = slopes.reshape(sizes.shape) / np.sqrt(total * (sizes + total / sizes[0].size / 4))
        worth /= np.sqrt(self.shares)[:, np.newaxis]
        nearest = members.argmax(axis=1)
        scores = (numbers.swapaxes(1, 2) - self.words[nearest]) / self.spreads[nearest]
        squares = scores**2 if self.second_order else None
        terms = self._terms(np.ones_like(scores[..., :1]), scores, squares)
        each = (terms * np.take_along_axis(worth, nearest[..., np.newaxis], axis=1)).sum(axis=2)
        return descriptors.on_map(each * members.max(axis=1), self.side)

    def _assigned(self, descriptors: Descriptors) -> tuple[np.ndarray, np.ndarray]:
        """The descriptors along the axes, and their weights in (rows, words, descriptors)."""
        numbers = self.axes @ descriptors.values
        members = self.words @ numbers
        members -= (self.words**2).sum(axis=1, keepdims=True) / 2
        np.equal(members, members.max(axis=1, keepdims=True), out=members)
        return numbers, descriptors.weighted(members)

    def _sums(self, numbers: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Shaped (rows, words, terms)."""
        counts = members @ np.ones((members.shape[2], 1), members.dtype)
        plain = members @ numbers.swapaxes(1, 2)
        first = plain - counts * self.words
        second = None
        if self.second_order:
            second = members @ (numbers**2).swapaxes(1, 2) - self.words * (plain + first)
            second /= self.spreads**2
        sums = self._terms(counts, first / self.spreads, second)
        sums[..., 0] -= self.shares * numbers.shape[2]
        return sums / np.sqrt(self.shares)[:, np.newaxis]

    @staticmethod
    def _terms(counts: np.ndarray, scores: np.ndarray, squares: np.ndarray | None) -> np.ndarray:
        higher = [] if squares is None else [(squares - counts) / 2**0.5]
        return np.concatenate([counts, scores, *higher], axis=2)
