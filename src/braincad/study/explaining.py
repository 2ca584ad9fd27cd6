"""Maps of what drove a prediction, for one scan and for a class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.cohort.cohort import Entry
from braincad.errors import ScanError
from braincad.features.extraction import Case, view_of
from braincad.methods.method import FittedMethod
from braincad.report.pictures import spread
from braincad.results.explanations import SIZE, Explanation, Explanations, Mistake
from braincad.results.outlines import Outline
from braincad.results.predictions import Predicted

FEW_MAPS = 4  # of each kind, where they are costly
_MISTAKES = 12
_IN_COHORT_MAPS = 48  # scans, over all classes


def explain(fitted: FittedMethod, entry: Entry, label: int) -> Explanation:
    """Blank if the scan's file has gone since it was scored."""
    try:
        view = view_of(Case(entry.source, entry.box), fitted.frame)
    except ScanError:
        return Explanation(*np.zeros((2, 1, SIZE, SIZE), np.float32))
    return Explanation.of(view, fitted.explain(view, label))


@dataclass(frozen=True, eq=False)
class HeldOutModels:
    """One method's predictions, with the models of its first folds, which explain their own."""

    repeats: list[Predicted]
    models: dict[str, FittedMethod]  # of the first repeat, as are the outlines
    outlines: tuple[Outline, ...]

    @property
    def predicted(self) -> Predicted:
        return self.repeats[0]

    def explanations(self) -> Explanations:
        maps = {name: self._class_map(code) for code, name in enumerate(self.predicted.classes)}
        return Explanations(self._mistakes(), {name: m for name, m in maps.items() if m})

    def _model(self, index: int) -> FittedMethod | None:
        return self.models.get((self.predicted.folds or ())[index])

    def _one_a_patient(self, indices: Sequence[int]) -> list[int]:
        entries = self.predicted.entries
        first: dict[str | None, int] = {}
        for index in indices:
            first.setdefault(entries[index].patient, index)
        return list(first.values())

    def _mistakes(self) -> list[Mistake]:
        predicted = self.predicted
        called, confidence = predicted.probabilities.argmax(1), predicted.probabilities.max(1)
        wrong = [
            index
            for index in np.argsort(-confidence, kind="stable").tolist()
            if predicted.classes[called[index]] != predicted.entries[index].label
        ]
        mistakes: list[Mistake] = []
        for index in self._one_a_patient(wrong)[:_MISTAKES]:
            entry, model = predicted.entries[index], self._model(index)
            if model and model.costly and len(mistakes) >= FEW_MAPS:
                model = None
            why = explain(model, entry, called[index]).peak_slice() if model else None
            mistakes.append(
                Mistake(entry, predicted.classes[called[index]], confidence[index], why)
            )
        return mistakes

    def _class_map(self, label: int) -> Explanation | None:
        """The mean over each of some patients' most telling scan."""
        predicted = self.predicted
        own = [
            index
            for index in np.argsort(-predicted.probabilities[:, label], kind="stable").tolist()
            if predicted.entries[index].label == predicted.classes[label] and self._model(index)
        ]
        own = self._one_a_patient(own)
        costly = any(model.costly for model in self.models.values())
        most = FEW_MAPS if costly else max(FEW_MAPS, _IN_COHORT_MAPS // len(predicted.classes))
        chosen = [own[at] for at in spread(len(own), most)]
        parts = [
            explain(model, predicted.entries[index], label)
            for index in chosen
            if (model := self._model(index))
        ]
        return Explanation.mean(parts) if parts else None
