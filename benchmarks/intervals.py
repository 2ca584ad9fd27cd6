"""How often the 95% intervals cover the truth, over simulated cohorts.

    python benchmarks/intervals.py [COHORTS]

Features are drawn directly, with scans of a patient much alike; the folds, tuning, calibration
and intervals are braincad's. The truth is what the model trained on the whole cohort achieves on
3,000 new patients. There is one repeat, the hardest case: more only steady the estimate.
"""

import sys
from functools import partial

import numpy as np

from braincad.features.table import FeatureTable
from braincad.models.catalogue import parse_method
from braincad.models.method import TrainingSet
from braincad.models.tasks import ClassificationTask
from braincad.runtime.workers import map_batches
from braincad.stats.classification import statistics
from braincad.stats.intervals import interval
from braincad.stats.splits import k_fold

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
    task = ClassificationTask.of([str(label) for label in range(classes)])
    return TrainingSet(FeatureTable.of(rows.astype(np.float32)), labels, groups, task)


def trial(case, seed):
    rng = np.random.default_rng([seed, *map(int, case)])
    cohort, new = draw(*case, rng), draw(3000, *case[1:], rng)
    scores = np.empty((len(cohort.targets), case[1]))
    for split in k_fold(cohort.groups, cohort.targets, 5, rng):
        fitted = METHOD.fit(cohort.take(split.train))[0]
        scores[split.test] = fitted.predict(cohort.features.take(split.test)).values
    found = statistics(cohort.targets, scores, cohort.groups)
    truth = statistics(new.targets, METHOD.fit(cohort)[0].predict(new.features).values, new.groups)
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
