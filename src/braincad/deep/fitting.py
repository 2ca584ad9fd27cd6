"""Fit one decoder on tiles."""

from collections.abc import Iterator

import numpy as np
import torch

from braincad.deep.backbone import Backbone
from braincad.deep.network import Decoder, class_head, class_loss, outline_loss
from braincad.deep.tiles import Tiles
from braincad.runtime.cache import Cache
from braincad.runtime.progress import track

_BATCH = 16
_RATE = 3e-3
_DECAY = 0.05
_CLASS_WEIGHT = 0.3


def fit_decoder(
    tiles: Tiles,
    backbone: Backbone,
    *,
    edges: bool,
    classes: int,
    epochs: float,
    least_steps: int,
    rng: np.random.Generator,
) -> Decoder:
    """AdamW, in one cycle. Only a batch's tokens are in memory; the rest wait in the cache."""
    device, cache = backbone.device, Cache()
    [first] = tiles.take(np.arange(1))["picture"]
    decoder = Decoder(backbone.tokens(first, cache).shape[-1], len(first) if edges else 0)
    head = class_head(classes)
    both = torch.nn.ModuleList([decoder, head]).to(device.name)
    torch.nn.utils.convert_conv2d_weight_memory_format(both, torch.channels_last)
    steps = max(least_steps, round(epochs * len(tiles) / _BATCH))
    optimiser = torch.optim.AdamW(both.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps, pct_start=0.11)
    batches = map(tiles.take, _batches(len(tiles), steps, rng))
    for batch in track(batches, "Learning to outline" if edges else "Learning to find", steps):
        tokens = torch.stack([backbone.tokens(picture, cache) for picture in batch["picture"]])
        pictures, masks, labels = (
            torch.from_numpy(batch[part].copy()) for part in ("picture", "mask", "label")
        )
        masks, labels = masks.to(device.name) / 255, labels.to(device.name)
        with device.autocast():
            logits, context = decoder(tokens, pictures)
            scores = head(context).float()
        loss = outline_loss(logits, masks) + _CLASS_WEIGHT * class_loss(scores, masks, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return decoder.eval()


def _batches(count: int, steps: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Folds that run at once meet tiles in different orders, so few tokens are computed twice."""
    waiting = np.zeros(0, int)
    for _ in range(steps):
        while len(waiting) < _BATCH:
            waiting = np.r_[waiting, rng.permutation(count)]
        yield waiting[:_BATCH]
        waiting = waiting[_BATCH:]
