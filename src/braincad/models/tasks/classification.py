"""Classification: choosing among classes, with calibrated probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from braincad.cohort.class_names import disease_class
from braincad.errors import InputError, listing, look_up
from braincad.estimators.predictors import Predictor, Softmax, Thresholded, softmax
from braincad.models.tasks.base import LabelTask, MapGroup
from braincad.stats import classification
from braincad.stats.classification import Scores
from braincad.stats.intervals import Statistic, Tested
from braincad.stats.risk import Forecasts, RiskScores, score_risks
from braincad.stats.splits import groups_per_stratum

# The least slope of a calibration, in units of the scores' spread. Held-out scores without signal
# lean the wrong way, and a slope that was left free would learn to invert the classifier.
_MIN_SLOPE = 0.05


@dataclass(frozen=True)
class ClassificationTask(LabelTask):
    """Choosing among classes. Targets are indices into `classes`, and outputs are probabilities.

    Classes weigh equally in every fit. The `priors` enter only at the end, by Bayes' rule, so they
    change the probabilities but not how scans are ranked.

    With a target `sensitivity` or `specificity`, each fit chooses a threshold for the positive
    class's probability. That is then one more output, after the probabilities.
    """

    classes: tuple[str, ...]  # Their names, sorted.
    priors: tuple[float, ...]  # How common each class is taken to be, adding up to 1.
    positive: str | None = None  # Of two classes, the one that counts as disease, if that is known.
    sensitivity: float | None = None
    specificity: float | None = None

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        *,
        prevalence: Mapping[str, float] | None = None,
        positive: str | None = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
    ) -> Self:
        """Make the task from the command-line options of the same names."""
        positive = _positive(classes, positive)
        _check_operating_point(classes, positive, sensitivity, specificity)
        return cls(tuple(classes), _priors(classes, prevalence), positive, sensitivity, specificity)

    @property
    def operating_point(self) -> str | None:
        """What a threshold is chosen for, such as "a sensitivity of 90%", if there is one."""
        if self.sensitivity is not None:
            return f"a sensitivity of {100 * self.sensitivity:g}%"
        if self.specificity is not None:
            return f"a specificity of {100 * self.specificity:g}%"
        return None

    @property
    def n_scores(self) -> int:
        return len(self.classes)

    @property
    def n_outputs(self) -> int:
        return self.n_scores + (1 if self.operating_point else 0)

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
                remedy += " Each number counts as a class, unless you pass --task regression."
            elif unit != "scan":
                remedy += " To reproduce a paper, `evaluate --split-by image` accepts it."
            raise InputError(
                f"Only one {unit} has the label {listing(lone)}, so it cannot be both learned and "
                f"tested. {remedy}"
            )

    def unlearned(self, targets: np.ndarray, train: np.ndarray) -> list[str]:
        return [self.classes[code] for code in np.setdiff1d(targets, targets[train])]

    def sample_weights(self, targets: np.ndarray) -> np.ndarray:
        return classification.class_weights(targets, np.ones(self.n_scores))

    def least_squares_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.eye(self.n_scores)[targets] - 1 / self.n_scores

    def loss(self, targets: np.ndarray, scores: np.ndarray) -> float:
        return classification.ranking_error(targets, scores)

    def calibrate(self, targets: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Predictor:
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
        offsets = np.zeros(self.n_scores)
        offsets[present] = fitted
        log_priors = np.log(self.priors)
        calibration = Softmax(slope / spread, offsets + (log_priors - log_priors.mean()))
        if not self.operating_point:
            return calibration
        return Thresholded(calibration, self._threshold(targets, calibration(scores), groups))

    def default_calibration(self) -> Softmax:
        if self.operating_point:
            raise InputError(
                f"There are too few patients to choose a threshold for {self.operating_point}. "
                "Leave out --sensitivity and --specificity."
            )
        return Softmax(1.0, np.log(self.priors))

    def uncalibrated(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return np.log(outputs[:, : self.n_scores].clip(1e-12))

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if (positive := self._positive_code) is None or not self.operating_point:
            return outputs.argmax(axis=1)
        return np.where(outputs[:, positive] >= outputs[:, -1], positive, 1 - positive)

    def certainty(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[np.arange(len(outputs)), self.decide(outputs)]

    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.where(self.decide(outputs) == targets, 0, self.certainty(outputs))

    def map_groups(self, targets: np.ndarray, outputs: np.ndarray) -> Iterator[MapGroup]:
        for code, name in enumerate(self.classes):
            yield MapGroup(name, targets == code, outputs[:, code], code)

    def score(self, repeats: Sequence[Tested], *, retrained: bool) -> Scores:
        return classification.score_classifier(
            [self._decided(each) for each in repeats],
            self.classes,
            self._positive_code,
            retrained=retrained,
            ranks=[self._ranks(each) for each in repeats],
        )

    def headline(self, tested: Tested) -> Statistic:
        return classification.statistics(*self._decided(tested))["balanced_accuracy", None]

    def merit(self, tested: Tested) -> float:
        """Give the balanced accuracy at equal priors, which no prevalence or threshold moves."""
        found = classification.statistics(tested.targets, self._ranks(tested), tested.groups)
        return found["balanced_accuracy", None].value

    def auc(self, tested: Tested) -> Statistic | None:
        """Compute the overall AUC, if more than one class was tested."""
        found = classification.statistics(tested.targets, self._ranks(tested), tested.groups)
        return found.get(("auc", None))

    def curves(self, scans: Sequence[Tested], patients: Sequence[Tested]) -> dict[str, Any]:
        every_scan, every_patient = (
            Tested(*map(np.concatenate, zip(*repeats, strict=True)))
            for repeats in (scans, patients)
        )
        n_bins = int(np.clip(len(patients[0].targets) // 15, 3, 10))
        calibration = classification.calibration_curve(
            every_scan.targets,
            every_scan.outputs[:, : self.n_scores],
            np.array(self.priors),
            n_bins,
        )
        return {
            "roc": self._roc_curves(every_scan),
            "patient_roc": self._roc_curves(every_patient),
            "calibration": calibration.tolist(),
        }

    def risks(self, patients: Sequence[Tested], *, retrained: bool) -> dict[str, RiskScores]:
        """Score the positive class's probability as a risk, or else that of each class.

        Patients are weighted to the priors if those were given, and otherwise count as they are.
        """
        priors, risks = np.array(self.priors), {}
        for code, name in enumerate(self.classes):
            repeats = []
            for targets, outputs, groups in patients:
                weights = np.ones(len(targets))
                if np.ptp(priors):
                    weights = classification.class_weights(targets, priors)
                called = self.decide(outputs) == code
                repeats.append(
                    Forecasts(targets == code, outputs[:, code], called, weights, groups)
                )
            is_mixed = all(each.outcomes.any() and not each.outcomes.all() for each in repeats)
            if self.positive in (None, name) and is_mixed:
                risks[name] = score_risks(repeats, retrained=retrained)
        return risks

    def labels(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "predicted": np.array(self.classes, object)[self.decide(outputs)],
            **{f"p_{name}": outputs[:, code] for code, name in enumerate(self.classes)},
            **({"threshold": outputs[:, -1]} if self.operating_point else {}),
        }

    def assumptions(self) -> list[str]:
        if len(set(self.priors)) == 1:
            return ["Probabilities assume that all classes are equally common."]
        shares = (
            f"{name} {share:.0%}" for name, share in zip(self.classes, self.priors, strict=True)
        )
        return [f"Probabilities assume these prevalences: {', '.join(shares)}."]

    @property
    def _positive_code(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    def _decided(self, tested: Tested) -> Tested:
        """Replace the outputs by a vote for the class that each scan is given."""
        return tested._replace(outputs=np.eye(self.n_scores)[self.decide(tested.outputs)])

    def _ranks(self, tested: Tested) -> np.ndarray:
        probabilities = tested.outputs[:, : self.n_scores]
        return classification.without_priors(probabilities, np.array(self.priors))

    def _roc_curves(self, tested: Tested) -> dict[str, list[float]]:
        present, ranks = np.unique(tested.targets), self._ranks(tested)
        curves = {
            self.classes[code]: classification.roc_curve(tested.targets == code, ranks[:, code])
            for code in (present if len(present) > 1 else ())
        }
        return {name: rates.round(4).tolist() for name, rates in curves.items()}

    def _threshold(
        self, targets: np.ndarray, probabilities: np.ndarray, groups: np.ndarray
    ) -> float:
        """Choose the probability at which new patients will meet the operating point on average.

        Weibull's quantile has that property, since a new patient is as likely to fall into any of
        the gaps between those held out.
        """
        is_case = targets == self._positive_code
        side = is_case if self.sensitivity is not None else ~is_case
        patients = np.unique(groups[side], return_inverse=True)[1]
        risks = probabilities[side, self._positive_code]
        means = np.bincount(patients, risks) / np.bincount(patients)
        share_below = 1 - self.sensitivity if self.sensitivity is not None else self.specificity
        assert share_below is not None
        return float(np.quantile(means, share_below, method="weibull"))


def _check_operating_point(
    classes: Sequence[str],
    positive: str | None,
    sensitivity: float | None,
    specificity: float | None,
) -> None:
    """Refuse a target sensitivity or specificity that defines no threshold."""
    if sensitivity is not None and specificity is not None:
        raise InputError("One threshold cannot set both --sensitivity and --specificity. Give one.")
    for option, share in (("--sensitivity", sensitivity), ("--specificity", specificity)):
        if share is None:
            continue
        if not 0 < share < 1:
            raise InputError(f"{option} is {share:g}. Give a share between 0 and 1, such as 0.9.")
        if len(classes) != 2:
            raise InputError(
                f"{option} needs two classes, and there are {len(classes)}. --merge them into two."
            )
        if positive is None:
            raise InputError(
                f"{option} needs to know which of {listing(classes)} is the disease. Name it with "
                "--positive."
            )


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
    return disease_class(*classes)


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
