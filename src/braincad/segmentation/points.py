"""Segment the lesion under a point in a 2D image, by running `rays` in boxes of every size."""

from collections.abc import Iterator

import numpy as np

from braincad.preprocessing.head import find_head
from braincad.segmentation import rays, regions
from braincad.segmentation.histograms import histogram_evidence
from braincad.segmentation.rays import DIRECTIONS, RADII
from braincad.segmentation.regions import Region

_HALF_WIDTHS = (0.04, 0.06, 0.09, 0.13, 0.19, 0.28, 0.42)  # Of the first boxes, in head widths.
_BOXES_PER_WIDTH = 4
_TYPICAL_AREA = 0.025  # Of a lesion, as a share of the head's width squared.


def segment_point(image: np.ndarray, point: Region) -> np.ndarray:
    """Give the best-scoring candidate mask that holds `point`, a region of one pixel.

    If none holds it, the mask is that pixel alone.
    """
    head = find_head(image)
    head_width = max(regions.lengths(head.box).mean(), 0.75 * min(image.shape))
    tissue_level = head.median - head.background or 1
    candidates = []
    for half_width in _HALF_WIDTHS:
        for region, samples, border in _refined_boxes(image, point, half_width * head_width):
            score = _border_score(samples / tissue_level, border)
            candidates.append((score - _size_penalty(border, region, head_width), region, border))
    for _, region, border in sorted(candidates, key=lambda candidate: -candidate[0]):
        mask = rays.fill_border(border, region, image.shape)
        if mask[point].all():
            return mask
    return regions.paste(np.ones(1, bool), point, image.shape)


def _refined_boxes(
    image: np.ndarray, point: Region, half_width: float
) -> Iterator[tuple[Region, np.ndarray, np.ndarray]]:
    """Yield boxes with their polar images and borders. Each is fitted around the last border."""
    region = regions.widen(point, half_width, image.shape)
    for _ in range(_BOXES_PER_WIDTH):
        samples = rays.cast_rays(image, region)
        border = rays.find_border(samples)
        yield region, samples, border
        offsets = np.clip(DIRECTIONS * border, -1, 1).T * (regions.lengths(region) - 1) / 2
        corners = regions.centre(region) + np.percentile(offsets, [0, 100], axis=0)
        ends = np.rint(corners).astype(int).T.tolist()
        tight = tuple(slice(first, last + 1) for first, last in ends)
        region = regions.loosen(tight, 0.15, image.shape)


def _border_score(samples: np.ndarray, border: np.ndarray) -> float:
    """Score a border by the step in intensity across it, and by how its two sides differ.

    The step counts if it has the same sign all round, and counts more for a bright lesion.
    """
    depth = border[:, np.newaxis] - RADII
    just_inside, just_outside = (depth > 0) & (depth < 0.15), (depth < 0) & (depth > -0.15)
    steps = _weighted_mean(samples, just_inside, 1) - _weighted_mean(samples, just_outside, 1)
    step = np.tanh(5 * steps).mean()
    inside, rim = (depth > 0) * RADII, (depth < 0) & (depth > -0.4)
    evidence = histogram_evidence(regions.unit_range(samples, samples), inside, rim)
    separation = _weighted_mean(evidence, inside) - _weighted_mean(evidence, rim)
    return float(11 * abs(step) + 4 * step + 8 * separation)


def _size_penalty(border: np.ndarray, region: Region, head_width: float) -> float:
    """Penalise an unusual area. Without this the whole head, which is very distinct, would win."""
    area = np.pi / 4 * regions.lengths(region).prod() * np.mean(border**2) / head_width**2
    return 2.2 * np.log(area / _TYPICAL_AREA) ** 2


def _weighted_mean(values: np.ndarray, weights: np.ndarray, axis: int | None = None) -> np.ndarray:
    return (values * weights).sum(axis) / (weights.sum(axis) + 1e-6)
