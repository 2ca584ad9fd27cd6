"""Options that several commands share. They import nothing heavy, so that --help is quick."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from braincad.errors import InputError

Data = Annotated[
    Path, Argument(metavar="DATA", help="A table (CSV, TSV, XLSX) or a folder of class folders.")
]
Scans = Annotated[list[Path], Argument(metavar="SCANS...", help="Files, folders or a table.")]
MODEL_HELP = "A file saved by `braincad train`, or a name from `braincad models`."
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without scans that cannot be read.")]
Test = Annotated[
    Path | None, Option(metavar="DATA", help="An external test set, read with the same options.")
]
Positive = Annotated[str | None, Option(metavar="CLASS", help="Of two classes, the disease.")]
Task = Annotated[
    str | None,
    Option(metavar="KIND", help="classification or regression; by default the labels decide."),
]
Clinical = Annotated[
    str | None, Option(metavar="A,B", help="Covariates to model, alone and with the scans.")
]
Harmonise = Annotated[
    str | None, Option(metavar="COLUMN", help="Harmonise features between these sites, by ComBat.")
]
Sensitivity = Annotated[
    float | None, Option(metavar="SHARE", help="Choose the threshold that gives this sensitivity.")
]
Specificity = Annotated[
    float | None, Option(metavar="SHARE", help="Choose the threshold that gives this specificity.")
]
Prevalence = Annotated[
    list[str] | None,
    Option(metavar="CLASS=SHARE", help="How common a class is taken to be. Repeatable."),
]


def _reading(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Reading the data")


def _running(*names: str, text: str, **limits: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Running", **limits)


@dataclass(frozen=True)
class Reading:
    """The options of `load_cohort` and `load_scans`."""

    label: Annotated[str | None, _reading("COLUMN", "The column of labels.")] = None
    patient: Annotated[str | None, _reading("COLUMN", "The column of patient ids.")] = None
    covariates: Annotated[str | None, _reading("A,B", "Keep only these covariates.")] = None
    categorical: Annotated[str | None, _reading("A,B", "Numbers that are codes, as sites.")] = None
    continuous: Annotated[str | None, _reading("A,B", "Numbers that are amounts, as ages.")] = None
    images: Annotated[Path | None, _reading("DIR", "Join a sheet of ids to this folder.")] = None
    id: Annotated[str | None, _reading("COLUMN", "Join --images on ID or ID,VISIT.")] = None
    sheet: Annotated[str | None, _reading("NAME", "The sheet of a workbook.")] = None
    series: Annotated[str | None, _reading("PATTERN", "The contrasts, series or files.")] = None
    where: Annotated[list[str] | None, _reading("TEST", "Keep rows: 'Age>=60'. Repeatable.")] = None
    merge: Annotated[list[str] | None, _reading("NEW=A,B", "Join labels. Repeatable.")] = None
    orientation: Annotated[str | None, _reading("AXES", "Where axes point, as in ASL.")] = None
    spacing: Annotated[str | None, _reading("1,1,5", "Of pictures and stacks, in mm.")] = None
    mask_labels: Annotated[str | None, _reading("1,4", "The mask values that are lesion.")] = None

    def keeping(self, *columns: str | None) -> "Reading":
        """Add the columns that other options name to any list of covariates."""
        if self.covariates is None:
            return self
        names = ",".join(filter(None, (self.covariates, *columns))).split(",")
        distinct = {name.strip().casefold(): name for name in names}
        return replace(self, covariates=",".join(distinct.values()))


@dataclass(frozen=True)
class Running:
    """The options that say how a command runs, rather than what it computes."""

    seed: Annotated[int, _running(text="Seeds every random choice.", min=0)] = 0
    jobs: Annotated[int | None, _running(text="Processes to use; all cores by default.", min=1)] = (
        None
    )
    scheduler: Annotated[
        str | None, _running(text="A Dask scheduler to use.", metavar="ADDRESS")
    ] = None
    quiet: Annotated[bool, _running("--quiet", text="Show no progress or messages.")] = False
    debug: Annotated[bool, _running("--debug", text="Show the traceback of an error.")] = False


def spread_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present a `Reading` or `Running` parameter to Typer as one option for each of its fields."""
    parameters = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in parameters if p.annotation in (Reading, Running)}

    @wraps(command)
    def gathered(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(
                **{field.name: options.pop(field.name) for field in fields(group)}
            )
        command(**options)

    flat = [parameter for parameter in parameters if parameter.name not in groups]
    flat += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    gathered.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    )
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered


def parse_prevalence(assignments: list[str] | None) -> dict[str, float] | None:
    """Read the values of --prevalence, such as dementia=0.1."""
    try:
        pairs = [assignment.rsplit("=", 1) for assignment in assignments or ()]
        return {name: float(share) for name, share in pairs} or None
    except ValueError:
        raise InputError(
            f"--prevalence is {' '.join(assignments or ())}. Write CLASS=SHARE, such as "
            "--prevalence dementia=0.1, once for each class."
        ) from None
