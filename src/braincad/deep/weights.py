"""Find the backbone's files, on the model hub or in a folder of the user's."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from braincad.errors import InputError

HUB_NAME = "facebook/dinov2-small"
_FILES = ("config.json", "model.safetensors")  # never a pickle, which could run code


@dataclass(frozen=True)
class Weights:
    folder: Path
    sha256: str  # of model.safetensors


def find_weights(sha256: str | None = None) -> Weights:
    """Those in $BRAINCAD_BACKBONE, or else the hub's. A trained model gives their `sha256`."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "dinov2 and lesion-guided need PyTorch and Transformers, which are not installed. "
            'In a clone of braincad, run: pip install ".[deep]"'
        )
    chosen = os.environ.get("BRAINCAD_BACKBONE")
    folder = Path(chosen).expanduser().absolute() if chosen else _from_hub()
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise InputError(
            f"The backbone's folder {folder} has no {' and no '.join(missing)}. Set "
            f"BRAINCAD_BACKBONE to a folder with the {' and '.join(_FILES)} of a DINOv2 model, "
            f"or unset it to use {HUB_NAME}."
        )
    path = folder / _FILES[1]
    found = _digest(path, path.stat().st_mtime_ns)
    if sha256 not in (None, found):
        raise InputError(
            f"This model was trained on a backbone with the SHA-256 {sha256}, but {path} has "
            f"{found}. Set BRAINCAD_BACKBONE to the folder that it was trained with, or unset it "
            f"if that was {HUB_NAME}."
        )
    return Weights(folder, found)


@cache
def _from_hub() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # Once the files are here, no run waits for the network or meets a newer revision.
        kept = [try_to_load_from_cache(HUB_NAME, name) for name in _FILES]
        if not all(isinstance(path, str) for path in kept):
            kept = [hf_hub_download(HUB_NAME, name) for name in _FILES]
    except OSError as error:
        raise InputError(
            f"{HUB_NAME} could not be downloaded ({error}). Connect to the internet once, or copy "
            f"its {' and '.join(_FILES)} to a folder and set BRAINCAD_BACKBONE to that."
        ) from error
    return Path(str(kept[1])).parent


@cache
def _digest(path: Path, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
