"""The model file: JSON and plain arrays in one safetensors file. See docs/model-file.md."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from braincad.errors import InputError
from braincad.features import appearance
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.view import View
from braincad.methods.catalogue import FEATURES
from braincad.methods.method import FittedMethod
from braincad.predictors.kernels import Kernel
from braincad.predictors.predictor import Predictor
from braincad.runtime.output import write_file, writing_to
from braincad.scans.scan import Scan
from braincad.version import VERSION

FORMAT = 1
_PROBE_BOX = (58, 36, 86, 64)


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """Everything that a model file holds."""

    method: str
    classes: tuple[str, ...]
    contrasts: int
    fitted: FittedMethod
    familiarity: Predictor  # from a scan's appearance to a number that is above 1 if unfamiliar
    series: str | None  # the pattern that picks DICOM series
    training: dict[str, Any]  # counts, settings and perhaps a score; no path or id


def write_model(record: ModelRecord, path: Path) -> None:
    check_model_path(path)
    arrays: dict[str, np.ndarray] = {}
    parts = {field.name: getattr(record, field.name) for field in fields(record)}
    parts["probe"] = _probe(record, {})
    recipe = json.dumps(_encode(parts, arrays), allow_nan=False)
    header = {"format": FORMAT, "written_by": VERSION, "sha256": _checksum(recipe, arrays)}
    # One entry, as safetensors writes several in an order that varies.
    metadata = {"braincad": json.dumps(header | {"recipe": recipe})}
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, safetensors.numpy.save(arrays, metadata))


def check_model_path(path: Path) -> None:
    """Refuse a path that holds anything but an earlier model."""
    if path.exists() or path.is_symlink():
        try:
            _header(path)
        except InputError:
            raise InputError(
                f"{path} exists and is not a braincad model. Move it away or choose another --out."
            ) from None


def read_model(path: Path) -> ModelRecord:
    header = _header(path)
    if isinstance(header.get("format"), int) and header["format"] > FORMAT:
        raise InputError(
            f"{path} was saved by braincad {header.get('written_by')}, in a format newer than "
            f"braincad {VERSION} reads. Upgrade braincad."
        )
    try:
        arrays = safetensors.numpy.load_file(path)
        if header["format"] != FORMAT or header["sha256"] != _checksum(header["recipe"], arrays):
            raise ValueError("its checksum does not match")
        parts = _decode(json.loads(header["recipe"]), arrays)
        probe = parts.pop("probe")
        record = ModelRecord(**parts)
        _check_probe(record, probe)
    except InputError:
        raise  # such as a missing extra, which is no fault of the file
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Copy it again from its source, or train it anew."
        ) from error
    return record


def _header(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Give one saved by `braincad train`.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(json.loads(file.metadata()["braincad"]))
    except (safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} is not a braincad model, or is damaged or incomplete. Give a file saved by "
            "`braincad train`, or copy it again from its source."
        ) from error


def _step(name: str, version: int, settings: dict[str, Any], frame: Frame | None) -> Step:
    step = FEATURES[name].step(settings, frame)
    if step.version != version:
        raise ValueError(f"it needs version {version} of the features {name}")
    return step


def _kinds() -> dict[str, Callable[..., Any]]:
    """What builds each kind of object. Nothing else can come out of a file."""
    return {
        "step": _step,
        "kernel": Kernel,
        "frame": Frame,
        **Predictor.kinds,
        **FittedMethod.kinds,
    }


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Plain JSON for `value`, with its arrays moved to `arrays`."""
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


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(part, arrays) for part in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    parts = {name: _decode(part, arrays) for name, part in value["fields"].items()}
    return _kinds()[value["kind"]](**parts) if "kind" in value else parts


def _checksum(recipe: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(recipe.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _probe(record: ModelRecord, saved: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What each part of the model makes of a synthetic head."""
    y, x = np.mgrid[-1:1:128j, -1:1:120j]
    head = np.hypot(x / 0.75, y / 0.85) < 1
    lesion = np.hypot(x - 0.2, y + 0.22) < 0.17
    pixels = head * (100 + 20 * np.sin(9 * x + 1) * np.cos(7 * y) + 120 * lesion)
    scan = Scan.from_picture(np.dstack([pixels] * record.contrasts))
    outputs = record.fitted.probe(View(scan, _PROBE_BOX, record.fitted.frame), saved)
    return outputs | {"appearance": appearance.appearance(scan)}


def _check_probe(record: ModelRecord, saved: dict[str, np.ndarray]) -> None:
    now = _probe(record, saved)
    for name, expected in saved.items():
        tolerance = 1e-4 if name == "probabilities" else 0.01
        if np.linalg.norm(now[name] - expected) > tolerance * np.linalg.norm(expected):
            raise ValueError(f"it no longer gives the {name} that it saved for a probe scan")
