"""Covariates as methods see them: floats with NaN for blanks, or text with "" for blanks.

Text is reduced to a key, so that "Male" in new data is the "male" of training.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import name_key, to_number
from braincad.cohort.tables import heading_key
from braincad.errors import Finding, InputError, listing
from braincad.models.method import Covariate


def covariate_values(cohort: Cohort, name: str, *, as_text: bool = False) -> np.ndarray:
    """Give one covariate, as text if it is categorical or if `as_text` asks for that."""
    values = cohort.covariates[name]
    if cohort.schema.covariates[name] == "continuous" and not as_text:
        return values.to_numpy(float)
    return np.array(["" if pd.isna(value) else _key(value) for value in values], str)


def match_covariates(
    cohort: Cohort, wanted: Sequence[Covariate]
) -> tuple[dict[str, np.ndarray], list[Finding]]:
    """Find the columns that a trained model needs, and report the values that it cannot use."""
    headings = {heading_key(name): name for name in cohort.schema.covariates}
    if missing := [each.name for each in wanted if heading_key(each.name) not in headings]:
        raise InputError(
            f"This model needs the column(s) {listing(dict.fromkeys(missing))} beside each scan. "
            "Give a table that has them, and the scans' paths in a column `image`."
        )
    matched, findings = {}, list[Finding]()
    for covariate in wanted:
        heading = headings[heading_key(covariate.name)]
        values = covariate_values(cohort, heading, as_text=covariate.levels is not None)
        if covariate.levels is None and values.dtype.kind != "f":
            text = [each for each in values if each and to_number(each) is None]
            raise InputError(
                f"The model takes '{covariate.name}' as a number, but here it is text, such as "
                f"'{(text or values)[0]}'. Write plain numbers, or leave cells blank."
            )
        matched[covariate.name] = values
        findings += _unusable_values(cohort, covariate, values)
    return matched, findings


def _key(value: str | float) -> str:
    """Spell a category in one way, whether its column was read as text or as numbers."""
    number = to_number(value) if isinstance(value, str) else value
    return name_key(str(value)) if number is None else f"{number:.15g}"


def _unusable_values(cohort: Cohort, covariate: Covariate, values: np.ndarray) -> Iterator[Finding]:
    name, levels = covariate.name, covariate.levels
    unknown = np.isnan(values) if levels is None else ~np.isin(values, levels)
    if not unknown.any():
        return
    new = sorted(set(values[unknown].tolist()) - {""}) if levels is not None else []
    if covariate.harmonises:
        outcome = "Their features are not harmonised, so their site may bias their results."
    elif new and unknown.all():
        raise InputError(
            f"The model knows '{name}' as {listing(levels or ())}, but here it is {listing(new)}. "
            "Spell it as in training, or leave cells blank where it is unknown."
        )
    else:
        outcome = "The training mean stands in for it."
    cause = f"blank, or new to the model ({listing(new)})," if new else "blank"
    text = f"'{name}' is {cause} for {unknown.sum():,} scan(s). {outcome}"
    yield Finding("warning", text, cohort.names(unknown))
