"""How often a map's peak lies in the tumour, on held-out patients, beside chance.

python benchmarks/maps.py DATA [METHOD...]

Chance is the tumour's share of the head. Maps are for the predicted class.
"""

import sys
from pathlib import Path

import numpy as np
from processes import cold_cache
from scipy import ndimage

import braincad
from braincad.cohort.simulated import simulated_files
from braincad.preprocessing.head import find_head
from braincad.runtime.output import OutputFolder


def peak_hits(cohort, held_out, method):
    training = cohort.take(np.array([not held_out(entry) for entry in cohort.entries]))
    model = braincad.train(training, method)
    hits, head_shares = [], []
    for entry in filter(held_out, cohort.entries):
        scan = entry.source.read()
        lesion, pixels = entry.mask.read(scan).voxels[..., 0], scan.voxels[0, ..., 0]
        if lesion.any():
            hits.append(lesion.flat[model.examine(entry.source).map.argmax()])
            head = ndimage.binary_fill_holes(pixels > find_head(pixels).threshold)
            head_shares.append(lesion.sum() / head.sum())
    return f"{np.mean(hits):.0%} of {len(hits)} (chance {np.mean(head_shares):.0%})"


def main(data, methods):
    print("| Peak in the tumour | Simulated | figshare, fold 3 |\n|---|---|---|")
    with cold_cache() as folder:
        OutputFolder(folder).write("demo", simulated_files(patients=150))
        simulated = braincad.load_cohort(folder / "scans.csv")
        figshare = braincad.load_cohort(data / "figshare-tumours/scans.csv")
        for method in methods:
            planted = peak_hits(simulated, lambda entry: int(entry.patient[-3:]) > 90, method)
            real = peak_hits(figshare, lambda entry: entry.fold == "3", method)
            print(f"| `{method}` | {planted} | {real} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["auto", "dwt+pca+svm"])
