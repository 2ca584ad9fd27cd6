"""Learn from masks to outline the lesion, and classify from what lies inside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from braincad.deep.weights import find_weights
from braincad.errors import InputError
from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.scanset import FeatureRows, ScanSet
from braincad.features.view import View
from braincad.methods.method import Account, FittedMethod, Method, Output
from braincad.methods.stage import Choice
from braincad.methods.stages.basic import NONE
from braincad.methods.stages.machines import LSSVM
from braincad.methods.training import Training
from braincad.methods.tuning import standardise, tune
from braincad.predictors.linear import Affine
from braincad.predictors.predictor import Chain, Predictor
from braincad.predictors.probabilities import Softmax
from braincad.runtime.cache import Arrays
from braincad.runtime.progress import track

if TYPE_CHECKING:
    from braincad.deep.outliner import Outliner

_CLASSIFIER = Choice(LSSVM, {"gamma": (0.25,), "C": (10.0,)})
_MAP_SIZE = 128


@dataclass(frozen=True, eq=False)
class LesionModel(FittedMethod, kind="lesion-guided"):
    backbone: str  # the SHA-256 of its weights, which the model file does not hold
    finder: Arrays
    refiner: Arrays
    single: bool  # whether to outline only the surest lesion
    scorer: Predictor  # from a scan's pooled tokens to a score for each class
    calibration: Predictor
    steps: tuple[Step, ...] = ()

    def predict(self, scans: ScanSet) -> Output:
        outliner, rows, outlines = self._outliner(), [], []
        for case in track(scans.own_cases, "Outlining" if len(scans) > 1 else None, len(scans)):
            row, mask = outliner.read(case.source.read())
            rows.append(row)
            outlines.append(np.packbits(mask))
        return Output(self._probabilities(np.array(rows)), outlines)

    def explain(self, view: View, label: int) -> np.ndarray:
        """Where the classifier looked, by how much that slice speaks for the class."""

        def lead(rows: np.ndarray) -> np.ndarray:
            scores = self.scorer(rows.astype(float))
            if scores.shape[1] == 1:
                return np.ones(len(rows))
            return scores[:, label] - scores.mean(axis=1)

        return view.from_scan_grid(self._outliner().weigh(view.scan, lead), _MAP_SIZE)

    def probe(self, view: View, saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        parts = self._outliner(exact=True).probe(view.scan)
        row = saved.get("features", parts["features"])
        return parts | {"probabilities": self._probabilities(row[np.newaxis])}

    def _probabilities(self, rows: np.ndarray) -> np.ndarray:
        return self.calibration(self.scorer(rows.astype(float)))

    def _outliner(self, *, exact: bool = False) -> "Outliner":
        weights = find_weights(self.backbone)
        from braincad.deep.outliner import Outliner

        return Outliner.load(weights, self.finder, self.refiner, single=self.single, exact=exact)


@dataclass(frozen=True, kw_only=True)
class LesionGuided(Method):
    name: str = "lesion-guided"
    epochs: float = 3  # over every picture and its mirror, for each decoder
    least_steps: int = 300  # so that a small cohort is learnt too

    @property
    def outlines(self) -> bool:
        return True

    @property
    def pretrained(self) -> str:
        return find_weights().sha256

    def steps(self, frame: Frame | None) -> tuple[Step, ...]:
        """None, since tokens are too large for a table: they are streamed from the cache."""
        find_weights()  # a missing extra is refused, and a download made, before any fold starts
        return ()

    def fit(self, training: Training) -> tuple[LesionModel, Account]:
        _check(training)
        weights = find_weights()
        from braincad.deep.learning import Example, learn

        known = zip(training.scans.own_cases, training.masks, training.labels.tolist(), strict=True)
        learnt = learn(
            [Example(case.source, mask, label) for case, mask, label in known],
            weights,
            contrasts=training.scans.contrasts,
            classes=len(training.priors),
            epochs=self.epochs,
            least_steps=self.least_steps,
            seed=training.seed,
        )
        classifier = _fit_classifier(learnt.rows, training)
        model = LesionModel(
            weights.sha256, learnt.finder, learnt.refiner, learnt.single, *classifier
        )
        details = {"backbone_sha256": weights.sha256, "masks": sum(map(bool, training.masks))}
        return model, Account({"lesions outlined": "one" if learnt.single else "all"}, (), details)

    def describe(self) -> list[str]:
        return [
            "patch tokens from four depths of a frozen DINOv2, for each slice and its mirror",
            "a decoder that finds lesions and another that outlines them in close-up, each "
            f"trained on the training masks for {self.epochs:g} epochs or {self.least_steps} "
            "steps, whichever is more",
            "the mean token inside the lesion found and over the whole head",
            "standardisation",
            _CLASSIFIER.describe(),
        ]


def _check(training: Training) -> None:
    if not any(training.masks):
        raise InputError(
            "lesion-guided learns from masks, and no training scan has one. Add a column "
            "`mask` to the table, or use a method that needs none, such as dinov2+pca+svm."
        )
    if len(training.priors) > 1 and len(training.scans) > LSSVM.most_rows:
        raise InputError(
            f"lesion-guided's classifier holds {LSSVM.most_rows:,} training scans in memory, and "
            f"there are {len(training.scans):,}. Keep fewer slices of each patient, or use auto."
        )


def _fit_classifier(rows: np.ndarray, training: Training) -> tuple[Predictor, Predictor]:
    """A scorer and its calibration."""
    if len(training.priors) == 1:
        return Affine(np.zeros((rows.shape[1], 1)), np.zeros(1)), Softmax(1.0, np.zeros(1))
    features = FeatureRows(rows, np.arange(len(rows)))
    tuning = tune(Choice(NONE), _CLASSIFIER, features, training, None)
    scaling, sample = standardise(features, training, None)
    [machine] = _CLASSIFIER.stage.fit(sample, [tuning.classifier])
    return Chain((scaling, machine.predictor)), tuning.calibration
