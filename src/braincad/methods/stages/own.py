"""A user's own scikit-learn estimator as a stage. It can be evaluated, but not saved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.methods.stage import Fitted, Learner, Sample, Settings
from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class _Foreign(Predictor, kind="foreign"):
    estimator: Any
    classes: int  # 0 for a reducer

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if not self.classes:
            return np.asarray(self.estimator.transform(rows))
        if hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(rows)
            return np.c_[-scores, scores] if scores.ndim == 1 else scores
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(rows)
        return np.eye(self.classes)[self.estimator.predict(rows)]


def own_stage(estimator: Any, role: str) -> Learner:
    needed = "transform" if role == "reducer" else "predict"
    if not all(hasattr(estimator, name) for name in ("fit", "get_params", needed)):
        raise InputError(
            f"{estimator!r} cannot be the {role}. Give the name of one, or a scikit-learn "
            f"estimator with fit and {needed}."
        )
    return Learner(
        name=type(estimator).__name__,
        summary=" ".join(repr(estimator).split()),
        fit=partial(_fit, estimator, role),
    )


def _fit(estimator: Any, role: str, sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    fresh = clone(estimator)
    given = fresh.get_params()
    unseeded = [name for name in given if name.endswith("random_state") and given[name] is None]
    fresh.set_params(**dict.fromkeys(unseeded, sample.seed))
    # An estimator that weighs classes itself must not have them weighed twice.
    weigh = has_fit_parameter(fresh, "sample_weight") and not given.get("class_weight")
    fresh.fit(sample.rows, sample.labels, **({"sample_weight": sample.weights} if weigh else {}))
    yield Fitted(_Foreign(fresh, sample.classes if role == "classifier" else 0))
