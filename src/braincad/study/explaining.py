"""Maps of what drove a prediction, for one scan and for a class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from braincad.cohort.cohort import Entry
from braincad.errors import ScanError
from braincad.features.extraction import Case, view_of
from braincad.methods.method import FittedMethod
from braincad.report.pictures import spread
from braincad.results.explanations import SIZE, Explanation, Explanations, Mistake
from braincad.results.outlines import Outline
from braincad.results.predictions import Predicted
from braincad.runtime.workers import map_if_slow

FEW_MAPS = 4  # of each kind, where they are costly
_MISTAKES = 12
_IN_COHORT_MAPS = 48  # scans, over all classes

Question = tuple[FittedMethod, Entry, int]  # what in this scan speaks for this class?


def explain_all(questions: Sequence[Question], *, jobs: int | None) -> Iterator[Explanation]:
    return map_if_slow(_explain, questions, jobs=jobs, title="Drawing maps")


def _explain(question: Question) -> Explanation:
    """Blank if the scan's file has gone since it was scored."""
    fitted, entry, label = question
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

    def explanations(self, *, jobs: int | None) -> Explanations:
        entries, classes = self.predicted.entries, self.predicted.classes
        called = self.predicted.probabilities.argmax(axis=1).tolist()
        confidence = self.predicted.probabilities.max(axis=1)
        wrong = self._one_a_patient(
            confidence,
            [classes[c] != entry.label for c, entry in zip(called, entries, strict=True)],
        )[:_MISTAKES]
        mapped = [
            index for index in wrong[: FEW_MAPS if self._costly else None] if self._model(index)
        ]
        telling = [self._most_telling(label) for label in range(len(classes))]

        asked = [(index, called[index]) for index in mapped]
        asked += [(index, label) for label, indices in enumerate(telling) for index in indices]
        answers = explain_all(
            [(model, entries[at], label) for at, label in asked if (model := self._model(at))],
            jobs=jobs,
        )
        why = {index: next(answers).peak_slice() for index in mapped}
        maps = {
            name: Explanation.mean(list(islice(answers, len(indices))))
            for name, indices in zip(classes, telling, strict=True)
            if indices
        }
        next(answers, None)  # lets the workers' queue end
        mistakes = [
            Mistake(entries[i], classes[called[i]], confidence[i], why.get(i)) for i in wrong
        ]
        return Explanations(mistakes, maps)

    @property
    def _costly(self) -> bool:
        return any(model.costly for model in self.models.values())

    def _model(self, index: int) -> FittedMethod | None:
        return self.models.get((self.predicted.folds or ())[index])

    def _most_telling(self, label: int) -> list[int]:
        """The scan that speaks most for their class, of each of some of its patients."""
        entries, classes = self.predicted.entries, self.predicted.classes
        own = self._one_a_patient(
            self.predicted.probabilities[:, label],
            [e.label == classes[label] and bool(self._model(i)) for i, e in enumerate(entries)],
        )
        most = FEW_MAPS if self._costly else max(FEW_MAPS, _IN_COHORT_MAPS // len(classes))
        return [own[at] for at in spread(len(own), most)]

    def _one_a_patient(self, merits: np.ndarray, eligible: Sequence[bool]) -> list[int]:
        """Each patient's best eligible scan, the best of all first."""
        best: dict[str | None, int] = {}
        for index in np.argsort(-merits, kind="stable").tolist():
            if eligible[index]:
                best.setdefault(self.predicted.entries[index].patient, index)
        return list(best.values())
