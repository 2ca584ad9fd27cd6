"""C45 beside Weka's J48 (`apt install weka`), on held-out patients.

python benchmarks/c45.py DATA [WEKA_JAR]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from real_features import load
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from braincad.estimators import C45

CASES = [  # cohort, label column, picture size, principal components
    ("figshare-tumours", "label", 32, 5),
    ("figshare-tumours", "label", 32, 20),
    ("figshare-tumours", "label", 16, None),
    ("oasis", "label", 32, 20),
    ("oasis", "cdr", 32, 50),
    ("oasis", "cdr", 16, None),
]


def write_arff(path, rows, labels, classes):
    header = ["@relation scans", *(f"@attribute x{i} numeric" for i in range(rows.shape[1]))]
    header += [f"@attribute class {{{','.join(map(str, range(classes)))}}}", "@data"]
    np.savetxt(path, np.c_[rows, labels], "%.17g", ",", header="\n".join(header), comments="")


def j48(jar, rows, labels, train, test):
    """Weka's predictions, its number of leaves, and the fitting time that it reports."""
    with tempfile.TemporaryDirectory() as folder:
        for name, part in (("train", train), ("test", test)):
            write_arff(Path(folder, f"{name}.arff"), rows[part], labels[part], labels.max() + 1)
        weka = ["java", "-cp", jar, "weka.classifiers.trees.J48", "-T", "test.arff"]
        summary, listing = (
            subprocess.check_output([*weka, *options], cwd=folder, text=True)
            for options in (["-t", "train.arff", "-d", "tree"], ["-l", "tree", "-p", "0"])
        )
    predicted = np.array(re.findall(r"\d+:\d+\s+\d+:(\d+)", listing), dtype=int)
    leaves = int(re.search(r"Number of Leaves\s*:\s*(\d+)", summary)[1])
    return predicted, leaves, float(re.search(r"build model: ([\d.]+)", summary)[1])


def compare(jar, rows, labels, patients, components):
    """For each fold: predictions that agree, leaves of ours and Weka's, seconds of each."""
    for train, test in GroupKFold(3).split(rows, groups=patients):
        reducer = PCA(components, random_state=0) if components else None
        reduced = make_pipeline(StandardScaler(), reducer).fit(rows[train]).transform(rows)
        began = time.perf_counter()
        tree = C45().fit(reduced[train], labels[train])
        seconds = time.perf_counter() - began
        predicted, leaves, weka_seconds = j48(jar, reduced, labels, train, test)
        agreed = np.sum(tree.predict(reduced[test]) == predicted)
        yield agreed, tree.n_leaves_, leaves, seconds, weka_seconds


def main(data, jar="/usr/share/java/weka.jar"):
    C45().fit(np.arange(8.0)[:, None], np.arange(8) // 4)  # loads the compiled code
    print("| Features | Predictions that agree | Leaves, C45 / J48 | Seconds, C45 / J48 |")
    print("|---|---|---|---|")
    for cohort, label, size, components in CASES:
        rows, labels, table = load(Path(data, cohort, "scans.csv"), size, label)
        folds = list(compare(jar, rows, labels, table["patient"], components))
        agreed, ours, theirs, seconds, weka_seconds = np.mean(folds, axis=0)
        features = f"{components} components" if components else f"{size * size} pixels"
        print(
            f"| {cohort} `{label}`, {features} | {agreed * len(folds) / len(rows):.2%} "
            f"| {ours:.0f} / {theirs:.0f} | {seconds:.3f} / {weka_seconds:.2f} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
