"""Turn scores into probabilities, on the scores of held-out patients."""

import numpy as np

from braincad.predictors.probabilities import Softmax, softmax
from braincad.validation.folds import groups_per_class

# In units of the scores' spread. Held-out scores without signal lean the wrong way, and a slope
# left free would learn to invert the classifier.
_LEAST_SLOPE = 0.05


def class_weights(labels: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """A weight for each label, of mean 1, such that classes weigh as their `priors`."""
    weights = priors[labels] / np.bincount(labels)[labels]
    return weights / weights.mean()


def calibrate(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, priors: np.ndarray
) -> Softmax:
    """One slope, and an offset for each class, by weighted likelihood.

    As in Platt scaling, targets stop short of 0 and 1, by as much as the number of patients
    warrants. A class with no held-out patient gets the others' mean offset.
    """
    present, dense = np.unique(labels, return_inverse=True)
    centred = scores[:, present] - scores[:, present].mean(axis=1, keepdims=True)
    spread = float(centred.std()) or 1.0
    doubt = 1 / (groups_per_class(groups, dense)[dense, np.newaxis] + 2)
    own = np.eye(len(present))[dense]
    targets = own * (1 - doubt) + (1 - own) * doubt / (len(present) - 1)
    weights = class_weights(labels, priors) / len(labels)

    # Shaped (scans, classes, parameters): the slope, then the offsets.
    offsets = np.broadcast_to(np.eye(len(present)), (*centred.shape, len(present)))
    design = np.dstack([centred / spread, offsets])
    slope, *fitted = _newton(design, np.zeros(centred.shape), targets, weights)
    if slope < _LEAST_SLOPE:
        slope = _LEAST_SLOPE
        fitted = list(_newton(offsets, slope * design[..., 0], targets, weights))
    offset = np.zeros(scores.shape[1])
    offset[present] = fitted
    return Softmax(float(slope / spread), offset)


def _newton(
    design: np.ndarray, base: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The parameters for which softmax(base + design @ parameters) best predicts `targets`."""

    def loss(parameters: np.ndarray) -> float:
        probabilities = softmax(base + design @ parameters).clip(1e-300)
        return -weights @ (targets * np.log(probabilities)).sum(axis=1)

    parameters = np.zeros(design.shape[2])
    flat = design.reshape(-1, len(parameters))
    for _ in range(50):
        probabilities = softmax(base + design @ parameters)
        gradient = (weights[:, np.newaxis] * (probabilities - targets)).ravel() @ flat
        means = np.einsum("nk,nkp->np", probabilities, design)
        hessian = (flat.T * (weights[:, np.newaxis] * probabilities).ravel()) @ flat
        hessian -= (means.T * weights) @ means
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-10)[0]
        before = loss(parameters)
        while loss(parameters - step) > before and np.abs(step).max() > 1e-8:
            step /= 2
        parameters -= step
        if np.abs(step).max() < 1e-7:
            break
    return parameters
