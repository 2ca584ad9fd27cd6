"""DRKPLS beside the paper's literal algorithm, full KernelPLS and scikit-learn's KernelPCA.

    python benchmarks/drkpls.py DATA

The features are figshare slices at 32 x 32, which is the level-3 Haar approximation. Accuracy is
an RBF SVM's on the scores. The number of components and tol are chosen on folds 1 and 2.
"""

import sys
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from peers.rank_test import nipals, rank_test
from real_features import load
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

from braincad.estimators import DRKPLS, KernelPLS
from braincad.estimators.solvers.widths import median_distance, scaled_kernel

COMPONENTS = (10, 20, 40)
TOLERANCES = {0.5: (0.8, 0.75), 1: (0.25, 0.2), 2: (0.06, 0.04)}  # for each sigma


def seconds(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def split(rows, labels, test):
    scaler = StandardScaler().fit(rows[~test])
    return scaler.transform(rows[~test]), labels[~test], scaler.transform(rows[test]), labels[test]


def accuracies(reducer, fold, sizes):
    rows, labels, test_rows, test_labels = fold
    scores, test_scores = reducer.fit(rows, labels).transform(rows), reducer.transform(test_rows)
    return [
        SVC().fit(scores[:, :size], labels).score(test_scores[:, :size], test_labels)
        for size in sizes
    ]


def measure(reducers, folds):
    """Choose among the reducers and their sizes on the first two folds, and score on the rest."""
    design = [[accuracies(one, fold, COMPONENTS) for fold in folds[:2]] for one in reducers]
    design = np.mean(design, axis=1)
    best, size = divmod(design.argmax(), len(COMPONENTS))
    reducer = clone(reducers[best]).set_params(n_components=COMPONENTS[size])
    accuracy = np.mean([accuracies(reducer, fold, [None]) for fold in folds[2:]])
    fit = np.mean([seconds(partial(reducer.fit, *fold[:2])) for fold in folds[2:]])
    kept = len(reducer.support_) / len(folds[-1][0]) if isinstance(reducer, DRKPLS) else 1
    return f"{kept:.0%} | {fit * 1000:.0f} ms | {design.max():.1%} | {accuracy:.1%}"


def beside_full_methods(rows, labels, table):
    folds = [split(rows, labels, (table["fold"] == fold).to_numpy()) for fold in range(1, 6)]
    median, most = median_distance(folds[0][0]), max(COMPONENTS)
    print("| sigma | Reducer | Scans kept | Fit | Folds 1, 2 | Folds 3 to 5 |")
    print("|---|---|---|---|---|---|")
    for sigma, tolerances in TOLERANCES.items():
        for reducers in (
            [DRKPLS(most, sigma=sigma, tol=tol) for tol in tolerances],
            [KernelPLS(most, sigma=sigma)],
            [KernelPCA(most, kernel="rbf", gamma=scaled_kernel("rbf", sigma * median).gamma)],
        ):
            print(f"| {sigma} | {type(reducers[0]).__name__} | {measure(reducers, folds)} |")


def beside_the_literal_algorithm(rows, labels):
    literal = DRKPLS(10, tol=0, fit_on="kept", shuffle=False)
    ours, kept = seconds(lambda: literal.fit(rows, labels)), []

    def as_published():
        kept.extend(rank_test(rows, literal.kernel_))
        gram = literal.kernel_(rows[kept], rows[kept])
        nipals(gram, gram, np.eye(3)[labels[kept]], 10)

    peer = seconds(as_published, repeat=1)
    same = "the same" if kept == list(literal.support_) else "DIFFERENT"
    print("\n| Problem | DRKPLS | Literal algorithm | Speed-up |\n|---|---|---|---|")
    print(
        f"| {len(rows):,} scans at tol=0; both keep {same} {len(kept):,} | {ours * 1000:.0f} ms "
        f"| {peer:.1f} s | {peer / ours:.0f}x |"
    )


def at_scale(rows, labels, count=50_000):
    """Noisy copies of the slices. Peak memory counts all arrays, the input among them."""
    random = np.random.default_rng(0)
    which = random.integers(len(rows), size=count)
    tracemalloc.start()
    many = random.standard_normal((count, rows.shape[1])) * 0.5
    many += rows[which]
    model = DRKPLS(20)
    fit = seconds(lambda: model.fit(many, labels[which]), repeat=1)
    peak = tracemalloc.get_traced_memory()[1] / 1e9
    print(
        f"| {count:,} x {rows.shape[1]:,} in float64; keeps {len(model.support_):,} "
        f"| {fit:.1f} s, {peak:.2f} GB | | |"
    )


def main(data):
    rows, labels, table = load(Path(data, "figshare-tumours", "scans.csv"), 32)
    beside_full_methods(rows, labels, table)
    some = np.random.default_rng(0).permutation(len(rows))[:1000]
    beside_the_literal_algorithm(scale(rows[some].astype(float)), labels[some])
    at_scale(StandardScaler().fit_transform(rows), labels)


if __name__ == "__main__":
    main(sys.argv[1])
