"""The pixels themselves, as features."""

import numpy as np

from braincad.features.extractor import Extractor
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter, Settings


def pixel_features(scan: PreprocessedScan, *, size: int) -> np.ndarray:
    """Flatten each standard slice, of `size` pixels a side, into a row."""
    slices = scan.slices(size)
    return slices.reshape(len(slices), -1)


def _image_side(settings: Settings) -> int:
    return settings["size"]


PIXELS = Extractor(
    name="pixels",
    summary="the pixels of the slice",
    paper="pca-vs-svm",
    parameters={"size": Parameter("of the slice's side", (64,), limits=(4, 512))},
    function=pixel_features,
    image_side=_image_side,
)
