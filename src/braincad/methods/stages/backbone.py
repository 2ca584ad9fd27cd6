"""Features from a pretrained network. They need the `deep` extra, and no masks."""

from dataclasses import dataclass

import numpy as np

from braincad.deep.weights import find_weights
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.view import View
from braincad.methods.stage import Features, Parameter, Settings

_SIZE = 224
_INSTALLED = "installed"


class _Hash(Parameter):
    def allows(self, value: object) -> bool:
        """A model file holds a hash, which `find_weights` checks."""
        return isinstance(value, str)


@dataclass(frozen=True, kw_only=True)
class _BackboneFeatures(Features):
    def step(self, settings: Settings, frame: Frame | None) -> Step:
        """The weights' hash is a setting, and so it keys the cache and enters the model file."""
        wanted = settings["weights"]
        found = find_weights(None if wanted == _INSTALLED else wanted)
        return super().step({"weights": found.sha256}, frame)


def _dinov2(view: View, *, weights: str) -> np.ndarray:
    found = find_weights(weights)
    from braincad.deep.backbone import load_backbone
    from braincad.deep.device import Device, repeatable

    # Any classifier may follow, and a tree's branch can turn on the rounding of bfloat16.
    backbone = load_backbone(found, Device.fastest().exact())
    with repeatable():
        return np.stack([backbone.summary(picture) for picture in view.slices(_SIZE)])


DINOV2 = _BackboneFeatures(
    name="dinov2",
    summary="the class token and mean patch of a frozen DINOv2 vision transformer",
    parameters={
        "weights": _Hash(
            "those in $BRAINCAD_BACKBONE, or else the hub's", (_INSTALLED,), choices=(_INSTALLED,)
        )
    },
    extract=_dinov2,
    costly=True,
)
