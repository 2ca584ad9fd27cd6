"""Simple methods with which tests watch, or speed up, the code that runs a method."""

from dataclasses import dataclass

import numpy as np
from cohorts import QUICK

from braincad.features.catalogue import parse_extractor
from braincad.features.extractor import Extractor
from braincad.models.catalogue import parse_method
from braincad.models.method import Fit, FittedMethod, Method, Output
from braincad.stats.diagnostics import Diagnostics


def bright_area(image):
    """A user's feature function. It lies in this module because workers can import it."""
    return [np.mean(image[60:160, 60:160] > 0.8 * image.max()), image.mean()]


class Watched(Method):
    """A real method that first shows each training set to the function `watch`."""

    name = "watched"

    def __init__(self, watch, method=QUICK):
        self.watch, self.method = watch, parse_method(method)
        self.extractor = self.method.extractor

    def _fit(self, training):
        self.watch(training)
        return self.method.fit(training)

    def describe(self):
        return []


@dataclass(frozen=True, eq=False)
class FittedNearestMean(FittedMethod):
    extractor: Extractor
    means: np.ndarray

    def predict(self, features):
        distances = np.linalg.norm(features.values()[:, np.newaxis] - self.means, axis=2)
        return Output(np.eye(len(self.means))[distances.argmin(axis=1)])

    def explain(self, scan, output):
        raise NotImplementedError

    def probe(self, scan, saved):
        raise NotImplementedError


class NearestMean(Method):
    """The class with the nearest mean image. It has no tuning, so thousands of fits are quick."""

    name, extractor = "nearest mean", parse_extractor("pixels:size=16")

    def fit(self, training):
        return self._fit(training)  # Limiting the threads would take longer than the fit.

    def _fit(self, training):
        rows, labels = training.features.values(), training.targets
        means = np.array([rows[labels == label].mean(axis=0) for label in np.unique(labels)])
        return Fit(FittedNearestMean(self.extractor, means), Diagnostics({}))

    def describe(self):
        return []
