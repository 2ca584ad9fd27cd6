"""Predictions from which covariates such as age or site have been regressed out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from braincad.errors import InputError, look_up
from braincad.methods.method import Account, Method
from braincad.methods.training import Training
from braincad.methods.tuning import INNER_FOLDS
from braincad.study.screening import Screened
from braincad.validation.calibration import calibrate, class_weights
from braincad.validation.confounds import confound_design, regress_out
from braincad.validation.folds import inner_splits


def confounds_of(screened: Screened, names: str | Sequence[str]) -> dict[str, np.ndarray]:
    columns = screened.covariates
    asked = names.split(",") if isinstance(names, str) else names
    found = [look_up(name, columns, "covariate for --regress") for name in asked]
    for name in found:
        if len(np.unique(columns[name])) < 2:
            raise InputError(f"The column '{name}' is the same for all scans. Leave out --regress.")
    return {name: columns[name] for name in found}


def predict_without(
    confounds: Sequence[np.ndarray], method: Method, training: Training, test: np.ndarray
) -> tuple[np.ndarray, Account]:
    """Probabilities for the cohort's scans `test`, free of the cohort's columns `confounds`.

    The regression is on scores, not features: a kernel or a tree would find a site again in
    features from which only its mean was taken. Scores of training scans are overfitted, so each
    inner fold fits a model and learns the regression on the patients that it holds out.
    """
    rng = np.random.default_rng(training.seed)
    splits = inner_splits(training.groups, training.labels, INNER_FOLDS, rng)
    if not splits:
        raise InputError("There are too few patients to regress anything out. Leave out --regress.")
    design = confound_design(confounds, training.scans.indices)
    held_out, tested = [], []
    for split in splits:
        fitted, account = training.take(split.train).fit(method)
        held = np.arange(len(split.test))
        scans = np.r_[training.scans.indices[split.test], test]
        probabilities = fitted.predict(replace(training.scans, indices=scans)).probabilities
        weights = class_weights(training.labels[split.test], training.priors)
        scores = regress_out(np.log(probabilities.clip(1e-12)), design[scans], held, weights)
        held_out.append(scores[held])
        tested.append(scores[len(held) :])
    known = training.take(np.concatenate([split.test for split in splits]))
    calibration = calibrate(np.concatenate(held_out), known.labels, known.groups, known.priors)
    return calibration(np.mean(tested, axis=0)), account
