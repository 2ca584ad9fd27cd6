"""Experts, which each score a slice from their own code of it, and their sum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braincad.predictors.encoders import Encoder
from braincad.predictors.kernels import Kernel
from braincad.predictors.predictor import Predictor

# The mean squared distance between codes. They are whole numbers, small enough that single
# precision sums their products exactly: no score depends on the batch or the BLAS.
SPREAD = 2**20
_STEPS = 6
GAUSSIAN = Kernel("rbf", 1 / SPREAD)


@dataclass(frozen=True, eq=False)
class Code(Predictor, kind="code"):
    """An encoder's output, centred, scaled and rounded."""

    encoder: Encoder
    centre: np.ndarray  # (outputs,)
    gain: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = (self.encoder(rows) - self.centre) * self.gain
        return scaled.round().clip(-2047, 2047).astype(np.int16)


def encode(codes: tuple[Code, ...], rows: np.ndarray) -> np.ndarray:
    return np.hstack([code(rows) for code in codes])


@dataclass(frozen=True, eq=False)
class Expert(Predictor, kind="expert"):
    """Linear in its codes or, given a `basis`, in their Gaussian similarity to each of its rows."""

    codes: tuple[Code, ...]
    basis: np.ndarray | None  # (kept rows, code length), int16
    weights: np.ndarray  # (kept rows or code length, classes)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._inputs(encode(self.codes, rows).astype(np.float32)) @ self.weights.astype(
            float
        )

    def attribute(self, rows: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """Each cell's share in scores @ contrast, by integrated gradients: (rows, side, side)."""
        slopes = self._slopes(rows, (self.weights @ contrast).astype(np.float32))
        ends = np.cumsum([len(code.centre) for code in self.codes])
        shares = [
            code.encoder.attribute(rows, own * code.gain, code.centre)
            for code, own in zip(self.codes, np.hsplit(slopes, ends[:-1]), strict=True)
        ]
        return np.sum(shares, axis=0)

    def _slopes(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The score's mean gradient on the way from the mean code to each row's.

        The gradient at the row alone would be flat, or even reversed, for the plainest lesions.
        """
        if self.basis is None:
            return np.tile(weights, (len(rows), 1))
        codes = encode(self.codes, rows).astype(np.float32)
        along = ((np.arange(_STEPS, dtype=np.float32) + 0.5) / _STEPS).reshape(-1, 1, 1)
        lengths = (codes**2).sum(axis=1, keepdims=True)
        distances = along**2 * lengths - 2 * along * (codes @ self._basis.T) + self._lengths
        pulls = 2 * GAUSSIAN.gamma * GAUSSIAN.finish(distances) * weights / _STEPS
        return pulls.sum(axis=0) @ self._basis - (pulls * along).sum(axis=(0, 2))[:, None] * codes

    def _inputs(self, codes: np.ndarray) -> np.ndarray:
        return codes if self.basis is None else GAUSSIAN(codes, self._basis)

    @cached_property
    def _basis(self) -> np.ndarray:
        return np.asarray(self.basis, np.float32)

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self._basis, self._basis)


@dataclass(frozen=True, eq=False)
class Blend(Predictor, kind="blend"):
    experts: tuple[Expert, ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.sum([expert(rows) for expert in self.experts], axis=0)

    def attribute(self, rows: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        return np.sum([expert.attribute(rows, contrast) for expert in self.experts], axis=0)
