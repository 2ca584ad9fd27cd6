"""The 38 structures that braincad measures: their labels, names and colours, and their totals.

A kind is a structure regardless of its side. The network and the atlas tell 23 kinds apart, of
which the first is the background. The first 7 have no side, and each other has two labels.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_UNPAIRED = {
    "background": (0, 0, 0),
    "csf": (70, 110, 170),
    "third_ventricle": (190, 120, 230),
    "fourth_ventricle": (120, 90, 220),
    "brainstem": (130, 160, 175),
    "corpus_callosum": (240, 200, 215),
    "cerebellar_vermis": (175, 105, 45),
}
_PAIRED = {
    "lateral_ventricle": (140, 40, 170),
    "temporal_horn": (230, 80, 220),
    "hippocampus": (245, 225, 30),
    "amygdala": (70, 235, 235),
    "thalamus": (20, 135, 50),
    "caudate": (120, 190, 240),
    "putamen": (240, 50, 140),
    "pallidum": (40, 70, 240),
    "cerebellum": (235, 155, 60),
    "ventral_diencephalon": (165, 60, 60),
    "cerebral_white_matter": (235, 235, 225),
    "frontal_cortex": (225, 85, 75),
    "parietal_cortex": (110, 195, 95),
    "temporal_cortex": (50, 160, 175),
    "occipital_cortex": (165, 140, 215),
    "limbic_cortex": (190, 175, 90),
}
_RIGHT_SHADE = 0.8  # Structures on the right are a little darker.

KINDS = (*_UNPAIRED, *_PAIRED)
N_UNPAIRED = len(_UNPAIRED)


class Structure(NamedTuple):
    """One label of a label map."""

    value: int
    name: str  # Its column in the table of volumes, such as "left_hippocampus".
    kind: str  # Its name without the side.
    side: str  # The patient's "left" or "right", or "" if it has none.
    colour: tuple[int, ...]  # Red, green and blue, from 0 to 255.

    @property
    def title(self) -> str:
        """Its name in a sentence, such as "left hippocampus"."""
        return title_of(self.name)


def title_of(name: str) -> str:
    """Spell the name of a structure or a total as in a sentence."""
    return "CSF" if name == "csf" else name.replace("_", " ")


def _list_structures() -> tuple[Structure, ...]:
    rows: list[tuple[str, str, str, tuple[int, ...]]]
    rows = [(kind, kind, "", colour) for kind, colour in _UNPAIRED.items()]
    for kind, colour in _PAIRED.items():
        darker = tuple(round(_RIGHT_SHADE * level) for level in colour)
        rows += [(f"left_{kind}", kind, "left", colour), (f"right_{kind}", kind, "right", darker)]
    return tuple(Structure(value, *row) for value, row in enumerate(rows))[1:]


STRUCTURES = _list_structures()
# The index in `KINDS` of each label, from 0.
KIND_OF_LABEL = np.array([0, *(KINDS.index(each.kind) for each in STRUCTURES)], np.uint8)

CORTEX = tuple(kind for kind in KINDS if kind.endswith("_cortex"))
VENTRICLES = ("lateral_ventricle", "temporal_horn", "third_ventricle", "fourth_ventricle")
DEEP_GREY_MATTER = ("hippocampus", "amygdala", "thalamus", "caudate", "putamen", "pallidum")
# The kinds that each total sums.
TOTALS = {
    "intracranial": KINDS[1:],
    "brain": tuple(kind for kind in KINDS[1:] if kind not in ("csf", *VENTRICLES)),
    "grey_matter": (*CORTEX, *DEEP_GREY_MATTER),
    "white_matter": ("cerebral_white_matter", "corpus_callosum"),
    "ventricles": VENTRICLES,
}
VOLUME_NAMES = (*TOTALS, *(each.name for each in STRUCTURES))


def kind_indices(kinds: tuple[str, ...]) -> list[int]:
    """Find the places of `kinds` in `KINDS`."""
    return [KINDS.index(kind) for kind in kinds]


def label_of(kinds: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """Turn indices in `KINDS`, and whether each lies on the patient's right, into labels."""
    return np.where(kinds < N_UNPAIRED, kinds, 2 * kinds - N_UNPAIRED + is_right).astype(np.uint8)


def without_sides(volumes: Mapping[str, float]) -> dict[str, float]:
    """Keep the totals and the structures that have no side."""
    sided = {each.name for each in STRUCTURES if each.side}
    return {name: volume for name, volume in volumes.items() if name not in sided}


def log_volumes(millilitres: np.ndarray) -> np.ndarray:
    """Take the logs of volumes, which stay finite for a structure that is absent."""
    return np.log(millilitres + 0.01)


def with_totals(volumes: np.ndarray) -> dict[str, float]:
    """Name the volumes of the `STRUCTURES`, with the totals first."""
    totals = [
        volumes[[each.kind in kinds for each in STRUCTURES]].sum() for kinds in TOTALS.values()
    ]
    return dict(zip(VOLUME_NAMES, map(float, [*totals, *volumes]), strict=True))
