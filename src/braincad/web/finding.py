"""What a model says of one scan, in the words and numbers that the page shows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.tables import cell_text, heading_key
from braincad.errors import InputError
from braincad.models.ready import ready_models
from braincad.models.tasks import ClassificationTask
from braincad.report.answers import NO_LESION, choice
from braincad.report.wording import amount, and_list, percent

if TYPE_CHECKING:
    from braincad.models.model import Examination, Model

_TIE = 0.05  # Probabilities that differ by less are not presented as a finding.


def introduce(model: "Model | None") -> dict[str, Any]:
    """Describe the model for the page or, without one, the ready-trained models that it offers."""
    if model is None:
        offers = [
            {"name": each.name, "about": f"{each.purpose} It is ready-trained, for {each.takes}."}
            for each in ready_models()
            if each.file
        ]
        return {"model": None, "choice": "", "offers": offers}
    forced = choice("The model", model.classes, model.can_find_none) if model.classes else ""
    return {"model": repr(model), "choice": forced, "offers": []}


def examine(model: "Model", entry: Entry, row: Cohort | None) -> "Examination":
    """Apply a model to a scan. `row` is the cohort of that one scan, unless it was dropped."""
    if missing := [name for name in model.columns if _cell(row, name) is None]:
        cause = "--scans does not give" if row else "a dropped scan does not have"
        raise InputError(
            f"This model needs {and_list(missing)} beside each scan, which {cause}. Start the "
            "viewer with --scans and a table that has the scans' paths in a column image, and "
            f"the column{'s' if len(model.columns) > 1 else ''} {and_list(model.columns)}."
        )
    return model.examine(row or entry.source, entry.box)


def describe(model: "Model", result: "Examination", row: Cohort | None) -> dict[str, Any]:
    """Word a result. Probabilities are pairs, since JavaScript sorts numeric keys."""
    predicted, remarks, threshold = result.predicted, [], model.provenance.threshold
    if model.target and (estimate := result.estimate):
        predicted = f"{model.target} {amount(estimate.value)}"
        remarks.append(f"90% interval: {amount(estimate.low)} to {amount(estimate.high)}.")
        if known := _cell(row, model.target):
            remarks.append(f"The table gives {known}.")
    # Without a lesion, the probabilities say only what one would be, and would read as a finding.
    probabilities = {} if predicted == NO_LESION else result.probabilities
    if (
        probabilities
        and threshold is not None
        and isinstance(task := model.task, ClassificationTask)
    ):
        remarks.append(
            f"The model calls {task.positive} from a probability of {percent(threshold)}, for "
            f"{task.operating_point}."
        )
    if values := [f"{name} {_cell(row, name) or 'blank'}" for name in model.columns]:
        remarks.append(f"It uses the table's {and_list(values)}.")
    return {
        "predicted": predicted,
        "no_lesion": predicted == NO_LESION,
        "probabilities": list(probabilities.items()),
        # With a threshold, the decision is no contest between the probabilities.
        "rivals": _rivals(probabilities) if threshold is None else [],
        "remarks": remarks,
        "warnings": [found.text for found in result.findings if found.severity != "note"],
        "unfamiliar": result.unfamiliar,
        "legend": ("lower", "higher") if model.target else ("against", "for"),
    }


def _rivals(probabilities: Mapping[str, float]) -> list[str]:
    """List the likeliest classes, if there are several with nearly the same probability."""
    ranked = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    close = [name for name in ranked if probabilities[ranked[0]] - probabilities[name] < _TIE]
    return close if len(close) > 1 else []


def _cell(row: Cohort | None, name: str) -> str | None:
    """Give a scan's value in the column `name` as text, or None if there is no such column."""
    columns = row.covariates if row else pd.DataFrame()
    headings = (heading for heading in columns if heading_key(heading) == heading_key(name))
    return next((cell_text(columns[heading].iloc[0]) for heading in headings), None)
