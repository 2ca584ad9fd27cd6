"""DRKPLS beside the paper's literal algorithm, full KernelPLS and scikit-learn's KernelPCA.

    python benchmarks/drkpls.py DATA

The features are figshare slices at 32 x 32, which is the level-3 Haar approximation. Accuracy is
an RBF SVM's on the scores. It is reported on folds 3 to 5, since on folds 1 and 2 a width of one
median distance was chosen, as the best for all three reducers.
"""

import sys
import timeit
import tracemalloc
from pathlib import Path

import numpy as np
from peers.rank_test import nipals, rank_test
from real_features import load
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

from braincad.estimators import DRKPLS, KernelPLS

COMPONENTS = (10, 20, 40)


def seconds(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def split(rows, labels, test):
    scaler = StandardScaler().fit(rows[~test])
    return scaler.transform(rows[~test]), labels[~test], scaler.transform(rows[test]), labels[test]


def measure(reducer, rows, labels, test_rows, test_labels):
    """The share of scans kept, the fitting time, and the accuracy at each of COMPONENTS."""
    fit = seconds(lambda: reducer.set_params(n_components=20).fit(rows, labels))
    reducer.set_params(n_components=max(COMPONENTS)).fit(rows, labels)
    scores, test_scores = reducer.transform(rows), reducer.transform(test_rows)
    accuracies = [
        SVC().fit(scores[:, :size], labels).score(test_scores[:, :size], test_labels)
        for size in COMPONENTS
    ]
    return len(getattr(reducer, "support_", rows)) / len(rows), fit, *accuracies


def beside_full_methods(rows, labels, table):
    folds = [split(rows, labels, (table["fold"] == fold).to_numpy()) for fold in (3, 4, 5)]
    gamma = KernelPLS().fit(*folds[0][:2]).kernel_.gamma
    reducers = {f"DRKPLS, tol={tol}": DRKPLS(tol=tol) for tol in (0.25, 0.18, 0.1, 0.05)}
    reducers |= {"KernelPLS": KernelPLS(), "KernelPCA": KernelPCA(kernel="rbf", gamma=gamma)}
    print("| Reducer | Scans kept | Fit, 20 components | Accuracy with 10 | 20 | 40 |")
    print("|---|---|---|---|---|---|")
    for name, reducer in reducers.items():
        kept, fit, *accuracies = np.mean([measure(reducer, *fold) for fold in folds], axis=0)
        cells = " | ".join(f"{accuracy:.1%}" for accuracy in accuracies)
        print(f"| {name} | {kept:.0%} | {fit * 1000:.0f} ms | {cells} |")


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
