"""The lesion-guided method: learn from masks to segment lesions, and classify by what they hold.

PyTorch is imported only when the networks run, after `find_weights` has checked that it is there.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from braincad.deep.weights import find_weights
from braincad.errors import InputError
from braincad.estimators.predictors import Affine, Predictor
from braincad.features.table import FeatureTable
from braincad.models.method import Fit, FittedMethod, Method, Output, TrainingSet
from braincad.models.tasks import ClassificationTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.cache import Arrays
from braincad.runtime.progress import track
from braincad.stats.diagnostics import Details, Diagnostics
from braincad.stats.splits import groups_per_stratum

if TYPE_CHECKING:
    from braincad.segmentation.networks import LesionNetworks

_QUARTERS = 3  # Of the backbone. Its last quarter adds to the cost, but not to the scores.
_MISSED_SHARE = 0.03  # The threshold may miss this share of the held-out scans with a lesion.
_RIDGE_PENALTY = 0.07  # For each scan of a typical patient, on rows of unit length.
_VOTE_WEIGHT = 1.0  # Of the decoders' class probabilities, against the ridge classifier's.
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
    # The defaults below are those of the models that release 0.2.0 saved.
    quarters: int = 4  # How much of the backbone is run.
    threshold: float | None = None  # A scan with a lower lesion score has no lesion.
    task: ClassificationTask | None = None
    lesion_classes: tuple[int, ...] = ()  # Those in which every training mask held a lesion.

    extractor = None

    @property
    def can_find_none(self) -> bool:
        return self.threshold is not None and (self.task is None or bool(self.lesion_classes))

    def predict(self, features: FeatureTable) -> Output:
        networks, masks, rows = self._networks(), [], []
        title = "Outlining" if len(features) > 1 else None
        for source in track(features.sources, title, len(features)):
            mask, row = networks.segment(source.read())
            masks.append(mask)
            rows.append(row)
        values = self._outputs(np.array(rows))
        if not self.can_find_none:
            return Output(values, tuple(masks))
        no_lesion = np.array([not mask.count for mask in masks])
        if self.task is not None:  # A class that needs no lesion remains the answer.
            no_lesion &= np.isin(self.task.decide(values), self.lesion_classes)
        return Output(values, tuple(masks), tuple(no_lesion.tolist()))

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
        features, detected, segmented = self._networks(exact=True).probe(scan.scan)
        # These names are part of the model file's format.
        results = {"features": features, "detector": detected, "segmenter": segmented}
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

        return LesionNetworks(
            weights,
            self.detector,
            self.segmenter,
            quarters=self.quarters,
            single_lesion=self.single_lesion,
            threshold=self.threshold,
            exact=exact,
        )


@dataclass(frozen=True, kw_only=True)
class LesionGuided(Method):
    """The method ``lesion-guided``. It needs masks for some training scans, but not new ones."""

    name: str = "lesion-guided"
    epochs: float = 3  # How often each decoder sees every training crop.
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
            "patch tokens from three depths of a frozen DINOv2",
            "a decoder that finds lesions and another that outlines or rejects them in close-up, "
            f"each trained on the training masks for {self.epochs:g} epochs or {self.min_steps} "
            "steps, whichever is more",
            f"a threshold that finds at least {1 - _MISSED_SHARE:.0%} of the lesions in held-out "
            "halves of the training patients",
            "a ridge classifier of the mean token inside the lesion found and over the whole head, "
            "averaged with the decoders' own class probabilities",
        ]

    def _fit(self, training: TrainingSet) -> Fit:
        if not any(training.masks):
            raise InputError(
                "lesion-guided learns from masks, and no training scan has one. Add a column "
                "`mask` to the table, or use a method that needs none, such as dinov2+pca+svm."
            )
        weights = find_weights()
        from braincad.segmentation.training import Example, train_networks

        # Without classes, the networks take every lesion to be of the same one.
        task = training.task if isinstance(training.task, ClassificationTask) else None
        labels = training.targets.tolist() if task else [0] * len(training.features)
        columns = training.features.sources, training.masks, labels, training.groups.tolist()
        trained = train_networks(
            [Example(*row) for row in zip(*columns, strict=True)],
            weights,
            quarters=_QUARTERS,
            n_classes=len(task.classes) if task else 1,
            epochs=self.epochs,
            min_steps=self.min_steps,
            seed=training.seed,
            threads=training.threads,
        )
        ill = trained.has_lesion
        threshold = lesion_threshold(
            trained.scores[ill], training.groups[ill], trained.decoy_scores
        )
        has_mask = np.array([mask is not None for mask in training.masks])
        scorer = calibration = held_out = None
        lesion_classes: list[int] = []
        if task:
            targets = training.targets
            lesion_classes = np.setdiff1d(targets[ill], targets[has_mask & ~ill]).tolist()
            scorer, scores = _fit_classifier(trained.features, training, lesion_classes)
            calibration, held_out = training.calibrate(scores)

        fitted = FittedLesionGuided(
            weights.sha256,
            trained.detector,
            trained.segmenter,
            trained.single_lesion,
            scorer,
            calibration,
            _QUARTERS,
            threshold,
            task,
            tuple(lesion_classes),
        )
        chosen = {"lesions outlined": "one" if trained.single_lesion else "all"}
        details = Details(backbone_sha256=weights.sha256, masks=int(has_mask.sum()))
        return Fit(fitted, Diagnostics(chosen, details=details), held_out)


def lesion_threshold(scores: np.ndarray, groups: np.ndarray, decoys: np.ndarray) -> float | None:
    """Choose the lowest lesion score that counts as found, or None if too few patients can tell.

    `scores` are those of held-out scans with a lesion, `groups` are their patients, and `decoys`
    are the scores of held-out places without a lesion.
    """
    is_scored = np.isfinite(scores)
    scores, n_patients = scores[is_scored], len(np.unique(groups[is_scored]))
    if n_patients < 2:
        return None
    threshold = np.quantile(scores, _MISSED_SHARE, method="weibull")
    # One new patient in n + 1 is fainter than all of n. If that is more than may be missed, the
    # threshold is lowered along an exponential tail.
    threshold -= scores.std(ddof=1) * max(0, -math.log(_MISSED_SHARE * (n_patients + 1)))
    if len(decoys):  # If the decoys lie well below the lesions, the middle of the gap is safer.
        threshold = min(threshold, (threshold + np.quantile(decoys, 1 - _MISSED_SHARE)) / 2)
    return float(threshold)


def _fit_classifier(
    features: np.ndarray, training: TrainingSet, lesion_classes: list[int]
) -> tuple[Affine, np.ndarray]:
    """Fit a ridge classifier to the mean tokens, and add the decoders' votes to its scores.

    Give the scorer, whose size does not depend on the cohort's, and each scan's held-out scores.
    """
    from braincad.estimators import ridge  # Predicting does not need scipy.linalg.

    task, targets, groups = training.label_task, training.targets, training.groups
    tokens, votes = np.hsplit(features.astype(float), [-task.n_scores])
    centre, scale = tokens.mean(axis=0), (tokens.std(axis=0) + 1e-6) * math.sqrt(tokens.shape[1])
    problem = ridge.Problem(
        task.least_squares_targets(targets),
        task.sample_weights(targets),
        groups,
        _RIDGE_PENALTY * len(groups) / len(np.unique(groups)),
    )
    solution = ridge.linear_ridge(np.c_[(tokens - centre) / scale, np.ones(len(tokens))], problem)
    slopes, intercept = solution.coefficients[:-1] / scale[:, np.newaxis], solution.coefficients[-1]

    # The decoders know only lesions, so they vote among the classes that always have one.
    voted = np.isin(np.arange(task.n_scores), lesion_classes).astype(float)
    vote_slopes = _VOTE_WEIGHT * (np.diag(voted) - np.outer(voted, voted) / max(voted.sum(), 1))
    scores = solution.held_out + votes @ vote_slopes
    # A class's only patient cannot be held out, and one class alone cannot be calibrated.
    usable = groups_per_stratum(groups, targets)[targets] > 1
    scores[~usable | (len(np.unique(targets[usable])) < 2)] = np.nan
    return Affine(np.r_[slopes, vote_slopes], intercept - centre @ slopes), scores
