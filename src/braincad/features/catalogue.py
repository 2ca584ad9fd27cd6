"""The feature extractors that users can name, and the wrapper for a user's own function."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.features.dinov2 import DINOV2
from braincad.features.extractor import Extractor
from braincad.features.local import HOG, LOCAL, TISSUE
from braincad.features.texture import LESION_TEXTURES, TEXTURE
from braincad.features.wavelets import DWPT, DWT, RIPPLET
from braincad.features.whole_brain import REGIONS, VBM
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter, Settings, parse_stage


def _pixel_features(scan: PreprocessedScan, *, size: int) -> np.ndarray:
    """Flatten each standard slice, of `size` pixels a side, into a row."""
    slices = scan.slices(size)
    return slices.reshape(len(slices), -1)


def _image_side(settings: Settings) -> int:
    return settings["size"]


_PIXELS = Extractor(
    name="pixels",
    summary="the pixels of the slice",
    paper="pca-vs-svm",
    parameters={"size": Parameter("of the slice's side", (64,), limits=(4, 512))},
    function=_pixel_features,
    image_side=_image_side,
)

EXTRACTORS: dict[str, Extractor] = {
    extractor.name: extractor
    for extractor in (
        *(DWT, _PIXELS, HOG, TISSUE, LOCAL, TEXTURE, DWPT, RIPPLET),
        *LESION_TEXTURES,
        *(REGIONS, VBM),
        DINOV2,
    )
}


def parse_extractor(spec: str | Callable[[np.ndarray], Any] | Extractor) -> Extractor:
    """Make an extractor from text such as ``"dwt:level=2"``, or from a user's function."""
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
    """Applies a user's function to each standard slice, and checks what it returns.

    The function gets its own copy of each contrast, whose vectors are joined into the slice's row.
    """

    describe: Callable[[np.ndarray], Any] = field(hash=False)  # It need not be hashable.

    @property
    def name(self) -> str:
        named = getattr(self.describe, "func", self.describe)  # A partial wraps the function.
        return getattr(named, "__name__", type(named).__name__).strip("<>")

    def __call__(self, scan: PreprocessedScan) -> np.ndarray:
        slices = scan.slices(256)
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
