"""What speaks for a boundary at each radius along rays cast from the centre of a box.

Arrays are shaped (angles, radii). Radii count in half-widths of the box, so that 1 lies on the
ellipse that fills it, and nothing here depends on the lesion's size or the scan's grey scale.
"""

import numpy as np
from scipy import ndimage

from braincad.imaging.outlining.likeness import likeness, unit_range

ANGLES = ((np.arange(64) + 0.5) * (2 * np.pi / 64)).astype(np.float32)
RADIAL_STEP = 1.5 / 48
RADII = ((np.arange(48) + 0.5) * RADIAL_STEP).astype(np.float32)
DIRECTIONS = np.array([np.sin(ANGLES), np.cos(ANGLES)])  # down the rows, along the columns
USUAL_RADIUS = 0.8


def _filter(length: int, sigma: float, order: int, mode: str) -> np.ndarray:
    """A Gaussian filter as a matrix, which is far quicker on arrays this small."""
    identity = np.eye(length, dtype=np.float32)
    return ndimage.gaussian_filter1d(identity, sigma, axis=0, order=order, mode=mode)


_OUTWARD_DROP = -_filter(len(RADII), 0.7, 1, "nearest").T
_OUTWARD_BLUR = _filter(len(RADII), 1.5, 0, "nearest").T
_SIDEWAYS_SLOPE = _filter(len(ANGLES), 0.5, 1, "wrap")
_SIDEWAYS_BLUR = _filter(len(ANGLES), 1.0, 0, "wrap")
_ROUNDING = _filter(len(ANGLES), 4.0, 0, "wrap")
# Takes a cue to its sum over all that a boundary would enclose.
_ENCLOSED = (np.tri(len(RADII), dtype=np.float32) - np.eye(len(RADII), dtype=np.float32) / 2).T / 4
_ARC = RADII * np.float32(2 * np.pi / len(ANGLES) / RADIAL_STEP) + 0.5  # between rays, in steps
_PLAUSIBLE = slice(12, 40)  # the radii at which edges set the scale for all edges
_WALL = 1 / np.abs(DIRECTIONS).max(0)[:, np.newaxis]
_BEYOND_WALL = ((RADII > _WALL) & (RADII < _WALL + 0.25)).astype(np.float32)
_SIDES = np.concatenate([DIRECTIONS, -DIRECTIONS])
_FACING = np.maximum(_SIDES, 0) ** 2


def edge_cues(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The grey levels, their roughness, and the cues that need no guess at the outline."""
    levels = unit_range(samples, samples[:, : _PLAUSIBLE.stop])
    drop, sideways = levels @ _OUTWARD_DROP, _SIDEWAYS_SLOPE @ levels / _ARC
    energy = (drop[:, _PLAUSIBLE] ** 2).mean(1, keepdims=True)
    scale = np.sqrt(energy.mean()) + 1e-4
    # Each ray is judged by its own edges, or the skull would drown a faint border elsewhere.
    edge = _saturate(drop / (np.sqrt(_SIDEWAYS_BLUR @ energy) + 0.2 * scale))
    slope = np.sqrt(drop**2 + sideways**2) / scale
    roughness = np.sqrt(_SIDEWAYS_BLUR @ slope @ _OUTWARD_BLUR) / 2
    cues = {
        "drop": np.maximum(edge, 0),
        "rise": np.maximum(-edge, 0),
        "sideways edge": _saturate(np.abs(sideways) / scale),
    }
    return levels, roughness, cues | {f"enclosed {k}": cue @ _ENCLOSED for k, cue in cues.items()}


def region_cues(
    levels: np.ndarray, roughness: np.ndarray, guess: np.ndarray
) -> dict[str, np.ndarray]:
    """Cues from comparing the inside of a guessed outline, a radius per ray, with its outside."""
    depth = guess[:, np.newaxis] - RADII
    inside = np.clip(10 * depth, 0, 1) * RADII + 1e-6
    outside = np.clip(-10 * depth, 0, 1) * np.clip(5 * depth + 2, 0, 1) + 1e-6
    level = levels - np.vdot(levels, inside) / inside.sum()
    brighter = np.tanh(-5 * np.vdot(level, outside) / outside.sum())
    level = np.clip(level, -0.7, 0.7)
    return {
        "level": level,
        "fading": _saturate(20 * level @ _OUTWARD_DROP) * brighter,
        "enclosed level": level @ _ENCLOSED,
        "enclosed contrast": level @ _ENCLOSED * brighter,
        "unlike the rim": likeness(levels, inside, outside) @ _ENCLOSED,
        "unlike beyond the box": likeness(levels, inside, _BEYOND_WALL) @ _ENCLOSED,
        "unlike in texture": likeness(roughness, inside, outside) @ _ENCLOSED,
    }


def shape_cues(guess: np.ndarray) -> dict[str, np.ndarray]:
    """Cues from where outlines usually lie. The guess tells a tight box from a loose one."""
    reach = (_SIDES * guess).max(1) - USUAL_RADIUS
    opposite = np.roll(guess, len(guess) // 2) - USUAL_RADIUS
    return {
        "radius": 4 * RADII,
        "unusual radius": 10 * (RADII - USUAL_RADIUS) ** 2,
        "outside the box": 20 * np.maximum(RADII - _WALL, 0),
        "towards a corner": 10 * RADII * (_WALL - _WALL.mean()),
        "reach on this side": 20 * RADII * (reach @ _FACING)[:, np.newaxis],
        "reach on all sides": 20 * RADII * reach.mean(),
        "reach opposite": 10 * RADII * opposite[:, np.newaxis],
        "far from the guess": 10 * (RADII - (_ROUNDING @ guess)[:, np.newaxis]) ** 2,
    }


def _saturate(values: np.ndarray) -> np.ndarray:
    return values / (1 + np.abs(values) / 2)
