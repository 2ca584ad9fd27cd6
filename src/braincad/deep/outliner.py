"""Trained decoders, applied to scans."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from braincad.deep import looking
from braincad.deep.backbone import load_backbone
from braincad.deep.device import Device, repeatable
from braincad.deep.looking import CLOSE, WHOLE, Lens
from braincad.deep.network import Decoder
from braincad.deep.weights import Weights
from braincad.deep.windows import Stack
from braincad.imaging.outlining.regions import as_slices
from braincad.runtime.cache import Arrays, Cache
from braincad.io.scan import Scan


@dataclass(frozen=True, eq=False)
class Outliner:
    finder: Lens
    refiner: Lens
    single: bool

    @classmethod
    def load(
        cls, weights: Weights, finder: Arrays, refiner: Arrays, *, single: bool, exact: bool
    ) -> "Outliner":
        """If `exact`, in single precision and past the cache, as a probe must be."""
        device, cache = (Device.fastest().exact(), None) if exact else (Device.fastest(), Cache())
        backbone = load_backbone(weights, device)
        first, second = (Decoder.from_arrays(each).to(device.name) for each in (finder, refiner))
        # No other model would cut the same close-ups, so they are not worth caching.
        return cls(Lens(backbone, first, WHOLE, cache), Lens(backbone, second, CLOSE, None), single)

    @repeatable()
    def read(self, scan: Scan) -> tuple[np.ndarray, np.ndarray]:
        """The row that describes the scan's lesion, and its mask on the scan's grid."""
        stack = Stack.of(scan)
        survey = looking.survey(self.finder, stack)
        mask = looking.outline(self.refiner, stack, survey.chances, single=self.single)
        return survey.row, _on_grid(mask, scan)

    @repeatable()
    def weigh(self, scan: Scan, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The chance of lesion on the scan's grid, times the `score` of each slice's row."""
        stack = Stack.of(scan)
        survey = looking.survey(self.finder, stack)
        survey.chances[stack.box[0]] *= score(survey.slice_rows)[:, np.newaxis, np.newaxis]
        return _on_grid(survey.chances, scan)

    @repeatable()
    def probe(self, scan: Scan) -> Arrays:
        """What each decoder makes of a picture, short of any threshold that rounding could tip."""
        stack = Stack.of(scan)
        survey = looking.survey(self.finder, stack)
        closer, _ = self.refiner.look(stack.pixels[0], stack.whole())
        return {"features": survey.row, "first look": survey.chances, "second look": closer.numpy()}


def _on_grid(slices: np.ndarray, scan: Scan) -> np.ndarray:
    voxels = np.empty(scan.shape, slices.dtype)
    as_slices(voxels, scan)[...] = slices
    return voxels
