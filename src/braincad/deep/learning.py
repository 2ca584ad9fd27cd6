"""Learn both looks from masks."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from braincad.deep import looking
from braincad.deep.backbone import load_backbone
from braincad.deep.device import Device, repeatable
from braincad.deep.fitting import fit_decoder
from braincad.deep.looking import CLOSE, WHOLE, Lens
from braincad.deep.tiles import Tiles, new_tiles
from braincad.deep.weights import Weights
from braincad.deep.windows import Stack
from braincad.errors import InputError
from braincad.imaging.outlining.regions import as_slices, main_part
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.progress import track
from braincad.io.source import MaskSource, ScanSource

_MOST_SLICES = 24  # of a volume with a lesion, and as many without: neighbours add little
_CLOSE_UPS = 2  # of each lesion in a slice
_MOSTLY = 0.9


@dataclass(frozen=True)
class Example:
    source: ScanSource
    mask: MaskSource | None
    label: int

    def read(self) -> tuple[Stack, np.ndarray | None]:
        scan = self.source.read()
        return Stack.of(scan), as_slices(self.mask.read(scan).voxels, scan) if self.mask else None


@dataclass(frozen=True, eq=False)
class Learnt:
    finder: Arrays
    refiner: Arrays
    single: bool  # whether the training scans have one lesion each, with few exceptions
    rows: np.ndarray  # (examples, features): each as the finder sees it, without its mask


def learn(
    examples: Sequence[Example],
    weights: Weights,
    *,
    contrasts: int,
    classes: int,
    epochs: float,
    least_steps: int,
    seed: int,
) -> Learnt:
    backbone = load_backbone(weights, Device.fastest())
    fit = partial(
        fit_decoder,
        backbone=backbone,
        classes=classes,
        epochs=epochs,
        least_steps=least_steps,
        rng=np.random.default_rng(seed),
    )
    with repeatable(seed), new_tiles(WHOLE, contrasts) as tiles:
        single = _add_whole_slices(tiles, examples)
        finder = fit(tiles, edges=False)
    lens, rows = Lens(backbone, finder, WHOLE, Cache()), []
    with repeatable(seed), new_tiles(CLOSE, contrasts) as tiles:
        for example in track(examples, "Finding lesions", len(examples)):
            stack, mask = example.read()
            survey = looking.survey(lens, stack)
            rows.append(survey.row)
            if mask is not None:
                suspects = looking.suspects(survey.chances, single=False)
                _add_close_ups(tiles, stack, mask, suspects, example.label, single=single)
        refiner = fit(tiles, edges=True)
    return Learnt(finder.to_arrays(), refiner.to_arrays(), single, np.array(rows))


def _add_whole_slices(tiles: Tiles, examples: Sequence[Example]) -> bool:
    """Also tells whether lesions come singly."""
    shares = []
    for example in examples:
        stack, mask = example.read()
        if mask is None:
            continue
        for level in _levels(stack, mask):
            for mirror in (False, True):
                tiles.add(
                    stack.whole(), stack.pixels[level], mask[level], example.label, mirror=mirror
                )
        if mask.any():
            shares.append(main_part(mask).sum() / mask.sum())
    if not shares:
        raise InputError(
            "Every training mask is empty, so lesion-guided has no lesion to learn from. Give the "
            "scans that have a lesion their masks, and check --mask-labels if you set it."
        )
    return bool(np.mean(np.array(shares) > _MOSTLY) > _MOSTLY)


def _add_close_ups(
    tiles: Tiles, stack: Stack, mask: np.ndarray, suspects: np.ndarray, label: int, *, single: bool
) -> None:
    """Of each lesion, and in a slice without one, of whatever misled the finder."""
    for level in _levels(stack, mask):
        planes, lesion = stack.pixels[level], mask[level]
        # Seeded by the mask, so that every fold cuts the same windows and shares their tokens.
        rng = np.random.default_rng(zlib.crc32(lesion.tobytes()))
        for box in looking.places(lesion, single=single):
            for turn in range(_CLOSE_UPS):
                tiles.add(stack.around(*box, rng=rng), planes, lesion, label, mirror=bool(turn % 2))
        if not lesion.any():
            for box in looking.places(suspects[level], single=False)[:1]:
                tiles.add(stack.around(*box), planes, lesion, label, mirror=False)


def _levels(stack: Stack, mask: np.ndarray) -> Iterator[int]:
    """The slices to learn from, spread evenly over those with a lesion and those without."""
    filled = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    for levels in (filled, [level for level in stack.levels if level not in filled]):
        count = min(len(levels), _MOST_SLICES)
        yield from (levels[(2 * index + 1) * len(levels) // (2 * count)] for index in range(count))
