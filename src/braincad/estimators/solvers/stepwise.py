"""Stepwise selection by the partial F of Wilks' lambda.

Given the features already chosen, a feature's partial lambda is the ratio of two residual sums
of squares: from regressing it on those features with, and without, the class indicators. Both are
kept up to date for all features, at the cost of one pass over the rows for each step.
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
    """Least squares on a changing set of columns, by Greville's updates of the pseudo-inverse."""

    def __init__(self, length: int, slots: int) -> None:
        self.length = length
        self.columns, self.inverse = np.zeros((2, slots, length + slots))

    def enter(self, slot: int, column: np.ndarray, used: int) -> np.ndarray:
        """Put a column in a free slot, among the first `used`. Gives the unit direction gained."""
        columns, inverse = self.columns[:used], self.inverse[:used]
        columns[slot, : self.length], columns[slot, self.length + slot] = column, RIDGE**0.5
        coefficients = inverse @ columns[slot]
        residual = columns[slot] - coefficients @ columns
        residual -= (inverse @ residual) @ columns  # a second pass removes rounding error
        square = residual @ residual
        inverse -= np.outer(coefficients / square, residual)
        inverse[slot] = residual / square
        return residual[: self.length] / square**0.5

    def remove(self, slot: int) -> np.ndarray:
        """Free a slot. Gives the unit direction lost."""
        direction = self.inverse[slot] / np.linalg.norm(self.inverse[slot])
        self.inverse -= np.outer(self.inverse @ direction, direction)
        self.columns[slot] = self.inverse[slot] = 0
        return direction[: self.length]

    def unique_squares(self, slots: list[int]) -> np.ndarray:
        """Each slot's residual sum of squares on the other columns."""
        inverse = self.inverse[: max(slots) + 1]
        return 1 / np.einsum("ij,ij->i", inverse, inverse)[slots]


class _Model:
    """The chosen features, and what they leave unexplained of every feature."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, slots: int) -> None:
        self.rows = np.subtract(rows, rows[0], dtype=float)  # a constant column is exactly 0
        self.rows -= self.rows.mean(axis=0)
        lengths = np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows))
        self.rows /= np.where(lengths > 0, lengths, 1)
        self.labels, self.sizes = labels, np.bincount(labels)
        indicators = labels == np.arange(len(self.sizes))[:, np.newaxis]
        self.means = (indicators / self.sizes[:, np.newaxis]) @ self.rows
        total = (lengths > 0).astype(float)
        self.squares = np.array([total, total - self.sizes @ self.means**2])  # total, within
        self.total, self.within = (_Regression(len(rows), slots) for _ in range(2))
        self.slots: dict[int, int] = {}  # of each chosen feature

    def best_outside(self) -> tuple[int, float, float]:
        """The feature with the largest F to enter, that F, and its p-value."""
        total, within = self.squares
        ratios = np.where(total > COLLINEAR, (total + RIDGE) / (np.maximum(within, 0) + RIDGE), 1)
        feature = int(ratios.argmax())
        return feature, *self._test(ratios[feature], len(self.slots))

    def worst_inside(self) -> tuple[int, float, float]:
        """The chosen feature with the smallest F to remove, that F, and its p-value."""
        slots = list(self.slots.values())
        ratios = self.total.unique_squares(slots) / self.within.unique_squares(slots)
        return list(self.slots)[ratios.argmin()], *self._test(ratios.min(), len(slots) - 1)

    def enter(self, feature: int) -> None:
        slot = min(set(range(len(self.slots) + 1)) - set(self.slots.values()))
        self.slots[feature] = slot
        column, used = self.rows[:, feature].copy(), max(self.slots.values()) + 1
        deviations = column - self.means[self.labels, feature]
        gained = self.total.enter(slot, column, used), self.within.enter(slot, deviations, used)
        self.squares -= self._squared_projections(gained)

    def remove(self, feature: int) -> None:
        slot = self.slots.pop(feature)
        lost = self.total.remove(slot), self.within.remove(slot)
        self.squares += self._squared_projections(lost)

    def _squared_projections(self, directions: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return (np.array(directions) @ self.rows) ** 2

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
