"""How the user asks for data to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `load_cohort`, which explains them."""

    label: str | None
    patient: str | None
    covariates: Sequence[str] | None
    images: str | Path | None
    id: str | None
    sheet: str | None
    where: Sequence[str]
    merge: Sequence[str]
    labelled: bool

    @property
    def picks_label(self) -> bool:
        return self.label is not None and self.label.casefold() != "label"
