"""Score and time the ready-trained model `tumours`: the figures of docs/tumours.md.

    python benchmarks/tumours.py DATA [outside fold thresholds volumes speed] [--four-folds FILE]

`fold` and `thresholds` need the model of four folds that `training/tumours.py` saves.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from processes import cold_cache, run_braincad

import braincad
from braincad.report.wording import with_interval
from braincad.segmentation.windows import NormalisedSlices

HELD_OUT_HEADS = 24
NO_LESION = "no lesion found"


def show(name: str, evaluation: braincad.Evaluation) -> None:
    [result] = evaluation.record.methods
    found = result.detection
    print(f"{name}: {found.with_lesion} with a tumour, {found.without_lesion} without")
    shares = {
        "found": found.found,
        "cleared": found.cleared,
        "balanced accuracy of type": result.per_scan.headline,
        "found and typed right": found.right_overall,
    }
    for what, share in shares.items():
        if share:
            print(f"  {what}: {with_interval(share)}")
    print(f"  outlines: {result.outline_scores}")
    table = evaluation.predictions
    print(pd.crosstab(table["label"], table["predicted"]))
    probabilities = table.filter(like="p_").max(axis=1)
    named = table["label"].isin(table["predicted"]) & (table["predicted"] != NO_LESION)
    wrong = named & (table["predicted"] != table["label"])
    print(f"  named with a mean probability of {probabilities[named].mean():.3f}, ", end="")
    print(f"rightly in {1 - wrong.sum() / named.sum():.3f}")
    print(f"  wrong at 0.9 or more: {(wrong & (probabilities >= 0.9)).sum()} of {named.sum()}")
    print(f"  unfamiliar: {table.groupby('label')['unfamiliar'].mean().round(2).to_dict()}")


def outside(data: Path, _) -> None:
    table = data / "other-hospitals/scans.csv"
    show("other-hospitals", braincad.evaluate(table, model="tumours"))


def fifth_fold(data: Path) -> braincad.Cohort:
    folder = data / "figshare-tumours"
    table = pd.read_csv(folder / "scans.csv", dtype={"patient": str}).query("fold == 5")
    paths = {column: [folder / name for name in table[column]] for column in ("image", "mask")}
    return braincad.load_cohort(table.assign(**paths).drop(columns="fold"))


def fold(data: Path, model: Path) -> None:
    evaluation = braincad.evaluate(fifth_fold(data), model=model)
    show("figshare's fold 5", evaluation)
    found = evaluation.patients["predicted"] != NO_LESION
    print(f"  found in some slice: {found.sum()} of {len(found)} patients")
    labels = evaluation.predictions.set_index("image")["label"]
    dice = pd.Series({mask.image: mask.dice for mask in evaluation.measured_masks})
    print(f"  Dice: {dice.groupby(labels).mean().round(3).to_dict()}")


def thresholds(data: Path, model: Path) -> None:
    """Show what the model of four folds would gain and lose at other thresholds."""
    networks = replace(braincad.load_model(model).fitted.networks, threshold=-np.inf)

    def measured(cohort: braincad.Cohort) -> pd.DataFrame:
        rows = []
        for entry in cohort.entries:
            scan = entry.source.read()
            [presence] = networks.survey(NormalisedSlices.of(scan)).presence
            rows.append({"tumour": entry.label != "no tumour", "presence": presence})
            if entry.mask:
                drawn, true = networks.find(scan).mask, entry.mask.read(scan).voxels
                rows[-1]["dice"] = 2 * (drawn & true).sum() / (drawn.sum() + true.sum())
        return pd.DataFrame(rows)

    fifth = measured(fifth_fold(data))
    others = measured(braincad.load_cohort(data / "other-hospitals/scans.csv"))
    print("| Threshold | Fold 5: found | Dice | Other hospitals: found | Cleared |")
    for threshold in 0, 0.5, 1, 1.5, 2, 2.5:
        found, flagged = (each["presence"] > threshold for each in (fifth, others))
        cleared = 1 - flagged[~others["tumour"]].mean()
        print(
            f"| {threshold} | {found.mean():.1%} | {(found * fifth['dice']).mean():.3f} | "
            f"{flagged[others['tumour']].mean():.1%} | {cleared:.1%} |"
        )


def volumes(data: Path, _) -> None:
    model = braincad.load_model("tumours")
    heads = [nibabel.load(path) for path in sorted((data / "ixi/t1").glob("*.nii.gz"))]
    sets = {
        "held-out IXI heads": heads[:HELD_OUT_HEADS],
        "the same, with every third axial slice": [
            nibabel.as_closest_canonical(head).slicer[..., ::3] for head in heads[:HELD_OUT_HEADS]
        ],
        "formats/ixi-t1": data / "formats/ixi-t1",
        "formats/dicom-enhanced-t1": sorted((data / "formats/dicom-enhanced-t1").iterdir()),
    }
    for name, scans in sets.items():
        table = model.predict(scans, pictures=False).predictions
        cleared, flagged = (
            (table["predicted"] == NO_LESION).sum(),
            table["unfamiliar"].sum(),
        )
        print(f"{name}: {cleared} of {len(table)} cleared, {flagged} unfamiliar")

    case = data / "formats/brats-case"
    result = model.predict(case / "T1c_subtrMeanDivStd.nii.gz", pictures=False)
    print(result.predictions.iloc[0].to_dict())
    with cold_cache() as folder:
        result.save(folder / "out")
        [path] = (folder / "out/masks").glob("*.nii.gz")
        mask = np.asarray(nibabel.load(path).dataobj) > 0
    labels = np.asarray(nibabel.load(case / "OTMultiClass.nii.gz").dataobj)
    for name, reference in {"core": np.isin(labels, (1, 3, 4)), "with oedema": labels > 0}.items():
        dice = 2 * (mask & reference).sum() / (mask.sum() + reference.sum())
        print(f"brats-case, {name}: Dice {dice:.2f}")


def speed(data: Path, _) -> None:
    slices = sorted((data / "other-hospitals/images").iterdir())
    volume = data / "formats/brats-case/T1c_subtrMeanDivStd.nii.gz"
    for name, scans, repeats in [
        ("one slice with a tumour", [data / "figshare-tumours/images/0001.png"], 5),
        (f"{len(slices)} slices", slices, 1),
        ("a volume at 1 mm", [volume], 1),
    ]:
        runs = []
        for _ in range(repeats):
            with cold_cache() as folder:
                runs.append(run_braincad("predict", "tumours", *scans, "--out", folder / "out")[:2])
        seconds, memory = np.median(runs, axis=0)
        print(f"{name}: {seconds:.2f} s, {memory:.2f} GB")


def main() -> None:
    parts = {part.__name__: part for part in (outside, fold, thresholds, volumes, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    default = Path("braincad-training/tumours-four-folds.braincad")
    parser.add_argument("--four-folds", type=Path, default=default)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data.resolve(), options.four_folds)


if __name__ == "__main__":
    main()
