"""The model file: JSON and plain arrays in one safetensors file. See docs/model-file.md."""

import hashlib
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from braincad.errors import InputError
from braincad.features import appearance
from braincad.features.view import View
from braincad.methods.method import FittedMethod
from braincad.methods.packing import built, pack, unpack
from braincad.methods.provenance import Provenance
from braincad.predictors.predictor import Predictor
from braincad.runtime.output import check_writable, write_file, writing_to
from braincad.io.scan import Scan
from braincad.version import VERSION

FORMAT = 1
_MOST_CONTRASTS = 64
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
    training: Provenance


def write_model(record: ModelRecord, path: Path) -> None:
    check_model_path(path)
    parts = {field.name: getattr(record, field.name) for field in fields(record)}
    parts["probe"] = _probe(record, {})
    recipe, arrays = pack(parts)
    header = {"format": FORMAT, "written_by": VERSION, "sha256": _checksum(recipe, arrays)}
    # One entry, as safetensors writes several in an order that varies.
    metadata = {"braincad": json.dumps(header | {"recipe": recipe})}
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, safetensors.numpy.save(arrays, metadata))


def check_model_path(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier model."""
    check_writable(path.parent)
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
        parts = unpack(header["recipe"], arrays)
        probe = parts.pop("probe")
        record = built(ModelRecord, parts)
        with np.errstate(all="ignore"):  # an overflow fails the probe, and needs no warning too
            _check_probe(record, probe)
    except InputError:
        raise  # such as a missing extra, which is no fault of the file
    except Exception as error:  # the probe runs whatever the file describes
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
    if record.classes and outputs["probabilities"].shape != (1, len(record.classes)):
        raise ValueError("its classes do not match its probabilities")
    looks = appearance.appearance(scan)
    return outputs | {"appearance": looks, "novelty": record.familiarity(looks[np.newaxis])}


def _check_probe(record: ModelRecord, saved: dict[str, np.ndarray]) -> None:
    if not 1 <= record.contrasts <= _MOST_CONTRASTS:
        raise ValueError(f"it takes {record.contrasts} contrasts")
    if len(set(record.classes)) < len(record.classes):
        raise ValueError("it names a class twice")
    now = _probe(record, saved)
    for name in now:
        expected = saved[name]
        tolerance = 1e-3 if name == "probabilities" else 0.01
        if not np.linalg.norm(now[name] - expected) <= tolerance * np.linalg.norm(expected):
            raise ValueError(f"it no longer gives the {name} that it saved for a probe scan")
