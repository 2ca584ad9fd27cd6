"""Segmentation that is learned from masks, by two small decoders on a frozen backbone.

The *detector* sees each whole slice, and proposes where lesions lie. The *segmenter* sees a crop of
the region of interest (ROI) around each proposal, and draws the mask. This module needs PyTorch.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional

from braincad.deep.backbone import PATCH_SIZE, Backbone, Device, deterministic, load_backbone
from braincad.deep.weights import Weights
from braincad.io.scan import Mask, Scan
from braincad.runtime.cache import Arrays, Cache
from braincad.segmentation.regions import Region, from_slices, main_component
from braincad.segmentation.windows import NormalisedSlices, Window

# The number of patches along each side of the two networks' inputs.
DETECTOR_PATCHES = 16
SEGMENTER_PATCHES = 8
PIXELS_PER_PATCH = 8  # The output map has this many pixels along each patch of the backbone.
CHANNELS = 96  # Of a decoder's hidden features.

_DROPOUT = 0.15
_PRIOR_LOGIT = math.log(0.05)  # An untrained decoder takes lesions to be rare.

_MIN_PROPOSAL_PROBABILITY = 0.05
_MAX_ROIS_PER_SLICE = 12
_MIN_PATCH_WEIGHT = 1e-4  # With no lesion, the lesion's mean token becomes the whole head's.


class Decoder(nn.Module):
    """A projection of the tokens, two residual convolutions, and an upsampling to logits.

    With `n_contrasts` above 0, a `PixelBranch` also sees the image and corrects the logits. The
    segmenter has that branch, and the detector does not. Model files store the weights under the
    names of the attributes, here and in the branch, so those must not change.
    """

    def __init__(self, n_features: int, n_contrasts: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(n_features, CHANNELS)
        self.normalise = nn.BatchNorm2d(CHANNELS)
        self.near = _conv_block(CHANNELS, CHANNELS)
        self.far = _conv_block(CHANNELS, CHANNELS, dilation=2)
        self.logits = nn.Conv2d(CHANNELS, (PIXELS_PER_PATCH // 2) ** 2, 1)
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
        self.into_middle = nn.Conv2d(CHANNELS, 32, 1)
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


def _conv_block(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _upsample(maps: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, scale_factor=2)


@dataclass(frozen=True, eq=False)
class Network:
    """A decoder on its backbone, with the size of its input and the cache for its tokens."""

    backbone: Backbone
    decoder: Decoder
    n_patches: int
    cache: Cache | None

    def infer(self, planes: np.ndarray, window: Window) -> tuple[torch.Tensor, torch.Tensor]:
        """Run one inference pass on a window of a slice, and give its probabilities and tokens.

        Both are averaged over the image and its mirror image.
        """
        image = window.crop(planes, PATCH_SIZE * self.n_patches)
        pair = np.stack([image, image[..., ::-1]])
        tokens = torch.stack([self.backbone.tokens(each, self.cache) for each in pair])
        with torch.no_grad(), self.backbone.device.autocast():
            logits, _ = self.decoder(tokens, torch.from_numpy(pair))
        maps, tokens = logits[:, 0].sigmoid().cpu(), tokens.float().cpu()
        return (maps[0] + maps[1].flip(1)) / 2, (tokens[0] + tokens[1].flip(1)) / 2


@dataclass(frozen=True, eq=False)
class Detection:
    """What the detector gives for a scan. Tokens are pooled over the lesion, and over the head."""

    probabilities: np.ndarray  # That each pixel is lesion, shaped (slices, rows, columns).
    token_sums: np.ndarray  # Weighted sums in each slice of the head, shaped (slices, 2, features).
    weights: np.ndarray  # The total weight in each of those sums, shaped (slices, 2, 1).

    @property
    def features(self) -> np.ndarray:
        """The scan's mean token in its lesions, followed by its mean token over the whole head."""
        return (self.token_sums.sum(axis=0) / self.weights.sum(axis=0)).ravel()


def detect(detector: Network, slices: NormalisedSlices) -> Detection:
    """Run the detector on every slice of the head."""
    window, probabilities = slices.head_window(), np.zeros_like(slices.pixels[:, 0])
    token_sums, totals = [], []
    for index in slices.head_slices:
        found, tokens = detector.infer(slices.pixels[index], window)
        probabilities[index] = window.paste(found.numpy(), probabilities.shape[1:])
        lesion = functional.avg_pool2d(found[np.newaxis], PIXELS_PER_PATCH) + _MIN_PATCH_WEIGHT
        weights = torch.cat([lesion, torch.ones_like(lesion)]).flatten(1)
        token_sums.append((weights @ tokens.flatten(0, 1)).numpy())
        totals.append(weights.sum(1, keepdim=True).numpy())
    return Detection(probabilities, np.array(token_sums), np.array(totals))


def propose(probabilities: np.ndarray, *, single_lesion: bool) -> np.ndarray:
    """Mask the proposals: in each slice, the pixels above half of its highest probability.

    With `single_lesion`, only the 3D component with the most probability in total is kept.
    """
    peaks = probabilities.max(axis=(1, 2), keepdims=True)
    proposals = probabilities > np.maximum(peaks / 2, _MIN_PROPOSAL_PROBABILITY)
    if not (single_lesion and proposals.any()):
        return proposals
    labels, _ = ndimage.label(proposals)
    return labels == np.bincount(labels[proposals], probabilities[proposals]).argmax()


def roi_regions(mask: np.ndarray, *, single_lesion: bool) -> list[Region]:
    """List the bounding boxes of a 2D mask's components, the largest first.

    With `single_lesion`, one box holds them all.
    """
    labels = mask.astype(int) if single_lesion else ndimage.label(mask)[0]
    found, sizes = ndimage.find_objects(labels), np.bincount(labels.ravel())[1:]
    return [found[label] for label in np.argsort(-sizes, kind="stable")[:_MAX_ROIS_PER_SLICE]]


class LesionNetworks:
    """The two trained decoders, given as saved arrays, on their backbone.

    With `single_lesion`, they keep one lesion in each scan. If `exact`, they run in float32 with no
    cache.
    """

    def __init__(
        self,
        weights: Weights,
        detector: Arrays,
        segmenter: Arrays,
        single_lesion: bool,
        exact: bool,
    ) -> None:
        device = Device.fastest().in_float32() if exact else Device.fastest()
        backbone = load_backbone(weights, device)
        first, second = (
            Decoder.from_arrays(each).to(device.name) for each in (detector, segmenter)
        )
        self.detector = Network(backbone, first, DETECTOR_PATCHES, None if exact else Cache())
        # No other model would choose the same ROIs, so their tokens are not worth caching.
        self.segmenter = Network(backbone, second, SEGMENTER_PATCHES, None)
        self.single_lesion = single_lesion

    @deterministic()
    def segment(self, scan: Scan) -> tuple[Mask, np.ndarray]:
        """Give the mask of a scan's lesions, and the scan's `Detection.features`."""
        slices, single = NormalisedSlices.of(scan), self.single_lesion
        detection = detect(self.detector, slices)
        probabilities = np.zeros_like(detection.probabilities)
        for index, proposals in enumerate(propose(detection.probabilities, single_lesion=single)):
            for region in roi_regions(proposals, single_lesion=single):
                window = slices.roi_window(region)
                found, _ = self.segmenter.infer(slices.pixels[index], window)
                pasted = window.paste(found.numpy(), proposals.shape)
                probabilities[index] = np.maximum(probabilities[index], pasted)
        mask = main_component(probabilities > 0.5) if single else probabilities > 0.5
        return Mask.of(from_slices(mask, scan), scan.grid), detection.features

    @deterministic()
    def evidence_map(self, scan: Scan, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Multiply the detector's probabilities by a `score` of each slice's own features."""
        slices = NormalisedSlices.of(scan)
        detection = detect(self.detector, slices)
        evidence = detection.probabilities
        rows = (detection.token_sums / detection.weights).reshape(len(detection.weights), -1)
        evidence[slices.head[0]] *= score(rows)[:, np.newaxis, np.newaxis]
        return from_slices(evidence, scan)

    @deterministic()
    def probe(self, scan: Scan) -> tuple[Detection, np.ndarray]:
        """Run each network on the whole of a 2D scan, with no threshold that rounding could tip."""
        slices = NormalisedSlices.of(scan)
        detection = detect(self.detector, slices)
        probabilities, _ = self.segmenter.infer(slices.pixels[0], slices.head_window())
        return detection, probabilities.numpy()
