"""Every command as a whole process and as a Python call, each from a cold cache.

python benchmarks/commands.py DATA

The slices are simulated from seeds that nothing was tuned on, and the volumes are `lgg`. A Python
call is timed in a new process after `import braincad`, and saves what the command would.
"""

import statistics
import sys
from pathlib import Path

from processes import cold_cache, run_braincad, run_python
from simulation import write_cohort, write_slices

FAST = "dwt+pca+svm"
TIMED = "import braincad, time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def median_seconds(measure):
    """Of three runs if they are quick. `measure` takes a place for the output."""
    times = []
    while len(times) < 3 and sum(times) < 4:
        with cold_cache() as folder:
            times.append(measure(folder / "out"))
    return statistics.median(times)


def both(command, call):
    whole = median_seconds(lambda out: run_braincad(*command, "--out", out)[0])
    code = TIMED.format(f"braincad.{call}.save(%r)")
    inside = median_seconds(lambda out: float(run_python("-c", code % str(out))[2]))
    return f"{whole:.1f} / {inside:.1f}"


def jobs_on(table, models):
    """By name, a command and the same in Python."""
    jobs = {
        "`check`": (["check", table], f"check({table!r})"),
        "`segment`": (["segment", table], f"segment({table!r})"),
    }
    for method in ("auto", FAST):
        model = str(models / method)
        run_braincad("train", table, "--method", method, "--out", model)
        for name in ("evaluate", "train"):
            call = f"{name}({table!r}, {method!r})"
            jobs[f"`{name}`, `{method}`"] = [name, table, "--method", method], call
        call = f"load_model({model!r}).predict({table!r})"
        jobs[f"`predict`, `{method}`"] = ["predict", model, table], call
    return jobs


def on_cohorts(data):
    columns = []
    for patients in (12, 600, None):
        with cold_cache() as folder:
            table = (
                write_cohort(folder, write_slices, patients) if patients else data / "lgg/scans.csv"
            )
            columns.append({name: both(*job) for name, job in jobs_on(str(table), folder).items()})
    print("| Command / Python call | 120 slices | 6,000 slices | 55 volumes |\n|---|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |", flush=True)


def on_figshare(data):
    figshare = data / "figshare-tumours"
    one = figshare / "images/0001.png"
    print("\n| Command | Seconds |\n|---|---|")
    for command in ("--help", "methods", "cache"):
        seconds = statistics.median(run_python("-m", "braincad", command)[0] for _ in range(5))
        print(f"| `{command}` | {seconds:.2f} |")
    commands = {
        "`demo`": ["demo"],
        "`segment`, one slice": ["segment", one, "--box", "133,81,190,129"],
    }
    with cold_cache() as models:
        for method in (FAST, "auto"):
            model = models / method
            run_braincad("train", figshare / "scans.csv", "--method", method, "--out", model)
            commands[f"`predict` with `{method}`, one slice"] = ["predict", model, one]
            commands[f"`predict` with `{method}`, 3,064 slices"] = ["predict", model, one.parent]
        for name, command in commands.items():
            seconds = median_seconds(lambda out, c=command: run_braincad(*c, "--out", out)[0])
            print(f"| {name} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    on_cohorts(Path(sys.argv[1]))
    on_figshare(Path(sys.argv[1]))
