"""What KernelPLS and DRKPLS share."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from braincad.estimators.solvers.widths import median_distance, scaled_kernel
from braincad.predictors.kernels import KernelExpansion

FLOATS = (np.float64, np.float32)


class KernelTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A supervised projection. A subclass's `fit` calls `_prepare` and sets `predictor_`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "kernel": [StrOptions({"linear", "polynomial", "rbf"})],
        "sigma": [Interval(Real, 0, None, closed="neither")],
        "degree": [Interval(Integral, 1, None, closed="left")],
    }
    kernel: str
    sigma: float
    degree: int
    predictor_: KernelExpansion

    def _prepare(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Check the input and set `kernel_`. Gives a copy of the rows, and 2-D targets."""
        self._validate_params()
        rows, targets = validate_data(
            self, X, y, dtype=FLOATS, multi_output=True, ensure_min_samples=2
        )
        if type_of_target(targets, raise_unknown=True) in ("binary", "multiclass"):
            targets = targets.reshape(-1, 1) == np.unique(targets)
        # Centring leaves distances as they are, and keeps them accurate in single precision.
        self._origin = rows.mean(axis=0) * (self.kernel == "rbf")
        rows = rows - self._origin
        self.kernel_ = scaled_kernel(self.kernel, self.sigma * median_distance(rows), self.degree)
        return rows, targets.reshape(len(rows), -1).astype(float)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The latent scores, shaped (rows, components)."""
        check_is_fitted(self)
        return self.predictor_(validate_data(self, X, dtype=FLOATS, reset=False) - self._origin)

    @property
    def _n_features_out(self) -> int:
        return len(self.predictor_.offset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
