"""A frozen DINOv2 (Oquab et al., arXiv:2304.07193), which describes each patch of a picture."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch.nn import functional
from transformers import Dinov2Model
from transformers.utils import logging

from braincad.deep.device import Device
from braincad.deep.weights import HUB_NAME, Weights
from braincad.errors import InputError
from braincad.runtime.cache import Arrays, Cache

PATCH = 14  # pixels
_VERSION = 1  # raise it whenever `Backbone.tokens` comes to give other numbers
_DEPTHS = (0.25, 0.5, 0.75, 1.0)  # early layers see edges and texture, and late ones anatomy
_BETWEEN_BOUNDS = 128  # new pictures, on average, from one check of the cache's size to the next
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and spread it was trained on


@dataclass(frozen=True, eq=False)
class Backbone:
    model: Dinov2Model
    sha256: str
    device: Device

    def summary(self, picture: np.ndarray) -> np.ndarray:
        """The last layer's class token and mean patch, for (contrasts, size, size) from 0 to 1."""
        with torch.no_grad():
            last = self.model(self._colours(picture)).last_hidden_state.float()
        return torch.cat([last[:, 0], last[:, 1:].mean(1)]).flatten().cpu().numpy()

    def tokens(self, picture: np.ndarray, cache: Cache | None) -> torch.Tensor:
        """Shaped (rows, columns, features), a place for each patch of a picture in bytes.

        Pictures pass one at a time, as rounding would otherwise depend on the rest of a batch.
        """
        packed = self._cached(picture, cache) if cache else self._packed(picture)
        steps, scale = (
            torch.from_numpy(packed[part]).to(self.device.name).to(self.device.dtype)
            for part in ("steps", "scale")
        )
        return steps.mul_(scale).unflatten(0, (picture.shape[1] // PATCH, -1))

    def _cached(self, picture: np.ndarray, cache: Cache) -> Arrays:
        digest = hashlib.sha256(picture.tobytes()).hexdigest()

        def compute() -> Arrays:
            # A volume's tokens take 100 MB, so a run cannot leave the bound to the next one.
            if int(digest, 16) % _BETWEEN_BOUNDS == 0:
                cache.bound()
            return self._packed(picture)

        key = "tokens", _VERSION, self.sha256, self.device, (picture.shape, digest)
        return cache.get(key, compute)

    def _packed(self, picture: np.ndarray) -> Arrays:
        """A byte a number, with a scale for each feature, since a few are far larger than most."""
        colours = self._colours(picture / np.float32(255))
        with torch.no_grad():
            states = self.model(colours, output_hidden_states=True).hidden_states
        layers = [states[round(depth * (len(states) - 1))][:, 1:] for depth in _DEPTHS]
        patches = torch.cat(layers).transpose(0, 1).float()
        patches = functional.layer_norm(patches, patches.shape[-1:]).flatten(1)
        scale = patches.abs().amax(0).clamp(min=1e-6) / 127
        steps = (patches / scale).round_().to(torch.int8)
        return {"steps": steps.cpu().numpy(), "scale": scale.cpu().numpy()}

    def _colours(self, picture: np.ndarray) -> torch.Tensor:
        """Contrasts as red, green and blue, three to a picture; so one contrast is grey."""
        channels = np.arange(3 * -(-len(picture) // 3)).reshape(-1, 3) % len(picture)
        mean, spread = np.array(_IMAGENET, np.float32)[..., np.newaxis, np.newaxis]
        colours = torch.from_numpy((picture[channels] - mean) / spread)
        return colours.to(self.device.name, self.device.dtype)


@lru_cache(maxsize=2)
def load_backbone(weights: Weights, device: Device) -> Backbone:
    logging.disable_progress_bar()
    try:
        loaded: Any = Dinov2Model.from_pretrained(
            weights.folder,
            use_safetensors=True,
            dtype=device.dtype,
            # For a few hundred patches on a CPU, plain attention is a fifth faster than fused.
            attn_implementation="eager" if device.name == "cpu" else "sdpa",
            output_loading_info=True,
        )
        model, report = loaded
        # Transformers would fill what is missing with random numbers.
        if report["missing_keys"] or model.config.patch_size != PATCH:
            raise ValueError("its layers are those of another network")
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{weights.folder} holds no usable DINOv2 model ({error}). Set BRAINCAD_BACKBONE to "
            f"a folder that does, or unset it to use {HUB_NAME}."
        ) from error
    return Backbone(model.to(device.name).eval(), weights.sha256, device)
