"""Segmentation that is learned from masks, by two small decoders on a frozen backbone.

The *detector* sees each whole slice, and proposes where lesions lie. The *segmenter* sees a crop of
the region of interest (ROI) around each proposal, and draws the mask or rejects the proposal. This
module needs PyTorch.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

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

_PRIOR_LOGIT = math.log(0.05)  # An untrained decoder takes lesions to be rare.

_MIN_PROPOSAL_PROBABILITY = 0.05
_MAX_ROIS_PER_SLICE = 12
_INSPECTED_SLICES = 3  # Whether a volume holds a lesion is judged on its likeliest slices.
_MIN_PATCH_WEIGHT = 1e-4  # With no lesion, the lesion's mean token becomes the whole head's.


class Decoder(nn.Module):
    """A projection of the tokens, two residual convolutions, and an upsampling to logits.

    With `n_contrasts` above 0, a `PixelBranch` also sees the image and corrects the logits. The
    segmenter has that branch, and the detector does not. With `n_classes` above 0, a class head
    tells which kind of lesion each patch shows. Model files store the weights under the names of
    the attributes, here and in the branch, so those must not change.
    """

    def __init__(self, n_features: int, n_contrasts: int, n_classes: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(n_features, CHANNELS)
        self.normalise = nn.BatchNorm2d(CHANNELS)
        self.near = _conv_block(CHANNELS, CHANNELS)
        self.far = _conv_block(CHANNELS, CHANNELS, dilation=2)
        self.logits = nn.Conv2d(CHANNELS, (PIXELS_PER_PATCH // 2) ** 2, 1)
        self.edges = PixelBranch(n_contrasts) if n_contrasts else None
        self.classes = nn.Conv2d(CHANNELS, n_classes, 1) if n_classes else None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a trained decoder from `to_arrays`. The arrays' shapes tell its size."""
        pixel_weights = arrays.get("edges.fine.0.weight")
        n_contrasts = 0 if pixel_weights is None else pixel_weights.shape[1] // 4
        n_classes = len(arrays.get("classes.bias", ()))
        with torch.device("meta"):  # No time is spent on initial weights.
            decoder = cls(arrays["narrow.weight"].shape[1], n_contrasts, n_classes)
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
        """Give the logits, shaped (batch, 1, rows, columns), and the patches' class logits.

        `tokens` is shaped (batch, rows, columns, features). `images` is uint8, and on the CPU.
        """
        hidden = self.normalise(self.narrow(tokens).permute(0, 3, 1, 2)).relu()
        hidden = hidden + self.near(hidden)
        hidden = hidden + self.far(hidden)
        coarse = functional.pixel_shuffle(self.logits(hidden), PIXELS_PER_PATCH // 2).float()
        logits = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        if self.edges:
            logits = logits + self.edges(hidden, images)
        class_logits = self.classes(hidden) if self.classes else hidden[:, :0]
        return logits + _PRIOR_LOGIT, class_logits.float()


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


def is_trained_mirrored(image: np.ndarray) -> bool:
    """Toss a coin for whether training sees an image mirrored, to halve the backbone's work.

    The image decides, so that every fold sees the same one and shares its tokens.
    """
    return zlib.crc32(image.tobytes()) % 2 == 1


class Inference(NamedTuple):
    """What a network gives for one window."""

    probabilities: torch.Tensor  # That each pixel is lesion, shaped (rows, columns).
    patches: torch.Tensor  # Each patch's token and class probabilities, shaped (patches, features).
    peak: float  # The highest logit of any pixel.

    @property
    def lesion_weights(self) -> torch.Tensor:
        """The share of each patch that is lesion, shaped (patches,). None is quite 0."""
        shares = functional.avg_pool2d(self.probabilities[np.newaxis], PIXELS_PER_PATCH)
        return shares.flatten() + _MIN_PATCH_WEIGHT


@dataclass(frozen=True, eq=False)
class Network:
    """A decoder on its backbone, with the size of its input and the cache for its tokens."""

    backbone: Backbone
    decoder: Decoder
    n_patches: int
    cache: Cache | None
    both_ways: bool = True  # If not, it sees an image only in the way that training does.

    @property
    def n_classes(self) -> int:
        """The number of class probabilities that follow each token in `Inference.patches`."""
        return self.decoder.classes.out_channels if self.decoder.classes else 0

    def run(self, images: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Give the tokens of some uint8 images, followed by the decoder's two outputs."""
        tokens = torch.stack([self.backbone.tokens(each, self.cache) for each in images])
        with torch.no_grad(), self.backbone.device.autocast():
            logits, classes = self.decoder(tokens, torch.from_numpy(images))
        return tokens, logits, classes

    def infer(self, planes: np.ndarray, window: Window) -> Inference:
        """Run the network on a window of a slice and on its mirror image, and average the two."""
        image = window.crop(planes, PATCH_SIZE * self.n_patches)
        mirrors = [False, True] if self.both_ways else [is_trained_mirrored(image)]
        images = np.stack([image[..., ::-1] if mirror else image for mirror in mirrors])
        tokens, logits, class_logits = self.run(images)
        patches = torch.cat([tokens.float(), class_logits.softmax(1).permute(0, 2, 3, 1)], -1)

        def average(maps: torch.Tensor) -> torch.Tensor:
            views = zip(maps.cpu(), mirrors, strict=True)
            return torch.stack([each.flip(1) if mirror else each for each, mirror in views]).mean(0)

        peak = float(logits.amax((1, 2, 3)).mean())
        return Inference(average(logits[:, 0].sigmoid()), average(patches).flatten(0, 1), peak)


@dataclass(frozen=True, eq=False)
class Detection:
    """What the detector gives for a scan. Patches are pooled over the lesion, and over the head."""

    probabilities: np.ndarray  # That each pixel is lesion, shaped (slices, rows, columns).
    sums: np.ndarray  # Weighted sums in each slice of the head, shaped (slices, 2, features).
    weights: np.ndarray  # The total weight in each of those sums, shaped (slices, 2, 1).

    @property
    def means(self) -> np.ndarray:
        """The scan's mean patch in its lesions and over the whole head, shaped (2, features)."""
        return self.sums.sum(axis=0) / self.weights.sum(axis=0)


def detect(detector: Network, slices: NormalisedSlices) -> Detection:
    """Run the detector on every slice of the head."""
    window, probabilities = slices.head_window(), np.zeros_like(slices.pixels[:, 0])
    sums, totals = [], []
    for index in slices.head_slices:
        found = detector.infer(slices.pixels[index], window)
        probabilities[index] = window.paste(found.probabilities.numpy(), probabilities.shape[1:])
        lesion = found.lesion_weights
        weights = torch.stack([lesion, torch.ones_like(lesion)])
        sums.append((weights @ found.patches).numpy())
        totals.append(weights.sum(1, keepdim=True).numpy())
    return Detection(probabilities, np.array(sums), np.array(totals))


def propose(probabilities: np.ndarray, *, single_lesion: bool, always: bool = True) -> np.ndarray:
    """Mask the proposals: in each slice, the pixels above half of its highest probability.

    Very improbable ones are left out, though with `always` the scan's likeliest is not. With
    `single_lesion`, only the 3D component with the most probability in total is kept.
    """
    peaks, floor = probabilities.max(axis=(1, 2), keepdims=True), _MIN_PROPOSAL_PROBABILITY
    if always:
        floor = min(floor, float(peaks.max()) / 2)
    proposals = probabilities > np.maximum(peaks / 2, floor)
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


def proposed_windows(
    slices: NormalisedSlices, proposals: np.ndarray, *, single_lesion: bool
) -> list[Window]:
    """List the ROIs around the proposals of one slice, the largest first."""
    return [slices.roi_window(each) for each in roi_regions(proposals, single_lesion=single_lesion)]


def likeliest_slices(probabilities: np.ndarray, proposals: np.ndarray) -> list[int]:
    """Choose the slices whose proposals hold the most probability."""
    totals = probabilities.sum(axis=(1, 2), where=proposals)
    order = np.argsort(-totals, kind="stable")[:_INSPECTED_SLICES]
    return order[totals[order] > 0].tolist()


def judge(rois: list[Inference], n_classes: int) -> tuple[float, np.ndarray]:
    """Give a scan's *lesion score* and the segmenter's class votes, from its likeliest ROIs.

    The score is the highest logit that the segmenter gives to any of their pixels.
    """
    if not rois:  # The detector's probabilities were all rounded to 0.
        return -math.inf, np.ones(n_classes, np.float32) / n_classes
    weights = torch.cat([roi.lesion_weights for roi in rois])
    mean = (weights @ torch.cat([roi.patches for roi in rois]) / weights.sum()).numpy()
    return max(roi.peak for roi in rois), mean[len(mean) - n_classes :]


def feature_row(means: np.ndarray, n_classes: int, votes: np.ndarray | None = None) -> np.ndarray:
    """Lay out the classifier's input, from `Detection.means` and the segmenter's class `votes`.

    It holds the mean token in the lesion, that over the head, and the mean of the two decoders'
    class probabilities. Without `votes`, those are the detector's alone.
    """
    tokens, shares = np.hsplit(means, [means.shape[1] - n_classes])
    return np.r_[tokens.ravel(), shares[0] if votes is None else (shares[0] + votes) / 2]


class LesionNetworks:
    """The two trained decoders, given as saved arrays, on the first `quarters` of their backbone.

    With `single_lesion`, they keep one lesion in each scan. A scan whose lesion score is below the
    `threshold`, if there is one, has no lesion. If `exact`, they run in float32 with no cache.
    """

    def __init__(
        self,
        weights: Weights,
        detector: Arrays,
        segmenter: Arrays,
        *,
        quarters: int,
        single_lesion: bool,
        threshold: float | None,
        exact: bool,
    ) -> None:
        device = Device.fastest().in_float32() if exact else Device.fastest()
        backbone = replace(load_backbone(weights, device), quarters=quarters)
        first, second = (
            Decoder.from_arrays(each).to(device.name) for each in (detector, segmenter)
        )
        self.detector = Network(backbone, first, DETECTOR_PATCHES, None if exact else Cache())
        # No other model would choose the same ROIs, so their tokens are not worth caching.
        self.segmenter = Network(backbone, second, SEGMENTER_PATCHES, None)
        self.single_lesion, self.threshold = single_lesion, threshold

    @deterministic()
    def segment(self, scan: Scan) -> tuple[Mask, np.ndarray]:
        """Give the mask of a scan's lesions, which is empty if none is found, and its features."""
        slices, single = NormalisedSlices.of(scan), self.single_lesion
        detection = detect(self.detector, slices)
        always = self.threshold is not None
        proposals = propose(detection.probabilities, single_lesion=single, always=always)
        likeliest = likeliest_slices(detection.probabilities, proposals)
        probabilities, inspected = np.zeros_like(detection.probabilities), []
        for index, plane in enumerate(proposals):
            for window in proposed_windows(slices, plane, single_lesion=single):
                found = self.segmenter.infer(slices.pixels[index], window)
                pasted = window.paste(found.probabilities.numpy(), plane.shape)
                probabilities[index] = np.maximum(probabilities[index], pasted)
                if index in likeliest:
                    inspected.append(found)
        score, votes = judge(inspected, self.segmenter.n_classes)
        if self.threshold is None:
            mask = probabilities > 0.5
        else:  # A lesion that counts as found is outlined, however faint it is.
            mask = (probabilities > probabilities.max() / 2) & (score >= self.threshold)
        mask = from_slices(main_component(mask) if single else mask, scan)
        return Mask.of(mask, scan.grid), feature_row(detection.means, len(votes), votes)

    @deterministic()
    def evidence_map(self, scan: Scan, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Multiply the detector's probabilities by a `score` of each slice's own features."""
        slices = NormalisedSlices.of(scan)
        detection = detect(self.detector, slices)
        evidence, n_classes = detection.probabilities, self.detector.n_classes
        rows = [feature_row(means, n_classes) for means in detection.sums / detection.weights]
        evidence[slices.head[0]] *= score(np.array(rows))[:, np.newaxis, np.newaxis]
        return from_slices(evidence, scan)

    @deterministic()
    def probe(self, scan: Scan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give a 2D scan's features, and each network's probabilities for the whole of it.

        No threshold is applied, which rounding could tip.
        """
        slices = NormalisedSlices.of(scan)
        detection = detect(self.detector, slices)
        found = self.segmenter.infer(slices.pixels[0], slices.head_window())
        _, votes = judge([found], self.segmenter.n_classes)
        features = feature_row(detection.means, len(votes), votes)
        return features, detection.probabilities, found.probabilities.numpy()
