"""What the user says, or leaves unsaid, about the classes."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from braincad.errors import InputError, look_up

_WELL = re.compile(
    r"(healthy|normal|control|benign|neg(ative)?|-|false|none|no|non.*|no[ _-]?tumou?r|no[ _-].*"
    r"|hc|cn|nc|0|low(er)?|lgg)s?([ _-].*)?",
    re.IGNORECASE,
)


def positive_class(classes: Sequence[str], given: str | None) -> str | None:
    """Of two classes, the one that counts as disease: as given, else the one that sounds ill."""
    if len(classes) != 2:
        if given is not None:
            raise InputError(
                f"--positive needs two classes, and there are {len(classes)}. Leave it out to get "
                "each class's figures, or --merge the classes into two."
            )
        return None
    if given is not None:
        return look_up(given, classes, "--positive class")
    first, second = classes
    return first if _WELL.fullmatch(second) and not _WELL.fullmatch(first) else second


def class_priors(classes: Sequence[str], prevalence: Mapping[str, float] | None) -> np.ndarray:
    """Equal, unless prevalences are given. Classes that are not named share what is left."""
    codes = {name: code for code, name in enumerate(classes)}
    priors = np.full(len(classes), np.nan)
    for name, share in (prevalence or {}).items():
        priors[codes[look_up(name, codes, "--prevalence class")]] = share if share > 0 else -1
    unnamed = np.isnan(priors)
    priors[unnamed] = (1 - priors[~unnamed].sum()) / max(1, unnamed.sum())
    if not (priors > 0).all() or abs(priors.sum() - 1) > 0.015:
        raise InputError(
            f"--prevalence is {dict(prevalence or {})}. Give shares between 0 and 1 that add up "
            "to 1, or that leave some for the classes not named."
        )
    return priors / priors.sum()
