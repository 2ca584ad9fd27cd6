"""The share of scans that a model flags as unfamiliar, beside an isolation forest.

python benchmarks/unfamiliar.py DATA

Each figure is the mean of five folds by patient. The forest gets the same features, and its
threshold passes the same share of its training scans as ours aims to pass of new ones.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from lookalikes import SETS, header, row
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data as bundled
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import GroupKFold

from braincad.cohort.loading import load_cohort
from braincad.io.scan import Scan
from braincad.qc.out_of_distribution import OutOfDistributionDetector, appearance_descriptor

SEED = 100
PHOTOGRAPHS = """astronaut brick camera cell chelsea clock coffee coins grass gravel
hubble_deep_field immunohistochemistry microaneurysms moon page retina rocket text"""


@cache
def slices(folder):
    """Images, labels and patients in a random order. Volumes are cut into axial slices."""
    rows = [
        (np.ascontiguousarray(image), entry.label, entry.patient)
        for entry in load_cohort(folder / "scans.csv").entries
        for image in entry.source.read().slices()[0][:, 0].astype(np.uint8)
        if image.max() > image.min()
    ]
    order = np.random.default_rng(SEED).permutation(len(rows))
    images, labels, patients = zip(*(rows[i] for i in order), strict=True)
    return images, np.array(labels), np.unique(patients, return_inverse=True)[1]


def describe(step, images):
    return np.array([step(Scan.from_picture(image)) for image in images])


def photographs(rng):
    for name in PHOTOGRAPHS.split():
        whole = np.asarray(Image.fromarray(getattr(bundled, name)()).convert("L"))
        for _ in range(30):
            height, width = (whole.shape * rng.uniform(0.25, 1, 2)).astype(int)
            top, left = rng.integers(np.subtract(whole.shape, (height, width)) + 1)
            yield np.rot90(whole[top : top + height, left : left + width], rng.integers(4))


def noise(rng):
    for draw in (rng.normal, rng.uniform, rng.exponential):
        for blur in (0, 1, 3, 8):
            for _ in range(20):
                yield gaussian_filter(draw(size=rng.integers(64, 300, 2)), blur)


def ours(rows, patients):
    detector = OutOfDistributionDetector.fit(rows, patients)
    return lambda others: detector.distances(others) > 1


def forest(rows, _):
    fitted = IsolationForest(contamination=0.03, random_state=0).fit(rows)
    return lambda others: fitted.predict(others) < 0


def main(data):
    rng = np.random.default_rng(SEED)
    sets = {name: describe(appearance_descriptor, slices(data / name)[0]) for name in SETS}
    sets["noise"] = describe(appearance_descriptor, noise(rng))
    sets["photographs"] = describe(appearance_descriptor, photographs(rng))
    header("Trained on", "Detector", *sets)
    for name in SETS:
        rows, patients = sets[name], slices(data / name)[2]
        for title, fit in (("braincad", ours), ("Isolation forest", forest)):
            shares = []
            folds = GroupKFold(5, shuffle=True, random_state=SEED)
            for train, test in folds.split(rows, groups=patients):
                flags = fit(rows[train], patients[train])
                shares.append([flags(s).mean() for s in (sets | {name: rows[test]}).values()])
            row(name, title, *(f"{share:.1%}" for share in np.mean(shares, axis=0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
