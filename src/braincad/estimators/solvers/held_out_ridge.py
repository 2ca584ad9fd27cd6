"""Weighted ridge regression, with what it would predict for each group had it not seen it.

Leaving a group out is a low-rank change, so one factorisation gives every such prediction exactly.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, get_blas_funcs, get_lapack_funcs

_LEAST_NOISE = 1e-3  # lest rounding make the kernel of a rare class's copies singular
JITTER = 1e-2  # copies among the landmarks would make their kernel singular


@dataclass(frozen=True, eq=False)
class Problem:
    targets: np.ndarray  # (n, outputs)
    weights: np.ndarray  # (n,)
    groups: np.ndarray  # (n,)
    penalty: float

    @property
    def members(self) -> list[np.ndarray]:
        """The rows of each group."""
        order = np.argsort(self.groups, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: np.ndarray  # (inputs, outputs)
    held_out: np.ndarray  # (n, outputs)


def kernel_ridge(gram: np.ndarray, problem: Problem) -> Solution:
    """Its coefficients are those of the kernel's columns. `gram` is overwritten."""
    root = _inverse_root(gram, (problem.penalty / problem.weights).clip(_LEAST_NOISE))
    coefficients = root @ (root.T @ problem.targets.astype(gram.dtype))
    held_out = problem.targets.astype(float)
    for rows in problem.members:
        own = root[rows, rows[0] :].astype(float)
        held_out[rows] -= np.linalg.solve(own @ own.T, coefficients[rows])
    return Solution(coefficients, held_out)


def linear_ridge(rows: np.ndarray, problem: Problem) -> Solution:
    """`rows` is overwritten."""
    scales = np.sqrt(problem.weights).astype(rows.dtype)[:, np.newaxis]
    targets = problem.targets.astype(rows.dtype) * scales
    rows *= scales
    root = _inverse_root(rows.T @ rows, problem.penalty)
    whitened = _times_triangle(rows, root)
    slopes = whitened.T @ targets
    errors = targets - whitened @ slopes
    for members in problem.members:
        errors[members] = _without(whitened[members].astype(float), errors[members])
    return Solution(root @ slopes, problem.targets - errors / scales)


def landmark_ridge(similarities: np.ndarray, landmarks: np.ndarray, problem: Problem) -> Solution:
    """Kernel ridge in the span of the rows `landmarks`, given the kernel's columns for them.

    The kernel has a diagonal of 1. What the landmarks miss of that is noise, and joins the
    penalty. `similarities` is overwritten. Time and memory grow linearly with the rows.
    """
    root = _inverse_root(similarities[landmarks], JITTER)
    coordinates = _times_triangle(similarities, root)
    missed = max(0.0, 1 - float(np.einsum("ij,ij->i", coordinates, coordinates).mean()))
    solution = linear_ridge(coordinates, replace(problem, penalty=problem.penalty + missed))
    return Solution(root @ solution.coefficients, solution.held_out)


def _times_triangle(rows: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """In place, and with half the work of a full product."""
    return get_blas_funcs("trmm", [rows])(1, upper.T, rows.T, lower=True, overwrite_b=True).T


def _inverse_root(square: np.ndarray, diagonal: float | np.ndarray) -> np.ndarray:
    """In place, the upper triangular R for which R R' inverts `square` plus a diagonal."""
    square.flat[:: len(square) + 1] += diagonal
    factor = cholesky(square.T, lower=True, overwrite_a=True, check_finite=False)
    return get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)[0].T


def _without(whitened: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(I - W W')^-1 errors, through the smaller of the two Gram matrices."""
    count, width = whitened.shape
    if count <= width:
        return np.linalg.solve(np.eye(count) - whitened @ whitened.T, errors)
    inner = np.eye(width) - whitened.T @ whitened
    return errors + whitened @ np.linalg.solve(inner, whitened.T @ errors)
