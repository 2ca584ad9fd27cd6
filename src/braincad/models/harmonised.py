"""The option ``--harmonise``: ComBat as the first stage of a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from braincad.errors import InputError
from braincad.estimators.combat import ComBat
from braincad.features.table import FeatureTable, TableBuilder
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
from braincad.preprocessing.preprocessor import PreprocessedScan


@dataclass(frozen=True, eq=False)
class FittedHarmonised(FittedWrapper):
    """A fitted method whose features are first adjusted for their scan's site."""

    inner: FittedMethod
    column: str
    combat: ComBat

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        return (Covariate(self.column, self.combat.sites, harmonises=True),)

    def predict(self, features: FeatureTable) -> Output:
        return self.inner.predict(_harmonised(features, self.combat, self.column))

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        results = self.inner.probe(scan, saved)
        rows = results["features"][:1].repeat(len(self.combat.sites), axis=0)
        adjusted = self.combat.transform(rows, np.array(self.combat.sites))
        return results | {"harmonised features": adjusted.mean(axis=0)}


@dataclass(frozen=True)
class Harmonised(MethodWrapper):
    """A method whose features are harmonised between the sites that `column` names."""

    inner: Method
    column: str

    @classmethod
    def of(cls, method: Method, column: str) -> Self:
        """Put ComBat before a method, which must have features to adjust."""
        if method.extractor is None:
            raise InputError(
                f"{method.name} reads the pixels itself, so it has no features that ComBat could "
                "adjust. Leave out --harmonise, or use auto."
            )
        return cls(method, column)

    @property
    def covariates(self) -> tuple[str, ...]:
        return (self.column,)

    def describe(self) -> list[str]:
        first, *rest = self.inner.describe()
        return [first, f"ComBat harmonisation by {self.column}, without the labels", *rest]

    def _fit(self, training: TrainingSet) -> Fit:
        features = training.features
        combat = ComBat.fit(features.values(), features.covariates[self.column][features.scans])
        if not combat.sites:
            raise InputError(
                f"No two training scans share their '{self.column}', so there is nothing to "
                "harmonise. Name a column of sites or scanners."
            )
        fit = self.inner.fit(replace(training, features=_harmonised(features, combat, self.column)))
        return fit._replace(fitted=FittedHarmonised(fit.fitted, self.column, combat))


def site_column(methods: Sequence[Method]) -> str | None:
    """Name the column by which any of `methods` is harmonised."""
    return next((each.column for each in methods if isinstance(each, Harmonised)), None)


def _harmonised(features: FeatureTable, combat: ComBat, column: str) -> FeatureTable:
    """Adjust a table scan by scan, so that a large one stays on disk."""
    builder = TableBuilder()
    for batch in features.batches(64):
        rows = combat.transform(batch.values(), batch.covariates[column][batch.scans])
        for own in np.split(rows, np.flatnonzero(np.diff(batch.scans)) + 1):
            builder.add(own)
    return replace(builder.finish(), covariates=features.covariates)
