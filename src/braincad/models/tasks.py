"""Tasks: what a model is asked for, and all that depends on the kind of its target.

Folds, tuning and the results' tables ask the task, and never look at a target themselves.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from braincad.errors import InputError, listing, look_up
from braincad.estimators.predictors import Predictor, Softmax, softmax
from braincad.stats import classification
from braincad.stats.classification import Scores, Tested
from braincad.stats.intervals import Statistic
from braincad.stats.splits import groups_per_stratum

# These tell which of two classes counts as disease. Each may be followed by further words.
_SOUNDS_HEALTHY = re.compile(
    r"(healthy|normal|control|ctrl?|ctl|con|benign|neg(ative)?|-1?|0|false|none|no|non.*|absent"
    r"|no[ _-]?tumou?r|unaffected|typical(ly)?|neurotypical|cognitively[ _-](normal|unimpaired)"
    r"|hc|hv|cn|nc|nl|cu|tdc?|low(er)?|lgg)s?([ _-].*)?",
    re.IGNORECASE,
)
_SOUNDS_ILL = re.compile(
    r"(pos(itive)?|\+|yes|true|present|case|patient|disease|diseased|ill|sick|abnormal|affected"
    r"|malignant|tumou?r|lesion|high(er)?|hgg)s?([ _-].*)?",
    re.IGNORECASE,
)
# The least slope of a calibration, in units of the scores' spread. Held-out scores without signal
# lean the wrong way, and a slope that was left free would learn to invert the classifier.
_MIN_SLOPE = 0.05


class Task(ABC):
    """What a model learns to give for a scan."""

    @abstractmethod
    def encode(self, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Turn a cohort's labels into the targets that methods are fitted to."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Give each scan an integer code, whose shares every fold should keep."""


class LabelTask(Task):
    """A task with one target for each scan, which is learned from the scan's features.

    An estimator gives `n_outputs` raw scores for each scan. Calibration turns these into the
    outputs that users see.
    """

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of columns of scores and of outputs."""

    @abstractmethod
    def check_learnable(self, targets: np.ndarray, groups: np.ndarray, unit: str) -> None:
        """Refuse targets that cannot be both learned and tested, if folds keep `groups` whole.

        The `unit` is what a group is: a "patient", an "estimated patient" or a "scan".
        """

    @abstractmethod
    def sample_weights(self, targets: np.ndarray) -> np.ndarray:
        """Weigh each training sample, with a mean of 1."""

    @abstractmethod
    def least_squares_targets(self, targets: np.ndarray) -> np.ndarray:
        """Code targets as centred columns, shaped (samples, outputs), for ridge regression."""

    @abstractmethod
    def loss(self, targets: np.ndarray, scores: np.ndarray) -> float:
        """Measure the error of raw scores. Tuning minimises it."""

    @abstractmethod
    def calibrate(self, targets: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Predictor:
        """Fit the map from raw scores to outputs, on the scores of held-out patients."""

    @abstractmethod
    def default_calibration(self) -> Predictor:
        """Return that map for a cohort that is too small to hold anyone out."""

    @abstractmethod
    def link(self, outputs: np.ndarray) -> np.ndarray:
        """Put outputs on the scale where effects add up, so that one can be regressed out."""

    @abstractmethod
    def score(self, repeats: Sequence[Tested], *, retrained: bool) -> Scores:
        """Compute every metric of out-of-fold outputs, with its interval."""

    @abstractmethod
    def headline(self, tested: Tested) -> Statistic:
        """Compute the one metric by which methods are compared. Higher is better."""

    @abstractmethod
    def curves(self, tested: Tested, n_patients: int) -> dict[str, Any]:
        """Compute the points of the report's plots, under their names in metrics.json."""

    @abstractmethod
    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Turn outputs into columns of predictions.csv, of which the first is ``predicted``."""

    @abstractmethod
    def assumptions(self) -> list[str]:
        """State in sentences what a reader must know to interpret the outputs."""


@dataclass(frozen=True)
class SegmentationTask(Task):
    """Learning from masks alone. Labels play no part, so all scans form one stratum.

    `braincad.segmentation.metrics` scores the masks.
    """

    def encode(self, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        return np.zeros(len(labels), int)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets


@dataclass(frozen=True)
class ClassificationTask(LabelTask):
    """Choosing among classes. Targets are indices into `classes`, and outputs are probabilities.

    Classes weigh equally in every fit. The `priors` enter only at the end, by Bayes' rule, so they
    change the probabilities but not how scans are ranked.
    """

    classes: tuple[str, ...]  # Their names, sorted.
    priors: tuple[float, ...]  # How common each class is taken to be, adding up to 1.
    positive: str | None = None  # Of two classes, the one that counts as disease, if that is known.

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        *,
        prevalence: Mapping[str, float] | None = None,
        positive: str | None = None,
    ) -> Self:
        """Make the task from the options ``--prevalence`` and ``--positive``."""
        return cls(tuple(classes), _priors(classes, prevalence), _positive(classes, positive))

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def encode(self, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        codes = {name: code for code, name in enumerate(self.classes)}
        return np.array([codes[label] for label in labels], int)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def check_learnable(self, targets: np.ndarray, groups: np.ndarray, unit: str) -> None:
        if len(self.classes) < 2:
            raise InputError(
                f"Every scan has the label '{self.classes[0]}', so there is nothing to tell apart. "
                "Add scans of another class, or pick another column with --label."
            )
        counts = groups_per_stratum(groups, targets)
        if lone := [f"'{self.classes[code]}'" for code in np.flatnonzero(counts == 1)]:
            remedy = (
                "Add more, join it to another class with --merge, or leave it out with --where."
            )
            if unit == "estimated patient":
                remedy += " If the estimate is wrong, give patient ids."
            if all(name.replace(".", "", 1).isdigit() for name in self.classes):
                remedy += " The labels are numbers, and each value counts as a class."
            elif unit != "scan":
                remedy += " To reproduce a paper, `evaluate --split-by image` accepts it."
            raise InputError(
                f"Only one {unit} has the label {listing(lone)}, so it cannot be both learned and "
                f"tested. {remedy}"
            )

    def sample_weights(self, targets: np.ndarray) -> np.ndarray:
        return classification.class_weights(targets, np.ones(self.n_outputs))

    def least_squares_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.eye(self.n_outputs)[targets] - 1 / self.n_outputs

    def loss(self, targets: np.ndarray, scores: np.ndarray) -> float:
        return classification.ranking_error(targets, scores)

    def calibrate(self, targets: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Softmax:
        """Fit one slope, and an offset for each class, by weighted likelihood.

        As in Platt scaling, the targets stop short of 0 and 1, by as much as the number of patients
        warrants. A class with no held-out patient gets the mean offset of the others.
        """
        present, labels = np.unique(targets, return_inverse=True)
        centred = scores[:, present] - scores[:, present].mean(axis=1, keepdims=True)
        spread = float(centred.std()) or 1.0
        smoothing = 1 / (groups_per_stratum(groups, labels)[labels, np.newaxis] + 2)
        own = np.eye(len(present))[labels]
        smoothed = own * (1 - smoothing) + (1 - own) * smoothing / (len(present) - 1)
        slope, fitted = _fit_softmax(centred / spread, smoothed, self.sample_weights(targets))
        offsets = np.zeros(self.n_outputs)
        offsets[present] = fitted
        log_priors = np.log(self.priors)
        return Softmax(slope / spread, offsets + (log_priors - log_priors.mean()))

    def default_calibration(self) -> Softmax:
        return Softmax(1.0, np.log(self.priors))

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return np.log(outputs.clip(1e-12))

    def score(self, repeats: Sequence[Tested], *, retrained: bool) -> Scores:
        positive = None if self.positive is None else self.classes.index(self.positive)
        return classification.score_classifier(
            repeats, self.classes, positive, np.array(self.priors), retrained=retrained
        )

    def headline(self, tested: Tested) -> Statistic:
        return classification.statistics(*tested)["balanced_accuracy", None]

    def curves(self, tested: Tested, n_patients: int) -> dict[str, Any]:
        labels, probabilities, _ = tested
        present, priors = np.unique(labels), np.array(self.priors)
        ranks = classification.without_priors(probabilities, priors)
        roc = {
            self.classes[code]: classification.roc_curve(labels == code, ranks[:, code])
            for code in present
            if len(present) > 1
        }
        n_bins = int(np.clip(n_patients // 15, 3, 10))
        calibration = classification.calibration_curve(labels, probabilities, priors, n_bins)
        return {
            "roc": {name: rates.round(4).tolist() for name, rates in roc.items()},
            "calibration": calibration.tolist(),
        }

    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        predicted = np.array(self.classes, object)[outputs.argmax(axis=1)]
        probabilities = {f"p_{name}": outputs[:, code] for code, name in enumerate(self.classes)}
        return {"predicted": predicted, **probabilities}

    def assumptions(self) -> list[str]:
        if len(set(self.priors)) == 1:
            return ["Probabilities assume that all classes are equally common."]
        shares = (
            f"{name} {share:.0%}" for name, share in zip(self.classes, self.priors, strict=True)
        )
        return [f"Probabilities assume these prevalences: {', '.join(shares)}."]


def _fit_softmax(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Minimise the cross-entropy of softmax(slope * scores + offsets), with offsets of mean 0."""
    from scipy.optimize import minimize

    weights = weights[:, np.newaxis] / len(weights)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax(parameters[0] * scores + parameters[1:])
        loss = -np.sum(weights * targets * np.log(probabilities.clip(1e-300)))
        residuals = weights * (probabilities - targets)
        return loss, np.r_[np.sum(residuals * scores), residuals.sum(axis=0)]

    n_classes = scores.shape[1]
    result = minimize(
        loss_and_gradient,
        np.r_[_MIN_SLOPE, np.zeros(n_classes)],
        jac=True,
        method="L-BFGS-B",
        bounds=[(_MIN_SLOPE, None)] + [(None, None)] * n_classes,
        options={"ftol": 0, "gtol": 1e-10},
    )
    return float(result.x[0]), result.x[1:] - result.x[1:].mean()


def _positive(classes: Sequence[str], given: str | None) -> str | None:
    """Of two classes, pick the one that counts as disease: as given, or if their names tell."""
    if len(classes) != 2:
        if given is not None:
            raise InputError(
                f"--positive needs two classes, and there are {len(classes)}. Leave it out to get "
                "each class's figures, or --merge the classes into two."
            )
        return None
    if given is not None:
        return look_up(given, classes, "--positive class")
    healthy = [name for name in classes if _SOUNDS_HEALTHY.fullmatch(name)]
    ill = [name for name in classes if _SOUNDS_ILL.fullmatch(name)]
    if len(healthy) == 1:
        return next(name for name in classes if name not in healthy)
    return ill[0] if len(ill) == 1 else None


def _priors(classes: Sequence[str], prevalence: Mapping[str, float] | None) -> tuple[float, ...]:
    """Weigh classes equally, or by `prevalence`. Those that it does not name share the rest."""
    named = {
        look_up(name, classes, "--prevalence class"): share
        for name, share in (prevalence or {}).items()
    }
    rest = (1 - sum(named.values())) / max(1, len(classes) - len(named))
    priors = np.array([named.get(name, rest) for name in classes])
    if not (priors > 0).all() or abs(priors.sum() - 1) > 0.015:
        raise InputError(
            f"--prevalence is {dict(prevalence or {})}. Give shares between 0 and 1 that add up "
            "to 1, or that leave some for the classes not named."
        )
    return tuple((priors / priors.sum()).tolist())
