"""Small samples for testing stages without scans."""

import numpy as np

from braincad.methods.stage import Choice, Sample


def sample_of(rows, labels, *, patients=None, layout=None):
    """As a stage gets it: centred, in single precision, with the classes weighed equally."""
    rows = (rows - rows.mean(axis=0)).astype(np.float32)
    sizes = np.bincount(labels)
    patients = np.arange(len(rows)) if patients is None else patients
    return Sample(rows, labels, (len(rows) / len(sizes) / sizes)[labels], patients, 0, layout)


def blobs(count=90, features=16, classes=3, seed=0):
    """Gaussian classes that differ in their first features: (rows, labels)."""
    labels = np.arange(count) % classes
    rows = np.random.default_rng(seed).normal(size=(count, features))
    return rows + 4 * np.eye(classes, features)[labels], labels


def fitted(stage, sample, **settings):
    """The stage fitted with these settings, and with the first candidates of the others."""
    first = Choice(stage, {name: (value,) for name, value in settings.items()}).grid[0]
    return next(iter(stage.fit(sample, [first])))


def assert_same_up_to_sign(ours, theirs, tolerance=1e-3):
    signs = np.sign(np.sum(ours * theirs, axis=0))
    np.testing.assert_allclose(ours * signs, theirs, atol=tolerance * np.abs(theirs).max())
