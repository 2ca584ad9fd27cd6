"""Record what one version of braincad gives on the real sets, and compare another with it.

    python benchmarks/against_release.py record DATA OLD --source RELEASE/src
    python benchmarks/against_release.py record DATA NEW --only quick --against OLD
    python benchmarks/against_release.py compare OLD NEW
    python benchmarks/against_release.py replay DATA OLD NEW

`record` runs the cases below and keeps their outputs, printed text and times. `compare` lists how
two records differ. `replay` applies the models that OLD saved, and compares what they give now.
Only braincad's command line is used, so this script works with any version. A record holds
pictures of real scans: keep it out of the repository.

A comparison fails if a file, column or key has gone, if a name, label, fold or count has changed,
or if a number or mask has moved by more than its case's tolerance. Additions, smaller movements
and changes of wording are listed too, but pass. Times, versions, reports and figures must only
exist, and a model file is judged by its predictions.
"""

import argparse
import csv
import difflib
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

TOLERANCE = 0.001
LOOSE_TOLERANCE = 0.02  # for volumes and networks
RUNS = "runs.json"  # in each case's folder: the command, exit code and times of each step


@dataclass(frozen=True)
class Case:
    """Commands that run in order, and share a cache that starts empty.

    A step's name is that of its output. In a command, `{data}` is the data folder, `{tables}`
    holds the subsets of `write_tables`, and `{models}` holds the models that the case has trained.
    """

    steps: dict[str, str]
    tolerance: float = TOLERANCE
    all_cores: bool = False


def trained(name: str, table: str, method: str, scans: str, options: str = "") -> dict[str, str]:
    """Return the steps that train a model and apply it to other scans."""
    return {
        f"{name}.braincad": f"train {table} --method {method} {options}",
        f"{name}-predict": f"predict {{models}}/{name}.braincad {scans}",
    }


def methods(*names: str) -> str:
    """Return the options that compare several methods."""
    return " ".join(f"--method {name}" for name in names)


# These use every reducer, classifier and kernel, and all features but dinov2.
EVERY_STAGE = (
    "dwt+pca+svm",
    "texture+none+rf",
    "local+fisher+lssvm",
    "hog+lda+nb",
    "tissue+pls+knn",
    "lgdf-texture+ica+svm:kernel=quadratic",
    "ripplet+lsa+lssvm:kernel=polynomial",
    "otsu-texture+kpca+j48",
    "fcm-texture+kpls+svm:kernel=linear",
    "pixels+drkpls+svm",
    "dwpt+isomap+gepsvm",
    "pixels:size=32+lle+knn",
    "pixels:size=32+sde+nb",
    "dwt:envelope=0+mpca+svm:kernel=polynomial",
    "pixels+mlda+lssvm:kernel=linear",
    "pixels:size=32+mdr+j48",
    "pixels+swlda+svm",
    "hog+ttest+rf",
    "dwt+forward+gepsvm",
    "tissue+rfe+lssvm",
)

FIGSHARE, OASIS = "{data}/figshare-tumours", "{data}/oasis"
OTHER_HOSPITALS = "{data}/other-hospitals/scans.csv"
SLICES, NEW_SLICES = "{tables}/slices.csv", "{tables}/new-slices.csv"
BOXES, NEW_BOXES = "{tables}/boxes.csv", "{tables}/new-boxes.csv"
FEW_SLICES, NO_IDS = "{tables}/few-slices.csv", "{tables}/no-ids.csv"
ATLAS, NEW_ATLAS = "{tables}/atlas.csv", "{tables}/new-atlas.csv"
VOLUMES, NEW_VOLUMES = "{tables}/volumes.csv", "{tables}/new-volumes.csv"
SLICE, VOLUME = f"{FIGSHARE}/images/0001.png", "{data}/lgg/TCGA_CS_4941_flair.nii.gz"
THREE_FOLDS = "--folds 3 --repeats 1"
CHEAP = "--method dwt+pca:components=20+nb"

CASES = {
    "quick-slices": Case(
        {
            "check": f"check {SLICES}",
            "evaluate": f"evaluate {SLICES} {methods('auto', 'dwt+pca+svm')} {THREE_FOLDS}",
            **trained("auto", SLICES, "auto", f"{NEW_SLICES} --maps"),
            **trained("svm", SLICES, "dwt+pca+svm", NEW_SLICES, "--score"),
        }
    ),
    "quick-no-ids": Case(
        {"check": f"check {NO_IDS}", "evaluate": f"evaluate {NO_IDS} {CHEAP} {THREE_FOLDS}"}
    ),
    "quick-atlas": Case(
        {
            **trained("auto", ATLAS, "auto", NEW_ATLAS),
            **trained("lssvm", ATLAS, "tissue+pca+lssvm", NEW_ATLAS, "--prevalence dementia=0.2"),
        }
    ),
    "quick-boxes": Case(
        {
            "segment": f"segment {NEW_BOXES}",
            **trained("lgdf", BOXES, "lgdf-texture+ica+svm", NEW_BOXES),
        }
    ),
    "figshare-auto": Case({"evaluate": f"evaluate {FIGSHARE}/scans.csv"}, all_cores=True),
    "figshare-svm": Case(
        {"evaluate": f"evaluate {FIGSHARE}/scans.csv --method dwt+pca+svm"}, all_cores=True
    ),
    "oasis-sheet": Case(
        {
            "evaluate": f"evaluate {OASIS}/oasis_cross-sectional.csv --images {OASIS}/slices "
            "--id ID --label CDR --where Age>=60 --merge control=0 --merge dementia=0.5,1,2 "
            "--covariates Age,M/F"
        }
    ),
    "oasis-regress": Case(
        {
            "evaluate": f"evaluate {OASIS}/scans.csv {CHEAP} {THREE_FOLDS} --covariates age,sex "
            "--regress age,sex"
        }
    ),
    "splits": Case(
        {
            "test": f"evaluate {SLICES} --test {{tables}}/external.csv",
            "by-image": f"evaluate {SLICES} {CHEAP} --split-by image --holdout 0.3 --seed 1",
            "leave-one-out": f"evaluate {FEW_SLICES} {CHEAP} --leave-one-out",
            "permutations": f"evaluate {ATLAS} {CHEAP} {THREE_FOLDS} --permutations 5 "
            "--positive control --prevalence dementia=0.2",
            "suite": f"evaluate {ATLAS} --suite pca-vs-svm {THREE_FOLDS}",
        }
    ),
    "volumes": Case(
        {
            "check": f"check {VOLUMES}",
            "evaluate": f"evaluate {VOLUMES} {methods('auto', 'dwt+pca+svm')} {THREE_FOLDS}",
            **trained("auto", VOLUMES, "auto", NEW_VOLUMES),
            **trained("svm", VOLUMES, "dwt+pca+svm", NEW_VOLUMES),
        },
        LOOSE_TOLERANCE,
    ),
    "segment": Case(
        {
            "boxes": f"segment {BOXES}",
            **{name: f"segment {NEW_BOXES} --method {name}" for name in ("lgdf", "otsu", "fcm")},
            "point": f"segment {SLICE} --point 160,105",
            "no-prompt": f"segment {FEW_SLICES}",
            "volume-box": f"segment {VOLUME} --box 52,35,153,126,10,18",
            "volume-slice-box": f"segment {VOLUME} --box 52,35,153,126,13,14",
            "volume-point": f"segment {VOLUME} --point 101,86,13",
            "volume-no-prompt": f"segment {VOLUMES}",
            "formats": "segment {data}/formats/brats-case {data}/formats/lgg-as-published "
            "{data}/formats/dicom-t1",
        }
    ),
    "other-hospitals": Case(
        {
            **trained("auto", f"{FIGSHARE}/scans.csv", "auto", OTHER_HOSPITALS),
            **trained("rf", f"{FIGSHARE}/scans.csv", "dwt+pca:components=20+rf", OTHER_HOSPITALS),
        }
    ),
    "stages-compared": Case(
        {"evaluate": f"evaluate {BOXES} {methods(*EVERY_STAGE)} {THREE_FOLDS}"}
    ),
    "stages-saved": Case(
        {
            step: command
            for method in EVERY_STAGE
            for step, command in trained(method.split("+")[1], BOXES, method, NEW_BOXES).items()
        }
    ),
    "deep-dinov2": Case(
        {
            "evaluate": f"evaluate {FEW_SLICES} --method dinov2+pca+svm {THREE_FOLDS}",
            **trained("dinov2", FEW_SLICES, "dinov2+pca+svm", SLICE),
        },
        LOOSE_TOLERANCE,
    ),
    "deep-lesion-guided": Case(
        {
            **trained("guided", FEW_SLICES, "lesion-guided", NEW_SLICES),
            "segment": f"segment {NEW_SLICES} --model {{models}}/guided.braincad",
        },
        LOOSE_TOLERANCE,
    ),
}


# Recording


def subset(table: Path, patients: slice, scans: int) -> pd.DataFrame:
    """Return the first `scans` rows of some patients of each class, with absolute paths."""
    rows = pd.read_csv(table, dtype=str).drop(columns="fold", errors="ignore")
    for column in rows.columns.intersection(["image", "mask"]):
        rows[column] = [str(table.parent / name) for name in rows[column]]
    chosen = [
        patient
        for _, of_class in rows.groupby("label")
        for patient in of_class["patient"].unique()[patients]
    ]
    return rows[rows["patient"].isin(chosen)].groupby("patient").head(scans)


def write_tables(data: Path, folder: Path) -> None:
    """Write the subsets that the cases use. Those named `new-` hold unseen patients."""
    slices, boxes = data / "figshare-tumours/scans.csv", data / "figshare-tumours/boxes.csv"
    atlas, volumes = data / "oasis/scans.csv", data / "lgg/scans.csv"
    tables = {
        "slices": subset(slices, slice(17), 4),
        "few-slices": subset(slices, slice(7), 2),
        "new-slices": subset(slices, slice(17, 21), 1),
        "external": subset(slices, slice(16, 26), 2),  # one patient a class is in `slices` too
        "no-ids": subset(slices, slice(8), 12)[["image", "label"]],
        "boxes": subset(boxes, slice(17), 4),
        "new-boxes": subset(boxes, slice(17, 21), 1),
        "atlas": subset(atlas, slice(20), 4).drop(columns="cdr"),
        "new-atlas": subset(atlas, slice(20, 25), 1).drop(columns="cdr"),
        "volumes": subset(volumes, slice(6), 1),
        "new-volumes": subset(volumes, slice(6, 7), 1),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        rows.to_csv(folder / f"{name}.csv", index=False)


def environment(source: Path) -> dict[str, str]:
    """Return the variables under which a process, and its workers, import `source`."""
    variables = os.environ | {"PYTHONPATH": str(source), "COLUMNS": "200"}
    ask = [sys.executable, "-P", "-c", "import braincad; print(braincad.__file__)"]
    found = subprocess.run(ask, env=variables, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not Path(found).is_relative_to(source):
        sys.exit(f"braincad cannot be imported from {source}.")
    return variables


def run_step(words: list[str], step: str, folder: Path, variables: dict[str, str]) -> dict:
    """Run one command in `folder`, keep what it prints, and return its exit code and times."""
    command = [sys.executable, "-m", "braincad", *words, "--out", step]
    before, started = os.times(), time.perf_counter()
    ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True)
    seconds, after = time.perf_counter() - started, os.times()
    (folder / f"{step}.stdout").write_bytes(ran.stdout)
    (folder / f"{step}.stderr").write_bytes(ran.stderr)
    if ran.returncode:
        print(f"  {step} failed: {ran.stderr.decode(errors='replace')[-600:]}", flush=True)
    processor = after.children_user + after.children_system
    processor -= before.children_user + before.children_system
    return {
        "command": shlex.join(words),
        "exit": ran.returncode,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(processor, 2),
    }


def record(
    data: Path, out: Path, source: Path, names: Sequence[str], models: Path | None = None
) -> bool:
    """Run the named cases into `out`, and return whether every command succeeded.

    If `models` is an earlier record, only the steps that apply a model are run, with its models.
    """
    variables, succeeded = environment(source), True
    write_tables(data, out / "tables")
    for name in names:
        case, folder, runs = CASES[name], out / name, {}
        places = {"data": data, "tables": "../tables", "models": models / name if models else "."}
        if (folder / RUNS).exists():
            shutil.rmtree(folder)
        elif folder.exists():
            sys.exit(f"{folder} is not the record of a case. Move it away or choose another OUT.")
        folder.mkdir()
        (folder / RUNS).write_text("{}")
        with tempfile.TemporaryDirectory() as cache:
            for step in steps_of(case, replayed=bool(models)):
                words = [word.format(**places) for word in case.steps[step].split()]
                words += [] if case.all_cores else ["--jobs", "1"]
                runs[step] = run_step(words, step, folder, variables | {"BRAINCAD_CACHE": cache})
        (folder / RUNS).write_text(json.dumps(runs, indent=1))
        print(f"Ran {name} in {duration(runs)}", flush=True)
        succeeded &= not any(run["exit"] for run in runs.values())
    return succeeded


def steps_of(case: Case, *, replayed: bool) -> list[str]:
    """Return the names of a case's steps, or of those that apply a saved model."""
    return [step for step, command in case.steps.items() if not replayed or "{models}" in command]


def duration(runs: dict[str, dict]) -> str:
    """Return the total wall and processor time of some steps, as text."""
    wall, cpu = (sum(run[key] for run in runs.values()) for key in ("seconds", "cpu_seconds"))
    return f"{wall:.1f} s ({cpu:.1f} s of CPU)"


# Comparing


@dataclass(frozen=True)
class Difference:
    """One difference. Its size is 0 if it is harmless, and infinite if no tolerance excuses it."""

    place: str  # differences in one place are reported together
    detail: str
    size: float = math.inf


_VARYING = re.compile(r"seconds$|(^|\.)versions\.")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_DATA_FOLDER = re.compile(r"\S*/(?=(figshare-tumours|oasis|lgg|formats|other-hospitals)/)")


def compare_values(old: Any, new: Any, place: str, where: str = "") -> Iterator[Difference]:
    """Compare two cells or JSON values. Fractions may move, relatively so if they exceed 1."""
    if isinstance(old, str) and isinstance(new, str):
        old, new = _DATA_FOLDER.sub("", old), _DATA_FOLDER.sub("", new)
    if old == new or _VARYING.search(place):
        return
    detail, types = f"{where}{old!r} became {new!r}", {type(old), type(new)}
    if types in ({float}, {int, float}) and math.isfinite(old - new):
        yield Difference(place, detail, abs(old - new) / max(1, abs(old), abs(new)))
    elif types == {str} and len(old.split()) > 3 and _NUMBER.findall(old) == _NUMBER.findall(new):
        yield Difference(f"{place} (wording)", detail, 0)
    else:
        yield Difference(place, detail)


def compare_names(old: Sequence[str], new: Sequence[str], place: str) -> Iterator[Difference]:
    """Compare lists of files, columns or keys. Only a loss is a failure."""
    before, after = set(old), set(new)
    yield from (Difference(f"{place} missing", name) for name in old if name not in after)
    yield from (Difference(f"{place} added", name, 0) for name in new if name not in before)


def compare_json(old: Any, new: Any, place: str, path: str = "") -> Iterator[Difference]:
    """Compare two JSON trees. `place` is their `path` without the indices."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from compare_names(list(old), list(new), f"{place.rstrip()} keys")
        for key in filter(new.__contains__, old):
            yield from compare_json(old[key], new[key], f"{place}.{key}", f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list):
        yield from compare_values(len(old), len(new), f"{place} length", f"{path}: ")
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from compare_json(*pair, f"{place}[]", f"{path}[{index}]")
    else:
        yield from compare_values(old, new, place, f"{path}: ")


def cell_value(column: str, text: str) -> str | float:
    """Return a cell as a number if it is a measurement. Ids, labels and counts stay text."""
    named = column in ("image", "mask", "patient", "label", "predicted", "fold")
    if named or (text.isdigit() and column not in ("voxels", "size")):
        return text
    try:
        number = float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def compare_tables(old: Path, new: Path, place: str) -> Iterator[Difference]:
    """Compare two CSV files by their columns, the order of these, and row by row."""
    (columns, *before), (others, *after) = (
        list(csv.reader(path.read_text("utf-8-sig").splitlines())) or [[]] for path in (old, new)
    )
    yield from compare_names(columns, others, f"{place} columns")
    shared = [column for column in columns if column in others]
    yield from compare_values(shared, [c for c in others if c in columns], f"{place} column order")
    yield from compare_values(len(before), len(after), f"{place} rows")
    for column in shared:
        left, right = columns.index(column), others.index(column)
        for line, (one, other) in enumerate(zip(before, after, strict=False), 2):
            values = cell_value(column, one[left]), cell_value(column, other[right])
            yield from compare_values(*values, f"{place} {column}", f"line {line}: ")


def read_image(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and affine of a picture or a NIfTI file."""
    if path.suffix == ".gz":
        volume = nibabel.Nifti1Image.from_filename(path)
        return volume.get_fdata(), volume.affine
    with Image.open(path) as picture:
        return np.asarray(picture, float), np.eye(4)


def compare_images(old: Path, new: Path, place: str) -> Iterator[Difference]:
    """Compare masks by 1 − Dice, and maps by their largest difference as a share of the peak."""
    (before, affine), (after, other_affine) = read_image(old), read_image(new)
    if before.shape != after.shape or not np.allclose(affine, other_affine, atol=1e-4):
        yield Difference(place, f"{old.name} lies on another grid")
    elif not np.array_equal(before, after, equal_nan=True):
        changed = np.count_nonzero(before != after)
        if old.parent.name == "masks":
            size = changed / (np.count_nonzero(before) + np.count_nonzero(after))
        elif old.suffix == ".jpg":  # compression magnifies the smallest change in single pixels
            size = np.abs(before - after).mean() / 255
        else:
            size = np.abs(before - after).max() / np.abs([before, after]).max()
        detail = f"{old.name} differs in {changed} voxels"
        yield Difference(place, detail, float(np.nan_to_num(size, nan=math.inf)))


def compare_step(old: Path, new: Path, step: str) -> Iterator[Difference]:
    """Compare what one command printed and wrote in two records of a case."""
    printed = [
        _DATA_FOLDER.sub("", (folder / f"{step}.stdout").read_text("utf-8")).splitlines()
        for folder in (old, new)
    ]
    changes = [line for line in difflib.ndiff(printed[0], printed[1]) if line[0] in "+-"]
    if changes:
        yield Difference(f"{step} printed text", "\n        ".join(["", *changes[:8]]), 0)
    before, after = (
        sorted(
            path.relative_to(folder).as_posix()
            for path in [folder / step, *(folder / step).rglob("*")]
            if path.is_file()
        )
        for folder in (old, new)
    )
    yield from compare_names(before, after, f"{step} files")
    for name in sorted(set(before) & set(after)):
        pair = old / name, new / name
        if name.endswith("metrics.json"):
            one, other = (json.loads(path.read_bytes()) for path in pair)
            yield from compare_json(one, other, f"{name} ")
        elif name.endswith(".csv"):
            yield from compare_tables(*pair, name)
        elif name.endswith((".png", ".jpg", ".nii.gz")):
            yield from compare_images(*pair, Path(name).parent.as_posix())


def compare_case(old: Path, new: Path, tolerance: float, *, replayed: bool) -> bool:
    """Print the differences between two records of a case, and return whether it passes."""
    steps = steps_of(CASES[old.name], replayed=replayed)
    runs: list[dict[str, dict]] = [
        json.loads((each / RUNS).read_text()) if (each / RUNS).exists() else {}
        for each in (old, new)
    ]
    places: dict[str, list[Difference]] = defaultdict(list)
    for step in steps:
        failed = [
            Difference(step, f"it failed or was not run in {folder}")
            for folder, ran in zip((old, new), runs, strict=True)
            if step not in ran or ran[step]["exit"]
        ]
        for difference in failed or compare_step(old, new, step):
            places[difference.place].append(difference)

    sizes = [each.size for found in places.values() for each in found]
    passed = all(size <= tolerance for size in sizes)
    verdict = "FAILS" if not passed else "passes" if sizes else "is identical"
    if largest := max(filter(math.isfinite, sizes), default=0):
        verdict += f", with a largest difference of {largest:.2g} (tolerance {tolerance:g})"
    before, after = (duration({s: ran[s] for s in steps if s in ran}) for ran in runs)
    print(f"{old.name} {verdict}; {before} became {after}")
    for place, found in places.items():
        worst = max(found, key=lambda each: each.size)
        extent = f", up to {worst.size:.2g}" if 0 < worst.size < math.inf else ""
        mark = "FAIL" if worst.size > tolerance else "note"
        listed = found[:20] if place.endswith(("missing", "added")) else [worst]
        details = ", ".join(dict.fromkeys(each.detail for each in listed))
        print(f"  {mark} {place} ({len(found)}{extent}): {details}")
    return passed


def compare(
    old: Path, new: Path, names: Sequence[str], tolerance: float | None, *, replayed: bool = False
) -> bool:
    """Compare the named cases of two records, and return whether all of them pass."""
    failures = []
    for name in names:
        allowed = CASES[name].tolerance if tolerance is None else tolerance
        if not compare_case(old / name, new / name, allowed, replayed=replayed):
            failures.append(name)
    summary = f"{len(names) - len(failures)} of {len(CASES)} cases pass"
    print(f"{summary}, {len(failures)} fail and {len(CASES) - len(names)} were not compared.")
    return bool(names) and not failures


# The command line


def parse_arguments() -> argparse.Namespace:
    """Return the command and its options, with every path made absolute."""

    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="cases:\n  " + "\n  ".join(CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, folders in (
        ("record", ["data", "new"]),
        ("compare", ["old", "new"]),
        ("replay", ["data", "old", "new"]),
    ):
        command = commands.add_parser(name)
        for folder in folders:
            command.add_argument(folder, type=absolute, metavar=folder.upper())
        command.add_argument("--only", nargs="+", metavar="NAME", help="cases, or their beginnings")
        command.add_argument("--tolerance", type=float, help="in place of each case's own")
        if name != "compare":
            here = Path(__file__).resolve().parents[1] / "src"
            command.add_argument(
                "--source", type=absolute, default=here, help="the folder that holds braincad/"
            )
        if name == "record":
            command.add_argument(
                "--against", dest="old", type=absolute, help="a record to compare with afterwards"
            )
    arguments = parser.parse_args()
    if arguments.old == arguments.new:
        parser.error("OLD and NEW must be different folders")
    for start in arguments.only or ():
        if not any(name.startswith(start) for name in CASES):
            parser.error(f"no case begins with {start!r}; choose from {', '.join(CASES)}")
    return arguments


def main() -> bool:
    """Run the command, and return whether it succeeded."""
    arguments = parse_arguments()
    old, new, replayed = arguments.old, arguments.new, arguments.command == "replay"
    names = [name for name in CASES if name.startswith(tuple(arguments.only or [""]))]
    if arguments.command == "compare":
        names = [name for name in names if arguments.only or (new / name).exists()]
        return compare(old, new, names, arguments.tolerance)
    names = [name for name in names if steps_of(CASES[name], replayed=replayed)]
    succeeded = record(arguments.data, new, arguments.source, names, old if replayed else None)
    if old is None:
        return succeeded
    return compare(old, new, names, arguments.tolerance, replayed=replayed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
