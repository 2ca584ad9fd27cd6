"""The model file: a JSON recipe and plain arrays in one safetensors file. See docs/model-file.md.

Besides the model, a file holds probes: the results for synthetic scans. Opening it recomputes them,
so that a model is refused if damage, or a change in braincad or a library, has altered its results.
"""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from braincad.errors import InputError
from braincad.io.scan import Box, Scan
from braincad.models.migration import migrate
from braincad.models.parts import ModelParts
from braincad.models.serialisation import deserialise, serialise
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor, stack_to_voxels
from braincad.preprocessing.registration import (
    FULL_SEARCH_VERSION,
    REGISTRATION_VERSION,
    Registration,
    RegistrationStatus,
)
from braincad.preprocessing.resampling import grid
from braincad.qc.appearance import appearance_descriptor
from braincad.qc.fingerprints import FINGERPRINT_BYTES
from braincad.runtime.cache import Arrays
from braincad.runtime.output import check_writable, write_file, writing_to
from braincad.runtime.threads import one_thread
from braincad.version import VERSION

FORMAT = 2
_MAX_CONTRASTS = 64  # A damaged file must not make the probe fill the memory.
_PROBE_BOX = (58, 36, 86, 64)  # It surrounds the lesion in the synthetic slice.
# A probe's results may differ by these shares of their norms, which allows for other hardware.
_TOLERANCES = {"probabilities": 1e-3, "slabs": 1e-3}
_DEFAULT_TOLERANCE = 1e-2


def write_model(parts: ModelParts, path: Path) -> None:
    """Save a model in the current format. The same model always gives the same bytes."""
    check_model_path(path)
    # A subclass may have other fields, which are not saved.
    model = ModelParts(**{field.name: getattr(parts, field.name) for field in fields(ModelParts)})
    # A method without an extractor reads a volume on its own grid, and takes no standard slices.
    has_slabs = model.provenance.volumes and model.fitted.extractor is not None
    with one_thread():  # So that no sum depends on the number of cores.
        probe = _probe_slice(model, {})
        volume_probe = _probe_volume(model.preprocessor) if has_slabs else None
    recipe, arrays = serialise({"model": model, "probe": probe, "volume_probe": volume_probe})
    header = {"format": FORMAT, "written_by": VERSION, "sha256": _checksum(recipe, arrays)}
    # There is only one entry, as safetensors writes several in an order that varies.
    metadata = {"braincad": json.dumps(header | {"recipe": recipe})}
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, safetensors.numpy.save(arrays, metadata))


def check_model_path(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier model."""
    check_writable(path.parent)
    if path.exists() or path.is_symlink():
        try:
            _read_header(path)
        except InputError:
            raise InputError(
                f"{path} exists and is not a braincad model. Move it away or choose another --out."
            ) from None


def read_model(path: Path) -> ModelParts:
    """Open a model file, and check that the model still gives the results that it was saved with.

    It raises InputError if the file is missing, damaged or of a newer format, or if the model was
    trained with other preprocessing than this release has.
    """
    header = _read_header(path)
    if isinstance(header.get("format"), int) and header["format"] > FORMAT:
        raise InputError(
            f"{path} was saved by braincad {header.get('written_by')}, in a format newer than "
            f"braincad {VERSION} reads. Upgrade braincad."
        )
    try:
        arrays = safetensors.numpy.load_file(path)
        if header["sha256"] != _checksum(header["recipe"], arrays):
            raise ValueError("its checksum does not match")
        recipe = header["recipe"] if header["format"] == FORMAT else migrate(header["recipe"])
        contents = deserialise(recipe, arrays)
        model: ModelParts = contents["model"]
        _check_consistency(model)
        # An overflow fails the probe, and needs no warning too. Threads only slow its small sums.
        with np.errstate(all="ignore"), one_thread():
            if changed := _changed_preprocessing(model, contents["volume_probe"]):
                raise InputError(
                    f"{path} was saved by braincad {header.get('written_by')}, whose {changed} "
                    f"differs from that of this installation ({VERSION}), so its predictions "
                    "would change. Install that release, or train the model anew."
                )
            if name := _first_mismatch(_probe_slice(model, contents["probe"]), contents["probe"]):
                raise ValueError(f"it no longer gives the {name} that it saved for a probe scan")
    except InputError:
        raise  # This is no fault of the file. An extra may be missing, for example.
    except Exception as error:  # The probe runs whatever the file describes, and may fail anyhow.
        raise InputError(
            f"{path} is damaged ({error}). Copy it again from its source, or train it anew."
        ) from error
    return model


def _read_header(path: Path) -> dict[str, Any]:
    """Read braincad's entry in the metadata of a safetensors file."""
    if not path.is_file():
        raise InputError(
            f"There is no model file at {path}. Give one saved by `braincad train`, or a name from "
            "`braincad models`."
        )
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(json.loads(file.metadata()["braincad"]))
    except (safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} is not a braincad model, or is damaged or incomplete. Give a file saved by "
            "`braincad train`, or copy it again from its source."
        ) from error


def _checksum(recipe: str, arrays: Arrays) -> str:
    """Hash the recipe, and the name, type, shape and content of every array."""
    digest = hashlib.sha256(recipe.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _check_consistency(model: ModelParts) -> None:
    """Raise ValueError for damage that the probes would not show."""
    if not 1 <= model.n_contrasts <= _MAX_CONTRASTS:
        raise ValueError(f"it takes {model.n_contrasts} contrasts")
    if (
        model.contrasts
        and not len(set(model.contrasts)) == len(model.contrasts) == model.n_contrasts
    ):
        raise ValueError("its contrasts do not have one name each")
    known = model.provenance.fingerprints
    if known is not None and (known.shape[1:], known.dtype) != ((FINGERPRINT_BYTES,), np.uint8):
        raise ValueError("its fingerprints have the wrong size")
    if isinstance(task := model.task, ClassificationTask):
        if len(set(task.classes)) < len(task.classes):
            raise ValueError("it names a class twice")
        if len(task.priors) != len(task.classes) or task.positive not in (None, *task.classes):
            raise ValueError("its priors or its positive class do not match its classes")


def _changed_preprocessing(model: ModelParts, volume_probe: Arrays | None) -> str | None:
    """Name a step of the model's preprocessing that is no longer as it was, if there is one."""
    saved = model.preprocessor
    if saved.version != Preprocessor().version:
        return "preprocessing"
    is_known = FULL_SEARCH_VERSION <= saved.registration_version <= REGISTRATION_VERSION
    if model.provenance.volumes and not is_known:
        return "registration of volumes"
    if volume_probe and _first_mismatch(_probe_volume(saved), volume_probe):
        return "preprocessing of volumes"
    return None


def _first_mismatch(results: Arrays, saved: Arrays) -> str | None:
    """Name the first of a probe's results that is not close to what was saved."""
    for name, result in results.items():
        found, expected = result.ravel(), saved[name].ravel()
        limit = _TOLERANCES.get(name, _DEFAULT_TOLERANCE) * np.linalg.norm(expected)
        if len(found) != len(expected) or not np.linalg.norm(found - expected) <= limit:
            return name
    return None


def _probe_slice(model: ModelParts, saved: Arrays) -> Arrays:
    """Run every part of the model on a synthetic slice of a head with a lesion."""
    y, x = np.mgrid[-1:1:128j, -1:1:120j]
    head = np.hypot(x / 0.75, y / 0.85) < 1
    lesion = np.hypot(x - 0.2, y + 0.22) < 0.17
    pixels = head * (100 + 20 * np.sin(9 * x + 1) * np.cos(7 * y) + 120 * lesion)
    scan = Scan.from_picture(np.dstack([pixels] * model.n_contrasts))
    preprocessed = PreprocessedScan(scan, model.preprocessor, Box.of(_PROBE_BOX))
    results, task = model.fitted.probe(preprocessed, saved), model.task
    if isinstance(task, LabelTask) and results["probabilities"].shape != (1, task.n_outputs):
        raise ValueError("its classes do not match its probabilities")
    appearance = appearance_descriptor(scan, model.detector.descriptor_version)
    distance = model.detector.distances(appearance[np.newaxis])
    return results | {"appearance": appearance, "distance": distance}


def _probe_volume(preprocessor: Preprocessor) -> Arrays:
    """Estimate the bias field of a synthetic, shaded head, and cut it into standard slices.

    To keep this quick, the volume covers only the middle of the head, and is made in MNI space so
    that it needs no search. The registration's version stands for that step.
    """
    from braincad.preprocessing.registration import bias_field

    x, y, z = np.mgrid[-90:91:4, -126:91:4, -10:41:5]
    radius = np.sqrt((x / 85) ** 2 + ((y + 18) / 103) ** 2 + ((z - 8) / 85) ** 2)
    lesion = np.sqrt((x - 28) ** 2 + (y - 15) ** 2 + (z - 20) ** 2) < 16
    tissue = 1 + 0.1 * np.sin(x / 9) * np.cos(y / 11 + z / 13) + 0.6 * lesion
    voxels = (radius < 1) * tissue * np.exp(x / 300 - z / 400)
    affine = grid([4, 4, 5], [x.min(), y.min(), z.min()])
    scan = Scan(100 * voxels[np.newaxis].astype(np.float32), affine, in_mm=True)

    bias = bias_field(voxels.astype(np.float32), np.linalg.inv(affine))
    to_stack = np.linalg.inv(affine @ stack_to_voxels(scan))
    registration = Registration(RegistrationStatus.IN_PLACE, to_stack, bias=bias[np.newaxis])
    slabs = PreprocessedScan(scan, preprocessor, known_registration=registration).slices(16)
    samples = bias[::4, ::4, ::4]  # The field is smooth, and the file should stay small.
    return {"bias field": np.log(samples), "slabs": slabs}
