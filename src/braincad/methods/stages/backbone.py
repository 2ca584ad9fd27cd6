"""Features from a pretrained network. They need the `deep` extra, and no masks."""

from dataclasses import dataclass

import numpy as np

from braincad.deep.weights import find_weights
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.view import View
from braincad.methods.stage import Features, Settings

_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class _BackboneFeatures(Features):
    def step(self, settings: Settings, frame: Frame | None) -> Step:
        """The weights' hash is a setting, and so it keys the cache and enters the model file."""
        weights = find_weights(settings.get("sha256"))
        return super().step({**settings, "sha256": weights.sha256}, frame)


def _dinov2(view: View, *, sha256: str) -> np.ndarray:
    weights = find_weights(sha256)
    from braincad.deep.backbone import load_backbone
    from braincad.deep.device import Device, repeatable

    # Any classifier may follow, and a tree's branch can turn on the rounding of bfloat16.
    backbone = load_backbone(weights, Device.fastest().exact())
    with repeatable():
        return np.stack([backbone.summary(picture) for picture in view.slices(_SIZE)])


DINOV2 = _BackboneFeatures(
    name="dinov2",
    summary="the class token and mean patch of a frozen DINOv2 vision transformer",
    extract=_dinov2,
)
