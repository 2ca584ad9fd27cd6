"""What braincad took the data to mean, each point beside the option that overrides it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding, listing

_LEFT_OUT = re.compile(r"(?i)\bleft out\b|\bnot used\b|\bskipped\b")
_MAX_NAMES = 200


class Inference(NamedTuple):
    """One thing that was inferred or declared about a cohort, and how to change it."""

    subject: str
    value: str
    override: str


def inferences(
    cohort: Cohort, findings: Sequence[Finding], preprocessing: str, positive: str | None
) -> Iterator[Inference]:
    """Describe how a cohort was understood, once its scans have been read and grouped."""
    schema = cohort.schema
    if schema.layout:
        yield Inference("Layout", schema.layout, "--images DIR --id COLUMN, or edit scans.csv")
    yield Inference("Label", _labels(cohort), "--label COLUMN, --merge NEW=A,B")
    if cohort.labelled:
        task = "regression" if schema.numeric_label else "classification"
        yield Inference("Task", task, "--task classification|regression")
    if len(cohort.classes) == 2:
        yield Inference("Positive class", positive or "none", "evaluate --positive CLASS")
    yield Inference("Patient", _patients(cohort), "--patient COLUMN, or edit scans.csv")
    yield Inference("Contrasts", _contrasts(cohort), "--series PATTERN")
    for kind, other in (("continuous", "categorical"), ("categorical", "continuous")):
        names = [
            f"{name} (declared)" if name in schema.declared else name
            for name in schema.covariates
            if schema.covariates[name] == kind
        ]
        if names:
            subject = f"{kind.capitalize()} covariates"
            yield Inference(subject, listing(names, _MAX_NAMES), f"--{other} A,B, --covariates A,B")
    yield from _preprocessing(cohort, preprocessing)
    if count := sum(len(each.items) for each in findings if _LEFT_OUT.search(each.text)):
        value = f"{count:,} file(s) or row(s), listed with the reasons among the findings"
        yield Inference("Left out", value, "--series PATTERN, --where TEST, or edit scans.csv")


def _labels(cohort: Cohort) -> str:
    if not cohort.labelled:
        return "none"
    origin = cohort.schema.label_origin or "as given"
    blank = (~cohort.has("label")).sum()
    values = listing(cohort.classes) or "numbers"
    return f"{origin}: {values}" + (f"; none for {blank:,} scan(s)" if blank else "")


def _patients(cohort: Cohort) -> str:
    estimated, origin = cohort["estimated"], cohort.schema.patient_origin or "as given"
    if estimated.all():
        return "estimated from the pixels"
    rest = f"; estimated from the pixels for {estimated.sum():,} scan(s)" if estimated.any() else ""
    if cohort.has_unreliable_ids:
        rest = "; these seem to name scans, so folds follow the pixels"
    first = cohort["patient"][~estimated][0]
    example = f", such as {first}" if cohort.public_names[first] == first else ""
    return origin + example + rest


def _contrasts(cohort: Cohort) -> str:
    schema = cohort.schema
    names = ", ".join(schema.contrasts) or f"{cohort['n_contrasts'][0]}, not named"
    is_new = schema.series and schema.series != "|".join(schema.contrasts)
    return f"{names}; selected by '{schema.series}'" if is_new else names


def _preprocessing(cohort: Cohort, space: str) -> Iterator[Inference]:
    is_volume = cohort["n_slices"] > 1
    if is_volume.any():
        value = "volumes are aligned to the MNI template"
        yield Inference("Preprocessing", value, "--orientation AXES, --spacing X,Y,Z")
    if not is_volume.all():
        value = "keep their common frame" if space == "native" else "are cropped to the head"
        yield Inference(
            "Preprocessing", f"pictures {value}", "none: their sizes and margins decide"
        )
