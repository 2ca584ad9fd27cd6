"""Features from a pretrained DINOv2 network. They need the `deep` extra, and no masks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from braincad.deep.weights import Weights, find_weights
from braincad.features.extractor import Extractor
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter

_SIZE = 224  # Of a slice, as in the network's training.
_INSTALLED = "installed"


class _WeightsParameter(Parameter):
    """Users can only choose the installed weights, but a model file names them by their hash."""

    def allows(self, value: object) -> bool:
        return isinstance(value, str)


@dataclass(frozen=True, kw_only=True)
class _NetworkExtractor(Extractor):
    """An extractor whose features depend on the weights that are installed."""

    def resolved(self) -> Self:
        """Put the weights' hash in the settings, so that it keys the cache and is saved."""
        return self.with_candidates({"weights": (_find(self.settings["weights"]).sha256,)})


def _find(weights: str) -> Weights:
    """Find the installed weights. If `weights` is a hash, check that it is theirs."""
    return find_weights(None if weights == _INSTALLED else weights)


def dinov2_features(scan: PreprocessedScan, *, weights: str) -> np.ndarray:
    """Describe each slice by the network's class token and its mean patch token."""
    found = _find(weights)  # This comes first, as it explains a missing extra.
    from braincad.deep.backbone import Device, deterministic, load_backbone

    # Any classifier may follow, and the rounding of bfloat16 could tip a tree's branch.
    backbone = load_backbone(found, Device.fastest().in_float32())
    with deterministic():
        return np.stack([backbone.embedding(image) for image in scan.slices(_SIZE)])


DINOV2 = _NetworkExtractor(
    name="dinov2",
    summary="the class token and mean patch of a frozen DINOv2 vision transformer",
    parameters={
        "weights": _WeightsParameter(
            "those in $BRAINCAD_BACKBONE, or else the hub's", (_INSTALLED,), choices=(_INSTALLED,)
        )
    },
    function=dinov2_features,
    costly=True,
)
