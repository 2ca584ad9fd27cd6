"""What the reducers in a kernel's feature space share: the kernel's width, and cached distances."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from braincad.estimators.base import (
    FLOATS,
    FitCache,
    NestedGridMixin,
    Transformer,
    cached,
    validate_weights,
)
from braincad.estimators.predictors import (
    Chain,
    Kernel,
    KernelExpansion,
    Predictor,
    Scaling,
    squared_distances,
)

MAX_CACHED_ROWS = 4096  # Past this, only the distances that are needed are computed.
_MEDIAN_ROWS = 200  # The median distance is estimated from this many rows.


class KernelProjection(NestedGridMixin, ClassNamePrefixFeaturesOutMixin, Transformer):
    """A reducer whose outputs are weighted sums of kernels on some of the training rows.

    A subclass's `fit` calls `_prepare` and then `_set_expansion`. If it is given a cache, the
    fitted reducer goes on using it, so that a search computes each distance once for all widths.
    """

    predictor_: KernelExpansion

    def __init__(
        self, n_components: int = 2, *, kernel: str = "rbf", sigma: float = 1.0, degree: int = 3
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.sigma = sigma
        self.degree = degree

    def export(self) -> Predictor:
        expansion = super().export()
        if self._origin is not None:
            return Chain((Scaling(self._origin, np.ones_like(self._origin)), expansion))
        if self._distances is not None:
            return _CachedExpansion(self.predictor_, self._distances, self._basis)
        return expansion

    def _prepare(
        self, X: ArrayLike, y: ArrayLike, cache: FitCache | None
    ) -> tuple["Distances", np.ndarray]:
        """Check the arguments of `fit`, and set `kernel_`. Return the rows' distances, and `y`."""
        check_scalar(self.n_components, "n_components", Integral, min_val=1)
        check_scalar(self.degree, "degree", Integral, min_val=1)
        check_scalar(self.sigma, "sigma", Real, min_val=0, include_boundaries="neither")
        rows, targets = validate_data(
            self, X, y, dtype=FLOATS, multi_output=True, ensure_min_samples=2
        )
        # Centring leaves distances as they are, and keeps them accurate in single precision.
        self._origin = None
        if self.kernel == "rbf":
            self._origin = cached(cache, "origin", lambda: _mean_unless_centred(rows))
        if self._origin is not None:
            rows = rows - self._origin
        median = cached(cache, "median distance", lambda: median_distance(rows))
        self.kernel_ = scaled_kernel(self.kernel, self.sigma * median, self.degree)
        return Distances(self.kernel_, rows, cache), targets

    def _set_expansion(
        self,
        distances: "Distances",
        weights: np.ndarray,
        offset: np.ndarray,
        basis: np.ndarray | None = None,
    ) -> None:
        """Keep the result of the fit: the `weights` of all training rows, or those at `basis`."""
        if basis is not None:
            rows = distances.rows[basis]
        elif distances.cache is None:
            rows = distances.rows.copy()  # The caller may yet change X.
        else:
            rows = distances.rows  # `apply_each` knows a shared basis by its identity.
        self.predictor_ = KernelExpansion(self.kernel_, rows, weights, offset)
        self._distances = distances if distances.are_kept else None
        self._basis = slice(None) if basis is None else basis

    @property
    def _n_features_out(self) -> int:
        return len(self.predictor_.offset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass(frozen=True, eq=False)
class Distances:
    """The costly half of a kernel on the training rows, kept in a cache if there is one."""

    kernel: Kernel
    rows: np.ndarray
    cache: FitCache | None

    @property
    def are_kept(self) -> bool:
        """Whether it pays to keep the distances of all rows, even if only some are needed."""
        return self.cache is not None and len(self.rows) <= MAX_CACHED_ROWS

    def to(self, others: np.ndarray) -> np.ndarray:
        """Compute `Kernel.pairwise` of `others` with the training rows, once for each array."""
        key = "pairwise", self.kernel.name, id(others)
        # The array is kept too, so that no other comes to have its id.
        pairwise, _ = cached(
            self.cache, key, lambda: (self.kernel.pairwise(others, self.rows), others)
        )
        return pairwise

    def gram(self) -> np.ndarray:
        """Compute the kernel matrix of the training rows, in a new array."""
        return self.kernel.from_pairwise(self.to(self.rows))


@dataclass(frozen=True, eq=False)
class _CachedExpansion(Predictor):
    """An expansion on the training rows at `basis`, which looks up its distances to them."""

    expansion: KernelExpansion
    distances: Distances
    basis: np.ndarray | slice

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = self.expansion.kernel.from_pairwise(self.distances.to(rows)[:, self.basis])
        return values @ self.expansion.weights + self.expansion.offset


def target_columns(targets: np.ndarray, target_weight: ArrayLike | None) -> np.ndarray:
    """Code class labels as indicator columns, or leave continuous targets, and weigh each row."""
    if type_of_target(targets, raise_unknown=True) in ("binary", "multiclass"):
        targets = targets.reshape(-1, 1) == np.unique(targets)
    weights = validate_weights(target_weight, len(targets))
    return targets.reshape(len(targets), -1).astype(float) * weights[:, np.newaxis]


def median_distance(rows: np.ndarray) -> float:
    """Estimate the median distance between distinct rows, from some that are evenly spaced."""
    some = rows[:: -(-len(rows) // _MEDIAN_ROWS)]
    squares = squared_distances(some, some)[np.triu_indices(len(some), 1)]
    squares = squares[squares > 1e-5 * squares.mean()]
    return float(np.median(squares)) ** 0.5 if len(squares) else 1.0


def scaled_kernel(name: str, width: float, degree: int = 3) -> Kernel:
    """Make a kernel with gamma = 1 / (2 width^2), so that `rbf` is a Gaussian of that width."""
    return Kernel(name, 1.0 if name == "linear" else 0.5 / width**2, degree)


def _mean_unless_centred(rows: np.ndarray) -> np.ndarray | None:
    """Return the mean row, or None if it is so near 0 that subtracting it would only cost time."""
    mean = rows.mean(axis=0)
    return mean if np.abs(mean).max() > 1e-3 * max(rows.max(), -rows.min()) else None
