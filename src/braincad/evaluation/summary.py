"""Describe a cohort class by class, as the first table of a paper does."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.errors import listing
from braincad.evaluation.preparation import Study
from braincad.report.records import ClassSummary, CohortSummary

_FEW_VALUES = 4  # A covariate with no more values than this is tallied, even if it is a number.


def summarise(cohort: Cohort) -> CohortSummary:
    """Count and describe the scans of a cohort that has been read and grouped.

    If the labels are amounts, all scans form one class, and the label is described as a covariate.
    """
    classes = {
        label: _summarise_class(cohort.take(cohort["label"] == label), cohort)
        for label in cohort.classes
    }
    if cohort.schema.numeric_label:
        whole = _summarise_class(cohort, cohort)
        labels = cohort.table.drop_duplicates("patient")["label"].astype(float)
        target = {cohort.schema.label or "label": _describe(labels, is_amount=True)}
        classes = {"all": replace(whole, covariates=target | whole.covariates)}
    return CohortSummary(
        name=cohort.name,
        simulated=cohort.simulated,
        scans=len(cohort),
        volumes=int(np.sum(cohort["n_slices"] > 1)),
        patients=len(set(cohort["patient"])),
        fold_groups=len(set(cohort["fold_group"])),
        patients_estimated=cohort.patients_estimated,
        unreliable_ids=cohort.has_unreliable_ids,
        masks=int(cohort.has("mask").sum()),
        classes=classes,
    )


def participant_flow(study: Study) -> dict[str, int]:
    """Count what was left after each step, from the rows given to the patients analysed."""
    found = "Scans found, with those of the test set" if study.external_test else "Scans found"
    return {
        **study.cohort.origin.rows,
        found: study.n_loaded,
        "Scans that could be read": len(study.as_read),
        "Scans analysed": len(study.cohort),
        "Patients analysed": len(set(study.cohort["patient"])),
    }


def _summarise_class(cohort: Cohort, whole: Cohort) -> ClassSummary:
    one_for_each_patient = cohort.covariates[~cohort.table["patient"].duplicated()]
    sizes = Counter(
        f"{columns} × {rows} × {slices}" if slices > 1 else f"{columns} × {rows}"
        for columns, rows, slices in cohort[["n_columns", "n_rows", "n_slices"]].tolist()
    )
    return ClassSummary(
        scans=len(cohort),
        patients=len(one_for_each_patient),
        covariates={
            name: _describe(
                one_for_each_patient[name],
                is_amount=kind == "continuous" and whole.covariates[name].nunique() > _FEW_VALUES,
            )
            for name, kind in cohort.schema.covariates.items()
        },
        formats=dict(Counter(source.format for source in cohort["source"]).most_common()),
        sizes=dict(sizes.most_common()),
    )


def _describe(values: pd.Series, *, is_amount: bool) -> str:
    """Give the mean, deviation and range of a measurement, or a tally of a few values."""
    known = values.dropna()
    counts = Counter(known)
    if is_amount and len(known) > 1:
        parts = [f"{known.mean():.4g} ± {known.std():.3g} ({known.min():.4g} to {known.max():.4g})"]
    elif len(counts) > max(_FEW_VALUES, len(known) / 2):
        parts = [f"{len(counts)} different values"]  # They may be names, which stay out of reports.
    else:
        tally = [f"{level_name(value)}: {count}" for value, count in counts.most_common()]
        parts = [listing(tally, limit=5)] if tally else []
    if len(known) < len(values):
        parts.append(f"{len(values) - len(known)} blank")
    return "; ".join(parts)


def level_name(value: str | float) -> str:
    """Write one value of a covariate as reports show it."""
    return value if isinstance(value, str) else f"{value:g}"
