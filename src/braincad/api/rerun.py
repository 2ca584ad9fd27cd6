"""The command `rerun`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from braincad.api.anatomy import measure
from braincad.api.cohorts import check, evaluate, train
from braincad.api.segmentation import segment
from braincad.cohort.cohort import Cohort
from braincad.cohort.loading import load_cohort, load_scans
from braincad.errors import Finding, InputError, by_severity, listing
from braincad.models.model import Model, load_model, load_ready_model
from braincad.results.base import Results
from braincad.runtime.run_record import RunRecord, file_hash

_COMMANDS: dict[str, Callable[..., Any]] = {
    command.__name__: command
    for command in (check, evaluate, train, Model.predict, segment, measure)
}


def rerun(folder: str | os.PathLike[str], *, jobs: int | None = None) -> Results | Model:
    """Repeat a run from the record that was saved with its results.

    With the same inputs and versions, it gives the same results. Any input or version that has
    changed is named in a finding, and the run goes ahead with what is there now.

    Parameters
    ----------
    folder : path
        A folder of results, or a model file that has the record of ``braincad train`` beside it.
    jobs : int, optional
        The number of processes. By default there is one for each core. It changes no result.

    Returns
    -------
    Results or Model
        What the recorded command returns. It is not saved.

    Raises
    ------
    InputError
        If there is no record, if the run had scans, a model or code that existed only in memory, or
        if the command refuses its inputs as they are now.
    """
    old = RunRecord.read(Path(folder))
    if old.unrepeatable:
        raise InputError(f"That run cannot be repeated: {old.unrepeatable}. Run its script again.")
    if old.command not in _COMMANDS or not Path(old.directory).is_dir():
        raise InputError(
            f"`braincad {old.command}` cannot be run in {old.directory}. Restore that folder, and "
            f"use braincad {old.versions.get('braincad')}."
        )
    try:
        with chdir(old.directory):
            options = {name: _restored(value) for name, value in old.options.items()}
            result = _COMMANDS[old.command](**options, jobs=jobs)
    except InputError as error:
        now = {name: file_hash(Path(old.directory, name)) for name in old.inputs}
        if changes := list(_changed_files(old.inputs, now)):
            raise InputError(f"{error}\nSince that run: {listing(changes, 20, '; ')}.") from error
        raise
    findings = by_severity([*_differences(old, result.run), *result.findings])
    if hasattr(result, "record"):
        result = replace(result, record=replace(result.record, findings=findings))
    return replace(result, findings=findings)


def _restored(value: Any) -> Any:
    """Load again the cohort or model for which a recorded argument stands."""
    match value:
        case {"model": str(path)}:
            return load_model(Path(path))
        case {"ready_model": str(name)}:
            return load_ready_model(name)
        case {"cohort": dict(origin)}:
            return _loaded(origin)
    return value


def _loaded(origin: Mapping[str, Any]) -> Cohort:
    with chdir(origin["directory"]):
        if origin["loader"] == "load_cohort":
            cohort = load_cohort(origin["paths"][0], **origin["options"])
        else:
            cohort = load_scans(origin["paths"], **origin["options"])
    return replace(cohort, name=origin["name"], simulated=origin["simulated"])


def _differences(old: RunRecord, new: RunRecord) -> Iterator[Finding]:
    changes = list(_changed_files(old.inputs, new.inputs))
    if not changes and old.options != new.options:  # Labels may come from other files too.
        changes = ["the labels, patients or covariates of its scans have changed"]
    if changes:
        text = f"{len(changes):,} input(s) differ from those of the recorded run."
        yield Finding(
            "warning", f"{text} The results may differ too.", tuple(changes), topic="rerun"
        )
    if moved := tuple(
        f"{name} was {version} and is {new.versions.get(name)}"
        for name, version in old.versions.items()
        if new.versions.get(name) != version
    ):
        text = "Versions differ from those of the recorded run."
        yield Finding("warning", text, moved, topic="rerun")
    if not changes and not moved:
        text = f"All {len(old.inputs):,} inputs, and all versions, are those of the recorded run."
        yield Finding("note", text, topic="rerun")


def _changed_files(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in old:
            yield f"{name} is new"
        elif name not in new:
            yield f"{name} is no longer used"
        elif old[name] != new[name]:
            yield f"{name} has changed" if new[name] else f"{name} is missing"
