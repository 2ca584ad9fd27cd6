"""Fitted objects as JSON and plain arrays, and back. Nothing is pickled."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from braincad.errors import InputError
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.methods.catalogue import FEATURES
from braincad.methods.method import Account, FittedMethod, Output
from braincad.methods.provenance import Provenance
from braincad.methods.stage import Trial
from braincad.predictors.kernels import Kernel
from braincad.predictors.predictor import Predictor
from braincad.runtime.cache import Arrays
from braincad.validation.intervals import Estimate

Built = TypeVar("Built")


def pack(value: Any) -> tuple[str, Arrays]:
    """JSON for `value`, and the arrays that it names."""
    arrays: Arrays = {}
    return json.dumps(_encode(value, arrays)), arrays


def unpack(text: str, arrays: Arrays) -> Any:
    return _decode(json.loads(text), arrays)


def _kinds() -> dict[str, Callable[..., Any]]:
    """What builds each kind of object. Nothing else can come out of a file."""
    plain = {"kernel": Kernel, "frame": Frame, "output": Output, "account": Account, "trial": Trial}
    records = {"provenance": Provenance, "estimate": Estimate}
    return {"step": _step, **plain, **records, **Predictor.kinds, **FittedMethod.kinds}


def _step(name: str, version: int, settings: dict[str, Any], frame: Frame | None) -> Step:
    stage = FEATURES[name]
    if stage.version != version:
        raise ValueError(f"it needs version {version} of the features {name}")
    if not all(stage.parameters[key].allows(value) for key, value in settings.items()):
        raise ValueError(f"the features {name} have settings out of range")
    return stage.step(settings, frame)


def _encode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, Step):
        known = {"name": value.name, "version": value.version, "settings": dict(value.settings)}
        return {"kind": "step", **_encode(known | {"frame": value.frame}, arrays)}
    if is_dataclass(value):
        kind = next(kind for kind, known in _kinds().items() if known is type(value))
        if kind == "foreign":
            raise InputError(
                "A model with your own estimator can be evaluated but not saved, as a model file "
                "holds no pickles. Train it with braincad's stages instead."
            )
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"kind": kind, **_encode(parts, arrays)}
    if isinstance(value, dict):
        return {"fields": {name: _encode(part, arrays) for name, part in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode(part, arrays) for part in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return tuple(_decode(part, arrays) for part in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    parts = {name: _decode(part, arrays) for name, part in value["fields"].items()}
    return built(_kinds()[value["kind"]], parts) if "kind" in value else parts


def built(build: Callable[..., Built], parts: dict[str, Any]) -> Built:
    """`build(**parts)`, once each part is seen to be of its annotated type."""
    for name, wanted in get_type_hints(build).items():
        if name in parts and not _is_of(parts[name], wanted):
            raise TypeError(f"its {name} has the wrong type")
    return build(**parts)


def _is_of(value: object, wanted: Any) -> bool:
    """Whether a decoded value suits a field's annotation. JSON does not tell lists from tuples."""
    origin, parts = get_origin(wanted) or wanted, get_args(wanted)
    if origin is UnionType:
        return any(_is_of(value, part) for part in parts)
    if origin in (tuple, list):
        return isinstance(value, tuple) and all(_is_of(each, parts[0]) for each in value)
    if origin in (int, float):
        return type(value) in (int, origin)
    return origin is Any or isinstance(value, origin)
