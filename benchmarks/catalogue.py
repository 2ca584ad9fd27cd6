"""Every stage of the catalogue at two sizes, beside scikit-learn's or scikit-image's if it has one.

python benchmarks/catalogue.py [STAGE...]

Times are CPU seconds on one thread. The slices are simulated from seeds that nothing was tuned on.
An estimator is fitted with every setting of its grid and applied to a quarter as many new rows, as
in one inner fold. Reducers take 32 x 32 pixels, and classifiers 50 principal components of those.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from peers.stages import ESTIMATORS as PEER_ESTIMATORS
from peers.stages import FEATURES as PEER_FEATURES
from threadpoolctl import threadpool_limits

from braincad.cohort.simulated import CLASSES, simulate_patient
from braincad.estimators.catalogue import CLASSIFIERS, REDUCERS
from braincad.estimators.linear import principal_axes
from braincad.estimators.predictors import apply_each
from braincad.features.catalogue import EXTRACTORS
from braincad.io.scan import Scan
from braincad.models.tuning import StageInput
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.resampling import resize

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


def preprocessed(pixels):
    return PreprocessedScan(Scan.from_picture(pixels), Preprocessor())


def time_features(name, stage):
    extractor = stage.resolved()
    ours, theirs = [], []
    for side in SIDES:
        images = [resize(simulate(patient)[5], (side, side)) for patient in range(6)]

        def extract(pixels):
            extractor(preprocessed(pixels))

        ours.append(seconds(partial(apply_to_all, extract, images)))
        if name in PEER_FEATURES:
            theirs.append(seconds(partial(apply_to_all, PEER_FEATURES[name], images)))
    print_row(name, ours, theirs, unit=1000 / 6)


def apply_to_all(function, images):
    return list(map(function, images))


def simulated_rows():
    scans = (preprocessed(each) for n in range(PATIENTS) for each in simulate(n))
    rows = np.array([scan.slices(32).ravel() for scan in scans])
    return (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 0.01)


def time_estimator(name, stage, rows, layout):
    grid = stage.grid
    if (
        stage.tabu_parameters
    ):  # the search starts from the first setting, and tries up to 24 of its kind
        grid = grid[:2]
    ours, theirs = [], []
    for count in ROWS:
        patients = np.arange(count) // 10
        known = rows[:count] - rows[:count].mean(axis=0), patients % 3
        new = rows[-count // 4 :] - rows[:count].mean(axis=0)

        def own(known=known, patients=patients, new=new):
            data = StageInput(*known, np.ones(len(patients)), patients, 0, layout)
            apply_each([model.export() for model in data.fit_grid(stage, grid)], new)

        def peer(known=known, new=new):
            for settings in grid:
                fitted = PEER_ESTIMATORS[name](settings, known[0]).fit(*known)
                (fitted.transform if layout else fitted.predict)(new)

        ours.append(seconds(own))
        if name in PEER_ESTIMATORS:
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
    for name, stage in chosen(EXTRACTORS).items():
        if stage.parts:  # These describe whole heads, which benchmarks/anatomy.py times.
            continue
        time_features(name, stage)
    rows = simulated_rows()
    print("\n| Learner | Seconds, 200 rows | 4,000 rows | Faster at 200 | At 4,000 |")
    print("|---" * 5 + "|")
    for name, stage in chosen(REDUCERS).items():
        if name != "none":
            time_estimator(name, stage, rows, (1, 32, 32))
    for name, stage in chosen(CLASSIFIERS).items():
        time_estimator(name, stage, rows @ principal_axes(rows, 50), None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers' notes on convergence
    with threadpool_limits(1):
        main(sys.argv[1:])
