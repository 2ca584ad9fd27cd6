"""Maximum variance unfolding, by a primal-dual interior-point method.

The programme: maximise trace(K) over centred positive semidefinite K, with no edge stretched.
Each constraint has rank one, so the Newton system is an elementwise product of two small
matrices, which a general solver does not exploit.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh, null_space


def unfold(graph: np.ndarray, *, gap: float = 1e-4) -> np.ndarray:
    """The Gram matrix of a connected graph of edge lengths, pulled as far apart as it will go.

    Its trace is within the share `gap` of the optimum, unless rounding stops the steps first.
    """
    one, other = np.nonzero(np.triu(graph))
    basis = null_space(np.ones((1, len(graph))))  # K = basis X basis' is centred for any X
    edges, identity = basis[one] - basis[other], np.eye(len(graph) - 1)
    unit = graph.max() ** 2
    limits = np.maximum(graph[one, other] ** 2 / unit, 1e-6)  # copies need an interior too
    # Both start strictly feasible, and every step keeps them so.
    gram = identity * limits.min() / 4
    prices = np.full(len(edges), 2 / np.linalg.eigvalsh(edges.T @ edges)[0])
    for _ in range(100):
        duality = limits @ prices - np.trace(gram)
        if duality < gap * np.trace(gram):
            break
        dual = (edges.T * prices) @ edges - identity
        try:
            gram, prices = _step(edges, limits, gram, prices, dual, 0.2 * duality)
        except np.linalg.LinAlgError:
            break
    return unit * basis @ gram @ basis.T


def _step(
    edges: np.ndarray,
    limits: np.ndarray,
    gram: np.ndarray,
    prices: np.ndarray,
    dual: np.ndarray,
    duality: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A damped Newton step (the HKM direction) towards the central point with this duality gap."""
    barrier, inverse = duality / (len(gram) + len(edges)), np.linalg.inv(dual)
    primal_products, dual_products = edges @ gram @ edges.T, edges @ inverse @ edges.T
    slack = limits - primal_products.diagonal()
    system = cho_factor(primal_products * dual_products + np.diag(slack / prices))
    price_change = cho_solve(system, barrier * (dual_products.diagonal() + 1 / prices) - limits)
    dual_change = (edges.T * price_change) @ edges
    change = barrier * inverse - gram - gram @ dual_change @ inverse
    change = (change + change.T) / 2
    slack_change = -np.einsum("ij,ij->i", edges @ change, edges)
    return (
        gram + _reach(gram, change, slack_change / slack) * change,
        prices + _reach(dual, dual_change, price_change / prices) * price_change,
    )


def _reach(matrix: np.ndarray, change: np.ndarray, relative_changes: np.ndarray) -> float:
    """How much of a step keeps a matrix positive definite and a vector positive."""
    shrinking = eigh(change, matrix, eigvals_only=True, subset_by_index=(0, 0))[0]
    return 0.9 / max(0.9, -shrinking, -relative_changes.min())
