"""Features that summarise a slice's texture and spectrum."""

from collections.abc import Callable

import numpy as np

from braincad.features.packets import packet_entropies
from braincad.features.ripplet import ripplet_features
from braincad.features.texture import texture_features
from braincad.features.view import View
from braincad.methods.stage import Features, Parameter


def _rows(slices: np.ndarray, describe: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A row for each slice, with its contrasts' features side by side."""
    rows = [np.concatenate([describe(picture) for picture in contrasts]) for contrasts in slices]
    return np.array(rows, dtype=np.float32)


def _texture(view: View) -> np.ndarray:
    return _rows(view.slices(128), texture_features)


def _dwpt(view: View, *, level: int, q: float) -> np.ndarray:
    return _rows(view.slices(256), lambda picture: packet_entropies(picture, level=level, q=q))


def _ripplet(view: View, *, degree: int) -> np.ndarray:
    return _rows(view.slices(128), lambda picture: ripplet_features(picture, degree=degree))


TEXTURE = Features(
    name="texture",
    summary="statistics of the head's intensity, co-occurrence texture and shape",
    paper="pca-vs-svm",
    extract=_texture,
)

DWPT = Features(
    name="dwpt",
    summary="the entropy of each Haar wavelet packet",
    paper="dwt-pca-classifiers",
    parameters={
        "level": Parameter("levels of splitting, giving 4^level packets", (2,), limits=(1, 5)),
        "q": Parameter("Tsallis's index; 1 gives Shannon's entropy", (1.0,), limits=(0.1, 4)),
    },
    extract=_dwpt,
)

RIPPLET = Features(
    name="ripplet",
    summary="the type I ripplet transform: its low-pass band, and the strength of the others",
    paper="dwt-pca-classifiers",
    parameters={"degree": Parameter("anisotropy; 2 gives curvelets", (4,), limits=(1, 16))},
    extract=_ripplet,
)
