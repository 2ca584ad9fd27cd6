"""The augmentation of ``auto``: a larger and brighter lesion, made in the feature maps.

How obvious a lesion is depends on the slice chosen, the dose and the window, yet within one cohort
it can pass for a sign of the class. Varying it teaches a learner to look at the lesion's make-up
and place. Changed rows take the place of their originals, so the fit costs no more.
"""

import numpy as np

from braincad.features.local import MAPS, SHAPES, SIDE, channels
from braincad.preprocessing.filters import blur

_SHARE = 0.25  # Of the rows, which are changed.
_TISSUE_LEVEL = 85  # The maps run from 0 to 255.
_SCALP_DEPTHS = (25, 50)  # Between these values of the depth map, a cell fades in as brain.
# The lesion's centre is magnified by up to 2.5, and its excess over tissue is up to doubled. Both
# fade with distance as Gaussians, whose widths are in cells.
_CONTRACTIONS, _MAX_BRIGHTENING = (0.3, 0.6), 1.0
_MAGNIFIED_SIGMA, _BRIGHTENED_SIGMA = 5, 4

_MAGNIFIED = SHAPES[: SHAPES.index("depth")]
_BRIGHTENED = SHAPES[: SHAPES.index("edges")]


def augment(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Copy rows of the features `local`, and exaggerate the brightest mass in some of them."""
    maps = rows.reshape(len(rows), -1, SIDE, SIDE).copy()
    for index in np.flatnonzero(rng.random(len(rows)) < _SHARE):
        maps[index] = _exaggerate(maps[index].astype(np.float32), rng)
    return maps.reshape(rows.shape)


def _exaggerate(maps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Magnify and brighten one slice's shape maps around its most solidly bright place."""
    contrasts = len(maps) // len(MAPS)
    solid, [depth, *_] = channels(["erosion 1", "depth"], contrasts)
    excess = (maps[solid].max(axis=0) - _TISSUE_LEVEL).clip(0)
    salience = blur(excess * np.interp(maps[depth], _SCALP_DEPTHS, (0, 1)), 1)
    centre = np.reshape(divmod(salience.argmax(), SIDE), (2, 1, 1))
    offsets = np.indices((SIDE, SIDE)) - centre
    squares = (offsets**2).sum(axis=0)

    contraction = rng.uniform(*_CONTRACTIONS) * np.exp(-squares / (2 * _MAGNIFIED_SIGMA**2))
    down, across = np.rint(centre + offsets * (1 - contraction)).astype(int)
    magnified = channels(_MAGNIFIED, contrasts).ravel()
    maps[magnified] = maps[magnified][:, down, across]

    gain = rng.uniform(0, _MAX_BRIGHTENING) * np.exp(-squares / (2 * _BRIGHTENED_SIGMA**2))
    brightened = channels(_BRIGHTENED, contrasts).ravel()
    levels = maps[brightened]
    maps[brightened] = np.minimum(levels + gain * (levels - _TISSUE_LEVEL).clip(0), 255)
    return maps
