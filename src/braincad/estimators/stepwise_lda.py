"""Stepwise selection by the partial F of Wilks' lambda.

Given the features already chosen, a feature's partial lambda is the ratio of two residual sums
of squares: from regressing it on those features with, and without, the class indicators. Both are
kept up to date for all features, at the cost of one pass over the rows for each entry.
"""

import itertools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from braincad.errors import InputError
from braincad.estimators.base import Estimator
from braincad.estimators.comparators.selectors import significant_features
from braincad.estimators.predictors import Selection

_MIN_TOLERANCE = 1e-7  # A feature with a smaller share of its variance left cannot enter.
_RIDGE = 1e-12  # This keeps F finite for a feature that is constant within each class.


class Step(NamedTuple):
    """A feature's entry or removal, with its partial F and that F's p-value."""

    step: int
    action: Literal["enter", "remove"]
    feature: int
    f: float
    p: float


@dataclass(eq=False, repr=False)
class StepwiseLDA(SelectorMixin, Estimator):
    """Select features by forward entry and backward removal, on the partial F of Wilks' lambda.

    For two classes that is the F test of stepwise regression on the label. The p-values rank the
    features; being the best of many, they are no evidence that a feature matters.

    Parameters
    ----------
    max_features : int, default 100
        The most features that are kept. With far more features than rows it is always reached, so
        tune it.
    p_enter : float, default 0.15
        The best feature enters while its p-value is below this.
    p_remove : float, default 0.20
        The worst feature leaves while its p-value is above this. It must be at least `p_enter`.

    Attributes
    ----------
    steps_ : list of named tuples (step, action, feature, f, p)
        Every entry and removal. `pandas.DataFrame` makes a table of them.
    selected_ : ndarray of shape (selected,)
        The indices of the chosen features, in their order of entry. `export` gives the columns in
        this order, and `transform` in their original order.
    details_ : dict
        The ``steps`` as plain dicts, for a report.
    """

    max_features: int = 100
    _: KW_ONLY
    p_enter: float = 0.15
    p_remove: float = 0.20

    _nested_parameter = "max_features"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select the features.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training rows.
        y : array-like of shape (rows,)
            Their classes.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there is only one class, a parameter is out of range, or `p_remove` is below
            `p_enter`.
        """
        check_scalar(self.max_features, "max_features", Integral, min_val=1)
        for name, value in (("p_enter", self.p_enter), ("p_remove", self.p_remove)):
            check_scalar(value, name, Real, min_val=0, max_val=1, include_boundaries="right")
        if self.p_remove < self.p_enter:
            raise InputError(
                f"swlda's p_remove ({self.p_remove}) is below its p_enter ({self.p_enter}), so a "
                "feature could leave as soon as it enters. Raise p_remove."
            )
        rows, labels, _ = self._validate_labelled(X, y)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and StepwiseLDA needs at least two.")
        self.steps_ = list(_stepwise(rows, labels, self.p_enter, self.p_remove, self.max_features))
        self._truncate(self.max_features)
        return self

    def _truncate(self, size: int) -> None:
        """Replay the steps until one would exceed `size` features, and select those left."""
        steps: list[Step] = []
        chosen: list[int] = []
        for step in self.steps_:
            if step.action == "remove":
                chosen.remove(step.feature)
            elif len(chosen) < size:
                chosen.append(step.feature)
            else:
                break
            steps.append(step)
        self.steps_, self.selected_ = steps, np.array(chosen, dtype=int)
        self.details_: dict[str, Any] = {"steps": [step._asdict() for step in steps]}
        self.predictor_ = Selection(self.selected_)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class NonEmptyStepwiseLDA(StepwiseLDA):
    """If no feature enters, this exports the most significant one, as a classifier needs some."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        if not super().fit(X, y).steps_:
            self._best = significant_features(np.asarray(X), np.asarray(y))[:1]
        return self

    def export(self) -> Selection:
        return self.predictor_ if self.steps_ else Selection(self._best)


def _stepwise(
    rows: np.ndarray, labels: np.ndarray, p_enter: float, p_remove: float, limit: int
) -> Iterator[Step]:
    """Enter the best feature, remove any that it has made needless, and repeat."""
    limit = min(limit, rows.shape[1], len(rows) - int(labels.max()) - 1)  # F needs a spare row.
    model, numbers = _WilksLambda(rows, labels, limit), itertools.count(1)
    seen: set[frozenset[int]] = set()  # Meeting a set again would begin a cycle.
    while len(model.slots) < limit and frozenset(model.slots) not in seen:
        seen.add(frozenset(model.slots))
        feature, f, p = model.best_outside()
        if p >= p_enter:
            return
        model.enter(feature)
        yield Step(next(numbers), "enter", feature, f, p)
        while len(model.slots) > 1 and (worst := model.worst_inside())[2] > p_remove:
            model.remove(worst[0])
            yield Step(next(numbers), "remove", *worst)


class _Regression:
    """The regression of every feature on a changing set of columns, which sit in numbered slots.

    The pseudo-inverse follows by Greville's updates. Each column has an entry of its own past
    its end, which is the ridge.
    """

    def __init__(self, squares: np.ndarray, length: int, slots: int) -> None:
        self.squares, self.length = squares, length  # Each feature's residual sum of squares.
        self.columns, self.inverse = np.zeros((2, slots, length + slots))
        self.products = np.zeros((slots, len(squares)))  # Each column times every feature.
        self.used = 0  # Slots from here on have never been filled.

    def enter(self, slot: int, column: np.ndarray, products: np.ndarray) -> None:
        """Add a column, given its dot product with every feature."""
        self.used = max(self.used, slot + 1)
        columns, inverse = self.columns[: self.used], self.inverse[: self.used]
        columns[slot, : self.length], columns[slot, self.length + slot] = column, _RIDGE**0.5
        self.products[slot] = products
        coefficients = inverse @ columns[slot]
        # A second pass removes the first one's rounding error.
        coefficients += inverse @ (columns[slot] - coefficients @ columns)
        residual = columns[slot] - coefficients @ columns
        square = residual @ residual
        inverse[slot] = dual = residual / square
        inverse -= coefficients[:, np.newaxis] * dual
        self.squares -= (products - coefficients @ self.products[: self.used]) ** 2 / square

    def remove(self, slot: int) -> None:
        """Take out a column, and give back to each feature what only that explained."""
        inverse = self.inverse[: self.used]
        lost = inverse[slot] / np.linalg.norm(inverse[slot])
        coefficients = inverse @ lost
        self.squares += (coefficients @ self.products[: self.used]) ** 2
        inverse -= coefficients[:, np.newaxis] * lost
        self.columns[slot] = inverse[slot] = 0

    def inflations(self) -> np.ndarray:
        """Compute one over each slot's residual sum of squares on the other columns."""
        return np.vecdot(self.inverse[: self.used], self.inverse[: self.used])


class _WilksLambda:
    """The chosen features, and what they leave unexplained of every feature at unit length."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, slots: int) -> None:
        self.labels, self.sizes = labels, np.bincount(labels)
        self.rows = np.array(rows, dtype=float)
        means = np.eye(len(self.sizes))[labels].T @ self.rows / self.sizes[:, np.newaxis]
        centre = self.sizes @ means / len(rows)
        self.rows -= centre
        lengths = np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows))
        varies = lengths > 1e-13 * len(rows) * np.abs(centre)  # Beyond the mean's rounding.
        self.scales = varies / np.where(varies, lengths, 1)
        self.means = (means - centre) * self.scales
        self.total = _Regression(varies.astype(float), len(rows), slots)
        self.within = _Regression(varies - self.sizes @ self.means**2, len(rows), slots)
        self.slots: dict[int, int] = {}  # The slot of each chosen feature.

    def best_outside(self) -> tuple[int, float, float]:
        """Find the feature with the largest F to enter, that F, and its p-value."""
        total, within = self.total.squares, self.within.squares
        ratios = np.where(
            total > _MIN_TOLERANCE, (total + _RIDGE) / (np.maximum(within, 0) + _RIDGE), 1
        )
        feature = int(ratios.argmax())
        return feature, *self._test(ratios[feature], len(self.slots))

    def worst_inside(self) -> tuple[int, float, float]:
        """Find the chosen feature with the smallest F to remove, that F, and its p-value."""
        slots = list(self.slots.values())
        ratios = self.within.inflations()[slots] / self.total.inflations()[slots]
        worst = ratios.argmin()
        return list(self.slots)[worst], *self._test(ratios[worst], len(slots) - 1)

    def enter(self, feature: int) -> None:
        slot = min(set(range(len(self.slots) + 1)) - set(self.slots.values()))
        self.slots[feature] = slot
        column, means = self.rows[:, feature] * self.scales[feature], self.means[:, feature]
        products = column @ self.rows * self.scales
        self.total.enter(slot, column, products)
        between = (self.sizes * means) @ self.means
        self.within.enter(slot, column - means[self.labels], products - between)

    def remove(self, feature: int) -> None:
        slot = self.slots.pop(feature)
        self.total.remove(slot)
        self.within.remove(slot)

    def _test(self, inverse_lambda: float, others: int) -> tuple[float, float]:
        """Turn one over a partial lambda into F and its p-value, given `others` features."""
        between, within = len(self.sizes) - 1, len(self.rows) - len(self.sizes) - others
        f = max(float(inverse_lambda) - 1, 0.0) * within / between
        return f, float(fdtrc(between, within, f))
