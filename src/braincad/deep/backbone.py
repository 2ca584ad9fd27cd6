"""A frozen DINOv2 vision transformer (Oquab et al., arXiv:2304.07193), and the device it runs on.

It cuts an image into square patches, and gives a vector of features, called a token, for each.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from torch.nn import functional
from transformers import Dinov2Model
from transformers.utils import logging

from braincad.deep.weights import HUB_NAME, Weights
from braincad.errors import InputError
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.workers import map_threads

Task = TypeVar("Task")
Result = TypeVar("Result")

PATCH_SIZE = 14  # In pixels.

_TOKENS_VERSION = 1  # Raise it whenever `Backbone.tokens` comes to give other numbers.
_IMAGES_PER_CACHE_CHECK = 128  # On average. Checking the cache's size means listing its files.
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)


@dataclass(frozen=True)
class Device:
    """Where networks run, and in what precision."""

    name: str
    dtype: torch.dtype

    @classmethod
    def fastest(cls) -> Self:
        """Choose a GPU if there is one, and bfloat16 unless it would be emulated, which is slow."""
        if torch.cuda.is_available():
            name, native = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
        elif torch.backends.mps.is_available():
            name, native = "mps", False
        else:
            name, native = "cpu", torch.cpu.get_capabilities().get("avx512_bf16", False)
        return cls(name, torch.bfloat16 if native else torch.float32)

    def in_float32(self) -> Self:
        """Give the same device in single precision, in which all machines agree."""
        return replace(self, dtype=torch.float32)

    def autocast(self) -> torch.autocast:
        """Give the context in which a float32 network runs in the device's precision."""
        return torch.autocast(self.name, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], *, threads: int
    ) -> Iterator[Result]:
        """Yield `work(task)` in order, from threads that share the networks on this device.

        Inside `deterministic`, each task has one thread to itself, so their number changes no sum.
        """

        def run(task: Task) -> Result:
            torch.init_num_threads()  # A new thread would start with one for each core.
            return work(task)

        # Apple's GPUs cannot be called from several threads.
        return map_threads(run, tasks, threads=1 if self.name == "mps" else threads)


@contextmanager
def deterministic(seed: int = 0) -> Iterator[None]:
    """Run PyTorch seeded and on one thread, so that no result depends on ``--jobs``.

    The caller's settings and random state are restored afterwards.
    """
    threads, cudnn = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    try:
        with torch.random.fork_rng(devices=[]):  # Nothing draws random numbers on a GPU.
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = cudnn


@dataclass(frozen=True, eq=False)
class Backbone:
    """A loaded DINOv2. Its methods take one image, shaped (contrasts, size, size).

    Images are never batched, because rounding would then depend on the rest of the batch.
    """

    model: Dinov2Model
    sha256: str
    device: Device
    # Tokens are taken after each quarter of the layers, up to this many, and the rest are not run.
    # Early layers see edges and texture, and late ones anatomy.
    quarters: int = 4

    def embedding(self, image: np.ndarray) -> np.ndarray:
        """Join the last layer's class token and mean patch token, for an image from 0 to 1."""
        with torch.no_grad():
            last = self.model(self._to_rgb(image)).last_hidden_state.float()
        return torch.cat([last[:, 0], last[:, 1:].mean(1)]).flatten().cpu().numpy()

    def tokens(self, image: np.ndarray, cache: Cache | None) -> torch.Tensor:
        """Give the patch tokens of a uint8 image, shaped (rows, columns, features)."""
        quantised = self._cached_tokens(image, cache) if cache else self._quantised_tokens(image)
        steps, scale = (
            torch.from_numpy(quantised[part]).to(self.device.name).to(self.device.dtype)
            for part in ("steps", "scale")
        )
        return steps.mul_(scale).unflatten(0, (image.shape[1] // PATCH_SIZE, -1))

    def _cached_tokens(self, image: np.ndarray, cache: Cache) -> Arrays:
        digest = hashlib.sha256(image.tobytes()).hexdigest()

        def compute() -> Arrays:
            # A volume's tokens take 100 MB, so the cache's limit cannot wait for the next run.
            if int(digest, 16) % _IMAGES_PER_CACHE_CHECK == 0:
                cache.bound()
            return self._quantised_tokens(image)

        key = (
            "tokens",
            _TOKENS_VERSION,
            self.sha256,
            self.device,
            self.quarters,
            image.shape,
            digest,
        )
        return cache.get(key, compute)

    def _quantised_tokens(self, image: np.ndarray) -> Arrays:
        """Join the tokens of the chosen layers, and store them as int8 multiples of a scale.

        Each feature has its own scale, because a few are far larger than the rest.
        """
        layers = list(self.model.encoder.layer)
        depths = [round(len(layers) * (quarter + 1) / 4) for quarter in range(self.quarters)]
        with torch.no_grad():
            states = [self.model.embeddings(self._to_rgb(image / np.float32(255)))]
            for layer in layers[: depths[-1]]:
                states.append(layer(states[-1]))
        patches = torch.cat([states[depth][:, 1:] for depth in depths]).transpose(0, 1).float()
        patches = functional.layer_norm(patches, patches.shape[-1:]).flatten(1)
        scale = patches.abs().amax(0).clamp(min=1e-6) / 127
        steps = (patches / scale).round_().to(torch.int8)
        return {"steps": steps.cpu().numpy(), "scale": scale.cpu().numpy()}

    def _to_rgb(self, image: np.ndarray) -> torch.Tensor:
        """Make a normalised RGB image of every three contrasts, repeated to fill the last."""
        n_images = (len(image) + 2) // 3
        channels = np.arange(3 * n_images).reshape(n_images, 3) % len(image)
        rgb = torch.from_numpy((image[channels] - _IMAGENET_MEAN) / _IMAGENET_STD)
        return rgb.to(self.device.name, self.device.dtype)


@lru_cache(maxsize=2)
def load_backbone(weights: Weights, device: Device) -> Backbone:
    """Load the network onto a device, or raise InputError if the files hold no whole DINOv2."""
    showed_progress = logging.is_progress_bar_enabled()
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
        # Transformers would fill any missing layer with random numbers.
        if report["missing_keys"] or model.config.patch_size != PATCH_SIZE:
            raise ValueError("its layers are those of another network")
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{weights.folder} holds no usable DINOv2 model ({error}). Set BRAINCAD_BACKBONE to "
            f"a folder that does, or unset it to use {HUB_NAME}."
        ) from error
    finally:
        if showed_progress:
            logging.enable_progress_bar()
    return Backbone(model.to(device.name).eval(), weights.sha256, device)
