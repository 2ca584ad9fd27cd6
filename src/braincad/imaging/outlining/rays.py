"""Outline the lesion in a box by finding where each ray from its centre leaves it."""

import numpy as np
from scipy import ndimage

from braincad.imaging.compiled import kernel
from braincad.imaging.outlining import boxes, cues
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.outlining.cues import ANGLES, DIRECTIONS, RADIAL_STEP, RADII

# The weight of each cue in the first and the second pass, from benchmarks/fit_rays.py.
WEIGHTS = {
    "drop": (1.57, 0.72),
    "rise": (0.73, 0.56),
    "sideways edge": (-1.03, -0.73),
    "enclosed drop": (1.79, 1.91),
    "enclosed rise": (1.74, 1.46),
    "enclosed sideways edge": (0.54, 0.52),
    "level": (0.14, 0.6),
    "fading": (0.44, 1.05),
    "enclosed level": (0.64, 0.01),
    "enclosed contrast": (0.01, -0.2),
    "unlike the rim": (-0.03, 1.2),
    "unlike beyond the box": (1.33, -0.07),
    "unlike in texture": (0.52, 0.25),
    "radius": (-1.61, -1.19),
    "unusual radius": (-0.2, -0.01),
    "outside the box": (-1.09, -1.2),
    "towards a corner": (0.27, 0.37),
    "reach on this side": (0.01, -0.85),
    "reach on all sides": (0.01, -0.23),
    "reach opposite": (0.0, 0.55),
    "far from the guess": (-0.2, -0.55),
}

_JUMPS = np.abs(np.subtract.outer(*2 * [np.arange(len(RADII))]))
_TRANSITION = np.exp(-np.minimum((_JUMPS / 1.8) ** 1.3, 25)).astype(np.float32)
_RUN_UP = 16  # rays passed before the first, which stands in for closing the circle


def outline_by_rays(image: np.ndarray, box: Box) -> np.ndarray:
    """The mask, shaped like the 2D `image`, of a star-shaped lesion that roughly fills `box`."""
    return draw(trace(cast_rays(image, box)), box, image.shape)


def draw(radii: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """The mask of the pixels in `box` that lie within a radius on each ray. It is never empty."""
    down, along = boxes.offsets(box, box)
    boundary = np.interp(np.arctan2(down, along), ANGLES, radii, period=2 * np.pi)
    distance = boxes.ellipse_radius(box, box)
    return boxes.paste(distance <= np.maximum(boundary, distance.min()), box, shape)


def cast_rays(image: np.ndarray, box: Box) -> np.ndarray:
    """The image sampled at (angles, radii)."""
    half = boxes.lengths(box) / 2
    area = boxes.widen(box, half * (RADII[-1] - 1) + 2, image.shape)
    patch = image[area].astype(np.float32)
    widths = np.round(half * RADIAL_STEP).astype(int) // 2 * 2 + 1
    if widths.max() > 1:  # samples lie pixels apart, and would pick up the noise between them
        patch = ndimage.uniform_filter(patch, widths)
    middle = boxes.centre(boxes.within(box, area))
    points = np.multiply.outer(DIRECTIONS * half[:, np.newaxis], RADII) + middle.reshape(2, 1, 1)
    return ndimage.map_coordinates(patch, points, order=1, mode="nearest")


def trace(samples: np.ndarray) -> np.ndarray:
    """The expected radius of the boundary on each ray."""
    levels, roughness, edges = cues.edge_cues(samples)
    radii = np.full(len(ANGLES), cues.USUAL_RADIUS, np.float32)
    for turn in range(2):
        found = edges | cues.region_cues(levels, roughness, radii) | cues.shape_cues(radii)
        scores = sum(WEIGHTS[name][turn] * cue for name, cue in found.items())
        radii = boundary_chances(np.asarray(scores, np.float32)) @ RADII
    return radii


def boundary_chances(scores: np.ndarray) -> np.ndarray:
    """The chance of each radius on each ray, given that neighbouring rays end close together."""
    odds = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -30))
    clockwise = _messages(odds, _TRANSITION)
    anticlockwise = _messages(odds[::-1].copy(), _TRANSITION)[::-1]
    chances = clockwise * anticlockwise * odds
    return chances / chances.sum(1, keepdims=True)


@kernel
def _messages(odds: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """The forward half of forward-backward: what the rays before each ray expect of it."""
    count, length = odds.shape
    messages = np.empty_like(odds)
    message = np.ones(length, np.float32)
    for ray in range(-_RUN_UP, count):
        messages[ray % count] = message
        belief = message * odds[ray % count]
        belief /= belief.sum()
        message[:] = 1e-10
        for radius in range(length):
            share = belief[radius]
            for other in range(length):
                message[other] += share * transition[radius, other]
    return messages
