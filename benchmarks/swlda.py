"""StepwiseLDA beside a statsmodels loop, on figshare slices.

python benchmarks/swlda.py DATA
"""

import sys
import timeit
from pathlib import Path

import numpy as np
from peers.stepwise_regression import stepwise_regression
from real_features import load

from braincad.estimators import StepwiseLDA


def beside_statsmodels(rows, labels, most):
    model = StepwiseLDA(most)
    ours = np.median(timeit.repeat(lambda: model.fit(rows, labels), number=1, repeat=9))
    steps = []
    peer = timeit.timeit(lambda: steps.extend(stepwise_regression(rows, labels, most)), number=1)
    same = [step[1:3] for step in model.steps_] == [step[:2] for step in steps]
    removals = sum(step[0] == "remove" for step in steps)
    print(
        f"| {len(rows)} x {rows.shape[1]:,}, 2 classes, {len(model.selected_)} features "
        f"| {ours * 1000:.1f} ms | {peer:.1f} s | {peer / ours:,.0f}x "
        f"| {'the same' if same else 'DIFFERENT'}: {len(steps)}, with {removals} removals |"
    )


def main(data):
    table = Path(data, "figshare-tumours", "scans.csv")
    print("| Problem | StepwiseLDA | statsmodels | Speed-up | Steps |\n|---|---|---|---|---|")
    for size, most in ((32, 15), (12, 40)):
        rows, labels, _ = load(table, size, count=340)
        beside_statsmodels(rows.astype(float), labels == 0, most)
    rows, _, _ = load(table, 256, count=340)
    model = StepwiseLDA(100)
    seconds = timeit.timeit(lambda: model.fit(rows, np.arange(340) % 25), number=1)
    print(
        f"| 340 x 65,536, 25 arbitrary classes, {len(model.selected_)} features "
        f"| {seconds:.1f} s | | | {len(model.steps_)} |"
    )


if __name__ == "__main__":
    main(sys.argv[1])
