"""A method made of features, a reducer and a classifier."""

from dataclasses import dataclass

from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.scanset import FeatureRows
from braincad.methods.method import Account, Method
from braincad.methods.room import require_room
from braincad.methods.row_model import RowModel
from braincad.methods.stage import Choice, Features, Learner
from braincad.methods.training import Training
from braincad.methods.tuning import INNER_FOLDS, standardise, tune, with_rows
from braincad.predictors.kernels import KernelExpansion
from braincad.predictors.linear import Selection
from braincad.predictors.predictor import Chain


@dataclass(frozen=True)
class Pipeline(Method):
    name: str
    features: Choice[Features]
    reducer: Choice[Learner]
    classifier: Choice[Learner]

    @property
    def uses_boxes(self) -> bool:
        return self.features.stage.uses_boxes

    def steps(self, frame: Frame | None) -> tuple[Step, ...]:
        return (self.features.stage.step(self.features.grid[0], frame),)

    def fit(self, training: Training) -> tuple[RowModel, Account]:
        steps = self.steps(training.scans.frame)
        require_room(training.scans, steps[0], self.reducer.stage, self.classifier.stage)
        features = training.scans.features(*steps)
        layout = self._layout(features)
        tuning = tune(self.reducer, self.classifier, features, training, layout)

        scaling, sample = standardise(features, training, layout)
        [reducer] = self.reducer.stage.fit(sample, [tuning.reducer])
        [classifier] = self.classifier.stage.fit(
            with_rows(sample, reducer.predictor(sample.rows)), [tuning.classifier]
        )
        machine = classifier.predictor
        if isinstance(machine, KernelExpansion):
            machine = machine.pruned()
        scorer = Chain((scaling, reducer.predictor, machine))

        details = {**reducer.details, **classifier.details}
        if layout and isinstance(reducer.predictor, Selection):
            details |= {"layout": layout, "selected": reducer.predictor.columns.tolist()}
        chosen = {
            f"{choice.stage.name}:{name}": value
            for choice, settings in (
                (self.reducer, tuning.reducer),
                (self.classifier, tuning.classifier),
            )
            for name, value in settings.items()
        }
        typical, side = (scaling.centre, layout[-1]) if layout else (None, 0)
        stage = self.features.stage
        model = RowModel(
            steps, scorer, tuning.calibration, typical, side, stage.outliner, stage.costly
        )
        return model, Account(chosen, tuning.trials, details)

    def _layout(self, features: FeatureRows) -> tuple[int, ...] | None:
        if not self.features.stage.side:
            return None
        side = self.features.stage.side(self.features.grid[0])
        return features.values.shape[1] // side**2, side, side

    def describe(self) -> list[str]:
        features, reducer, classifier = self.features, self.reducer, self.classifier
        return [
            features.describe(),
            "standardisation",
            reducer.describe(),
            classifier.describe(),
            f"tuning and calibration on {INNER_FOLDS} inner folds",
        ]
