"""Decide whether a cohort's labels are classes or amounts."""

import re
from collections import Counter
from dataclasses import replace

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import MAX_NUMBERED_CLASSES, to_number
from braincad.errors import Finding, InputError, listing, look_up

TASKS = ("classification", "regression")

_MARKED_NUMBER = re.compile(r"\W?[\d.,]+(\D{0,7})")


def with_target(cohort: Cohort, task: str | None) -> Cohort:
    """Declare the labels as `task` says, or else guess, and say so if they are taken as amounts.

    A column of numbers with many values holds amounts. Folders hold classes, whatever their names.
    """
    task = None if task is None else look_up(task, TASKS, "--task")
    labels = set(cohort.table["label"].dropna())
    text = sorted(label for label in labels if to_number(label) is None)
    name, n_numbers = cohort.schema.label, len(labels) - len(text)
    # Numbers that all carry one mark or unit, as in 75% or 075Y, are amounts too.
    marks = Counter(match[1] for label in text if (match := _MARKED_NUMBER.fullmatch(label)))
    n_numbers += max(marks.values(), default=0)
    if task is None and name and n_numbers > max(MAX_NUMBERED_CLASSES, len(labels) / 2):
        note = (
            f"The column '{name}' holds a number with {n_numbers:,} values, so this is a "
            "regression. If the values are classes, pass --task classification."
        )
        cohort = cohort.with_findings(Finding("note", note))
    elif task != "regression":
        return replace(cohort, schema=replace(cohort.schema, numeric_label=False))
    if text:
        raise InputError(
            f"Regression needs a number for each label, but {name or 'label'} holds "
            f"{listing(map(repr, text), 4)}. Write plain numbers there, leave those rows out with "
            "--where, or pass --task classification."
        )
    numbers = [label and repr(to_number(label)).removesuffix(".0") for label in cohort["label"]]
    schema = replace(cohort.schema, numeric_label=True)
    return replace(cohort.with_columns(label=numbers), schema=schema)
