"""A table or folder becomes a Cohort."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from braincad.cohort.cohort import Cohort, Entry
from braincad.scans.source import MaskSource, ScanSource


def load_cohort(data: str | Path, *, label: str | None = None, **options: Any) -> Cohort:
    path = Path(data).resolve()
    if path.is_dir():
        return Cohort(
            path.name,
            tuple(
                Entry(
                    f.relative_to(path).as_posix(),
                    ScanSource((f,)),
                    f.relative_to(path).parts[0],
                    f.parent.name if len(f.relative_to(path).parts) > 2 else None,
                )
                for f in sorted(path.rglob("*"))
                if f.suffix in (".png", ".jpg", ".gz", ".nii")
            ),
        )
    entries = []
    for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
        image, mask = row.pop("image"), row.pop("mask", None)
        entries.append(
            Entry(
                image,
                ScanSource((path.parent / image,)),
                row.pop(label or "label", None),
                row.pop(options.get("patient") or "patient", None) or None,
                row.pop("patient_source", None) == "estimated",
                row.pop("fold", None),
                None,
                MaskSource((path.parent / mask,)) if mask else None,
                tuple(int(row.pop(k)) for k in ("x0", "y0", "x1", "y1", "z0", "z1") if k in row)
                or None,
                {
                    k: float(v) if v.replace(".", "").isdigit() else v or None
                    for k, v in row.items()
                },
            )
        )
    return Cohort(path.name, tuple(entries))


def load_scans(paths: Sequence[str | Path], **options: Any) -> Cohort:
    entries: list[Entry] = []
    for path in map(Path, paths):
        if path.is_dir() or path.suffix == ".csv":
            entries += load_cohort(path, **options).entries
        else:
            entries.append(Entry(str(path), ScanSource((path,))))
    return Cohort("scans", tuple(entries))


def cohort_rows(cohort: Cohort, folder: Path) -> list[dict[str, str]]:
    return [
        {
            "image": os.path.relpath(e.source.files[0], folder),
            "label": e.label or "",
            "patient": e.patient or "",
            "patient_source": "estimated" if e.estimated else "given",
        }
        for e in cohort.entries
    ]
