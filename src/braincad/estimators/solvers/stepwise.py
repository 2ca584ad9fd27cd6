"""Stepwise selection by the partial F of Wilks' lambda.

Given the features already chosen, a feature's partial lambda is the ratio of two residual sums
of squares: from regressing it on those features with, and without, the class indicators. Both are
kept up to date for all features, at the cost of one pass over the rows for each entry.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import fdtrc

COLLINEAR = 1e-7  # a feature with a smaller share of its variance left cannot enter
RIDGE = 1e-12  # keeps F finite for a feature that is constant within each class


class Step(NamedTuple):
    """A feature's entry or removal, with its partial F and that F's p-value."""

    step: int
    action: Literal["enter", "remove"]
    feature: int
    f: float
    p: float


class _Regression:
    """Every feature's least squares on a changing set of columns, which sit in numbered slots.

    The pseudo-inverse follows by Greville's updates. Each column has an entry of its own past
    its end, which is the ridge.
    """

    def __init__(self, squares: np.ndarray, length: int, slots: int) -> None:
        self.squares, self.length = squares, length  # each feature's residual sum of squares
        self.columns, self.inverse = np.zeros((2, slots, length + slots))
        self.products = np.zeros((slots, len(squares)))  # of each column with every feature
        self.used = 0  # slots from here on have never been filled

    def enter(self, slot: int, column: np.ndarray, products: np.ndarray) -> None:
        self.used = max(self.used, slot + 1)
        columns, inverse = self.columns[: self.used], self.inverse[: self.used]
        columns[slot, : self.length], columns[slot, self.length + slot] = column, RIDGE**0.5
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
        inverse = self.inverse[: self.used]
        lost = inverse[slot] / np.linalg.norm(inverse[slot])
        coefficients = inverse @ lost
        self.squares += (coefficients @ self.products[: self.used]) ** 2
        inverse -= coefficients[:, np.newaxis] * lost
        self.columns[slot] = inverse[slot] = 0

    def inflations(self) -> np.ndarray:
        """One over each slot's residual sum of squares on the other columns."""
        return np.vecdot(self.inverse[: self.used], self.inverse[: self.used])


class _Model:
    """The chosen features, and what they leave unexplained of every feature at unit length."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, slots: int) -> None:
        self.labels, self.sizes = labels, np.bincount(labels)
        self.rows = np.array(rows, dtype=float)
        means = np.eye(len(self.sizes))[labels].T @ self.rows / self.sizes[:, np.newaxis]
        centre = self.sizes @ means / len(rows)
        self.rows -= centre
        lengths = np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows))
        varies = lengths > 1e-13 * len(rows) * np.abs(centre)  # by more than the mean's rounding
        self.scales = varies / np.where(varies, lengths, 1)
        self.means = (means - centre) * self.scales
        self.total = _Regression(varies.astype(float), len(rows), slots)
        self.within = _Regression(varies - self.sizes @ self.means**2, len(rows), slots)
        self.slots: dict[int, int] = {}  # of each chosen feature

    def best_outside(self) -> tuple[int, float, float]:
        """The feature with the largest F to enter, that F, and its p-value."""
        total, within = self.total.squares, self.within.squares
        ratios = np.where(total > COLLINEAR, (total + RIDGE) / (np.maximum(within, 0) + RIDGE), 1)
        feature = int(ratios.argmax())
        return feature, *self._test(ratios[feature], len(self.slots))

    def worst_inside(self) -> tuple[int, float, float]:
        """The chosen feature with the smallest F to remove, that F, and its p-value."""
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
        between, within = len(self.sizes) - 1, len(self.rows) - len(self.sizes) - others
        f = max(float(inverse_lambda) - 1, 0.0) * within / between
        return f, float(fdtrc(between, within, f))


def stepwise(
    rows: np.ndarray, labels: np.ndarray, *, p_enter: float, p_remove: float, most: int
) -> Iterator[Step]:
    """Enter the best feature, remove any that it has made needless, and repeat."""
    most = min(most, rows.shape[1], len(rows) - int(labels.max()) - 1)  # F needs a spare row
    model, number = _Model(rows, labels, most), 0
    seen: set[frozenset[int]] = set()  # meeting a set again would begin a cycle
    while len(model.slots) < most and frozenset(model.slots) not in seen:
        seen.add(frozenset(model.slots))
        feature, f, p = model.best_outside()
        if p >= p_enter:
            return
        model.enter(feature)
        yield Step(number := number + 1, "enter", feature, f, p)
        while len(model.slots) > 1 and (worst := model.worst_inside())[2] > p_remove:
            model.remove(worst[0])
            yield Step(number := number + 1, "remove", *worst)


def replay(steps: list[Step], most: int) -> tuple[list[Step], list[int]]:
    """The steps taken under a cap of `most` features, and the features that they leave."""
    chosen: list[int] = []
    for index, step in enumerate(steps):
        if step.action == "remove":
            chosen.remove(step.feature)
        elif len(chosen) < most:
            chosen.append(step.feature)
        else:
            return steps[:index], chosen
    return steps, chosen
