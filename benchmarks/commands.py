"""Whole commands, as a user meets them: from a cold cache, and if quick as a median of three.

python benchmarks/commands.py DATA
"""

import statistics
import sys
from pathlib import Path

from processes import cold_cache, run_braincad, run_python


def median_seconds(*command):
    times = []
    while len(times) < 3 and sum(times) < 5:
        with cold_cache() as folder:
            times.append(run_braincad(*command, "--out", folder / "out")[0])
    return statistics.median(times)


def main(data):
    figshare = data / "figshare-tumours"
    one = figshare / "images/0001.png"
    print("| Command | Seconds |\n|---|---|")
    helps = [run_python("-m", "braincad", "--help")[0] for _ in range(5)]
    print(f"| `--help` | {statistics.median(helps):.2f} |")
    commands = {
        "`demo`": ["demo"],
        "`segment`, one slice": ["segment", one, "--box", "133,81,190,129"],
    }
    with cold_cache() as models:
        for method in ("dwt+pca+svm", "auto"):
            model = models / method
            seconds = run_braincad(
                "train", figshare / "scans.csv", "--method", method, "--out", model
            )[0]
            print(f"| `train` with `{method}`, 3,064 slices, once | {seconds:.1f} |", flush=True)
            commands[f"`predict` with `{method}`, one slice"] = ["predict", model, one]
            commands[f"`predict` with `{method}`, 3,064 slices"] = ["predict", model, one.parent]
        for name, command in commands.items():
            print(f"| {name} | {median_seconds(*command):.1f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
