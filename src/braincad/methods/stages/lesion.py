"""Feature stages that outline the lesion and describe what lies inside."""

from functools import partial

import numpy as np

from braincad.features.view import View
from braincad.imaging.outlining.choices import METHODS
from braincad.methods.stage import Features


def _texture(view: View, method: str) -> np.ndarray:
    from braincad.features.lesion import lesion_rows

    return lesion_rows(view, method)


LESION_TEXTURES = tuple(
    Features(
        name=f"{method}-texture",
        summary=f"thirteen statistics per wavelet sub-band, within an outline by {METHODS[method]}",
        paper="contour-ica-ksvm",
        extract=partial(_texture, method=method),
        outliner=method,
    )
    for method in ("lgdf", "otsu", "fcm")
)
