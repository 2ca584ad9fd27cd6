"""Weighted ridge regression, with exact leave-one-group-out predictions.

Leaving a group out is a low-rank update, so one Cholesky factorisation gives the fit and all the
held-out predictions. To save memory, each solver overwrites its first argument.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, get_blas_funcs, get_lapack_funcs

JITTER = 1e-2  # Added to the landmarks' kernel, which duplicates among them would make singular.
_MIN_PENALTY = 1e-3  # Any less, and heavily weighted duplicates are singular in single precision.


@dataclass(frozen=True, eq=False)
class Problem:
    """All that defines a ridge regression, apart from its inputs."""

    targets: np.ndarray  # (samples, outputs)
    weights: np.ndarray  # (samples,)
    groups: np.ndarray  # (samples,)
    penalty: float

    def group_indices(self) -> list[np.ndarray]:
        """List the samples of each group, in ascending order."""
        order = np.argsort(self.groups, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)


class Solution(NamedTuple):
    """The fit to all samples, and each sample's prediction by a fit without its group."""

    coefficients: np.ndarray  # (inputs, outputs)
    held_out: np.ndarray  # (samples, outputs)


def kernel_ridge(gram: np.ndarray, problem: Problem) -> Solution:
    """Solve for the dual coefficients, given the kernel matrix of the samples."""
    root = _inverse_root(gram, (problem.penalty / problem.weights).clip(_MIN_PENALTY))
    coefficients = root @ (root.T @ problem.targets.astype(gram.dtype))
    held_out = problem.targets.astype(float)
    for group in problem.group_indices():
        block = root[group, group[0] :].astype(float)  # The columns before these hold zeros.
        held_out[group] -= np.linalg.solve(block @ block.T, coefficients[group])
    return Solution(coefficients, held_out)


def linear_ridge(rows: np.ndarray, problem: Problem) -> Solution:
    """Solve for the coefficients of `rows`, which are shaped (samples, features)."""
    scales = np.sqrt(problem.weights).astype(rows.dtype)[:, np.newaxis]
    targets = problem.targets.astype(rows.dtype) * scales
    rows *= scales
    root = _inverse_root(rows.T @ rows, problem.penalty)
    whitened = _multiply_by_triangle(rows, root)
    slopes = whitened.T @ targets
    residuals = targets - whitened @ slopes
    for group in problem.group_indices():
        residuals[group] = _held_out_residuals(whitened[group].astype(float), residuals[group])
    return Solution(root @ slopes, problem.targets - residuals / scales)


def nystrom_ridge(columns: np.ndarray, landmarks: np.ndarray, problem: Problem) -> Solution:
    """Solve kernel ridge regression in the span of the samples numbered `landmarks`.

    `columns` is the kernel between all samples and the landmarks, so time and memory grow linearly
    with the samples. The kernel must have a diagonal of 1. The part of it that the Nyström
    approximation misses is treated as noise, and is added to the penalty.
    """
    root = _inverse_root(columns[landmarks], JITTER)
    coordinates = _multiply_by_triangle(columns, root)
    missed = max(0.0, 1 - float(np.einsum("ij,ij->i", coordinates, coordinates).mean()))
    solution = linear_ridge(coordinates, replace(problem, penalty=problem.penalty + missed))
    return Solution(root @ solution.coefficients, solution.held_out)


def _multiply_by_triangle(rows: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Compute ``rows @ upper`` in place, with half the work of a full product."""
    return get_blas_funcs("trmm", [rows])(1, upper.T, rows.T, lower=True, overwrite_b=True).T


def _inverse_root(square: np.ndarray, diagonal: float | np.ndarray) -> np.ndarray:
    """Compute in place the upper triangular R for which R R' inverts `square` plus a diagonal."""
    square.flat[:: len(square) + 1] += diagonal
    factor = cholesky(square.T, lower=True, overwrite_a=True, check_finite=False)
    return get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)[0].T


def _held_out_residuals(whitened: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Compute (I - W W')^-1 residuals for one group, through the smaller Gram matrix of W."""
    n_samples, n_features = whitened.shape
    if n_samples <= n_features:
        return np.linalg.solve(np.eye(n_samples) - whitened @ whitened.T, residuals)
    inner = np.eye(n_features) - whitened.T @ whitened
    return residuals + whitened @ np.linalg.solve(inner, whitened.T @ residuals)
