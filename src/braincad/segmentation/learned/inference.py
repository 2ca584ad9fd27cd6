"""Apply the trained networks to a scan: the detector to each slice, the segmenter to each ROI."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from braincad.deep.backbone import PATCH_SIZE, Backbone, Device, deterministic, load_backbone
from braincad.deep.weights import Weights
from braincad.io.scan import Mask, Scan
from braincad.runtime.cache import Arrays, Cache
from braincad.segmentation.learned.crops import NormalisedSlices, Window
from braincad.segmentation.learned.network import PIXELS_PER_PATCH, Decoder
from braincad.segmentation.regions import Region, as_slices, main_component

# The number of patches along each side of the two networks' inputs.
DETECTOR_PATCHES = 16
SEGMENTER_PATCHES = 8

_MIN_PROPOSAL_PROBABILITY = 0.05
_MAX_ROIS_PER_SLICE = 12
_MIN_PATCH_WEIGHT = 1e-4  # With no lesion, the lesion's mean token becomes the whole head's.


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
    """What the detector gives for a scan. Tokens are pooled over the lesion, and over the head.

    Attributes
    ----------
    probabilities
        For each pixel, the probability that it is lesion, shaped (slices, rows, columns).
    token_sums
        The two weighted sums of tokens in each slice of the head, shaped (slices, 2, features).
    weights
        The total weight in each of those sums, shaped (slices, 2, 1).
    """

    probabilities: np.ndarray
    token_sums: np.ndarray
    weights: np.ndarray

    @property
    def features(self) -> np.ndarray:
        """The scan's mean token in its lesions, followed by its mean token over the whole head."""
        return (self.token_sums.sum(axis=0) / self.weights.sum(axis=0)).ravel()

    @property
    def slice_features(self) -> np.ndarray:
        """The same features for each slice of the head on its own."""
        return (self.token_sums / self.weights).reshape(len(self.token_sums), -1)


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


@dataclass(frozen=True, eq=False)
class LesionNetworks:
    """The two trained networks. With `single_lesion`, they keep one lesion in each scan."""

    detector: Network
    segmenter: Network
    single_lesion: bool

    @classmethod
    def load(
        cls,
        weights: Weights,
        detector: Arrays,
        segmenter: Arrays,
        *,
        single_lesion: bool,
        exact: bool = False,
    ) -> Self:
        """Put saved decoders on their backbone. If `exact`, they run in float32 with no cache."""
        device = Device.fastest().in_float32() if exact else Device.fastest()
        backbone = load_backbone(weights, device)
        first, second = (
            Decoder.from_arrays(each).to(device.name) for each in (detector, segmenter)
        )
        return cls(
            Network(backbone, first, DETECTOR_PATCHES, None if exact else Cache()),
            # No other model would choose the same ROIs, so their tokens are not worth caching.
            Network(backbone, second, SEGMENTER_PATCHES, None),
            single_lesion,
        )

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
        return Mask.of(_on_scan_grid(mask, scan), scan.grid), detection.features

    @deterministic()
    def evidence_map(self, scan: Scan, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Multiply the detector's probabilities by a `score` of each slice's features."""
        slices = NormalisedSlices.of(scan)
        detection = detect(self.detector, slices)
        evidence = detection.probabilities
        evidence[slices.head[0]] *= score(detection.slice_features)[:, np.newaxis, np.newaxis]
        return _on_scan_grid(evidence, scan)

    @deterministic()
    def probe(self, scan: Scan) -> tuple[Detection, np.ndarray]:
        """Run each network on the whole of a 2D scan, with no threshold that rounding could tip."""
        slices = NormalisedSlices.of(scan)
        detection = detect(self.detector, slices)
        probabilities, _ = self.segmenter.infer(slices.pixels[0], slices.head_window())
        return detection, probabilities.numpy()


def _on_scan_grid(stack: np.ndarray, scan: Scan) -> np.ndarray:
    """Turn an array shaped (slices, rows, columns) to the scan's (x, y, z)."""
    voxels = np.empty(scan.shape, stack.dtype)
    as_slices(voxels, scan)[...] = stack
    return voxels
