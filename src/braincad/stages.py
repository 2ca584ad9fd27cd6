"""Catalogue entries: a named stage of a method, its parameters, and how users spell both."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from braincad.errors import InputError, look_up

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    """One parameter of a stage."""

    summary: str  # What it does, as `braincad methods` prints it.
    candidates: tuple[Any, ...]  # If there are several they are tuned, and the first wins a tie.
    choices: tuple[str, ...] = ()  # The values that are allowed, if it is text.
    limits: tuple[float, float] = (1e-12, math.inf)  # The least and the greatest, if a number.
    # Another parameter's name and values, if this one has an effect only together with them.
    only_with: tuple[str, tuple[Any, ...]] | None = None

    def allows(self, value: Any) -> bool:
        """Tell whether `value` is among the choices, or within the limits."""
        if self.choices:
            return value in self.choices
        return self.limits[0] <= value <= self.limits[1] and value < 1e18

    def parse(self, text: str, name: str) -> Any:
        """Read one value as a user typed it. An error calls the parameter `name`."""
        if self.choices:
            return look_up(text, self.choices, f"value of {name}")
        kind = int if all(isinstance(value, int) for value in self.candidates) else float
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not self.allows(value):
            low, high = self.limits
            span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
            noun = "a whole number" if kind is int else "a number"
            raise InputError(f"{name} is '{text}'. Give {noun} {span}.")
        return value


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A feature extractor, a reducer or a classifier, as the catalogue lists it."""

    name: str  # How it is spelt in a method such as ``dwt+pca+svm``.
    summary: str  # A phrase for `braincad methods` and for a paper's methods paragraph.
    paper: str | None = None  # The page in docs/papers that it comes from.
    parameters: Mapping[str, Parameter] = field(default_factory=dict, hash=False)

    @property
    def grid(self) -> list[Settings]:
        """Every combination of candidates, each without the parameters that have no effect."""
        grid: dict[tuple[Any, ...], Settings] = {}
        for values in itertools.product(*(each.candidates for each in self.parameters.values())):
            settings = dict(zip(self.parameters, values, strict=True))
            for name, parameter in self.parameters.items():
                if parameter.only_with:
                    other, needed = parameter.only_with
                    if settings[other] not in needed:
                        del settings[name]
            grid[tuple(settings.items())] = settings
        return list(grid.values())

    def with_candidates(self, candidates: Mapping[str, tuple[Any, ...]]) -> Self:
        """Return the stage with other values to try for some of its parameters."""
        changed = {
            name: replace(self.parameters[name], candidates=values)
            for name, values in candidates.items()
        }
        return replace(self, parameters={**self.parameters, **changed})

    def describe(self) -> str:
        """Describe the stage and the values of its parameters, for the methods paragraph."""
        phrases, grid = [], self.grid
        for name in self.parameters:
            values = list(dict.fromkeys(spell(each[name]) for each in grid if name in each))
            if len(values) > 1:
                phrases.append(f"{name} from {{{', '.join(values)}}}")
            elif values:
                phrases.append(f"{name} = {values[0]}")
        return f"{self.summary} ({'; '.join(phrases)})" if phrases else self.summary


AnyStage = TypeVar("AnyStage", bound=Stage)


def parse_stage(text: str, catalogue: Mapping[str, AnyStage], role: str) -> AnyStage:
    """Read a stage as users spell it, such as ``svm:kernel=linear,C=0.1/1``.

    The `role` is what an error calls the stages of this `catalogue`, such as "reducer".
    """
    name, _, assignments = text.partition(":")
    stage = catalogue[look_up(name, catalogue, role)]
    candidates = {}
    for assignment in filter(str.strip, assignments.split(",")):
        given, _, values = assignment.partition("=")
        key = look_up(given, stage.parameters, f"parameter of {stage.name}")
        parameter, where = stage.parameters[key], f"{stage.name}:{key}"
        candidates[key] = tuple(parameter.parse(value, where) for value in values.split("/"))
    stage = stage.with_candidates(candidates)
    for key in candidates:
        only_with = stage.parameters[key].only_with
        if only_with and not any(key in settings for settings in stage.grid):
            other, needed = only_with
            raise InputError(
                f"{stage.name}:{key} has no effect unless {other} is "
                f"{' or '.join(map(str, needed))}. Set that too, or leave {key} out."
            )
    return stage


def spell(value: object) -> str:
    """Write a parameter's value as reports show it."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
