"""Kernel widths relative to the data."""

import numpy as np

from braincad.predictors.kernels import Kernel, squared_distances


def median_distance(rows: np.ndarray) -> float:
    """The median distance between distinct rows, among at most 200 evenly spread ones."""
    some = rows[:: -(-len(rows) // 200)]
    squares = squared_distances(some, some)[np.triu_indices(len(some), 1)]
    squares = squares[squares > 1e-5 * squares.mean()]
    return float(np.median(squares)) ** 0.5 if len(squares) else 1.0


def scaled_kernel(name: str, width: float, degree: int = 3) -> Kernel:
    """A kernel with gamma = 1 / (2 width^2), so that `rbf` is a Gaussian of that width."""
    return Kernel(name, 1.0 if name == "linear" else 0.5 / width**2, degree)
