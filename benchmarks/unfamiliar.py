"""The share of scans that a model flags as unfamiliar, beside an isolation forest.

python benchmarks/unfamiliar.py DATA

Each figure is the mean of five folds by patient. The forest gets the same features, and its
threshold passes the same share of its training scans as ours aims to pass of new ones.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from auto import as_on_the_web
from lookalikes import SETS, header, row
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data as bundled
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import GroupKFold

from braincad.cohort.loading import load_cohort
from braincad.io.scan import Scan
from braincad.qc.appearance import appearance_descriptor
from braincad.qc.out_of_distribution import OutOfDistributionDetector

SEED = 100
FOLDS = GroupKFold(5, shuffle=True, random_state=SEED)
PHOTOGRAPHS = """astronaut brick camera cell chelsea clock coffee coins grass gravel
hubble_deep_field immunohistochemistry microaneurysms moon page retina rocket text"""
# The files of other-hospitals that are not T1-weighted. These contrasts are model-labelled, by eye.
CONTRASTS = {
    "T2": """2 11 24 26 34 35 37 41 43 44 47 49 52 53 54 65 72 80 83 96 109 111 116 118 120
        130 132 134 139 142 148 151 154 164 166 183 187 197 206 208 221 224 226 232 237""",
    "FLAIR": """5 14 17 20 29 33 51 56 69 70 74 77 81 90 93 121 125 127 135 136 149 152 162 188
        192 203 204 207 214 217 223 228""",
    "CT": """9 21 30 57 59 75 87 95 100 105 112 133 165 171 180 184 193 209 231 234 244""",
    "other or unclear": """1 7 94 103 137 147 160 174 216""",
}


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


def other_hospitals(data):
    """Sort the other hospitals' slices by contrast, and those that are T1 by their label."""
    kinds = {int(number): kind for kind, numbers in CONTRASTS.items() for number in numbers.split()}
    sets = {"T1, tumour": [], "T1, no tumour": [], **{kind: [] for kind in CONTRASTS}}
    for entry in load_cohort(data / "other-hospitals" / "scans.csv").entries:
        t1 = "T1, no tumour" if entry.label == "no tumour" else "T1, tumour"
        kind = kinds.get(int(Path(entry.image).stem), t1)
        sets[kind].append(appearance_descriptor(entry.source.read()))
    return {f"{kind} ({len(rows)})": np.array(rows) for kind, rows in sets.items()}


def contrasts(data, rows):
    """Flag, by detectors of figshare, its own slices when re-saved and those of other hospitals."""
    images, _, patients = slices(data / "figshare-tumours")
    rng, sets, shares = np.random.default_rng(SEED), other_hospitals(data), []
    for train, test in FOLDS.split(rows, groups=patients):
        flags = ours(rows[train], patients[train])
        resaved = describe(
            appearance_descriptor, (as_on_the_web(images[i], rng) for i in test[::3])
        )
        shares.append([flags(each).mean() for each in (resaved, *sets.values())])
    header("figshare, re-saved", *sets)
    row(*(f"{share:.0%}" for share in np.mean(shares, axis=0)))


def volumes(data):
    """Flag whole volumes, by detectors of T1 and of FLAIR volumes."""
    sets = {
        name: np.array([appearance_descriptor(entry.source.read()) for entry in cohort.entries])
        for name in ("ixi", "lgg")
        for cohort in [load_cohort(data / name / "scans.csv", labelled=False)]
    }
    header("Trained on volumes", *sets)
    for name, rows in sets.items():
        shares, patients = [], np.arange(len(rows))
        for train, test in FOLDS.split(rows, groups=patients):
            flags = ours(rows[train], patients[train])
            shares.append([flags(s).mean() for s in (sets | {name: rows[test]}).values()])
        row(name, *(f"{share:.1%}" for share in np.mean(shares, axis=0)))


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
            for train, test in FOLDS.split(rows, groups=patients):
                flags = fit(rows[train], patients[train])
                shares.append([flags(s).mean() for s in (sets | {name: rows[test]}).values()])
            row(name, title, *(f"{share:.1%}" for share in np.mean(shares, axis=0)))
    contrasts(data, sets["figshare-tumours"])
    volumes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
