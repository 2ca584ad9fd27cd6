"""How the user asks for data to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from braincad.cohort.cells import mask_values
from braincad.io.grids import check_orientation


class Keywords(TypedDict, total=False):
    """The options that `load_cohort`, which explains them, shares with `load_scans`."""

    label: str | None
    patient: str | None
    covariates: Sequence[str] | None
    images: str | Path | None
    id: str | None
    sheet: str | None
    series: str | None
    where: Sequence[str]
    merge: Sequence[str]
    orientation: str | None
    mask_labels: Sequence[int] | str | None


@dataclass(frozen=True)
class Options:
    """Those options, checked, and each in one form."""

    labelled: bool
    label: str | None = None
    patient: str | None = None
    covariates: Sequence[str] | None = None
    images: str | Path | None = None
    id: str | None = None
    sheet: str | None = None
    series: str | None = None
    where: Sequence[str] = ()
    merge: Sequence[str] = ()
    orientation: str | None = None
    mask_labels: tuple[int, ...] | None = None

    @classmethod
    def of(cls, keywords: Keywords, *, labelled: bool) -> "Options":
        given: dict[str, Any] = {key: each for key, each in keywords.items() if each is not None}
        for key in ("where", "merge"):
            if isinstance(given.get(key), str):
                given[key] = [given[key]]
        if isinstance(given.get("covariates"), str):
            given["covariates"] = [name for name in given["covariates"].split(",") if name.strip()]
        for key, check in (("orientation", check_orientation), ("mask_labels", mask_values)):
            given[key] = check(given[key]) if given.get(key) else None
        return cls(labelled, **given)

    @property
    def picks_label(self) -> bool:
        return self.label is not None and self.label.casefold() != "label"
