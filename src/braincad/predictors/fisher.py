"""Fisher vectors: how a slice's local descriptors depart from a dictionary of usual ones."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.descriptors import Describer, Descriptors
from braincad.predictors.encoders import Encoder

_FEW = 2  # descriptors added to a word's, lest a stray one be credited with all of its part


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
        return self._vectors(*self._assigned(self.describer.describe(maps)))

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """A word's part is split among its descriptors. That of an absent word has no place."""
        descriptors = self.describer.describe(maps)
        numbers, members = self._assigned(descriptors)
        parts = slopes * (self._vectors(numbers, members) - typical)
        by_word = parts.reshape(len(maps), len(self.words), -1).sum(axis=2)
        each = by_word / (members.sum(axis=2) + _FEW)
        return descriptors.on_map((each[:, np.newaxis] @ members)[:, 0], self.side)

    def _assigned(self, descriptors: Descriptors) -> tuple[np.ndarray, np.ndarray]:
        """The descriptors along the axes, and their weights in (rows, words, descriptors)."""
        numbers = self.axes @ descriptors.values
        members = self.words @ numbers
        members -= (self.words**2).sum(axis=1, keepdims=True) / 2
        np.equal(members, members.max(axis=1, keepdims=True), out=members)
        return numbers, descriptors.weighted(members)

    def _vectors(self, numbers: np.ndarray, members: np.ndarray) -> np.ndarray:
        counts = members @ np.ones((members.shape[2], 1), members.dtype)  # quicker than a sum
        shares = self.shares[:, np.newaxis]
        plain = members @ numbers.swapaxes(1, 2)
        first = plain - counts * self.words
        terms = [counts - shares * numbers.shape[2], first / self.spreads]
        if self.second_order:
            second = members @ (numbers**2).swapaxes(1, 2) - self.words * (plain + first)
            terms.append((second / self.spreads**2 - counts) / 2**0.5)
        sums = (np.concatenate(terms, axis=2) / np.sqrt(shares)).reshape(len(numbers), -1)
        roots = np.copysign(np.sqrt(np.abs(sums)), sums)
        return roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-12)
