"""The feature extractors that users can name, and the wrapper for a user's own function."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.features.dinov2 import DINOV2
from braincad.features.extractor import Extractor
from braincad.features.hog import HOG
from braincad.features.lesion import LESION_TEXTURES
from braincad.features.local import LOCAL
from braincad.features.pixels import PIXELS
from braincad.features.ripplet import RIPPLET
from braincad.features.texture import TEXTURE
from braincad.features.tissue import TISSUE
from braincad.features.wavelets import DWPT, DWT
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import parse_stage

EXTRACTORS: dict[str, Extractor] = {
    extractor.name: extractor
    for extractor in (
        *(DWT, PIXELS, HOG, TISSUE, LOCAL, TEXTURE, DWPT, RIPPLET),
        *LESION_TEXTURES,
        DINOV2,
    )
}

_USER_SLICE_SIZE = 256


def parse_extractor(spec: str | Callable[[np.ndarray], Any] | Extractor) -> Extractor:
    """Make an extractor from its name or from a function.

    Parameters
    ----------
    spec
        A name from `EXTRACTORS`, perhaps with settings, such as ``"dwt:level=2"``; or a function
        from a preprocessed 2D array to a vector of numbers. The function gets its own copy of each
        standard slice of each contrast (256 x 256, float32, from 0 to 1), and the vectors of a
        slice's contrasts are joined. An `Extractor` is returned as it is.

    Returns
    -------
    Extractor
        The extractor, not yet `Extractor.resolved`.

    Raises
    ------
    InputError
        If the name or a setting is unknown, a setting has several values, or `spec` is neither
        text nor a function.
    """
    if isinstance(spec, Extractor):
        return spec
    if isinstance(spec, str):
        extractor = parse_stage(spec, EXTRACTORS, "features")
        if len(extractor.grid) > 1:
            raise InputError(f"'{spec}': features are not tuned. Give one value a parameter.")
        return extractor
    if not callable(spec):
        raise InputError(
            f"{reprlib.repr(spec)} cannot be the features. Give the name of some, such as dwt, or "
            "a function from a 2D array to a vector."
        )
    function = _UserFunction(spec)
    return Extractor(
        name=function.name,
        summary=f"the user's function {function.name}, applied to the slice at 256 x 256",
        function=function,
        version=None,
        costly=True,
    )


@dataclass(frozen=True)
class _UserFunction:
    """Applies a user's function to each standard slice, and checks what it returns."""

    describe: Callable[[np.ndarray], Any] = field(hash=False)  # It need not be hashable.

    @property
    def name(self) -> str:
        named = getattr(self.describe, "func", self.describe)  # A partial wraps the function.
        return getattr(named, "__name__", type(named).__name__).strip("<>")

    def __call__(self, scan: PreprocessedScan) -> np.ndarray:
        slices = scan.slices(_USER_SLICE_SIZE)
        vectors = [self._vector(image) for contrasts in slices for image in contrasts]
        lengths = sorted({len(vector) for vector in vectors})
        if len(lengths) > 1:
            raise self._error(f"vectors of {lengths[0]} and of {lengths[-1]} numbers")
        return np.reshape(vectors, (len(slices), -1))

    def _vector(self, image: np.ndarray) -> np.ndarray:
        """Describe one image by a finite float32 vector, or raise an `InputError`."""
        result = self.describe(image.copy())
        try:
            values = np.atleast_1d(result)
        except (TypeError, ValueError):  # Such as a list of arrays of several lengths.
            raise self._error(reprlib.repr(result)) from None
        if values.dtype.kind not in "biuf" or not values.size:
            raise self._error(reprlib.repr(result))
        if values.ndim > 1:
            raise self._error(f"an array shaped {values.shape}")
        with np.errstate(over="ignore"):
            vector = values.astype(np.float32)
        if not np.isfinite(vector).all():
            raise self._error("NaN, or values that are infinite in float32")
        return vector

    def _error(self, returned: str) -> InputError:
        return InputError(
            f"The feature function {self.name} returned {returned}. Make it return a 1D vector of "
            "finite real numbers, equally long for every slice."
        )
