"""A fitted method that scores each slice's row of features, then pools and calibrates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from braincad.features.extraction import Step
from braincad.features.scanset import FeatureRows, ScanSet
from braincad.features.view import View
from braincad.methods.method import FittedMethod, Output
from braincad.methods.occlusion import cover_features, cover_pixels
from braincad.predictors.predictor import Predictor

_BATCH = 256  # scans whose features are in memory at once
_BLOCK = 2**22  # numbers scored at once
_EXPLAINED = 8  # slices of a volume: those that speak most for the class


@dataclass(frozen=True, eq=False)
class RowModel(FittedMethod, kind="rows"):
    steps: tuple[Step, ...]  # their rows are joined side by side
    scorer: Predictor  # from a row to a score for each class
    calibration: Predictor  # from a scan's pooled scores to its probabilities
    typical: np.ndarray | None = None  # the mean training row, if a row is a stack of pictures
    side: int = 0  # of those pictures
    outliner: str = ""  # if a row describes an outlined region, which is then its explanation
    costly: bool = False

    def predict(self, scans: ScanSet) -> Output:
        parts = [self._probabilities(some.features(*self.steps)) for some in scans.batches(_BATCH)]
        return Output(np.concatenate(parts))

    def explain(self, view: View, label: int) -> np.ndarray:
        if self.outliner:
            from braincad.features.lesion import described_region

            return described_region(view, self.outliner)

        def lead(rows: np.ndarray) -> np.ndarray:
            scores = self.scores(rows)
            return scores[:, label] - scores.mean(axis=1)

        rows = self.rows(view)
        slices, places = (1, 4) if self.costly else (_EXPLAINED, 7)
        maps = {
            index: cover_pixels(lead, self.rows, view, index, places)
            if self.typical is None
            else cover_features(lead, rows[index], self.typical, self.side)
            for index in np.argsort(-lead(rows), kind="stable")[:slices].tolist()
        }
        blank = np.zeros_like(next(iter(maps.values())))
        return np.array([maps.get(index, blank) for index in range(len(rows))])

    def probe(self, view: View, saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        # The scorer gets the saved features: rounding on another machine may tip a tree's branch.
        features = self.rows(view)
        width, typical = features.shape[1], self.typical
        if typical is not None and (
            typical.shape != (width,) or self.side < 1 or width % self.side**2
        ):
            raise ValueError("its mean row is not a stack of its pictures")
        if self.outliner and not self.steps[0].uses_boxes:
            raise ValueError("its features describe no outline")
        scored = FeatureRows(saved.get("features", features), np.zeros(len(features), int))
        return {"features": features, "probabilities": self._probabilities(scored)}

    def rows(self, view: View) -> np.ndarray:
        parts = [np.asarray(step.compute(view, **dict(step.settings))) for step in self.steps]
        return np.hstack(parts, dtype=np.float32)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        # In double precision, a scan's result does not depend on the others in its batch.
        block = max(1, _BLOCK // rows.shape[1])
        starts = range(0, len(rows), block)
        return np.concatenate([self.scorer(rows[at : at + block].astype(float)) for at in starts])

    def _probabilities(self, features: FeatureRows) -> np.ndarray:
        return self.calibration(features.pool(self.scores(features.values)))
