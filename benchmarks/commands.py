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

PEER = Path(__file__).parent / "peers/plain_sklearn.py"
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
    whole = command_seconds(*command)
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


def command_seconds(*command):
    return median_seconds(lambda out: run_braincad(*command, "--out", out)[0])


def beside_the_plain_script(data):
    table = data / "figshare-tumours/scans.csv"
    one = table.parent / "images/0001.png"
    print(f"\n| Seconds | Plain script | `{FAST}` | `auto` |\n|---|---|---|---|")
    with cold_cache() as models:
        times = [run_python(PEER, "train", table, models / "peer")[0]]
        for method in (FAST, "auto"):
            times.append(command_seconds("train", table, "--method", method))
            run_braincad("train", table, "--method", method, "--out", models / method)
        print_row("`train`, 3,064 slices", times)
        for name, place in (("one slice", one), ("3,064 slices", one.parent)):
            theirs = [PEER, "predict", models / "peer", place]
            times = [median_seconds(lambda out, theirs=theirs: run_python(*theirs)[0])]
            times += [command_seconds("predict", models / each, place) for each in (FAST, "auto")]
            print_row(f"`predict`, {name}", times)


def the_rest(data):
    print("\n| Command | Seconds |\n|---|---|")
    for command in ("--help", "methods", "cache"):
        seconds = statistics.median(run_python("-m", "braincad", command)[0] for _ in range(5))
        print(f"| `{command}` | {seconds:.2f} |")
    print_row("`demo`", [command_seconds("demo")])
    one = data / "figshare-tumours/images/0001.png"
    print_row("`segment`, one slice", [command_seconds("segment", one, "--box", "133,81,190,129")])


def print_row(name, times):
    print(f"| {name} | {' | '.join(f'{seconds:.1f}' for seconds in times)} |", flush=True)


if __name__ == "__main__":
    for part in (beside_the_plain_script, the_rest, on_cohorts):
        part(Path(sys.argv[1]))
