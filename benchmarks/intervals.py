"""How often the 95% intervals cover the truth, over simulated cohorts.

    python benchmarks/intervals.py [COHORTS]

Features are drawn directly, with scans of a patient much alike; the folds, tuning, calibration
and intervals are braincad's. The truth is what the model trained on the whole cohort achieves on
3,000 new patients. There is one repeat, the hardest case: more only steady the estimate.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np

from braincad.features.scanset import FeatureRows, ScanSet
from braincad.methods.catalogue import parse_method
from braincad.methods.training import Training
from braincad.runtime.workers import map_batches
from braincad.validation.folds import k_fold
from braincad.validation.intervals import interval
from braincad.validation.metrics import measure

METHOD = parse_method("pixels:size=6+pca:components=5/20+svm:gamma=0.5,C=1/10")
KEYS = [
    ("balanced_accuracy", None),
    ("accuracy", None),
    ("auc", None),
    ("recall", 1),
    ("precision", 1),
]
CASES = [(30, 2, 0), (30, 2, 1.8), (100, 2, 0), (100, 2, 1.5), (100, 3, 0), (100, 3, 3)]


def draw(patients, classes, signal, rng):
    groups = np.repeat(np.arange(patients), rng.integers(1, 8, patients))
    labels = (np.arange(patients) % (classes + 1) % classes)[groups]  # class 0 is twice as common
    rows = rng.normal(size=(patients, 36))[groups] + 0.5 * rng.normal(size=(len(groups), 36))
    rows += signal * np.repeat(np.eye(classes, 9), 4, axis=1)[labels] / 2**1.5
    every = np.arange(len(rows))
    table = {METHOD.steps(None)[0]: FeatureRows(rows.astype(np.float32), every)}
    shapes = np.c_[np.ones((len(rows), 3), int), every]  # all different, so no common frame
    scans = ScanSet([], shapes, np.zeros((len(rows), 3)), every, table)
    return Training(scans, labels, groups, np.ones(classes) / classes, 0)


def trial(case, seed):
    rng = np.random.default_rng([seed, *map(int, case)])
    cohort, new = draw(*case, rng), draw(3000, *case[1:], rng)
    scores = np.empty((len(cohort.labels), case[1]))
    for split in k_fold(cohort.groups, cohort.labels, 5, rng):
        fitted = METHOD.fit(cohort.take(split.train))[0]
        scores[split.test] = fitted.predict(replace(cohort.scans, indices=split.test)).probabilities
    found = measure(cohort.labels, scores, cohort.groups)
    truth = measure(new.labels, METHOD.fit(cohort)[0].predict(new.scans).probabilities, new.groups)
    ours = [interval([found[key]], retrained=True) for key in KEYS]
    covered = [
        each.low <= truth[key].value <= each.high for each, key in zip(ours, KEYS, strict=True)
    ]
    headline, true = found[KEYS[0]], truth[KEYS[0]].value
    plain = abs(headline.value - true) <= 1.96 * np.linalg.norm(headline.influence)
    return true, *covered, plain, ours[0].high - ours[0].low


def main(cohorts):
    measures = "Balanced accuracy | Accuracy | AUC | Sensitivity | Precision"
    print(f"| Patients | Classes | True score | {measures} | Plain bootstrap | Width |")
    print("|---" * 10 + "|")
    for case in CASES:
        trials = map_batches(partial(trial, case), range(cohorts), size=25, jobs=None)
        means = " | ".join(f"{mean:.1%}" for mean in np.mean(list(trials), axis=0))
        print(f"| {case[0]} | {case[1]} | {means} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
