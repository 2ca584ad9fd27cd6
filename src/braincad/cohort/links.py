"""Groups of scans from links between pairs of them."""

import numpy as np


def connect(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected components of `count` scans, numbered from 0 in order of appearance.

    SciPy has this, but importing `scipy.sparse` takes longer than finding a cohort's copies.
    """
    roots = np.arange(count)
    while (apart := roots[first] != roots[second]).any():
        first, second = roots[first[apart]], roots[second[apart]]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


def first_equal(rows: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row that is equal to it."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(rows)], dtype=int)
