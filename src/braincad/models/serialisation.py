"""Fitted objects as JSON and plain arrays, and back. Nothing is pickled.

In the JSON, ``{"array": NAME}`` refers to an array, ``{"fields": {...}}`` is a mapping, and the
same with a ``"kind"`` is one of the objects in `KINDS`.
"""

import json
from collections.abc import Callable
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from braincad.errors import InputError
from braincad.estimators import encoders, predictors
from braincad.estimators.combat import ComBat
from braincad.features.catalogue import EXTRACTORS
from braincad.features.extractor import Extractor
from braincad.io.scan import Grid, Mask, StoredAxes
from braincad.models import auto, clinical, tasks
from braincad.models.auto_anatomy import FittedAutoWithAnatomy
from braincad.models.auto_discount import Discount
from braincad.models.harmonised import FittedHarmonised
from braincad.models.lesion_guided import FittedLesionGuided
from braincad.models.method import Covariate, FittedPipeline, Output
from braincad.models.parts import ModelParts, Provenance
from braincad.models.tumours import FittedTumours
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.preprocessing.views import Frame
from braincad.qc.out_of_distribution import OutOfDistributionDetector
from braincad.runtime.cache import Arrays
from braincad.stats.detection import Detection
from braincad.stats.diagnostics import Diagnostics, Trial
from braincad.stats.intervals import Estimate


class Kind:
    """How one type of object is stored.

    `fields` lists the names of its fields in the file. Each holds the attribute of the same name,
    unless `attributes` names another, as in ``Kind(Affine, "weights offset", offset="bias")``.
    `build` makes the object from those attributes.
    """

    def __init__(self, build: Callable[..., Any], fields: str = "", **attributes: str) -> None:
        self.build = build
        self.attributes = {field: attributes.get(field, field) for field in fields.split()}


def _find_extractor(name: str, version: int, settings: dict[str, Any]) -> Extractor:
    """Look up an extractor in the catalogue, and give it the settings that were saved."""
    extractor = EXTRACTORS[name]
    if extractor.version != version:
        raise ValueError(f"it needs version {version} of the features {name}")
    if not all(extractor.parameters[key].allows(value) for key, value in settings.items()):
        raise ValueError(f"the features {name} have settings out of range")
    return extractor.with_candidates({key: (value,) for key, value in settings.items()})


# This table is the file format, and nothing else can come out of a file. Its keys and lists of
# fields must stay as they are: to rename an attribute in the code, add it as a keyword to its Kind.
KINDS = {
    # A model.
    "model": Kind(
        ModelParts,
        "method task n_contrasts preprocessor fitted detector series provenance contrasts",
    ),
    "classification": Kind(
        tasks.ClassificationTask, "classes priors positive sensitivity specificity"
    ),
    "regression": Kind(tasks.RegressionTask, "target"),
    "segmentation": Kind(tasks.SegmentationTask),
    "preprocessor": Kind(Preprocessor, "frame version registration_version"),
    "frame": Kind(Frame, "aspect top left right"),
    "extractor": Kind(_find_extractor, "name version settings"),
    "out-of-distribution": Kind(
        OutOfDistributionDetector, "whitening examples limit neighbours descriptor_version"
    ),
    "provenance": Kind(
        Provenance,
        "scans patients patients_estimated simulated pictures volumes given_location segments "
        "shortcuts seed chosen per_scan per_patient ignores_boxes doubts verdict_level "
        "scan_hashes patient_hashes threshold fingerprints detection purpose outside_scores",
    ),
    "estimate": Kind(Estimate, "value low high"),
    "detection": Kind(Detection, "with_lesion found right_overall without_lesion cleared"),
    # Fitted methods.
    "pipeline": Kind(FittedPipeline, "extractor scorer calibration mean_row"),
    "auto": Kind(auto.FittedAuto, "extractor scorer calibration mean_row discount"),
    "auto-with-anatomy": Kind(
        FittedAutoWithAnatomy,
        "slices slices_weight whole_brain calibration mean_row anatomy_extractors",
    ),
    "lesion-guided": Kind(
        FittedLesionGuided,
        "backbone detector segmenter single_lesion scorer calibration quarters threshold task "
        "lesion_classes",
    ),
    "tumours": Kind(FittedTumours, "detector segmenter threshold calibration"),
    "harmonised": Kind(FittedHarmonised, "inner column combat"),
    "with-clinical": Kind(clinical.FittedWithClinical, "inner task model"),
    # Fitted stages.
    "combat": Kind(ComBat, "sites gains offsets"),
    "linear-model": Kind(clinical.LinearModel, "covariates means scorer calibration"),
    "covariate": Kind(Covariate, "name levels harmonises"),
    "thresholded": Kind(predictors.Thresholded, "calibration threshold"),
    "chain": Kind(predictors.Chain, "steps"),
    "affine": Kind(predictors.Affine, "weights offset"),
    "scaling": Kind(predictors.Scaling, "centre scale"),
    "selection": Kind(predictors.Selection, "columns"),
    "softmax": Kind(predictors.Softmax, "slope offset"),
    "naive-bayes": Kind(predictors.NaiveBayes, "means variances priors"),
    "kernel": Kind(predictors.Kernel, "name gamma degree"),
    "kernel-expansion": Kind(predictors.KernelExpansion, "kernel basis weights offset"),
    "forest": Kind(predictors.Forest, "roots children features thresholds shares"),
    "nearest-neighbours": Kind(predictors.NearestNeighbours, "basis votes count"),
    "geodesics": Kind(predictors.Geodesics, "points values neighbours"),
    "barycentres": Kind(predictors.Barycentres, "points values neighbours"),
    "bilinear": Kind(predictors.Bilinear, "down across"),
    "pair-tables": Kind(predictors.PairTables, "columns edges entries"),
    "nearest-planes": Kind(predictors.NearestPlanes, "planes"),
    # The ensemble of auto, and its encoders.
    "ensemble": Kind(auto.Ensemble, "learners"),
    "base-learner": Kind(auto.BaseLearner, "quantisers basis weights"),
    "discount": Kind(Discount, "detector priors"),
    "quantiser": Kind(auto.Quantiser, "encoder centre gain length"),
    "block-means": Kind(encoders.BlockMeans, "side channels block"),
    "mean-descriptor": Kind(encoders.MeanDescriptor, "side channels sampler"),
    "mirror-sum": Kind(encoders.MirrorSum, "side channels encoder order"),
    "fisher-vectors": Kind(
        encoders.FisherVectors,
        "side channels sampler projection codebook scales priors second_order",
    ),
    "patch-sampler": Kind(encoders.PatchSampler, "position_scale window block row_step"),
    "salient-sampler": Kind(
        encoders.SalientSampler,
        "position_scale count intensity_channels depth_channel scalp_depths temperature "
        "darker_than",
    ),
    # The results of a fold. Only the cache holds these, and only for the code that wrote them.
    "output": Kind(Output, "values masks no_lesion"),
    "mask": Kind(Mask, "crop offset grid"),
    "grid": Kind(Grid, "shape affine in_mm stored_axes nifti_fields in_mni"),
    "stored-axes": Kind(StoredAxes, "affine orientation"),
    "diagnostics": Kind(Diagnostics, "chosen trials details"),
    "trial": Kind(Trial, "reducer classifier error size"),
}
_KIND_NAMES = {kind.build: name for name, kind in KINDS.items()}


def serialise(value: Any) -> tuple[str, Arrays]:
    """Turn `value` into JSON, and the arrays that the JSON refers to.

    It raises InputError for an object that `KINDS` does not list, such as a user's estimator.
    """
    arrays: Arrays = {}
    return json.dumps(_encode(value, arrays)), arrays


def deserialise(text: str, arrays: Arrays) -> Any:
    """Rebuild what `serialise` was given, with tuples in place of any lists."""
    return _decode(json.loads(text), arrays)


def _encode(value: Any, arrays: Arrays) -> Any:
    """Turn `value` into plain JSON values, and add its arrays to `arrays`."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, tuple | list):
        return [_encode(part, arrays) for part in value]
    if isinstance(value, dict):
        return {"fields": {name: _encode(part, arrays) for name, part in value.items()}}
    kind = _kind_of(value)
    fields = {field: getattr(value, name) for field, name in KINDS[kind].attributes.items()}
    return {"kind": kind, **_encode(fields, arrays)}


def _kind_of(value: object) -> str:
    """Name the kind that stores `value`, or refuse it as a user's own code."""
    if isinstance(value, Extractor) and value.version is not None and value.name in EXTRACTORS:
        return "extractor"
    if type(value) in _KIND_NAMES:
        return _KIND_NAMES[type(value)]
    own = "function" if isinstance(value, Extractor) else "estimator"
    raise InputError(
        f"A model with your own {own} can be evaluated but not saved, as a model file holds no "
        "pickles. Train it with braincad's stages instead."
    )


def _decode(value: Any, arrays: Arrays) -> Any:
    """Undo `_encode`, and check that every field of an object has its annotated type."""
    if isinstance(value, list):
        return tuple(_decode(part, arrays) for part in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    fields = {name: _decode(part, arrays) for name, part in value["fields"].items()}
    if "kind" not in value:
        return fields
    kind = KINDS[value["kind"]]
    annotations = get_type_hints(kind.build)
    for field, part in fields.items():
        if not _has_type(part, annotations[kind.attributes[field]]):
            raise TypeError(f"its {field} has the wrong type")
    return kind.build(**{kind.attributes[field]: part for field, part in fields.items()})


def _has_type(value: object, annotation: Any) -> bool:
    """Tell whether a decoded value suits an annotation. JSON does not tell lists from tuples."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is UnionType:
        return any(_has_type(value, argument) for argument in arguments)
    if origin in (tuple, list):
        return isinstance(value, tuple) and all(_has_type(each, arguments[0]) for each in value)
    if origin in (int, float):
        return type(value) in (int, origin)
    return origin is Any or isinstance(value, dict if is_typeddict(origin) else origin)
