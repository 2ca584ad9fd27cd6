"""Feature stages that outline the lesion and describe what lies inside."""

import numpy as np

from braincad.features.view import View
from braincad.imaging.outlining.choices import METHODS
from braincad.methods.stage import Features


def _lgdf_texture(view: View) -> np.ndarray:
    return _texture(view, "lgdf")


def _otsu_texture(view: View) -> np.ndarray:
    return _texture(view, "otsu")


def _fcm_texture(view: View) -> np.ndarray:
    return _texture(view, "fcm")


def _texture(view: View, method: str) -> np.ndarray:
    from braincad.features.lesion import lesion_rows

    return lesion_rows(view, method)


FEATURES = tuple(
    Features(
        name=f"{method}-texture",
        summary=f"thirteen statistics per wavelet sub-band, within an outline by {METHODS[method]}",
        paper="contour-ica-ksvm",
        extract=extract,
        outliner=method,
    )
    for method, extract in (("lgdf", _lgdf_texture), ("otsu", _otsu_texture), ("fcm", _fcm_texture))
)
