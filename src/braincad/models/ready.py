"""The ready-trained models, and how a name stands for one wherever a model file goes.

It imports nothing heavy, so that `braincad models` is quick. No method may import it: see
`tests/models/test_ready.py`.
"""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path

from braincad.errors import InputError

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class ReadyModel:
    """A model that comes with braincad.

    Attributes
    ----------
    name : str
        What `load_model` and the commands know it by.
    purpose, takes, answers : str
        What it is for, the scans that it needs, and what it gives for each.
    usage : str
        A command that applies it.
    terms : str
        The terms of its weights, in short.
    notice : Path
        The file that has those terms in full.
    card : str
        The page of the manual that has its training data, scores and limits.
    file : Path or None
        Its model file. Weights that only one command uses have none.
    """

    name: str
    purpose: str
    takes: str
    answers: str
    usage: str
    terms: str
    notice: Path
    card: str
    file: Path | None = None


READY = {
    "tumours": ReadyModel(
        name="tumours",
        purpose="Finds and outlines a brain tumour, and tells which of three types it is.",
        takes="contrast-enhanced T1 slices or volumes",
        answers="'no lesion found', which does not rule out disease; or an outline and one of "
        "glioma, meningioma and pituitary, none of which is healthy",
        usage="braincad predict tumours SCANS... --out DIR",
        terms="CC BY-SA 3.0. For research only: ask CBICA before any commercial use.",
        notice=_PACKAGE / "models/tumour_weights/NOTICE.md",
        card="docs/tumours.md",
        file=_PACKAGE / "models/tumour_weights/tumours.braincad",
    ),
    "measure": ReadyModel(
        name="measure",
        purpose="Measures the brain's structures. It is a command, and not a model file.",
        takes="T1 volumes of the whole head",
        answers="a label map of 38 structures, and their volumes",
        usage="braincad measure SCANS... --out DIR",
        terms="CC BY-SA 3.0. For research only: ask CBICA before any commercial use.",
        notice=_PACKAGE / "segmentation/anatomy_weights/NOTICE.md",
        card="docs/anatomy.md",
    ),
}
_SPELLINGS = {"tumors": "tumours"}


def ready_models() -> list[ReadyModel]:
    """List the models that come with braincad, and need no training.

    Returns
    -------
    list of ReadyModel
        Each with its ``name``, which `load_model` takes, and what it is for.
    """
    return list(READY.values())


def find_model(given: str | os.PathLike[str]) -> tuple[Path, ReadyModel | None]:
    """Find the model file that a path or a name stands for, and tell if it is ready-trained.

    Only plain text can be a name. A folder is never a model, so it does not hide one.
    """
    path, names = Path(given), {name: name for name in READY} | _SPELLINGS
    if isinstance(given, str) and given.casefold() in names:
        if path.is_file():
            raise InputError(
                f"{given} is both a file in this folder and a ready-trained model. For the file, "
                f"write ./{given}. For the model, rename the file or work in another folder."
            )
        ready = READY[names[given.casefold()]]
        return ready_file(ready.name), ready
    files = [spelling for spelling, name in names.items() if READY[name].file]
    if not path.is_file() and (near := difflib.get_close_matches(path.stem.casefold(), files, 1)):
        raise InputError(
            f"There is no model file at {given}. Did you mean the ready-trained model "
            f"{names[near[0]]}? Give that name alone."
        )
    return path, None


def ready_file(name: str) -> Path:
    """Give the file of the ready-trained model with exactly this name."""
    if name not in READY:
        raise InputError(f"This braincad has no ready-trained model {name}. See `braincad models`.")
    ready = READY[name]
    if ready.file is None:
        raise InputError(f"{name} is a command, and not a model file. Run `{ready.usage}`.")
    if not ready.file.is_file():
        raise InputError(f"This installation lacks {ready.file}. Install braincad again.")
    return ready.file
