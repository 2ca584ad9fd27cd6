"""`segment`: outline the lesion in each scan, and score it where there is a reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braincad import imaging
from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.loading import load_scans
from braincad.errors import InputError, ScanError
from braincad.features.extraction import file_bytes
from braincad.imaging.outlining.choices import check_method
from braincad.imaging.outlining.prompts import Prompt
from braincad.report.outlines import headline, outline_report
from braincad.results.outlines import Outline, outline_rows
from braincad.runtime.output import Content
from braincad.runtime.workers import map_tasks
from braincad.io.scan import Mask
from braincad.study.measuring import measure_outline, outline_files
from braincad.study.model import Model, load_model
from braincad.study.reading import bad_scans
from braincad.study.result import Result, data_frame

if TYPE_CHECKING:
    import pandas as pd

_WORTH_WORKERS = 2**23  # bytes of scans; fewer are outlined before a worker has started


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result):
    command = "segment"
    outputs = ("report.html", "outlines.csv")
    tidy = False  # users outline scan after scan into one folder

    method: str
    outlines: tuple[Outline, ...]
    findings: tuple[Finding, ...]

    def __repr__(self) -> str:
        return headline(self.outlines)

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each scan, as in outlines.csv."""
        return data_frame(outline_rows(self.outlines, self.method))

    @property
    def masks(self) -> Sequence[Mask]:
        """A mask for each row of `table`, unpacked when it is asked for."""
        return _Masks(self.outlines)

    def report(self) -> str:
        return outline_report(self.outlines, self.method, self.findings)

    def files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        return outline_files(self.outlines, self.method)


@dataclass(frozen=True, repr=False)
class _Masks(Sequence[Mask]):
    outlines: tuple[Outline, ...]

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = self.outlines[index]
        return _Masks(chosen) if isinstance(chosen, tuple) else chosen.mask.unpack()


def segment(
    scans: Cohort | str | Path | Sequence[str | Path],
    *,
    box: Sequence[int] | str | None = None,
    point: Sequence[int] | str | None = None,
    model: Model | str | Path | None = None,
    method: str = "auto",
    contrast: int | None = None,
    skip_bad: bool = False,
    jobs: int | None = None,
) -> Segmentation:
    """Outline one lesion in each of some files, folders, a table or a cohort.

    `box` is x0, y0, x1, y1 (and z0, z1), and `point` is x, y (and z). Either serves every scan.
    Without them a scan takes its box from the table, and without that the lesion is searched for.
    `method` is auto, lgdf, otsu or fcm. `contrast` picks one of several, counting from 1.
    A `model` that learned to outline, or its file, takes the place of all of these.
    """
    if model is not None:
        if method != "auto" or any(given is not None for given in (box, point, contrast)):
            raise InputError(
                "A model outlines by itself. Leave out --box, --point, --method and --contrast."
            )
        model = model if isinstance(model, Model) else load_model(model)
        return Segmentation(
            model.record.method, *model.outline(scans, skip_bad=skip_bad, jobs=jobs)
        )
    check_method(method)
    if box is not None and point is not None:
        raise InputError("Both a box and a point were given. Give one of them.")
    prompt = Prompt.box(box) if box is not None else None if point is None else Prompt.point(point)
    if not isinstance(scans, Cohort):
        scans = load_scans([scans] if isinstance(scans, str | Path) else scans)
    if sum(file_bytes(entry.source) for entry in scans.entries) < _WORTH_WORKERS:
        jobs = 1
    work = partial(_try_outline, prompt=prompt, method=method, contrast=contrast)
    results = list(map_tasks(work, scans.entries, jobs=jobs, title="Outlining"))
    outlines = tuple(result for result in results if isinstance(result, Outline))
    causes = tuple(str(result) for result in results if isinstance(result, ScanError))
    return Segmentation(method, outlines, scans.findings + bad_scans(causes, len(scans), skip_bad))


def _try_outline(
    entry: Entry, *, prompt: Prompt | None, method: str, contrast: int | None
) -> Outline | ScanError:
    prompt = prompt or (Prompt.box(entry.box) if entry.box else None)
    try:
        scan = entry.source.read()
        try:
            mask = imaging.outline_lesion(scan, prompt, method, contrast=contrast)
        except ScanError as error:
            return ScanError(f"{entry.image}: {error}")
        return measure_outline(entry, prompt, scan, mask, contrast)
    except ScanError as error:
        return error
