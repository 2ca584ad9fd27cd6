"""A small decoder from a backbone's patches to a map of the lesion."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn import functional

DETAIL = 8  # pixels of the map along a patch
_WIDTH = 96
_DROPOUT = 0.15


def _block(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(maps: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, scale_factor=2)


class Edges(nn.Module):
    """A shallow U-Net on the pixels, which places a border more finely than patches can."""

    def __init__(self, contrasts: int) -> None:
        super().__init__()
        self.fine, self.middle = _block(4 * contrasts, 16), _block(16, 32, stride=2)
        self.into_middle, self.middle_out = nn.Conv2d(_WIDTH, 32, 1), _block(32, 32)
        self.into_fine, self.fine_out = nn.Conv2d(32, 16, 1), _block(16, 16)
        self.logits = nn.Conv2d(16, 4, 1)

    def forward(self, context: torch.Tensor, pictures: torch.Tensor) -> torch.Tensor:
        # On the CPU, since Apple's GPUs average only by whole factors.
        pixels = functional.interpolate(pictures / 85 - 1, DETAIL * context.shape[-1], mode="area")
        pixels = functional.pixel_unshuffle(pixels, 2).contiguous(memory_format=torch.channels_last)
        fine = self.fine(pixels.to(context.device))
        middle = self.middle_out(self.middle(fine) + _doubled(self.into_middle(context)))
        fine = self.fine_out(fine + _doubled(self.into_fine(middle)))
        return functional.pixel_shuffle(self.logits(fine), 2)


class Decoder(nn.Module):
    """With `contrasts` above 0, it also sees that many planes of pixels."""

    def __init__(self, features: int, contrasts: int) -> None:
        super().__init__()
        self.narrow, self.normalise = nn.Linear(features, _WIDTH), nn.BatchNorm2d(_WIDTH)
        self.near, self.far = _block(_WIDTH, _WIDTH), _block(_WIDTH, _WIDTH, dilation=2)
        self.logits = nn.Conv2d(_WIDTH, (DETAIL // 2) ** 2, 1)
        self.edges = Edges(contrasts) if contrasts else None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Decoder":
        edges = arrays.get("edges.fine.0.weight")
        with torch.device("meta"):
            decoder = cls(
                arrays["narrow.weight"].shape[1], 0 if edges is None else edges.shape[1] // 4
            )
        state = {
            name: torch.tensor(arrays[name]).reshape(like.shape)
            for name, like in decoder.state_dict().items()
        }
        decoder.load_state_dict(state, assign=True)
        return decoder.eval()

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: part.cpu().contiguous().numpy() for name, part in self.state_dict().items()}

    def forward(
        self, tokens: torch.Tensor, pictures: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The lesion's logits, (batch, 1, rows, columns), and what it made of each patch.

        `pictures` are bytes, and stay on the CPU.
        """
        if self.training:  # whole features are dropped: far fewer random numbers than patches need
            kept = functional.dropout(torch.ones(len(tokens), 1, 1, tokens.shape[-1]), _DROPOUT)
            tokens = tokens * kept.to(tokens)
        context = self.normalise(self.narrow(tokens).permute(0, 3, 1, 2)).relu()
        context = context + self.near(context)
        context = context + self.far(context)
        coarse = functional.pixel_shuffle(self.logits(context), DETAIL // 2).float()
        logits = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        if self.edges:
            logits = logits + self.edges(context, pictures)
        return logits + math.log(0.05), context  # it starts out taking lesions to be rare


def outline_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """Dice for each picture, so that small lesions count in full, and cross-entropy."""
    drawn, axes = logits.sigmoid(), (1, 2, 3)
    dice = (2 * (drawn * masks).sum(axes) + 1) / ((drawn + masks).sum(axes) + 1)
    # Dice would reward an empty mask so richly that the network gave up on faint lesions.
    missed = (1 - dice) * (masks.amax(axes) > 0)
    return missed.mean() + 2 * functional.binary_cross_entropy_with_logits(logits, masks)


def class_head(classes: int) -> nn.Module:
    """Used in training only: naming the lesion teaches a decoder what each kind looks like."""
    return nn.Conv2d(_WIDTH, classes, 1)


def class_loss(scores: torch.Tensor, masks: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Cross-entropy of each patch, by the share of the lesion that lies in it."""
    shares = functional.avg_pool2d(masks, DETAIL)[:, 0]
    targets = labels[:, None, None].expand_as(shares)
    losses = functional.cross_entropy(scores, targets, reduction="none", label_smoothing=0.05)
    return ((losses * shares).sum((1, 2)) / (shares.sum((1, 2)) + 1e-3)).mean()
