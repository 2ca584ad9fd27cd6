"""Train the detector on whole slices, and then the segmenter on ROI crops."""

import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch.nn import functional

from braincad.deep.backbone import PATCH_SIZE, Backbone, Device, deterministic, load_backbone
from braincad.deep.weights import Weights
from braincad.errors import InputError
from braincad.io.source import MaskSource, ScanSource
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.output import writing_to
from braincad.runtime.progress import track
from braincad.segmentation import networks
from braincad.segmentation.networks import Decoder
from braincad.segmentation.regions import as_slices, main_component
from braincad.segmentation.windows import NormalisedSlices, Window

_MAX_SLICES = 24  # Of a volume with a lesion, and as many without. Neighbours add little.
# Lesions are single if, in more than this share of masks, one component is more than this share.
_SINGLE_LESION_SHARE = 0.9

_BATCH_SIZE = 16
_LEARNING_RATE = 3e-3
_CLASS_LOSS_WEIGHT = 0.3


@dataclass(frozen=True)
class Example:
    """A training scan, with its reference mask if it has one, and the code of its class."""

    source: ScanSource
    mask: MaskSource | None
    label: int

    def read(self) -> tuple[NormalisedSlices, np.ndarray | None]:
        """Read the scan's slices, and its mask shaped (slices, rows, columns)."""
        scan = self.source.read()
        mask = as_slices(self.mask.read(scan).voxels, scan) if self.mask else None
        return NormalisedSlices.of(scan), mask


def train_networks(
    examples: Sequence[Example],
    weights: Weights,
    *,
    n_contrasts: int,
    n_classes: int,
    epochs: float,
    min_steps: int,
    seed: int,
) -> tuple[Arrays, Arrays, bool, np.ndarray]:
    """Train each of the two decoders for `epochs`, or for `min_steps` batches if that is more.

    The results are the detector's and the segmenter's weights, whether nearly every mask holds just
    one lesion, and each example's `Detection.features`. Those come from the detector and not from
    the mask, as the features of new scans will.
    """
    backbone = load_backbone(weights, Device.fastest())
    fit = partial(
        _fit_decoder,
        backbone=backbone,
        n_classes=n_classes,
        epochs=epochs,
        min_steps=min_steps,
        rng=np.random.default_rng(seed),
    )
    with deterministic(seed), tempfile.TemporaryFile() as file:
        crops = _CropStore(file, networks.DETECTOR_PATCHES, n_contrasts)
        single_lesion = _add_whole_slices(crops, examples)
        detector = fit(crops, title="Learning to find", sees_pixels=False)

    detector_network = networks.Network(backbone, detector, networks.DETECTOR_PATCHES, Cache())
    features = []
    with deterministic(seed), tempfile.TemporaryFile() as file:
        crops = _CropStore(file, networks.SEGMENTER_PATCHES, n_contrasts)
        for example in track(examples, "Finding lesions", len(examples)):
            slices, mask = example.read()
            detection = networks.detect(detector_network, slices)
            features.append(detection.features)
            if mask is not None:
                proposals = networks.propose(detection.probabilities, single_lesion=False)
                _add_rois(crops, slices, mask, proposals, example.label, single_lesion)
        segmenter = fit(crops, title="Learning to outline", sees_pixels=True)
    return detector.to_arrays(), segmenter.to_arrays(), single_lesion, np.array(features)


class _CropStore:
    """The crops that a decoder is trained on. They are kept in a file, to bound memory."""

    def __init__(self, file: IO[bytes], n_patches: int, n_contrasts: int) -> None:
        self._file = file
        self._image_size = PATCH_SIZE * n_patches
        self._mask_size = networks.PIXELS_PER_PATCH * n_patches
        self._record = np.dtype(
            [
                ("image", np.uint8, (n_contrasts, self._image_size, self._image_size)),
                ("mask", np.uint8, (1, self._mask_size, self._mask_size)),
                ("label", np.int64),
            ]
        )
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(
        self, window: Window, planes: np.ndarray, mask: np.ndarray, label: int, *, mirror: bool
    ) -> None:
        """Store a window of one slice's contrasts and of its mask."""
        image = window.crop(planes, self._image_size)
        target = window.crop(mask[np.newaxis], self._mask_size)
        if mirror:
            image, target = image[..., ::-1], target[..., ::-1]
        with writing_to(Path(tempfile.gettempdir())):
            self._file.seek(self._count * self._record.itemsize)
            self._file.write(np.array((image, target, label), self._record).tobytes())
        self._count += 1

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Read records with the fields ``image``, ``mask`` (255 in the lesion) and ``label``."""
        content = bytearray()
        for index in indices.tolist():
            self._file.seek(index * self._record.itemsize)
            content += self._file.read(self._record.itemsize)
        return np.frombuffer(content, self._record)


def _add_whole_slices(crops: _CropStore, examples: Sequence[Example]) -> bool:
    """Add slices of each scan that has a mask, and tell whether the masks hold single lesions."""
    largest_shares = []
    for example in examples:
        slices, mask = example.read()
        if mask is None:
            continue
        window = slices.head_window()
        for index in _training_slices(slices, mask):
            for mirror in (False, True):
                crops.add(window, slices.pixels[index], mask[index], example.label, mirror=mirror)
        if mask.any():
            largest_shares.append(main_component(mask).sum() / mask.sum())
    if not largest_shares:
        raise InputError(
            "Every training mask is empty, so lesion-guided has no lesion to learn from. Give the "
            "scans that have a lesion their masks, and check --mask-labels if you set it."
        )
    is_single = np.array(largest_shares) > _SINGLE_LESION_SHARE
    return bool(is_single.mean() > _SINGLE_LESION_SHARE)


def _add_rois(
    crops: _CropStore,
    slices: NormalisedSlices,
    mask: np.ndarray,
    proposals: np.ndarray,
    label: int,
    single_lesion: bool,
) -> None:
    """Add ROI crops around each lesion, and around false positives in lesion-free slices."""
    for index in _training_slices(slices, mask):
        planes, lesion = slices.pixels[index], mask[index]
        # The mask is the seed, so that every fold crops the same windows and shares their tokens.
        jitter = np.random.default_rng(zlib.crc32(lesion.tobytes()))
        for region in networks.roi_regions(lesion, single_lesion=single_lesion):
            for mirror in (False, True):
                crops.add(slices.roi_window(region, jitter), planes, lesion, label, mirror=mirror)
        if not lesion.any():
            for region in networks.roi_regions(proposals[index], single_lesion=False)[:1]:
                crops.add(slices.roi_window(region), planes, lesion, label, mirror=False)


def _training_slices(slices: NormalisedSlices, mask: np.ndarray) -> Iterator[int]:
    """Yield evenly spaced indices of the slices with a lesion, and then of those without."""
    with_lesion = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    without = [index for index in slices.head_slices if index not in with_lesion]
    for indices in (with_lesion, without):
        count = min(len(indices), _MAX_SLICES)
        for step in range(count):
            yield indices[(2 * step + 1) * len(indices) // (2 * count)]


def _fit_decoder(
    crops: _CropStore,
    backbone: Backbone,
    *,
    title: str,
    sees_pixels: bool,
    n_classes: int,
    epochs: float,
    min_steps: int,
    rng: np.random.Generator,
) -> Decoder:
    """Fit a decoder by AdamW with a one-cycle schedule.

    Only one batch's tokens are in memory at a time. The rest wait in the cache.
    """
    device, cache = backbone.device, Cache()
    [first] = crops.take(np.arange(1))["image"]
    decoder = Decoder(backbone.tokens(first, cache).shape[-1], len(first) if sees_pixels else 0)
    # An auxiliary head classifies the patches, which teaches how each kind of lesion looks.
    head = torch.nn.Conv2d(networks.CHANNELS, n_classes, 1)
    modules = torch.nn.ModuleList([decoder, head]).to(device.name)
    torch.nn.utils.convert_conv2d_weight_memory_format(modules, torch.channels_last)
    n_steps = max(min_steps, round(epochs * len(crops) / _BATCH_SIZE))
    optimiser = torch.optim.AdamW(
        modules.parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE, n_steps, pct_start=0.11
    )
    for batch in track(map(crops.take, _batch_indices(len(crops), n_steps, rng)), title, n_steps):
        tokens = torch.stack([backbone.tokens(image, cache) for image in batch["image"]])
        images, masks, labels = (
            torch.from_numpy(batch[field].copy()) for field in ("image", "mask", "label")
        )
        masks, labels = masks.to(device.name) / 255, labels.to(device.name)
        with device.autocast():
            logits, hidden = decoder(tokens, images)
            scores = head(hidden).float()
        loss = _segmentation_loss(logits, masks)
        loss = loss + _CLASS_LOSS_WEIGHT * _class_loss(scores, masks, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return decoder.eval()


def _batch_indices(count: int, n_steps: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield full batches from one random permutation after another."""
    waiting = np.zeros(0, int)
    for _ in range(n_steps):
        while len(waiting) < _BATCH_SIZE:
            waiting = np.r_[waiting, rng.permutation(count)]
        yield waiting[:_BATCH_SIZE]
        waiting = waiting[_BATCH_SIZE:]


def _segmentation_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """Add cross-entropy to a Dice loss for each image, by which small lesions count in full."""
    predicted, axes = logits.sigmoid(), (1, 2, 3)
    dice = (2 * (predicted * masks).sum(axes) + 1) / ((predicted + masks).sum(axes) + 1)
    # On an empty mask, Dice would reward silence so richly that faint lesions were given up.
    dice_loss = (1 - dice) * (masks.amax(axes) > 0)
    return dice_loss.mean() + 2 * functional.binary_cross_entropy_with_logits(logits, masks)


def _class_loss(scores: torch.Tensor, masks: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Average the auxiliary head's cross-entropy over patches, weighted by the lesion in each."""
    shares = functional.avg_pool2d(masks, networks.PIXELS_PER_PATCH)[:, 0]
    targets = labels[:, None, None].expand_as(shares)
    losses = functional.cross_entropy(scores, targets, reduction="none", label_smoothing=0.05)
    return ((losses * shares).sum((1, 2)) / (shares.sum((1, 2)) + 1e-3)).mean()
