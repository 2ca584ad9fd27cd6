"""Predictors that end in class probabilities."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor


def softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Softmax(Predictor, kind="softmax"):
    """A calibration: softmax(slope * scores + offset)."""

    slope: float
    offset: np.ndarray  # (classes,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return softmax(self.slope * rows + self.offset)


@dataclass(frozen=True, eq=False)
class NaiveBayes(Predictor, kind="naive-bayes"):
    """The posterior under independent Gaussian features."""

    means: np.ndarray  # (classes, inputs)
    variances: np.ndarray  # (classes, inputs)
    priors: np.ndarray  # (classes,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        surprises = [
            ((rows - mean) ** 2 / variance + np.log(variance)).sum(axis=1) / 2
            for mean, variance in zip(self.means, self.variances, strict=True)
        ]
        return softmax(np.log(self.priors) - np.stack(surprises, axis=1))
