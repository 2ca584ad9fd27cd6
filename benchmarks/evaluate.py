"""`braincad evaluate` on figshare, from a cold cache to the report, beside a plain script.

python benchmarks/evaluate.py DATA [METHOD...]
"""

import sys
from pathlib import Path

import pandas as pd
from processes import cold_cache, run_braincad, run_python


def main(data, methods):
    table = data / "figshare-tumours/scans.csv"
    peer, memory, accuracy = run_python(
        Path(__file__).parent / "peers/plain_sklearn.py", "evaluate", table
    )
    print("| | Accuracy | Folds 3 to 5 | Seconds | Faster | Peak GB |\n|---|---|---|---|---|---|")
    print(f"| Plain scikit-learn script | {float(accuracy):.1%} | | {peer:.1f} | | {memory:.2f} |")
    for method in methods:
        runs = []
        for _ in range(3):
            with cold_cache() as folder:
                out = folder / "results"
                runs.append(run_braincad("evaluate", table, "--method", method, "--out", out))
                rows = pd.read_csv(out / "predictions.csv")
        seconds, memory, _ = sorted(runs)[1]  # the median
        right = rows["predicted"] == rows["label"]
        scores = f"{right.mean():.1%} | {right[rows['fold'] > 2].mean():.1%}"
        print(f"| `{method}` | {scores} | {seconds:.1f} | {peer / seconds:.1f}x | {memory:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["dwt+pca+svm", "auto"])
