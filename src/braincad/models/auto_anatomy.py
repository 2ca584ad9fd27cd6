"""What ``auto`` becomes on T1 heads: its ensemble on slices, stacked with two whole-brain learners.

These are Gaussian kernel ridge regressions on the features `regions` and `vbm`. A scan whose
structures cannot be measured is scored by the ensemble on slices alone, with its own calibration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from braincad.errors import Finding
from braincad.estimators.encoders import BlockMeans
from braincad.estimators.predictors import Predictor
from braincad.features.extractor import Extractor
from braincad.features.table import FeatureTable
from braincad.features.whole_brain import REGIONS, VBM, anatomy_row
from braincad.models import auto, occlusion
from braincad.models.auto import Auto, Ensemble, FittedAuto, LearnerSpec, Quantiser
from braincad.models.method import Fit, FittedMethod, Output, TrainingSet
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stats.splits import groups_per_stratum

_N_REGIONS = len(REGIONS.columns)
# The kernel is four times as wide as the usual squared distance between heads, so it is nearly
# linear, and a head with far more atrophy than any in training still gets a high score.
_DISTANCE_SHARE = 0.25
_MIN_MEASURED_SHARE, _MIN_MEASURED_PATIENTS = 0.5, 2  # Of each class, or range of a number.


def _quantisers(
    columns: slice, whitening_exponent: float, rows: np.ndarray, seed: int
) -> tuple[Quantiser, ...]:
    # Each feature is a map of one cell, so this encoder only selects.
    encoder = BlockMeans(1, np.arange(rows.shape[1])[columns], 1)
    share, exponent = _DISTANCE_SHARE, whitening_exponent
    return (auto.fit_quantiser(encoder, rows, share=share, whitening_exponent=exponent),)


_LEARNERS = (
    LearnerSpec(
        name="regions",
        summary=f"Gaussian kernel ridge regression on {REGIONS.summary}",
        fit_quantisers=partial(_quantisers, slice(_N_REGIONS), 1),
        gaussian=True,
        ridge_penalty=0.12,
    ),
    LearnerSpec(
        name="vbm",
        summary=f"Gaussian kernel ridge regression on {VBM.summary}",
        fit_quantisers=partial(_quantisers, slice(_N_REGIONS, None), 0),
        gaussian=True,
        ridge_penalty=0.06,
    ),
)


@dataclass(frozen=True, eq=False)
class FittedAutoWithAnatomy(FittedMethod):
    """The weighted sum of the scores of the ensembles on slices and on the whole brain."""

    slices: FittedAuto
    slices_weight: float
    whole_brain: Ensemble  # It takes an `anatomy_row`, and includes its stacking weights.
    calibration: Predictor
    mean_row: np.ndarray
    anatomy_extractors: tuple[Extractor, ...]  # They are saved for the sake of their versions.

    uses_anatomy = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "extractor", self.slices.extractor)

    def predict(self, features: FeatureTable) -> Output:
        assert features.anatomy is not None
        scores = self.slices.pooled_scores(features)
        outputs, measured = self.slices.calibration(scores), np.isfinite(features.anatomy[:, 0])
        if measured.any():
            outputs[measured] = self._outputs(scores[measured], features.anatomy[measured])
        return Output(self.slices.discounted(outputs, features))

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        if not np.isfinite(row := anatomy_row(scan)).all():
            return self.slices.explain(scan, output)
        rows = self.slices.rows(scan)
        direction = self._direction(rows, row, output)
        maps = self.slices_weight * self.slices.attribute(rows, direction, per_scan=True)
        return maps + self._occlude(row, direction).on_slices(scan, maps.shape[-1])

    def explain_structures(self, scan: PreprocessedScan, output: int) -> dict[str, float]:
        if not np.isfinite(row := anatomy_row(scan)).all():
            return {}
        return self._occlude(row, self._direction(self.slices.rows(scan), row, output)).by_name

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        results = self.slices.probe(scan, saved)
        # A synthetic slice has no structures, so a row near the mean stands in for them.
        row = self.mean_row * np.linspace(0.98, 1.02, len(self.mean_row), dtype=np.float32)
        scores = np.ones((1, self.whole_brain(row[np.newaxis]).shape[1])).cumsum(axis=1) / 10
        return results | {"outputs with anatomy": self._outputs(scores, row[np.newaxis])}

    def _outputs(self, slice_scores: np.ndarray, anatomy: np.ndarray) -> np.ndarray:
        return self.calibration(self.slices_weight * slice_scores + self.whole_brain(anatomy))

    def _direction(self, rows: np.ndarray, row: np.ndarray, output: int) -> np.ndarray:
        scores = self.slices.pooled_scores(FeatureTable.of(rows, np.zeros(len(rows), int)))
        [outputs] = self._outputs(scores, row[np.newaxis])
        return auto.against_rival(outputs[: scores.shape[1]], output)

    def _occlude(self, row: np.ndarray, direction: np.ndarray) -> occlusion.StructureEvidence:
        return occlusion.occlude_structures(
            lambda rows: self.whole_brain(rows) @ direction,
            row,
            self.mean_row,
            self.anatomy_extractors,
        )


@dataclass(frozen=True)
class AutoWithAnatomy(Auto):
    """The default method, for a cohort whose feature table has `anatomy`."""

    uses_anatomy = True

    def describe(self) -> list[str]:
        return self._describe_with(_LEARNERS)

    def _fit(self, training: TrainingSet) -> Fit:
        on_slices, slice_scores = self.fit_with_scores(training)
        assert training.features.anatomy is not None and on_slices.held_out is not None
        assert isinstance(on_slices.fitted, FittedAuto)
        known = np.isfinite(training.features.anatomy[:, 0] + slice_scores[:, 0])
        if not _represents_every_stratum(training, known):
            return on_slices
        rows = training.features.anatomy[known]
        measured = replace(training.take(np.flatnonzero(known)), features=FeatureTable.of(rows))
        learners, held_out = [], [slice_scores[known]]
        for spec in _LEARNERS:
            quantisers = spec.fit_quantisers(rows, training.seed)
            learner, own = auto.fit_learner(
                measured, spec, quantisers, auto.encode(quantisers, rows)
            )
            learners.append(learner)
            held_out.append(own)
        (weight, *weights), stacked, _ = auto.stack(np.stack(held_out), measured)
        if not any(weights):
            return on_slices
        outputs = on_slices.held_out.copy()
        calibration, outputs[known] = measured.calibrate(stacked)
        fitted = FittedAutoWithAnatomy(
            on_slices.fitted,
            float(weight),
            Ensemble.weighted(learners, weights),
            calibration,
            rows.mean(axis=0, dtype=float).astype(np.float32),
            (REGIONS, VBM),
        )
        details = on_slices.diagnostics.details
        shares = {name: float(weight * share) for name, share in details["weights"].items()}
        shares |= {spec.name: float(share) for spec, share in zip(_LEARNERS, weights, strict=True)}
        return Fit(fitted, auto.diagnostics(shares, details["ranking_errors"]), outputs)


def unmeasured_scans(images: np.ndarray, anatomy: np.ndarray) -> list[Finding]:
    """Name the scans whose rows of `anatomy` are blank, if there are any."""
    blank = tuple(sorted(images[np.isnan(anatomy[:, 0])]))
    text = (
        f"The structures of {len(blank)} scan(s) cannot be measured, so auto judges them by their "
        "slices alone, which may be less accurate. `braincad measure` tells why."
    )
    return [Finding("warning", text, blank)] if blank else []


def _represents_every_stratum(training: TrainingSet, measured: np.ndarray) -> bool:
    """Tell whether enough of every class was measured, which of one with tumours may not be."""
    strata = training.label_task.strata(training.targets)
    everyone = groups_per_stratum(training.groups, strata)
    counts = [
        len(np.unique(training.groups[measured & (strata == each)]))
        for each in range(len(everyone))
    ]
    needed = np.maximum(_MIN_MEASURED_SHARE * everyone, _MIN_MEASURED_PATIENTS)
    return bool(((counts >= needed) | (everyone == 0)).all())
