"""The option ``--clinical``: a model of some covariates, and the same with the scans added.

Both are logistic regressions, or ridge regressions for a number. The scans enter as one more
variable: the score that their method gave each training patient while that patient was held out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from braincad.estimators.predictors import Affine, Predictor
from braincad.features.table import FeatureTable
from braincad.models.method import (
    Covariate,
    Fit,
    FittedMethod,
    FittedWrapper,
    Method,
    MethodWrapper,
    Output,
    TrainingSet,
)
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stats.diagnostics import Details, Diagnostics
from braincad.stats.splits import inner_splits

CLINICAL = "clinical"

_FOLDS = 10  # The fits are quick, so each held-out one can see nearly all the patients.


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A linear model of covariates, and of any further `variables`, with its calibration."""

    covariates: tuple[Covariate, ...]
    means: np.ndarray  # Of each variable in training. They stand in for missing values.
    scorer: Affine
    calibration: Predictor

    def __call__(self, covariates: Mapping[str, np.ndarray], *variables: np.ndarray) -> np.ndarray:
        design = _design(self.covariates, covariates, variables)
        return self.calibration(self.scorer(np.where(np.isnan(design), self.means, design)))

    @classmethod
    def fit(
        cls, columns: Sequence[str], training: TrainingSet, *variables: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Fit it to the `columns` and calibrate it on inner folds. Give held-out outputs too."""
        task, targets, groups = training.label_task, training.targets, training.groups
        values = training.features.covariates
        covariates = tuple(Covariate.of(name, values[name]) for name in columns)
        design = _design(covariates, values, variables)

        rng = np.random.default_rng(training.seed)
        splits = inner_splits(groups, task.strata(targets), _FOLDS, rng)
        held_out = np.full((len(design), task.n_scores), np.nan)
        for split in splits:
            means, scorer = _regress(design[split.train], training.take(split.train))
            tested = design[split.test]
            held_out[split.test] = scorer(np.where(np.isnan(tested), means, tested))
        calibration, outputs = training.calibrate(held_out)
        return cls(covariates, *_regress(design, training), calibration), outputs


def _design(
    covariates: Sequence[Covariate],
    values: Mapping[str, np.ndarray],
    variables: Sequence[np.ndarray],
) -> np.ndarray:
    """Give each number a column, and each category an indicator. What is unknown is NaN."""
    columns = []
    for covariate in covariates:
        own = values[covariate.name]
        if covariate.levels is None:
            columns.append(own)
        else:
            indicators = own[:, np.newaxis] == np.array(covariate.levels, str)
            coded = np.where(indicators.any(axis=1, keepdims=True), indicators, np.nan)
            columns.append(coded[:, 1:] if len(covariate.levels) == 2 else coded)
    return np.column_stack([*columns, *variables])


def _regress(design: np.ndarray, training: TrainingSet) -> tuple[np.ndarray, Affine]:
    """Impute, standardise and regress, with each patient counting once. Give the means and fit."""
    from sklearn.linear_model import LogisticRegression, Ridge

    targets, groups = training.targets, training.groups
    weights = 1 / np.bincount(groups)[groups]
    known = ~np.isnan(design)
    means = weights @ np.where(known, design, 0) / (weights @ known).clip(1e-12)
    centred = np.where(known, design - means, 0)
    scales = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    scales[scales <= 1e-9 * np.abs(means)] = np.inf  # A constant tells nothing.
    # The column of zeros keeps the fit possible if no training patient has any value.
    rows = np.c_[centred / scales, np.zeros(len(design))]

    if isinstance(training.task, ClassificationTask):
        totals = np.bincount(targets, weights)
        balanced = weights * (totals.mean() / totals)[targets]
        model = LogisticRegression(max_iter=1000).fit(rows, targets, balanced)
        slopes, offsets = model.coef_.T, model.intercept_
        if len(totals) == 2:
            slopes, offsets = slopes * [-0.5, 0.5], offsets * [-0.5, 0.5]
    else:
        model = Ridge().fit(rows, targets, weights)
        slopes, offsets = model.coef_[:, np.newaxis], np.array([model.intercept_])
    slopes = slopes[:-1] / scales[:, np.newaxis]
    return means, Affine(slopes, offsets - means @ slopes)


def _scan_scores(task: LabelTask, outputs: np.ndarray) -> np.ndarray:
    """Turn a method's outputs into variables: its number, or its log odds."""
    scores = task.link(outputs)
    if scores.shape[1] > 2:
        return scores - scores.mean(axis=1, keepdims=True)
    return np.diff(scores) if scores.shape[1] == 2 else scores


def _describe(columns: Sequence[str]) -> str:
    return (
        f"a linear model (logistic for classes) of {', '.join(columns)}, standardised and with "
        "missing values replaced by the training mean"
    )


@dataclass(frozen=True, eq=False)
class FittedClinical(FittedMethod):
    """The model of the covariates alone. It is only ever evaluated, and never saved."""

    model: LinearModel

    extractor = None

    def predict(self, features: FeatureTable) -> Output:
        return Output(self.model(features.covariates))

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        return np.zeros((len(scan.slices(1)), 1, 1), np.float32)  # No pixel plays a part.

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        return {"probabilities": self.model(_blanks(self.model.covariates))}


@dataclass(frozen=True)
class Clinical(Method):
    """The method ``clinical``, which sees some `columns` and no scan."""

    columns: tuple[str, ...]

    name = CLINICAL
    extractor = None
    inputs = "clinical"

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.columns

    def describe(self) -> list[str]:
        return [_describe(self.columns)]

    def _fit(self, training: TrainingSet) -> Fit:
        model, held_out = LinearModel.fit(self.columns, training)
        return Fit(FittedClinical(model), Diagnostics({}), held_out)


@dataclass(frozen=True, eq=False)
class FittedWithClinical(FittedWrapper):
    """A fitted method whose score is joined with covariates."""

    inner: FittedMethod
    task: LabelTask
    model: LinearModel

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        return (*self.inner.covariates, *self.model.covariates)

    def predict(self, features: FeatureTable) -> Output:
        alone = self.inner.predict(features)
        joint = self.model(features.covariates, _scan_scores(self.task, alone.values))
        return replace(alone, values=joint)

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        results = self.inner.probe(scan, saved)
        scores = _scan_scores(self.task, results["probabilities"])
        return results | {"joint outputs": self.model(_blanks(self.model.covariates), scores)}


@dataclass(frozen=True)
class WithClinical(MethodWrapper):
    """The method ``METHOD+clinical``, which sees the scans and some `columns`."""

    inner: Method
    columns: tuple[str, ...]

    inputs = "scans and clinical"
    suffix = f"+{CLINICAL}"

    @property
    def covariates(self) -> tuple[str, ...]:
        return (*self.inner.covariates, *self.columns)

    def describe(self) -> list[str]:
        joint = f"{_describe(self.columns)}, and of the scans' score in held-out training patients"
        return [*self.inner.describe(), joint]

    def _fit(self, training: TrainingSet) -> Fit:
        alone, task = self.inner.fit(training), training.label_task
        assert alone.held_out is not None
        model, held_out = LinearModel.fit(
            self.columns, training, _scan_scores(task, alone.held_out)
        )
        # What the inner method selected is reported under its own name.
        diagnostics = replace(alone.diagnostics, trials=(), details=Details())
        return Fit(FittedWithClinical(alone.fitted, task, model), diagnostics, held_out)


def _blanks(covariates: Sequence[Covariate]) -> dict[str, np.ndarray]:
    """Make the covariates of one patient of whom nothing is known."""
    return {each.name: np.array([np.nan if each.levels is None else ""]) for each in covariates}
