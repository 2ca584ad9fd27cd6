"""Two looks at a scan: one at each whole slice finds lesions, and a close-up outlines each."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from braincad.deep.backbone import PATCH, Backbone
from braincad.deep.network import DETAIL, Decoder
from braincad.deep.windows import Stack, Window
from braincad.imaging.outlining.regions import main_part
from braincad.runtime.cache import Cache

WHOLE, CLOSE = 16, 8  # patches along a whole slice, and along a close-up
FAINT = 0.05  # the least probability that earns a closer look
_MOST_PLACES = 12  # close-ups of one slice
_FLOOR = 1e-4  # the weight of every patch, so that a scan with no lesion is described as a whole


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first look found."""

    chances: np.ndarray  # (slices, rows, columns), that each pixel is lesion
    sums: np.ndarray  # (slices, regions, features) of tokens, weighted by each region
    weights: np.ndarray  # (slices, regions, 1)

    @property
    def row(self) -> np.ndarray:
        """The scan's mean token inside its lesions, and over the whole head."""
        return (self.sums.sum(axis=0) / self.weights.sum(axis=0)).ravel()

    @property
    def slice_rows(self) -> np.ndarray:
        return (self.sums / self.weights).reshape(len(self.sums), -1)


@dataclass(frozen=True, eq=False)
class Lens:
    """A decoder on its backbone."""

    backbone: Backbone
    decoder: Decoder
    patches: int
    cache: Cache | None

    def look(self, planes: np.ndarray, window: Window) -> tuple[torch.Tensor, torch.Tensor]:
        """The chance of lesion in the window and its tokens, each averaged with its mirror's."""
        picture = window.cut(planes, PATCH * self.patches)
        pair, device = np.stack([picture, picture[..., ::-1]]), self.backbone.device
        tokens = torch.stack([self.backbone.tokens(each, self.cache) for each in pair])
        with torch.no_grad(), device.autocast():
            logits, _ = self.decoder(tokens, torch.from_numpy(pair))
        chances, tokens = logits[:, 0].sigmoid().cpu(), tokens.float().cpu()
        return (chances[0] + chances[1].flip(1)) / 2, (tokens[0] + tokens[1].flip(1)) / 2


def survey(lens: Lens, stack: Stack) -> Survey:
    window, chances = stack.whole(), np.zeros_like(stack.pixels[:, 0])
    sums, weights = [], []
    for level in stack.levels:
        found, tokens = lens.look(stack.pixels[level], window)
        chances[level] = window.lay(found.numpy(), chances.shape[1:])
        inside = functional.avg_pool2d(found[np.newaxis], DETAIL) + _FLOOR
        regions = torch.cat([inside, torch.ones_like(inside)]).flatten(1)
        sums.append((regions @ tokens.flatten(0, 1)).numpy())
        weights.append(regions.sum(1, keepdim=True).numpy())
    return Survey(chances, np.array(sums), np.array(weights))


def outline(lens: Lens, stack: Stack, chances: np.ndarray, *, single: bool) -> np.ndarray:
    """A mask from close-ups of what a survey found. If `single`, only the surest lesion's."""
    closer = np.zeros_like(chances)
    for level, suspect in enumerate(suspects(chances, single=single)):
        for box in places(suspect, single=single):
            window = stack.around(*box)
            found, _ = lens.look(stack.pixels[level], window)
            np.maximum(closer[level], window.lay(found.numpy(), suspect.shape), out=closer[level])
    return main_part(closer > 0.5) if single else closer > 0.5


def suspects(chances: np.ndarray, *, single: bool) -> np.ndarray:
    """Where to look closer: what is probable, or in a slice without that, what comes nearest."""
    peaks = chances.max(axis=(1, 2), keepdims=True)
    suspect = chances > np.maximum(peaks / 2, FAINT)
    if not (single and suspect.any()):
        return suspect
    labels, _ = ndimage.label(suspect)
    return labels == np.bincount(labels[suspect], chances[suspect]).argmax()


def places(mask: np.ndarray, *, single: bool) -> list[tuple[slice, ...]]:
    """The boxes of a slice's parts, largest first; if `single`, one box around them all."""
    labels = mask.astype(int) if single else ndimage.label(mask)[0]
    boxes, sizes = ndimage.find_objects(labels), np.bincount(labels.ravel())[1:]
    return [boxes[part] for part in np.argsort(-sizes, kind="stable")[:_MOST_PLACES]]
