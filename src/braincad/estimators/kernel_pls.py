"""Kernel partial least squares."""

from typing import Self

from numpy.typing import ArrayLike

from braincad.estimators._kernel_transformer import KernelTransformer
from braincad.estimators.solvers.pls import kernel_pls


class KernelPLS(KernelTransformer):
    """Directions in a kernel's feature space that covary most with the targets.

    This is the kernel NIPALS of Rosipal and Trejo, as the DR-KPLS paper restates it. Scores keep
    the scale of a unit direction, so with a linear kernel they are those of
    `PLSRegression(scale=False)` up to sign. It holds a rows-by-rows matrix: past some 10,000
    rows, use `DRKPLS`.

    Parameters
    ----------
    n_components : the number of scores. Fewer come out if the rows can explain no more.
    kernel : "rbf", exp(-g |x - y|^2); "polynomial", (1 + g x.y)^degree; or "linear", x.y.
    sigma : the kernel's width in median distances between rows: g = 1 / (2 (sigma median)^2).
    degree : of the polynomial kernel.

    Attributes
    ----------
    kernel_ : the kernel, with g as its `gamma`.
    """

    def __init__(
        self, n_components: int = 2, *, kernel: str = "rbf", sigma: float = 1.0, degree: int = 3
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.sigma = sigma
        self.degree = degree

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`y` is class labels, which become indicator columns, or continuous targets."""
        rows, targets = self._prepare(X, y)
        gram = self.kernel_(rows, rows)
        self.predictor_ = kernel_pls(self.kernel_, rows, gram, targets, self.n_components)
        return self
