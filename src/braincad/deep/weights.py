"""Find the backbone's files, on the model hub or in a folder of the user's."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from braincad.errors import InputError

HUB_NAME = "facebook/dinov2-small"
HUB_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"  # So every user gets the same weights.

_WEIGHTS_FILE = "model.safetensors"  # Never a pickle, which could run code.
_FILES = ("config.json", _WEIGHTS_FILE)


@dataclass(frozen=True)
class Weights:
    """The folder that holds a backbone, and the hash of its weights file."""

    folder: Path
    sha256: str


def find_weights(sha256: str | None = None) -> Weights:
    """Find the weights in $BRAINCAD_BACKBONE, or else the hub's, which are downloaded once.

    A trained model passes the `sha256` of the weights that it was trained on, and any others are
    refused. Call this before importing PyTorch: it raises InputError if that is not installed.
    """
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "dinov2 and lesion-guided need PyTorch and Transformers, which are not installed. "
            'In a clone of braincad, run: pip install ".[deep]"'
        )
    chosen = os.environ.get("BRAINCAD_BACKBONE")
    folder = Path(chosen).expanduser().absolute() if chosen else _hub_folder()
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise InputError(
            f"The backbone's folder {folder} has no {' and no '.join(missing)}. Set "
            f"BRAINCAD_BACKBONE to a folder with the {' and '.join(_FILES)} of a DINOv2 model, "
            f"or unset it to use {HUB_NAME}."
        )
    path = folder / _WEIGHTS_FILE
    found = _file_hash(path, path.stat().st_mtime_ns)
    if sha256 not in (None, found):
        raise InputError(
            f"This model was trained on a backbone with the SHA-256 {sha256}, but {path} has "
            f"{found}. Set BRAINCAD_BACKBONE to the folder that it was trained with, or unset it "
            f"if that was {HUB_NAME}."
        )
    return Weights(folder, found)


@cache
def _hub_folder() -> Path:
    """Find the hub's files in its local cache, so that no run needs the network but the first."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        for revision in (HUB_REVISION, "main"):  # Release 0.2.0 downloaded the main branch.
            paths = [try_to_load_from_cache(HUB_NAME, name, revision=revision) for name in _FILES]
            if all(isinstance(path, str) for path in paths):
                break
        else:
            paths = [hf_hub_download(HUB_NAME, name, revision=HUB_REVISION) for name in _FILES]
    except Exception as error:  # The hub passes on its HTTP library's errors, which are no OSError.
        raise InputError(
            f"{HUB_NAME} could not be downloaded ({error}). Connect to the internet once, and "
            f"check HTTPS_PROXY if you use a proxy; or copy its {' and '.join(_FILES)} to a folder "
            "and set BRAINCAD_BACKBONE to that."
        ) from error
    return Path(str(paths[0])).parent


@cache
def _file_hash(path: Path, _modified: int) -> str:
    """Hash a file, once for each time of modification."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
