"""Every stage of the catalogue at two sizes, beside scikit-learn's or scikit-image's if it has one.

python benchmarks/catalogue.py [STAGE...]

Times are CPU seconds on one thread. The slices are simulated from seeds that nothing was tuned on.
A learner is fitted with every setting of its grid and applied to a quarter as many new rows, as in
one inner fold. Reducers take 32 x 32 pixels, and classifiers 50 principal components of those.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from peers.stages import FEATURES as PEER_FEATURES
from peers.stages import LEARNERS as PEER_LEARNERS
from threadpoolctl import threadpool_limits

from braincad.cohort.simulated import CLASSES, simulate_patient
from braincad.estimators.solvers.principal_axes import principal_axes
from braincad.features.view import View
from braincad.imaging.windows import resize
from braincad.methods.catalogue import CLASSIFIERS, FEATURES, REDUCERS
from braincad.methods.stage import Choice, Sample
from braincad.predictors.kernels import apply_each
from braincad.io.scan import Scan

ROWS = (200, 4000)
SIDES = (128, 512)
PATIENTS = max(ROWS) // 8  # of ten slices, of which a fifth are held out


def seconds(work):
    """The least of two to five runs, so that imports and compilation do not count."""
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 1):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def print_row(name, ours, theirs, unit=1):
    cells = [f"{unit * each:.2g}" if unit * each < 10 else f"{unit * each:.0f}" for each in ours]
    faster = [f"{peer / own:.1f}x" for own, peer in zip(ours, theirs, strict=False)] or ["", ""]
    print(f"| `{name}` | {' | '.join(cells + faster)} |", flush=True)


def simulate(patient):
    rng = np.random.default_rng([2027, patient])
    return [pixels for pixels, _ in simulate_patient(CLASSES[patient % 3], 10, rng)]


def time_features(name, stage):
    step = stage.step(Choice(stage).grid[0], None)
    ours, theirs = [], []
    for side in SIDES:
        pictures = [resize(simulate(patient)[5], (side, side)) for patient in range(6)]

        def extract(pixels):
            step.compute(View(Scan.from_picture(pixels)), **dict(step.settings))

        ours.append(seconds(partial(apply_to_all, extract, pictures)))
        if name in PEER_FEATURES:
            theirs.append(seconds(partial(apply_to_all, PEER_FEATURES[name], pictures)))
    print_row(name, ours, theirs, unit=1000 / 6)


def apply_to_all(function, pictures):
    return list(map(function, pictures))


def simulated_rows():
    views = (View(Scan.from_picture(each)) for n in range(PATIENTS) for each in simulate(n))
    rows = np.array([view.slices(32).ravel() for view in views])
    return (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 0.01)


def time_learner(name, stage, rows, layout):
    grid = Choice(stage).grid
    if stage.search:  # the search starts from the first setting, and tries up to 24 of its kind
        grid = grid[:2]
    ours, theirs = [], []
    for count in ROWS:
        patients = np.arange(count) // 10
        known = rows[:count] - rows[:count].mean(axis=0), patients % 3
        new = rows[-count // 4 :] - rows[:count].mean(axis=0)

        def own(known=known, patients=patients, new=new):
            sample = Sample(*known, np.ones(len(patients)), patients, 0, layout)
            apply_each([fitted.predictor for fitted in stage.fit(sample, grid)], new)

        def peer(known=known, new=new):
            for settings in grid:
                fitted = PEER_LEARNERS[name](settings, known[0]).fit(*known)
                (fitted.transform if layout else fitted.predict)(new)

        ours.append(seconds(own))
        if name in PEER_LEARNERS:
            theirs.append(seconds(peer))
    print_row(name, ours, theirs)


def main(wanted):
    def chosen(stages):
        return {name: stage for name, stage in stages.items() if name in wanted or not wanted}

    print(
        "| Features | ms at 128 px | At 512 px | Faster at 128 | At 512 |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for name, stage in chosen(FEATURES).items():
        time_features(name, stage)
    rows = simulated_rows()
    print("\n| Learner | Seconds, 200 rows | 4,000 rows | Faster at 200 | At 4,000 |")
    print("|---" * 5 + "|")
    for name, stage in chosen(REDUCERS).items():
        if name != "none":
            time_learner(name, stage, rows, (1, 32, 32))
    for name, stage in chosen(CLASSIFIERS).items():
        time_learner(name, stage, rows @ principal_axes(rows, 50), None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers' notes on convergence
    with threadpool_limits(1):
        main(sys.argv[1:])
