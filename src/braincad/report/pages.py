"""Render the templates as pages that open offline, and in which users' text stays text."""

import base64
from collections import Counter
from functools import cache
from statistics import fmean
from typing import Any

import jinja2

from braincad.io.labels import label_colour
from braincad.report import answers, masks, verdicts, wording
from braincad.report.methods_paragraph import methods_paragraph
from braincad.report.records import COLOURS_OVER_LABELS, MASK_COLOURS, MethodResult
from braincad.segmentation.metrics import averages, reference_labels
from braincad.segmentation.prompts import METHODS
from braincad.stages import spell
from braincad.version import VERSION


def render(template: str, **context: Any) -> str:
    """Fill one of the templates. Every value is escaped."""
    return _environment().get_template(template).render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("braincad.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        version=VERSION,
        no_lesion=answers.NO_LESION,
        not_ruled_out=answers.NOT_RULED_OUT,
        answer=answers.answer,
        metric_titles=wording.METRIC_TITLES,
        regression_titles=wording.REGRESSION_TITLES,
        mask_colours=MASK_COLOURS,
        segmentation_methods=METHODS,
        check_verdict=verdicts.check_verdict,
        evaluation_verdict=verdicts.evaluation_verdict,
        mask_verdict=masks.mask_verdict,
        mask_averages=averages,
        lesion_table=masks.lesion_table,
        reference_labels=reference_labels,
        colours_over_labels=COLOURS_OVER_LABELS,
        label_colour=label_colour,
        methods_paragraph=methods_paragraph,
        chosen_settings=_chosen_settings,
        share_kept=_share_kept,
    )
    environment.filters.update(
        data_uri=_data_uri,
        percent=wording.percent,
        in_points=wording.in_points,
        amount=wording.amount,
        signed=wording.signed,
        duration=wording.duration,
        count="{:,}".format,
        scans=wording.count_scans,
        capitalised=wording.capitalised,
    )
    return environment


def _data_uri(content: str | bytes) -> str:
    """Turn the text of an SVG, or the bytes of a JPEG, into the `src` of an image."""
    kind, data = ("svg+xml", content.encode()) if isinstance(content, str) else ("jpeg", content)
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _chosen_settings(result: MethodResult) -> str:
    """List the settings that the folds chose, with the number of folds that chose each."""
    chosen: dict[str, Counter[str]] = {}
    for fold in result.folds:
        for name, value in fold.chosen.items():
            chosen.setdefault(name, Counter())[spell(value)] += 1
    return "; ".join(
        f"{name} " + ", ".join(f"{value} ({count})" for value, count in counts.most_common())
        for name, counts in chosen.items()
    )


def _share_kept(result: MethodResult) -> float:
    """Average over folds the share of the training rows that a downsized kernel basis kept."""
    return fmean(fold.details["kept"] / fold.details["rows"] for fold in result.folds)
