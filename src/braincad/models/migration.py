"""The migration of a model file's recipe from format 1, which release 0.2.0 wrote, to format 2.

No other module knows format 1. The migration rewrites only the JSON, and leaves the arrays alone.
"""

import json
from typing import Any

from braincad.models.tasks import ClassificationTask

Fields = dict[str, Any]

# Format 1 did not record its preprocessing. These are the versions that release 0.2.0 had.
_PREPROCESSOR_VERSION = 3
_REGISTRATION_VERSION = 7

_RENAMED_KINDS = {
    "blend": "ensemble",
    "blended-rows": "auto",
    "cells": "pair-tables",
    "code": "quantiser",
    "expert": "base-learner",
    "focus": "salient-sampler",
    "layout": "block-means",
    "mirrored": "mirror-sum",
    "neighbours": "nearest-neighbours",
    "novelty": "out-of-distribution",
    "patches": "patch-sampler",
    "proximity": "nearest-planes",
    "rows": "pipeline",
    "step": "extractor",
}
# Both of these are keyed by the kinds of format 1.
_RENAMED_FIELDS = {
    "blend": {"experts": "learners"},
    "blended-rows": {"typical": "mean_row"},
    "expert": {"codes": "quantisers"},
    "fisher-vectors": {
        "describer": "sampler",
        "axes": "projection",
        "words": "codebook",
        "spreads": "scales",
        "shares": "priors",
    },
    "focus": {
        "reach": "position_scale",
        "solid": "intensity_channels",
        "depth": "depth_channel",
        "scalp": "scalp_depths",
        "softness": "temperature",
        "below": "darker_than",
    },
    "lesion-guided": {"finder": "detector", "refiner": "segmenter", "single": "single_lesion"},
    "mean-descriptor": {"describer": "sampler"},
    "patches": {"reach": "position_scale"},
    "provenance": {"outlines": "segments"},
    "rows": {"typical": "mean_row"},
}
_RENAMED_PROBE_RESULTS = {
    "novelty": "distance",
    "first look": "detector",
    "second look": "segmenter",
}
# The extractor now tells these, so a fitted pipeline no longer stores them.
_DROPPED_PIPELINE_FIELDS = ("side", "outliner", "costly")


def migrate(recipe: str) -> str:
    """Convert the JSON recipe of a format 1 file into the format 2 recipe of the same model."""
    old = _rename(json.loads(recipe))["fields"]
    fitted, provenance = old["fitted"]["fields"], old["training"]["fields"]

    # A pipeline had one feature step, which held the frame. Lesion-guided had none.
    frame = None
    if steps := fitted.pop("steps"):
        [fitted["extractor"]] = steps
        frame = fitted["extractor"]["fields"].pop("frame")
    for name in _DROPPED_PIPELINE_FIELDS:
        fitted.pop(name, None)

    provenance["ignores_boxes"] = False
    classes, priors = old["classes"], provenance.pop("priors")
    if classes:
        positive = ClassificationTask.of(classes).positive
        task = _object("classification", classes=classes, priors=priors, positive=positive)
    else:  # It learned from masks alone, and had a classifier of one class as a placeholder.
        task = _object("segmentation")
        fitted.update(scorer=None, calibration=None)

    model = _object(
        "model",
        method=old["method"],
        task=task,
        n_contrasts=old["contrasts"],
        preprocessor=_object(
            "preprocessor",
            frame=frame,
            version=_PREPROCESSOR_VERSION,
            registration_version=_REGISTRATION_VERSION,
        ),
        fitted=old["fitted"],
        detector=old["familiarity"],
        series=old["series"],
        provenance=old["training"],
    )
    probe = {"fields": _rename_keys(old["probe"]["fields"], _RENAMED_PROBE_RESULTS)}
    return json.dumps({"fields": {"model": model, "probe": probe, "volume_probe": None}})


def _rename(node: Any) -> Any:
    """Give every object below `node` the names that its kind and its fields have in format 2."""
    if isinstance(node, list):
        return [_rename(each) for each in node]
    if not isinstance(node, dict) or "fields" not in node:
        return node
    fields = {name: _rename(each) for name, each in node["fields"].items()}
    if "kind" not in node:
        return {"fields": fields}
    kind = node["kind"]
    renamed = _rename_keys(fields, _RENAMED_FIELDS.get(kind, {}))
    return {"kind": _RENAMED_KINDS.get(kind, kind), "fields": renamed}


def _rename_keys(fields: Fields, new_names: dict[str, str]) -> Fields:
    return {new_names.get(name, name): value for name, value in fields.items()}


def _object(kind: str, **fields: Any) -> Fields:
    return {"kind": kind, "fields": fields}
