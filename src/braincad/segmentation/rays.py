"""Segment a star-shaped lesion in a 2D box, by finding where each ray from its centre leaves it.

The image is sampled in polar coordinates. A linear model of edge, region and shape features scores
every radius on every ray as the border, and a hidden Markov model around the circle keeps
neighbouring rays' borders close together. A second pass takes the first border as its estimate.
Given only a point, boxes of every size are tried around it, and the most distinct border wins.

Polar arrays are shaped (angles, radii). Radii count in half-widths of the box, so that 1 lies on
its inscribed ellipse, and nothing here depends on the lesion's size or the scan's intensity scale.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from braincad.preprocessing.head import find_head
from braincad.runtime.compiled import kernel
from braincad.segmentation import regions
from braincad.segmentation.histograms import histogram_evidence
from braincad.segmentation.regions import Region

ANGLES = ((np.arange(64) + 0.5) * (2 * np.pi / 64)).astype(np.float32)
RADIAL_STEP = 1.5 / 48
RADII = ((np.arange(48) + 0.5) * RADIAL_STEP).astype(np.float32)
TYPICAL_RADIUS = 0.8  # Where the border usually lies.
_DIRECTIONS = np.array([np.sin(ANGLES), np.cos(ANGLES)])  # Each ray's step in rows and columns.

# The weight of each feature in the first and the second pass, from benchmarks/fit_rays.py.
_WEIGHTS = {
    "falling edge": (1.57, 0.72),
    "rising edge": (0.73, 0.56),
    "tangential edge": (-1.03, -0.73),
    "enclosed falling edge": (1.79, 1.91),
    "enclosed rising edge": (1.74, 1.46),
    "enclosed tangential edge": (0.54, 0.52),
    "intensity": (0.14, 0.6),
    "edge of the expected sign": (0.44, 1.05),
    "enclosed intensity": (0.64, 0.01),
    "enclosed contrast": (0.01, -0.2),
    "histogram against the rim": (-0.03, 1.2),
    "histogram against outside the box": (1.33, -0.07),
    "texture against the rim": (0.52, 0.25),
    "radius": (-1.61, -1.19),
    "atypical radius": (-0.2, -0.01),
    "outside the box": (-1.09, -1.2),
    "towards a corner": (0.27, 0.37),
    "extent on this side": (0.01, -0.85),
    "extent on all sides": (0.01, -0.23),
    "extent opposite": (0.0, 0.55),
    "distance from the estimate": (-0.2, -0.55),
}


def _gaussian_matrix(length: int, sigma: float, order: int, mode: str) -> np.ndarray:
    """Make a Gaussian filter, or its derivative, as a matrix: far quicker on arrays this small."""
    identity = np.eye(length, dtype=np.float32)
    return ndimage.gaussian_filter1d(identity, sigma, axis=0, order=order, mode=mode)


# Radial filters multiply a polar array from the right, and angular ones from the left.
_RADIAL_FALL = -_gaussian_matrix(len(RADII), 0.7, 1, "nearest").T
_RADIAL_BLUR = _gaussian_matrix(len(RADII), 1.5, 0, "nearest").T
_ANGULAR_SLOPE = _gaussian_matrix(len(ANGLES), 0.5, 1, "wrap")
_ANGULAR_BLUR = _gaussian_matrix(len(ANGLES), 1.0, 0, "wrap")
_WIDE_ANGULAR_BLUR = _gaussian_matrix(len(ANGLES), 4.0, 0, "wrap")
# This sums a feature along each ray, over all that a border at each radius would enclose.
_ENCLOSED = (np.tri(len(RADII), dtype=np.float32) - np.eye(len(RADII), dtype=np.float32) / 2).T / 4

# The distance between neighbouring rays at each radius, in radial steps.
_RAY_GAPS = RADII * np.float32(2 * np.pi / len(ANGLES) / RADIAL_STEP) + 0.5
_PLAUSIBLE_RADII = slice(12, 40)  # The edges at these radii set the scale for all edges.
_BOX_RADII = 1 / np.abs(_DIRECTIONS).max(0)[:, np.newaxis]  # Where each ray leaves the box.
_JUST_OUTSIDE_BOX = ((RADII > _BOX_RADII) & (RADII < _BOX_RADII + 0.25)).astype(np.float32)
_TOWARDS_SIDES = np.concatenate([_DIRECTIONS, -_DIRECTIONS])  # Shaped (the box's 4 sides, angles).
_SIDE_WEIGHTS = np.maximum(_TOWARDS_SIDES, 0) ** 2

# The unnormalised probability that the border jumps between two radii from one ray to the next.
_JUMPS = np.abs(np.arange(len(RADII))[:, np.newaxis] - np.arange(len(RADII)))
_TRANSITION = np.exp(-np.minimum((_JUMPS / 1.8) ** 1.3, 25)).astype(np.float32)
_BURN_IN_RAYS = 16  # Messages start this many rays early, which stands in for closing the circle.

# Of the first boxes around a point, in head widths.
_HALF_WIDTHS = (0.04, 0.06, 0.09, 0.13, 0.19, 0.28, 0.42)
_BOXES_PER_WIDTH = 4
_TYPICAL_AREA = 0.025  # Of a lesion, as a share of the head's width squared.


def segment_box(image: np.ndarray, region: Region) -> np.ndarray:
    """Segment the lesion that roughly fills `region`, as a mask shaped like the 2D `image`."""
    return fill_border(find_border(cast_rays(image, region)), region, image.shape)


def segment_point(image: np.ndarray, point: Region) -> np.ndarray:
    """Segment the lesion under a region of one pixel. If none is found, the mask is that pixel."""
    head = find_head(image)
    head_width = max(regions.lengths(head.box).mean(), 0.75 * min(image.shape))
    tissue_level = head.median - head.background or 1
    candidates = []
    for half_width in _HALF_WIDTHS:
        for region, samples, border in _refined_boxes(image, point, half_width * head_width):
            area = np.pi / 4 * regions.lengths(region).prod() * np.mean(border**2) / head_width**2
            # Without this penalty the whole head, which is very distinct, would win.
            unusual_size = 2.2 * np.log(area / _TYPICAL_AREA) ** 2
            score = _border_score(samples / tissue_level, border) - unusual_size
            candidates.append((score, region, border))
    for _, region, border in sorted(candidates, key=lambda candidate: -candidate[0]):
        mask = fill_border(border, region, image.shape)
        if mask[point].all():
            return mask
    return regions.paste(np.ones(1, bool), point, image.shape)


def cast_rays(image: np.ndarray, region: Region) -> np.ndarray:
    """Sample the image in polar coordinates about the centre of `region`."""
    half = regions.lengths(region) / 2
    area = regions.widen(region, half * (RADII[-1] - 1) + 2, image.shape)
    crop = image[area].astype(np.float32)
    widths = np.round(half * RADIAL_STEP).astype(int) // 2 * 2 + 1
    if widths.max() > 1:  # The samples lie pixels apart, and would alias the noise between them.
        crop = ndimage.uniform_filter(crop, widths)
    middle = regions.centre(regions.to_local(region, area))
    points = np.multiply.outer(_DIRECTIONS * half[:, np.newaxis], RADII) + middle.reshape(2, 1, 1)
    return ndimage.map_coordinates(crop, points, order=1, mode="nearest")


def find_border(samples: np.ndarray) -> np.ndarray:
    """Give the expected radius of the border on each ray of a polar image."""
    levels, texture, edges = edge_features(samples)
    border = np.full(len(ANGLES), TYPICAL_RADIUS, np.float32)
    for index in range(2):
        features = edges | region_features(levels, texture, border) | shape_features(border)
        scores = sum(_WEIGHTS[name][index] * feature for name, feature in features.items())
        border = border_probabilities(np.asarray(scores, np.float32)) @ RADII
    return border


def fill_border(border: np.ndarray, region: Region, shape: tuple[int, ...]) -> np.ndarray:
    """Mask the pixels of `region` that lie within a radius on each ray. The mask is never empty."""
    rows, columns = regions.normalised_coordinates(region, region)
    limit = np.interp(np.arctan2(rows, columns), ANGLES, border, period=2 * np.pi)
    radius = regions.ellipse_radius(region, region)
    return regions.paste(radius <= np.maximum(limit, radius.min()), region, shape)


def edge_features(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Give the normalised intensities, their texture, and the features that need no estimate."""
    levels = regions.unit_range(samples, samples[:, : _PLAUSIBLE_RADII.stop])
    fall, tangential = levels @ _RADIAL_FALL, _ANGULAR_SLOPE @ levels / _RAY_GAPS
    energy = (fall[:, _PLAUSIBLE_RADII] ** 2).mean(1, keepdims=True)
    scale = np.sqrt(energy.mean()) + 1e-4
    # Each ray is scaled by its own edges, or the skull would drown a faint border elsewhere.
    edge = _saturate(fall / (np.sqrt(_ANGULAR_BLUR @ energy) + 0.2 * scale))
    gradient = np.sqrt(fall**2 + tangential**2) / scale
    texture = np.sqrt(_ANGULAR_BLUR @ gradient @ _RADIAL_BLUR) / 2
    edges = {
        "falling edge": np.maximum(edge, 0),
        "rising edge": np.maximum(-edge, 0),
        "tangential edge": _saturate(np.abs(tangential) / scale),
    }
    enclosed = {f"enclosed {name}": feature @ _ENCLOSED for name, feature in edges.items()}
    return levels, texture, edges | enclosed


def region_features(
    levels: np.ndarray, texture: np.ndarray, border: np.ndarray
) -> dict[str, np.ndarray]:
    """Give the features that compare the inside of an estimated border with the rim around it."""
    depth = border[:, np.newaxis] - RADII
    inside = np.clip(10 * depth, 0, 1) * RADII + 1e-6
    rim = np.clip(-10 * depth, 0, 1) * np.clip(5 * depth + 2, 0, 1) + 1e-6
    centred = levels - np.vdot(levels, inside) / inside.sum()
    polarity = np.tanh(-5 * np.vdot(centred, rim) / rim.sum())  # It is 1 for a bright lesion.
    centred = np.clip(centred, -0.7, 0.7)
    against_outside = histogram_evidence(levels, inside, _JUST_OUTSIDE_BOX)
    return {
        "intensity": centred,
        "edge of the expected sign": _saturate(20 * centred @ _RADIAL_FALL) * polarity,
        "enclosed intensity": centred @ _ENCLOSED,
        "enclosed contrast": centred @ _ENCLOSED * polarity,
        "histogram against the rim": histogram_evidence(levels, inside, rim) @ _ENCLOSED,
        "histogram against outside the box": against_outside @ _ENCLOSED,
        "texture against the rim": histogram_evidence(texture, inside, rim) @ _ENCLOSED,
    }


def shape_features(border: np.ndarray) -> dict[str, np.ndarray]:
    """Give the features of position. The estimated border tells a tight box from a loose one."""
    extents = (_TOWARDS_SIDES * border).max(1) - TYPICAL_RADIUS
    opposite = np.roll(border, len(border) // 2) - TYPICAL_RADIUS
    smoothed = _WIDE_ANGULAR_BLUR @ border
    return {
        "radius": 4 * RADII,
        "atypical radius": 10 * (RADII - TYPICAL_RADIUS) ** 2,
        "outside the box": 20 * np.maximum(RADII - _BOX_RADII, 0),
        "towards a corner": 10 * RADII * (_BOX_RADII - _BOX_RADII.mean()),
        "extent on this side": 20 * RADII * (extents @ _SIDE_WEIGHTS)[:, np.newaxis],
        "extent on all sides": 20 * RADII * extents.mean(),
        "extent opposite": 10 * RADII * opposite[:, np.newaxis],
        "distance from the estimate": 10 * (RADII - smoothed[:, np.newaxis]) ** 2,
    }


def border_probabilities(scores: np.ndarray) -> np.ndarray:
    """Give the posterior probability of each radius on each ray, by forward-backward."""
    likelihoods = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -30))
    forward = _forward_messages(likelihoods, _TRANSITION)
    backward = _forward_messages(likelihoods[::-1].copy(), _TRANSITION)[::-1]
    posterior = forward * backward * likelihoods
    return posterior / posterior.sum(1, keepdims=True)


@kernel
def _forward_messages(likelihoods: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """Predict the radius on each ray from the rays before it."""
    n_rays, n_radii = likelihoods.shape
    messages = np.empty_like(likelihoods)
    message = np.ones(n_radii, np.float32)
    for ray in range(-_BURN_IN_RAYS, n_rays):
        messages[ray % n_rays] = message
        belief = message * likelihoods[ray % n_rays]
        belief /= belief.sum()
        message[:] = 1e-10
        for radius in range(n_radii):
            share = belief[radius]
            for other in range(n_radii):
                message[other] += share * transition[radius, other]
    return messages


def _saturate(values: np.ndarray) -> np.ndarray:
    """Compress values softly into the range from -2 to 2."""
    return values / (1 + np.abs(values) / 2)


def _refined_boxes(
    image: np.ndarray, point: Region, half_width: float
) -> Iterator[tuple[Region, np.ndarray, np.ndarray]]:
    """Yield boxes with their polar images and borders. Each is fitted around the last border."""
    region = regions.widen(point, half_width, image.shape)
    for _ in range(_BOXES_PER_WIDTH):
        samples = cast_rays(image, region)
        border = find_border(samples)
        yield region, samples, border
        offsets = np.clip(_DIRECTIONS * border, -1, 1).T * (regions.lengths(region) - 1) / 2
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


def _weighted_mean(values: np.ndarray, weights: np.ndarray, axis: int | None = None) -> np.ndarray:
    return (values * weights).sum(axis) / (weights.sum(axis) + 1e-6)
