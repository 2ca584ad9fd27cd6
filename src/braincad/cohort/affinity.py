"""How much more alike two scans are than the rest of their cohort explains.

Plain similarity says that two slices were cut at the same height. The partial correlation, given
all other scans, leaves what only those two share: that they show the same head.
"""

from dataclasses import dataclass

import numpy as np

_RIDGE = 1.0  # added to the diagonal of the cosines, which is 1
_BLOCK = 1024
_MAD_TO_SD = 1.4826


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Each scan's most alike others, the best first. Both arrays are shaped (scans, kept)."""

    scans: np.ndarray
    scores: np.ndarray  # standard deviations above the typical pair


def find_neighbours(rows: np.ndarray, *, most: int) -> Neighbours:
    """Up to `most` neighbours for each of two or more `rows`, by partial correlation."""
    factors = partial_factors(rows)
    scans, correlations = _largest_products(factors, min(most, len(rows) - 1))
    typical, spread = _typical_product(factors)
    # With few scans the spread is itself uncertain, and with two it is 0.
    spread = max(spread, 0.3 / len(rows))
    return Neighbours(scans, (correlations - typical) / spread)


def partial_factors(rows: np.ndarray) -> np.ndarray:
    """Rows whose products with one another are the partial correlations between `rows`.

    These are -P[i, j] / sqrt(P[i, i] P[j, j]) with P = inv(cosines + ridge + 4 / n), where the
    last term absorbs the dependence that centring brings. Woodbury's identity turns that n-by-n
    inverse into a whitening of the features, whose cost is linear in n.
    """
    from scipy import linalg

    count = len(rows)
    factors = np.empty((count, rows.shape[1] + 1), dtype=np.float32)
    np.subtract(rows, rows.mean(axis=0).astype(np.float32), out=factors[:, 1:])
    factors[:, 0] = 0
    factors /= np.sqrt(np.vecdot(factors, factors))[:, None] + 1e-9
    factors[:, 0] = np.sqrt(4 / count)
    scatter = factors.T @ factors
    scatter[np.diag_indices_from(scatter)] += _RIDGE
    root = linalg.cholesky(scatter, lower=True, overwrite_a=True, check_finite=False)
    factors = linalg.solve_triangular(
        root, factors.T, lower=True, overwrite_b=True, check_finite=False
    ).T
    factors /= np.sqrt(1 - np.vecdot(factors, factors))[:, None]
    return factors


def _typical_product(factors: np.ndarray) -> tuple[float, float]:
    """The median product of two rows, and a standard deviation that ignores the true pairs."""
    sample = factors[:: len(factors) // 600 + 1]
    products = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    median = float(np.median(products))
    return median, _MAD_TO_SD * float(np.median(np.abs(products - median)))


def _largest_products(factors: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the `kept` others with which its product is largest, and those products."""
    scans = np.zeros((len(factors), kept), dtype=np.intp)
    best = np.full(scans.shape, -np.inf, dtype=np.float32)

    def offer(products: np.ndarray, start: int, other: int) -> None:
        block = slice(start, start + len(products))
        # Once a row has seen a few blocks, little beats what it holds.
        rows = np.flatnonzero(products.max(axis=1) > best[block].min(axis=1))
        values = np.hstack([best[start + rows], products[rows]])
        chosen = np.argpartition(values, -kept, axis=1)[:, -kept:]
        held = np.take_along_axis(scans[start + rows], np.minimum(chosen, kept - 1), axis=1)
        scans[start + rows] = np.where(chosen < kept, held, other + chosen - kept)
        best[start + rows] = np.take_along_axis(values, chosen, axis=1)

    for start in range(0, len(factors), _BLOCK):
        for other in range(0, start + 1, _BLOCK):
            products = factors[start : start + _BLOCK] @ factors[other : other + _BLOCK].T
            if other == start:
                np.fill_diagonal(products, -np.inf)
            else:
                offer(products.T, other, start)
            offer(products, start, other)
    order = np.argsort(-best, axis=1, kind="stable")
    return np.take_along_axis(scans, order, axis=1), np.take_along_axis(best, order, axis=1)
