"""Small samples for testing stages without scans."""

import numpy as np

from braincad.estimators.catalogue import CLASSIFIERS, REDUCERS
from braincad.models.tuning import StageInput

STAGES = REDUCERS | CLASSIFIERS


def sample_of(rows, labels, *, patients=None, layout=None):
    """As a stage gets it: centred, in single precision, with the classes weighed equally."""
    rows = (rows - rows.mean(axis=0)).astype(np.float32)
    sizes = np.bincount(labels)
    patients = np.arange(len(rows)) if patients is None else patients
    weights = (len(rows) / len(sizes) / sizes)[labels]
    return StageInput(rows, labels, weights, patients, 0, layout)


def blobs(count=90, features=16, classes=3, seed=0):
    """Gaussian classes that differ in their first features: (rows, labels)."""
    labels = np.arange(count) % classes
    rows = np.random.default_rng(seed).normal(size=(count, features))
    return rows + 4 * np.eye(classes, features)[labels], labels


def grid_of(name, **candidates):
    """The grid of the stage `name`, with these candidates for any such parameters that it has."""
    known = {key: values for key, values in candidates.items() if key in STAGES[name].parameters}
    return STAGES[name].with_candidates(known).grid


def fitted(name, sample, **settings):
    """The stage's estimator, fitted with these settings and the first candidates of the others."""
    first = grid_of(name, **{key: (value,) for key, value in settings.items()})[0]
    return sample.fit(STAGES[name], first)


def exported(name, sample, **settings):
    """The predictor of the `fitted` estimator."""
    return fitted(name, sample, **settings).export()


def overlapping(classes, seed=0):
    """A sample with unequal classes, and some rows on the wrong side."""
    rows, labels = blobs(150, 6, classes, seed)
    labels[:30] = 0
    return sample_of(rows, labels)


def assert_same_up_to_sign(ours, theirs, tolerance=1e-3):
    signs = np.sign(np.sum(ours * theirs, axis=0))
    np.testing.assert_allclose(ours * signs, theirs, atol=tolerance * np.abs(theirs).max())
