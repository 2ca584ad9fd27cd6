"""The lesion-guided method: learn from masks to segment lesions, and classify by what they hold.

PyTorch is imported only when the networks run, after `find_weights` has checked that it is there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from braincad.deep.weights import find_weights
from braincad.errors import InputError
from braincad.estimators.predictors import Predictor
from braincad.features.table import FeatureTable
from braincad.models.method import Fit, FittedMethod, Method, Output, TrainingSet
from braincad.models.pipeline import fit_classifier, parse_classifier
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.cache import Arrays
from braincad.runtime.progress import track
from braincad.stats.diagnostics import Details, Diagnostics

if TYPE_CHECKING:
    from braincad.segmentation.networks import LesionNetworks

_CLASSIFIER = "lssvm:gamma=0.25,C=10"
_MAP_SIZE = 128


@dataclass(frozen=True, eq=False)
class FittedLesionGuided(FittedMethod):
    """Two trained networks, and a classifier of the tokens that the detector pools."""

    backbone: str  # The SHA-256 of its weights, which a model file does not hold.
    detector: Arrays
    segmenter: Arrays
    single_lesion: bool  # Whether to keep only the most probable lesion in each scan.
    scorer: Predictor | None  # This and the calibration are None if there were no labels.
    calibration: Predictor | None

    extractor = None

    def predict(self, features: FeatureTable) -> Output:
        networks, masks, rows = self._networks(), [], []
        title = "Outlining" if len(features) > 1 else None
        for source in track(features.sources, title, len(features)):
            mask, row = networks.segment(source.read())
            masks.append(mask)
            rows.append(row)
        return Output(self._outputs(np.array(rows)), tuple(masks))

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        """Map the probability of lesion, weighted by how much each slice speaks for the output."""

        def margin(rows: np.ndarray) -> np.ndarray:
            if self.scorer is None:
                return np.ones(len(rows))
            scores = self.scorer(rows.astype(float))
            return scores[:, output] - scores.mean(axis=1)

        return scan.from_scan_grid(self._networks().evidence_map(scan.scan, margin), _MAP_SIZE)

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        detection, segmented = self._networks(exact=True).probe(scan.scan)
        # These names are part of the model file's format.
        results = {
            "features": detection.features,
            "detector": detection.probabilities,
            "segmenter": segmented,
        }
        if self.scorer is not None:
            # The classifier gets the saved features, so that rounding in the networks is left out.
            row = saved.get("features", results["features"])
            results["probabilities"] = self._outputs(row[np.newaxis])
        return results

    def _outputs(self, rows: np.ndarray) -> np.ndarray:
        if self.scorer is None or self.calibration is None:
            return np.empty((len(rows), 0))
        return self.calibration(self.scorer(rows.astype(float)))

    def _networks(self, *, exact: bool = False) -> "LesionNetworks":
        weights = find_weights(self.backbone)
        from braincad.segmentation.networks import LesionNetworks

        return LesionNetworks(weights, self.detector, self.segmenter, self.single_lesion, exact)


@dataclass(frozen=True, kw_only=True)
class LesionGuided(Method):
    """The method ``lesion-guided``. It needs masks for some training scans, but not new ones."""

    name: str = "lesion-guided"
    epochs: float = 3  # How often each decoder sees every training crop and its mirror image.
    min_steps: int = 300  # The fewest batches for each decoder, so that a small cohort is learned.

    extractor = None  # Tokens are too large for a table, and are streamed from the cache instead.

    @property
    def segments(self) -> bool:
        return True

    def pretrained_hash(self) -> str:
        return find_weights().sha256

    def for_regression(self) -> Method:
        raise InputError(
            "lesion-guided cannot predict a number: its networks learn each lesion's class. Use "
            "auto, or pass --task classification if the values are classes."
        )

    def describe(self) -> list[str]:
        return [
            "patch tokens from four depths of a frozen DINOv2, for each slice and its mirror",
            "a decoder that finds lesions and another that outlines them in close-up, each "
            f"trained on the training masks for {self.epochs:g} epochs or {self.min_steps} "
            "steps, whichever is more",
            "the mean token inside the lesion found and over the whole head",
            "standardisation",
            parse_classifier(_CLASSIFIER).describe(),
        ]

    def _fit(self, training: TrainingSet) -> Fit:
        _check_training_set(training)
        weights = find_weights()
        from braincad.segmentation.training import Example, train_networks

        # Without classes, the networks take every lesion to be of the same one.
        n_classes, labels = 1, [0] * len(training.features)
        if isinstance(training.task, ClassificationTask):
            n_classes, labels = len(training.task.classes), training.targets.tolist()
        examples = zip(training.features.sources, training.masks, labels, strict=True)
        detector, segmenter, single_lesion, features = train_networks(
            [Example(source, mask, label) for source, mask, label in examples],
            weights,
            n_contrasts=training.n_contrasts,
            n_classes=n_classes,
            epochs=self.epochs,
            min_steps=self.min_steps,
            seed=training.seed,
        )
        scorer = calibration = held_out = None
        if isinstance(training.task, LabelTask):
            pooled = replace(training, features=FeatureTable.of(features))
            scorer, calibration, held_out = fit_classifier(_CLASSIFIER, pooled)

        fitted = FittedLesionGuided(
            weights.sha256, detector, segmenter, single_lesion, scorer, calibration
        )
        chosen = {"lesions outlined": "one" if single_lesion else "all"}
        n_masks = sum(mask is not None for mask in training.masks)
        details = Details(backbone_sha256=weights.sha256, masks=n_masks)
        return Fit(fitted, Diagnostics(chosen, details=details), held_out)


def _check_training_set(training: TrainingSet) -> None:
    """Refuse what the method cannot learn from, before any time is spent on the networks."""
    if not any(training.masks):
        raise InputError(
            "lesion-guided learns from masks, and no training scan has one. Add a column "
            "`mask` to the table, or use a method that needs none, such as dinov2+pca+svm."
        )
    n_scans, max_scans = len(training.features), parse_classifier(_CLASSIFIER).max_rows
    if isinstance(training.task, LabelTask) and n_scans > max_scans:
        raise InputError(
            f"lesion-guided's classifier holds {max_scans:,} training scans in memory, and "
            f"there are {n_scans:,}. Keep fewer slices of each patient, or use auto."
        )
