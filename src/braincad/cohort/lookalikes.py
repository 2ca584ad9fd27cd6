"""Estimating which scans show one patient."""

import numpy as np

from braincad.cohort.links import connect, first_equal


def estimate_patients(likenesses: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups of scans that look like one patient, and the same groups merged further."""
    count = len(known)
    rows = likenesses.astype(np.float32)
    rows -= rows.mean(axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
    inverse = np.linalg.inv(rows @ rows.T + np.eye(count) + 4 / count)
    partial = -inverse / np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    partial -= np.median(partial)
    scores = partial / (1.48 * np.median(np.abs(partial)) + 1e-12)
    given = np.eye(count, dtype=bool)[first_equal(known)]
    fine, coarse = (connect(count, *np.nonzero((scores > z) | given)) for z in (12, 9))
    return fine, coarse
