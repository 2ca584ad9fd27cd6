"""Downsized-rank kernel partial least squares."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from braincad.estimators._kernel_transformer import KernelTransformer
from braincad.estimators.solvers.downsizing import Gram, Span, downsized_pls


class DRKPLS(KernelTransformer):
    """Kernel PLS in the span of the rows that add something new to the kernel's feature space.

    The paper keeps a row if it raises the rank of the kernel matrix, which under an RBF kernel
    every distinct row does. We keep it if it lies further than `tol` from the span of those kept,
    and by default still learn from the others. No rows-by-rows matrix is formed.

    Parameters
    ----------
    n_components, kernel, sigma, degree : as in `KernelPLS`.
    tol : the share of a row's squared length in feature space that must lie outside the span.
        Higher keeps fewer rows, as does a wider kernel. 0 is the paper's rank test.
    max_kept : the most rows kept. Memory beyond a copy of X grows with its square.
    fit_on : "all" projects every row on the span; "kept" discards the others, as the paper does.
    shuffle : whether rows are visited in random order, so that sorted input biases nothing.
    random_state : the seed of that order.

    Attributes
    ----------
    support_ : the indices of the rows kept, in the order of their visit.
    kernel_ : the kernel, with its `gamma`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KernelTransformer._parameter_constraints,
        "tol": [Interval(Real, 0, 1, closed="left")],
        "max_kept": [Interval(Integral, 1, None, closed="left")],
        "fit_on": [StrOptions({"all", "kept"})],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: str = "rbf",
        sigma: float = 1.0,
        degree: int = 3,
        tol: float = 0.01,
        max_kept: int = 2000,
        fit_on: str = "all",
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.sigma = sigma
        self.degree = degree
        self.tol = tol
        self.max_kept = max_kept
        self.fit_on = fit_on
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`y` is class labels, which become indicator columns, or continuous targets."""
        rows, targets = self._prepare(X, y)
        order = np.arange(len(rows))
        if self.shuffle:
            check_random_state(self.random_state).shuffle(order)
            rows, targets = rows[order], targets[order]
        span = Span(Gram(self.kernel_, rows), tol=self.tol, max_kept=self.max_kept)
        self.support_ = order[span.kept]
        self.predictor_ = downsized_pls(
            span, targets, self.n_components, kept_only=self.fit_on == "kept"
        )
        return self
