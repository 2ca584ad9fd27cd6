"""Weighted ridge regression, with what it would predict for each group had it not seen it.

Leaving a group out is a low-rank change, so one factorisation gives every such prediction exactly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, get_lapack_funcs


@dataclass(frozen=True, eq=False)
class Problem:
    targets: np.ndarray  # (n, outputs)
    weights: np.ndarray  # (n,)
    groups: np.ndarray  # (n,)

    @property
    def members(self) -> list[np.ndarray]:
        """The rows of each group."""
        order = np.argsort(self.groups, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: np.ndarray  # (inputs, outputs)
    held_out: np.ndarray  # (n, outputs)


def kernel_ridge(
    gram: np.ndarray, problem: Problem, penalties: Sequence[float]
) -> Iterator[Solution]:
    """For each penalty, the coefficients of the kernel's columns."""
    for penalty in penalties:
        root = _inverse_root(gram, penalty / problem.weights)
        coefficients = root @ (root.T @ problem.targets.astype(gram.dtype))
        held_out = problem.targets.astype(float)
        for rows in problem.members:
            own = root[rows, rows[0] :].astype(float)
            held_out[rows] -= np.linalg.solve(own @ own.T, coefficients[rows])
        yield Solution(coefficients, held_out)


def linear_ridge(
    rows: np.ndarray, problem: Problem, penalties: Sequence[float]
) -> Iterator[Solution]:
    """For each penalty, the coefficients of the columns of `rows`, which are overwritten."""
    roots = np.sqrt(problem.weights).astype(rows.dtype)[:, np.newaxis]
    rows *= roots
    targets = problem.targets.astype(rows.dtype) * roots
    scatter, cross = rows.T @ rows, rows.T @ targets
    for penalty in penalties:
        root = _inverse_root(scatter, penalty)
        whitened, slopes = rows @ root, root.T @ cross
        errors = targets - whitened @ slopes
        for members in problem.members:
            errors[members] = _without(whitened[members].astype(float), errors[members])
        del whitened
        yield Solution(root @ slopes, problem.targets - errors / roots)


def landmark_ridge(
    similarities: np.ndarray, landmarks: np.ndarray, problem: Problem, penalties: Sequence[float]
) -> Iterator[Solution]:
    """Kernel ridge in the span of the rows `landmarks`, given the kernel's columns for them.

    `similarities` is overwritten. Time and memory grow linearly with the number of rows.
    """
    root = _inverse_root(similarities[landmarks], 1e-3)  # copies of a scan would make it singular
    for block in np.array_split(similarities, 1 + len(similarities) // 2048):
        block[:] = block @ root
    for solution in linear_ridge(similarities, problem, penalties):
        yield Solution(root @ solution.coefficients, solution.held_out)


def _inverse_root(square: np.ndarray, diagonal: float | np.ndarray) -> np.ndarray:
    """The upper triangular R for which R R' is the inverse of `square` plus a diagonal."""
    system = square.copy()
    system.flat[:: len(system) + 1] += diagonal
    factor = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
    return get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)[0].T


def _without(whitened: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(I - W W')^-1 errors, through the smaller of the two Gram matrices."""
    count, width = whitened.shape
    if count <= width:
        return np.linalg.solve(np.eye(count) - whitened @ whitened.T, errors)
    inner = np.eye(width) - whitened.T @ whitened
    return errors + whitened @ np.linalg.solve(inner, whitened.T @ errors)
