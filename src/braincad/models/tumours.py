"""The fitted method of the ready-trained model `tumours`. No `Method` fits it, or builds on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braincad.estimators.predictors import Predictor
from braincad.features.table import FeatureTable
from braincad.io.scan import Mask
from braincad.models.method import FittedMethod, Output
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.segmentation.tumours import INPUT_SIZE, ROI_SIZE, TumourNetworks, run
from braincad.segmentation.windows import NormalisedSlices

_MAP_SIZE = 128


@dataclass(frozen=True, eq=False)
class FittedTumours(FittedMethod):
    """Networks that find, outline and classify tumours, with their threshold and calibration."""

    detector: np.ndarray  # This and the segmenter are the bytes of ONNX files.
    segmenter: np.ndarray
    threshold: float  # The logit of presence above which a slice has a tumour.
    calibration: Predictor  # From the logits of the classes to their probabilities.

    extractor = None
    prefers = ("t1ce", "t1")  # A scan's name often does not tell that an agent was given.

    @property
    def can_find_none(self) -> bool:
        return True

    @cached_property
    def networks(self) -> TumourNetworks:
        """The networks, ready to be applied to scans."""
        return TumourNetworks(self.detector.tobytes(), self.segmenter.tobytes(), self.threshold)

    def predict(self, features: FeatureTable) -> Output:
        masks, scores, no_lesion = [], [], []
        for source in features.sources:
            tumour = self.networks.find(scan := source.read())
            masks.append(Mask.of(tumour.mask, scan.grid))
            scores.append(tumour.scores)
            no_lesion.append(not tumour.mask.any())
        return Output(self.calibration(np.array(scores, float)), tuple(masks), tuple(no_lesion))

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        """Map the probability of tumour, since the class is read from that place alone."""
        return scan.from_scan_grid(self.networks.find(scan.scan).probabilities, _MAP_SIZE)

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        # One view has no threshold that rounding could tip. Model files store these names.
        slices = NormalisedSlices.of(scan.scan)
        planes, window = slices.pixels[0], slices.head_window()
        view = run(self.networks.detector, window.crop(planes, INPUT_SIZE))
        close_up = run(self.networks.segmenter, window.crop(planes, ROI_SIZE))
        scores = saved.get("features", view.scores).astype(float)
        return {
            "detector": view.logits[:, ::4, ::4],
            "segmenter": close_up.logits[:, ::4, ::4],
            "features": view.scores,
            "probabilities": self.calibration(scores),
        }
