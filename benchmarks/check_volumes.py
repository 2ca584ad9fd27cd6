"""`braincad check` on real volumes, with this version and a release in turn, from a cold cache.

    python benchmarks/check_volumes.py DATA RELEASE/src [--every N] [--jobs N] [--sets NAME...]

Both versions first check two heads untimed, so that neither pays for a cold disk.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from against_release import environment, run_step

SOURCE = Path(__file__).resolve().parents[1] / "src"


def tables(data: Path) -> dict[str, pd.DataFrame]:
    """List the volumes of each set, with absolute paths and two classes."""
    lgg, ixi = (pd.read_csv(data / name / "scans.csv") for name in ("lgg", "ixi"))
    heads = sorted(data.glob("formats/ixi-t1/*.nii.gz"))
    return {
        "lgg": lgg.assign(**{name: f"{data}/lgg/" + lgg[name] for name in ("image", "mask")}),
        "ixi": ixi.assign(image=f"{data}/ixi/" + ixi["image"]).rename(columns={"sex": "label"}),
        "ixi-t1": pd.DataFrame({"image": heads, "label": [at < 5 for at in range(len(heads))]}),
    }


def check(table: pd.DataFrame, source: Path, options: list[str]) -> dict:
    """Check the volumes with the braincad in `source`, and return the times that it took."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.to_csv(folder / "scans.csv", index=False)
        variables = environment(source) | {"BRAINCAD_CACHE": str(folder / "cache")}
        run = run_step(["check", "scans.csv", *options], "out", folder, variables)
    if run["exit"]:
        sys.exit(run["exit"])
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth volume")
    parser.add_argument("--jobs", help="all cores by default")
    parser.add_argument("--sets", nargs="+", default=["lgg", "ixi", "ixi-t1"])
    arguments = parser.parse_args()
    sets, sources = tables(arguments.data.resolve()), (arguments.release.resolve(), SOURCE)
    options = ["--jobs", arguments.jobs] if arguments.jobs else []
    for source in sources:
        check(sets["ixi-t1"][4:6], source, options)
    print("| Set | Volumes | Seconds: release, now, ratio | CPU seconds: release, now, ratio |")
    print("|---|---|---|---|")
    for name in arguments.sets:
        table = sets[name][:: arguments.every]
        old, new = (check(table, source, options) for source in sources)
        cells = [
            f"{old[key]:.1f}, {new[key]:.1f}, {old[key] / new[key]:.1f}x"
            for key in ("seconds", "cpu_seconds")
        ]
        print(f"| {name} | {len(table)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
