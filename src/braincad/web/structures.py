"""A scan's structures as the page shows them. Unless its sides are known, pairs count as one."""

from dataclasses import replace
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.io.scan import Mask
from braincad.segmentation.anatomy import Anatomy
from braincad.segmentation.anatomy_structures import STRUCTURES, TOTALS, title_of
from braincad.web.display import Display

# For each label from 0, that of the same structure on the left.
_LEFT_LABELS = np.array([0, *(each.value - (each.side == "right") for each in STRUCTURES)], "u1")


def describe(anatomy: Anatomy, display: Display) -> dict[str, Any]:
    """Give the volumes in millilitres with a place in each structure, or why they are withheld."""
    if anatomy.structures is None:
        return {"withheld": anatomy.quality}
    places, sided = display.places_in(label_map(anatomy, display)), display.scan.tells_sides
    volumes = anatomy.structures.volumes
    if not sided:
        volumes = np.bincount(_LEFT_LABELS[1:] - 1, volumes)
    structures = [
        {
            "value": each.value,
            "title": each.title if sided else title_of(each.kind),
            "kind": title_of(each.kind),
            "colour": each.colour,
            "volume": float(volumes[each.value - 1]),
            "place": places.get(each.value),
        }
        for each in STRUCTURES
        if sided or each.side != "right"
    ]
    totals = [{"title": title_of(name), "volume": anatomy.volumes[name]} for name in TOTALS]
    return {"totals": totals, "structures": structures}


def label_map(anatomy: Anatomy, display: Display) -> Mask:
    """Give the structure at each voxel."""
    if (labels := anatomy.labels) is None:
        raise InputError(f"The scan was not measured: {anatomy.quality}")
    return labels if display.scan.tells_sides else replace(labels, crop=_LEFT_LABELS[labels.crop])
