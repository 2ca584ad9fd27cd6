"""The decoder from a backbone's patch tokens to a map of the lesion, and its losses.

Model files store the weights under the names of the modules' attributes, so those must not change.
"""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

PIXELS_PER_PATCH = 8  # The output map has this many pixels along each patch of the backbone.

_CHANNELS = 96
_DROPOUT = 0.15
_PRIOR_LOGIT = math.log(0.05)  # An untrained decoder takes lesions to be rare.


class Decoder(nn.Module):
    """A projection of the tokens, two residual convolutions, and an upsampling to logits.

    With `n_contrasts` above 0, a `PixelBranch` also sees the image and corrects the logits. The
    segmenter has that branch, and the detector does not.
    """

    def __init__(self, n_features: int, n_contrasts: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(n_features, _CHANNELS)
        self.normalise = nn.BatchNorm2d(_CHANNELS)
        self.near = _conv_block(_CHANNELS, _CHANNELS)
        self.far = _conv_block(_CHANNELS, _CHANNELS, dilation=2)
        self.logits = nn.Conv2d(_CHANNELS, (PIXELS_PER_PATCH // 2) ** 2, 1)
        self.edges = PixelBranch(n_contrasts) if n_contrasts else None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a trained decoder from `to_arrays`. The arrays' shapes tell its size."""
        pixel_weights = arrays.get("edges.fine.0.weight")
        n_contrasts = 0 if pixel_weights is None else pixel_weights.shape[1] // 4
        with torch.device("meta"):  # No time is spent on initial weights.
            decoder = cls(arrays["narrow.weight"].shape[1], n_contrasts)
        state = {
            name: torch.tensor(arrays[name]).reshape(like.shape)
            for name, like in decoder.state_dict().items()
        }
        decoder.load_state_dict(state, assign=True)
        return decoder.eval()

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Export the weights, for a model file."""
        return {name: part.cpu().contiguous().numpy() for name, part in self.state_dict().items()}

    def forward(
        self, tokens: torch.Tensor, images: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Give the logits, shaped (batch, 1, rows, columns), and the patches' hidden features.

        `tokens` is shaped (batch, rows, columns, features). `images` is uint8, and on the CPU.
        """
        if self.training:  # Dropping whole features takes far fewer random numbers.
            kept = functional.dropout(torch.ones(len(tokens), 1, 1, tokens.shape[-1]), _DROPOUT)
            tokens = tokens * kept.to(tokens)
        hidden = self.normalise(self.narrow(tokens).permute(0, 3, 1, 2)).relu()
        hidden = hidden + self.near(hidden)
        hidden = hidden + self.far(hidden)
        coarse = functional.pixel_shuffle(self.logits(hidden), PIXELS_PER_PATCH // 2).float()
        logits = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        if self.edges:
            logits = logits + self.edges(hidden, images)
        return logits + _PRIOR_LOGIT, hidden


class PixelBranch(nn.Module):
    """A shallow U-Net on the pixels, which places a border more finely than patches can."""

    def __init__(self, n_contrasts: int) -> None:
        super().__init__()
        self.fine = _conv_block(4 * n_contrasts, 16)
        self.middle = _conv_block(16, 32, stride=2)
        self.into_middle = nn.Conv2d(_CHANNELS, 32, 1)
        self.middle_out = _conv_block(32, 32)
        self.into_fine = nn.Conv2d(32, 16, 1)
        self.fine_out = _conv_block(16, 16)
        self.logits = nn.Conv2d(16, 4, 1)

    def forward(self, hidden: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        """Give the correction to the logits, from the decoder's hidden features and the images."""
        # The images are resized on the CPU, since Apple's GPUs average only by whole factors.
        size = PIXELS_PER_PATCH * hidden.shape[-1]
        pixels = functional.interpolate(images / 85 - 1, size, mode="area")
        pixels = functional.pixel_unshuffle(pixels, 2).contiguous(memory_format=torch.channels_last)
        fine = self.fine(pixels.to(hidden.device))
        middle = self.middle_out(self.middle(fine) + _upsample(self.into_middle(hidden)))
        fine = self.fine_out(fine + _upsample(self.into_fine(middle)))
        return functional.pixel_shuffle(self.logits(fine), 2)


def segmentation_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """Add cross-entropy to a Dice loss for each image, by which small lesions count in full."""
    predicted, axes = logits.sigmoid(), (1, 2, 3)
    dice = (2 * (predicted * masks).sum(axes) + 1) / ((predicted + masks).sum(axes) + 1)
    # On an empty mask, Dice would reward silence so richly that faint lesions were given up.
    dice_loss = (1 - dice) * (masks.amax(axes) > 0)
    return dice_loss.mean() + 2 * functional.binary_cross_entropy_with_logits(logits, masks)


def class_head(n_classes: int) -> nn.Module:
    """Make the auxiliary head that classifies patches. It teaches how each kind of lesion looks."""
    return nn.Conv2d(_CHANNELS, n_classes, 1)


def class_loss(scores: torch.Tensor, masks: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Average the `class_head`'s cross-entropy over patches, weighted by the lesion in each."""
    shares = functional.avg_pool2d(masks, PIXELS_PER_PATCH)[:, 0]
    targets = labels[:, None, None].expand_as(shares)
    losses = functional.cross_entropy(scores, targets, reduction="none", label_smoothing=0.05)
    return ((losses * shares).sum((1, 2)) / (shares.sum((1, 2)) + 1e-3)).mean()


def _conv_block(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _upsample(maps: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, scale_factor=2)
