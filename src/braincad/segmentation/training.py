"""Train the detector on whole slices, and then the segmenter on ROI crops.

A network is surer of its own training scans than of new ones. So beside each, two *pilots* are
trained on half of the patients, and are applied to the other half. They show how the network will
treat new patients, and are then thrown away.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch.nn import functional

from braincad.deep.backbone import Backbone, Device, deterministic, load_backbone
from braincad.deep.weights import Weights
from braincad.errors import InputError
from braincad.io.source import MaskSource, ScanSource
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.progress import track
from braincad.segmentation import networks, training_crops
from braincad.segmentation.networks import Decoder, Network
from braincad.segmentation.regions import as_slices, main_component
from braincad.segmentation.training_crops import Crop, CropStore
from braincad.segmentation.windows import NormalisedSlices, Window

Result = TypeVar("Result")

# Lesions are single if, in more than this share of masks, one component is more than this share.
_SINGLE_LESION_SHARE = 0.9

_BATCH_SIZE = 16
_LEARNING_RATE = 3e-3
_DROPOUT = 0.15
_CLASS_LOSS_WEIGHT = 0.3
_ROUNDS = 10  # Training stops this often for the progress bar, or for an interruption.


@dataclass(frozen=True)
class Example:
    """A training scan, with its mask if it has one, and the codes of its class and patient."""

    source: ScanSource
    mask: MaskSource | None
    label: int
    group: int

    def read(self) -> tuple[NormalisedSlices, np.ndarray | None]:
        """Read the scan's slices, and its mask shaped (slices, rows, columns)."""
        scan = self.source.read()
        mask = as_slices(self.mask.read(scan).voxels, scan) if self.mask else None
        return NormalisedSlices.of(scan), mask


@dataclass(frozen=True, eq=False)
class TrainedNetworks:
    """The two decoders' weights, and what the pilots made of each scan that they had not seen."""

    detector: Arrays
    segmenter: Arrays
    single_lesion: bool  # Whether nearly every mask holds just one lesion.
    has_lesion: np.ndarray  # Whether each scan has a mask that is not empty.
    features: np.ndarray  # Each scan's `networks.feature_row`.
    scores: np.ndarray  # Each scan's lesion score.
    decoy_scores: np.ndarray  # The highest among the lesion-free ROIs, of each scan that has some.


def train_networks(
    examples: Sequence[Example],
    weights: Weights,
    *,
    quarters: int,
    n_classes: int,
    epochs: float,
    min_steps: int,
    seed: int,
    threads: int,
) -> TrainedNetworks:
    """Train each of the two decoders for `epochs`, or for `min_steps` batches if that is more.

    They read the first `quarters` of the backbone. The number of `threads` changes no result.
    """
    backbone = replace(load_backbone(weights, Device.fastest()), quarters=quarters)
    rng = np.random.default_rng(seed)
    training = _Training(examples, backbone, n_classes, epochs, min_steps, rng, threads)
    with deterministic(seed):
        return training.run()


class _Stage(NamedTuple):
    """A trained decoder, and for each scan a network that has not seen its patient."""

    decoder: Decoder
    pilots: list[Network]


class _Found(NamedTuple):
    """What is kept of a pilot detector's output for a scan."""

    means: np.ndarray  # As in `Detection.means`.
    likeliest: list[tuple[int, Window]]  # The slices and ROIs on which the scan is judged.


@dataclass(frozen=True, eq=False)
class _Training:
    """The passes over the training scans. Each spreads its work over the threads."""

    examples: Sequence[Example]
    backbone: Backbone
    n_classes: int
    epochs: float
    min_steps: int
    rng: np.random.Generator
    threads: int

    def run(self) -> TrainedNetworks:
        with tempfile.TemporaryFile() as file:
            crops = CropStore(file)
            has_lesion, single_lesion = self._add_whole_slices(crops)
            halves = _halve(self.examples, has_lesion, self.rng)
            detector = self._fit(crops, halves, "Learning to find", sees_pixels=False)
        with tempfile.TemporaryFile() as file:
            crops = CropStore(file)
            found = self._add_rois(crops, detector.pilots, single_lesion)
            segmenter = self._fit(crops, halves, "Learning to outline", sees_pixels=True)
            decoy_scores = self._score_decoys(crops, segmenter.pilots)
        scores, features = self._judge(found, segmenter.pilots)
        arrays = detector.decoder.to_arrays(), segmenter.decoder.to_arrays()
        return TrainedNetworks(*arrays, single_lesion, has_lesion, features, scores, decoy_scores)

    def _each_scan(self, work: Callable[[int], Result], title: str) -> Iterator[tuple[int, Result]]:
        """Yield the index of each scan, with the result of `work` for that index."""
        count = len(self.examples)
        results = self.backbone.device.map(work, range(count), threads=self.threads)
        return enumerate(track(results, title, count))

    def _with_tokens(self, crops: list[Crop]) -> list[Crop]:
        """Put the crops' tokens in the cache now, while all threads can share that work."""
        for crop in crops:
            self.backbone.tokens(crop.image, Cache())
        return crops

    def _add_whole_slices(self, store: CropStore) -> tuple[np.ndarray, bool]:
        """Add the masked scans' slices. Tell which scans have a lesion, and if it is single."""

        def crop(index: int) -> tuple[list[Crop], float]:
            slices, mask = self.examples[index].read()
            if mask is None:
                return [], 0
            largest_share = main_component(mask).sum() / max(mask.sum(), 1)
            return self._with_tokens(training_crops.whole_slices(slices, mask)), largest_share

        shares = np.zeros(len(self.examples))
        for index, (crops, share) in self._each_scan(crop, "Describing slices"):
            shares[index] = share
            for each in crops:
                store.add(each, index)
        if not shares.any():
            raise InputError(
                "Every training mask is empty, so lesion-guided has no lesion to learn from. Give "
                "the scans that have a lesion their masks, and check --mask-labels if you set it."
            )
        is_single = shares[shares > 0] > _SINGLE_LESION_SHARE
        return shares > 0, bool(is_single.mean() > _SINGLE_LESION_SHARE)

    def _add_rois(self, store: CropStore, pilots: list[Network], single: bool) -> list[_Found]:
        """Run the pilot detectors on every scan, and add the ROIs of those that have a mask."""

        def find(index: int) -> tuple[list[Crop], _Found]:
            slices, mask = self.examples[index].read()
            detection = networks.detect(pilots[index], slices)
            detected = detection.probabilities
            proposals = networks.propose(detected, single_lesion=single)
            likeliest = [
                (at, window)
                for at in networks.likeliest_slices(detected, proposals)
                for window in networks.proposed_windows(slices, proposals[at], single_lesion=single)
            ]
            crops: list[Crop] = []
            if mask is not None:
                crops += training_crops.rois(
                    slices, mask, detected, proposals, single_lesion=single
                )
            return self._with_tokens(crops), _Found(detection.means, likeliest)

        found = []
        for index, (crops, summary) in self._each_scan(find, "Finding lesions"):
            found.append(summary)
            for each in crops:
                store.add(each, index)
        return found

    def _judge(self, found: list[_Found], pilots: list[Network]) -> tuple[np.ndarray, np.ndarray]:
        """Give each scan's lesion score and features, as the pilots see them."""

        def judge(index: int) -> tuple[float, np.ndarray]:
            pixels = NormalisedSlices.of(self.examples[index].source.read()).pixels
            means, likeliest = found[index]
            rois = [pilots[index].infer(pixels[at], window) for at, window in likeliest]
            score, votes = networks.judge(rois, self.n_classes)
            return score, networks.feature_row(means, self.n_classes, votes)

        results = [result for _, result in self._each_scan(judge, "Testing the outlines")]
        return np.array([score for score, _ in results]), np.array([row for _, row in results])

    def _score_decoys(self, crops: CropStore, pilots: list[Network]) -> np.ndarray:
        """Give the pilots' highest score among each scan's ROIs that hold no lesion."""
        decoys: dict[int, list[int]] = {}
        for index in np.flatnonzero(np.logical_not(crops.has_lesion)).tolist():
            decoys.setdefault(crops.scans[index], []).append(index)

        def score(scan: int) -> float:
            images, _ = crops.take(np.array(decoys[scan]))
            _, logits, _ = pilots[scan].run(images)
            return float(logits.max())

        return np.array(list(self.backbone.device.map(score, decoys, threads=self.threads)))

    def _fit(
        self, crops: CropStore, halves: np.ndarray | None, title: str, *, sees_pixels: bool
    ) -> _Stage:
        """Fit a decoder on all the crops, and beside it a pilot on each half of the patients."""
        labels = np.array([self.examples[scan].label for scan in crops.scans])
        n_steps = max(self.min_steps, round(self.epochs * len(labels) / _BATCH_SIZE))
        plans = [(np.arange(len(labels)), n_steps)]
        if halves is not None:
            for half in (0, 1):
                plans.append((np.flatnonzero(halves[crops.scans] != half), (n_steps + 1) // 2))

        [image], _ = crops.take(np.arange(1))
        n_patches, _, n_features = self.backbone.tokens(image, Cache()).shape
        n_contrasts = len(image) if sees_pixels else 0
        decoders, runs = [], []
        for (subset, count), rng in zip(plans, self.rng.spawn(len(plans)), strict=True):
            decoders.append(Decoder(n_features, n_contrasts, self.n_classes))
            steps = _descend(decoders[-1], self.backbone, crops, labels, subset, count, rng)
            runs.append((steps, count // _ROUNDS + 1))
        for _ in track(range(_ROUNDS), title, _ROUNDS):
            rounds = [islice(steps, length) for steps, length in runs]
            list(self.backbone.device.map(list, rounds, threads=self.threads))

        main, *pilots = (
            Network(self.backbone, decoder.eval(), n_patches, Cache(), both_ways=False)
            for decoder in decoders
        )
        if halves is None:  # The one patient with a lesion cannot be held out.
            return _Stage(main.decoder, [main] * len(self.examples))
        return _Stage(main.decoder, [pilots[half] for half in halves])


def _halve(
    examples: Sequence[Example], has_lesion: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Give each scan its patient's half, 0 or 1, with lesions and classes shared out evenly.

    The result is None if fewer than two patients have a lesion.
    """
    _, first, groups = np.unique(
        [each.group for each in examples], return_index=True, return_inverse=True
    )
    is_ill = np.bincount(groups, has_lesion) > 0
    if is_ill.sum() < 2:
        return None
    order = np.lexsort((rng.random(len(first)), [examples[at].label for at in first], is_ill))
    return np.argsort(order)[groups] % 2


def _descend(
    decoder: Decoder,
    backbone: Backbone,
    crops: CropStore,
    labels: np.ndarray,
    subset: np.ndarray,
    n_steps: int,
    rng: np.random.Generator,
) -> Iterator[None]:
    """Fit a decoder to a `subset` of crops by AdamW with a one-cycle schedule, a step at a time.

    Only one batch's tokens are in memory at a time. The rest wait in the cache.
    """
    device, cache = backbone.device, Cache()
    decoder.to(device.name)
    torch.nn.utils.convert_conv2d_weight_memory_format(decoder, torch.channels_last)
    optimiser = torch.optim.AdamW(
        decoder.parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE, n_steps, pct_start=0.11
    )
    for batch in _batch_indices(len(subset), n_steps, rng):
        images, targets = crops.take(subset[batch])
        tokens = torch.stack([backbone.tokens(image, cache) for image in images])
        # Dropping whole features takes few random numbers. PyTorch's own are shared by all threads.
        kept = rng.random((len(batch), 1, 1, tokens.shape[-1])) > _DROPOUT
        tokens *= torch.from_numpy(kept).to(tokens) / (1 - _DROPOUT)
        masks = torch.from_numpy(targets).to(device.name) / 255
        classes = torch.from_numpy(labels[subset[batch]]).to(device.name)
        with device.autocast():
            logits, class_logits = decoder(tokens, torch.from_numpy(images))
        loss = _segmentation_loss(logits, masks)
        loss = loss + _CLASS_LOSS_WEIGHT * _class_loss(class_logits, masks, classes)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        yield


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
    """Average the class head's cross-entropy over patches, weighted by the lesion in each."""
    shares = functional.avg_pool2d(masks, networks.PIXELS_PER_PATCH)[:, 0]
    targets = labels[:, None, None].expand_as(shares)
    losses = functional.cross_entropy(scores, targets, reduction="none", label_smoothing=0.05)
    return ((losses * shares).sum((1, 2)) / (shares.sum((1, 2)) + 1e-3)).mean()
