"""Outline the lesion under a point, by trying boxes of every size around it."""

from collections.abc import Iterator

import numpy as np

from braincad.imaging.head import find_head
from braincad.imaging.outlining import boxes, rays
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.outlining.cues import DIRECTIONS, RADII
from braincad.imaging.outlining.likeness import likeness, unit_range

_REACHES = (0.04, 0.06, 0.09, 0.13, 0.19, 0.28, 0.42)  # of the first boxes, in head widths
_REFITS = 4
_USUAL_AREA = 0.025  # as a share of the head's width squared


def outline_at_point(image: np.ndarray, point: Box) -> np.ndarray:
    """The mask of the most distinct region around `point`, a box of one pixel in a 2D image."""
    head = find_head(image)
    width = max(boxes.lengths(head.box).mean(), 0.75 * min(image.shape))
    tissue = head.median - head.background or 1
    candidates = [
        (_distinctness(samples / tissue, radii) - _oddness(radii, box, width), box, radii)
        for reach in _REACHES
        for box, samples, radii in _refits(image, point, reach * width)
    ]
    ranked = sorted(candidates, key=lambda candidate: -candidate[0])
    masks = (rays.draw(radii, box, image.shape) for _, box, radii in ranked)
    return next(
        (mask for mask in masks if mask[point].all()),
        boxes.paste(np.ones(1, bool), point, image.shape),
    )


def _refits(
    image: np.ndarray, point: Box, reach: float
) -> Iterator[tuple[Box, np.ndarray, np.ndarray]]:
    """Outlines, each from a box fitted loosely around the one before."""
    box = boxes.widen(point, reach, image.shape)
    for _ in range(_REFITS):
        samples = rays.cast_rays(image, box)
        radii = rays.trace(samples)
        yield box, samples, radii
        reached = np.clip(DIRECTIONS * radii, -1, 1).T * (boxes.lengths(box) - 1) / 2
        corners = np.rint(boxes.centre(box) + np.percentile(reached, [0, 100], axis=0)).astype(int)
        tight = tuple(slice(first, last + 1) for first, last in corners.T.tolist())
        box = boxes.loosen(tight, 0.15, image.shape)


def _distinctness(samples: np.ndarray, radii: np.ndarray) -> float:
    """High if the border steps the same way all round, best downwards, and the two sides differ."""
    depth = radii[:, np.newaxis] - RADII
    inner, outer = (depth > 0) & (depth < 0.15), (depth < 0) & (depth > -0.15)
    step = np.tanh(5 * (_mean(samples, inner, 1) - _mean(samples, outer, 1))).mean()
    inside, outside = (depth > 0) * RADII, (depth < 0) & (depth > -0.4)
    like = likeness(unit_range(samples, samples), inside, outside)
    return float(11 * abs(step) + 4 * step + 8 * (_mean(like, inside) - _mean(like, outside)))


def _oddness(radii: np.ndarray, box: Box, width: float) -> float:
    """A penalty for an unusual size. Without it the whole head, which is very distinct, wins."""
    area = np.pi / 4 * boxes.lengths(box).prod() * np.mean(radii**2) / width**2
    return 2.2 * np.log(area / _USUAL_AREA) ** 2


def _mean(values: np.ndarray, weights: np.ndarray, axis: int | None = None) -> np.ndarray:
    return (values * weights).sum(axis) / (weights.sum(axis) + 1e-6)
