"""The results of `measure`, and the files in which they are saved."""

import gzip
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from braincad.cohort.cells import source_cell
from braincad.errors import InputError, ScanError
from braincad.io.formats import split_name
from braincad.io.scan import Grid, Mask
from braincad.io.source import ScanSource
from braincad.io.writing import encode_values, file_stems
from braincad.report import pages
from braincad.report.anatomy import measurement_verdict
from braincad.report.verdicts import Verdict
from braincad.results.base import Results
from braincad.runtime.output import Content, csv_text
from braincad.segmentation.anatomy import OK
from braincad.segmentation.anatomy_structures import STRUCTURES, VOLUME_NAMES, title_of

_FILES_OF_A_HEAD = (
    *("labels/{}.nii.gz", "brain_masks/{}.nii.gz", "corrected/{}.nii.gz"),
    *("transforms/{}.txt", "transforms/{}.tfm"),
)
_MAX_SHOWN = 60  # Scans in the report's gallery.
_NOTABLE_Z = 3.0  # Of 43 scores, chance puts two beyond 2, and seldom one beyond this.
_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])


class Shading(NamedTuple):
    """What is needed to write a corrected head, which is too large to keep for every scan."""

    source: ScanSource
    digest: str
    contrast: int
    background: float
    gain: np.ndarray  # On a coarse grid, with a median of 1.
    to_gain: np.ndarray  # From the scan's voxels to that grid.

    def encode_corrected(self) -> bytes:
        """Read the scan again, and give the .nii.gz file of it without its shading."""
        from scipy import ndimage

        if self.source.digest() != self.digest:
            raise ScanError(f"{self.source.name} has changed since it was measured. Measure again.")
        scan = self.source.read()
        gain = ndimage.affine_transform(self.gain, self.to_gain, 0, scan.shape, None, 1, "nearest")
        voxels = self.background + (scan.voxels[self.contrast] - self.background) / gain
        return encode_values(voxels, scan.grid)


@dataclass(frozen=True, eq=False, repr=False)
class MeasuredHead:
    """What `measure` keeps of one scan. One that was not measured has only the first five fields.

    Attributes
    ----------
    image, stem
        The scan's name, and the stem of its file.
    quality
        "ok", or the reason why its volumes, or those of the left and right, are withheld.
    grid
        The geometry of the scan.
    picture
        A JPEG of four planes through it.
    volumes
        The totals and the structures by name, in millilitres.
    confidence
        The network's own estimate of its mean Dice.
    stripped
        Whether the skull had been removed.
    to_mni
        The 4 x 4 affine from the RAS millimetres of the scan's file to those of MNI space.
    label_file
        The content of its label map's .nii.gz file, which takes a tenth of the labels' memory.
    shading
        Its bias field, if the corrected head is to be saved.
    source
        Which scan it is: its files, or for a scan in memory a digest of its voxels.
    """

    image: str
    stem: str
    quality: str
    grid: Grid
    picture: bytes
    volumes: Mapping[str, float] = field(default_factory=dict)
    confidence: float = np.nan
    stripped: bool = False
    to_mni: np.ndarray | None = None
    label_file: bytes | None = None
    shading: Shading | None = None
    source: ScanSource | str = ""

    def __repr__(self) -> str:
        return f"{self.image}: {self.quality}"

    @property
    def labels(self) -> Mask | None:
        """The label map on the scan's grid, or None unless the `quality` is "ok"."""
        import nibabel

        if self.label_file is None:
            return None
        stored = np.asarray(
            nibabel.Nifti1Image.from_bytes(gzip.decompress(self.label_file)).dataobj
        )
        return Mask.of(self.grid.from_stored(stored), self.grid)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measurements(Results):
    """What `measure` returns: the table of `volumes`, and any `z_scores`.

    Attributes
    ----------
    heads : sequence of MeasuredHead
        Each scan's ``labels``, its ``to_mni`` affine and more, in the order of the tables.
    z_scores : DataFrame or None
        As in z_scores.csv, if there were controls.
    brain_masks, transforms : bool
        Whether `save` writes those too.
    """

    command = "measure"
    main_files = ("volumes.csv",)

    heads: Sequence[MeasuredHead]
    z_scores: pd.DataFrame | None = None
    brain_masks: bool = False
    transforms: bool = False

    def __repr__(self) -> str:
        return self.verdict.headline

    @property
    def verdict(self) -> Verdict:
        """How many scans were measured, and why the others were not."""
        return measurement_verdict([head.quality for head in self.heads])

    @property
    def volumes(self) -> pd.DataFrame:
        """A row for each scan, as in volumes.csv. Volumes are in mL, and NaN where withheld."""
        return self._table(self._stems())

    def _stems(self, earlier: Sequence[str] = ()) -> list[str]:
        images = [head.image for head in self.heads]
        return file_stems(images, [head.stem for head in self.heads], earlier)

    def _table(self, stems: Sequence[str]) -> pd.DataFrame:
        rows = [
            {
                "image": head.image,
                "labels": f"labels/{stem}.nii.gz" if head.label_file else None,
                "quality": head.quality,
                **{name: round(head.volumes.get(name, np.nan), 3) for name in VOLUME_NAMES},
                "confidence": round(head.confidence, 3),
            }
            for head, stem in zip(self.heads, stems, strict=True)
        ]
        return pd.DataFrame(rows)

    def report(self) -> str:
        """Render the report, as one HTML page that opens offline."""
        table = self.volumes
        order = table["confidence"].sort_values(na_position="first", kind="stable").index
        # However many scans were withheld, the least trustworthy of the others are shown too.
        withheld, measured = np.split(order.to_numpy(), [table["confidence"].isna().sum()])
        shown = [*withheld[: max(_MAX_SHOWN // 2, _MAX_SHOWN - len(measured))], *measured]
        return pages.render(
            "measure.html",
            results=self,
            ok=OK,
            shown=[(self.heads[at], self._notable(at)) for at in shown[:_MAX_SHOWN]],
            quantiles=table[list(VOLUME_NAMES)].quantile([0.5, 0, 1]) if len(measured) else None,
            outliers=self._outliers(),
            notable_z=_NOTABLE_Z,
            structures=STRUCTURES,
            title_of=title_of,
        )

    def _sources(self, folder: Path) -> list[str]:
        sources, base = (head.source for head in self.heads), folder.resolve()
        return [each if isinstance(each, str) else source_cell(each, base) for each in sources]

    def _earlier_rows(self, folder: Path) -> list[dict[str, str]]:
        """Give the saved rows of other scans, since users measure head after head into a folder."""
        sources = set(self._sources(folder))
        rows = [r for r in self._saved_rows(folder / "volumes.csv") if r["source"] not in sources]
        if rows and (self.z_scores is not None or (folder / "z_scores.csv").exists()):
            raise InputError(
                f"{folder} holds the volumes of other scans, and z-scores cannot span two runs. "
                "Choose another --out, or measure them all together."
            )
        return rows

    def _kept_files(self, folder: Path) -> list[str]:
        stems = _label_stems(self._earlier_rows(folder))
        return [pattern.format(stem) for stem in stems for pattern in _FILES_OF_A_HEAD]

    def _notable(self, index: int) -> list[tuple[str, float]]:
        """List a scan's notable z-scores by the names of their structures, the furthest first."""
        if self.z_scores is None:
            return []
        scores = self.z_scores.loc[index, list(VOLUME_NAMES)].astype(float)
        return list(
            scores[scores.abs() >= _NOTABLE_Z].sort_values(key=abs, ascending=False).items()
        )

    def _outliers(self) -> list[tuple[str, Any]]:
        rows = [(head.image, self._notable(at)) for at, head in enumerate(self.heads)]
        return sorted((row for row in rows if row[1]), key=lambda row: -abs(row[1][0][1]))

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        earlier = self._earlier_rows(folder)
        stems = self._stems(_label_stems(earlier))
        table = self._table(stems).assign(source=self._sources(folder))
        yield "volumes.csv", csv_text([*earlier, *table.to_dict("records")])
        if self.z_scores is not None:
            yield "z_scores.csv", csv_text(self.z_scores)
        yield from _colour_tables()
        for head, stem in zip(self.heads, stems, strict=True):
            if head.label_file:
                yield f"labels/{stem}.nii.gz", head.label_file
            if self.brain_masks and (labels := head.labels):
                mask = labels.voxels.astype(np.uint8)
                yield f"brain_masks/{stem}.nii.gz", encode_values(mask, head.grid)
            if head.shading:
                yield f"corrected/{stem}.nii.gz", head.shading.encode_corrected()
            if self.transforms and head.to_mni is not None:
                yield f"transforms/{stem}.txt", "".join(f"{_spaced(row)}\n" for row in head.to_mni)
                yield f"transforms/{stem}.tfm", _itk_transform(head.to_mni)


def _label_stems(rows: Sequence[Mapping[str, str]]) -> list[str]:
    return [split_name(Path(row["labels"]).name)[0] for row in rows if row["labels"]]


def _spaced(numbers: Any) -> str:
    return " ".join(f"{number:.9g}" for number in numbers)


def _colour_tables() -> Iterator[tuple[str, str]]:
    """Yield the names and colours of the labels, as ITK-SNAP and 3D Slicer read them."""
    snap = ["# ITK-SnAP Label Description File", '0 0 0 0 0 0 0 "Clear Label"']
    snap += [f'{each.value} {_spaced(each.colour)} 1 1 1 "{each.name}"' for each in STRUCTURES]
    yield "colours_itksnap.txt", "\n".join(snap) + "\n"
    slicer = ["# Color table file", "0 background 0 0 0 0"]
    slicer += [f"{each.value} {each.name} {_spaced(each.colour)} 255" for each in STRUCTURES]
    yield "colours_slicer.ctbl", "\n".join(slicer) + "\n"


def _itk_transform(to_mni: np.ndarray) -> str:
    """Write the transform with which ITK resamples a scan into MNI space.

    It runs the other way, from each point of the output to the scan, and in LPS coordinates.
    """
    affine = _RAS_TO_LPS @ np.linalg.inv(to_mni) @ _RAS_TO_LPS
    return (
        "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3\n"
        f"Parameters: {_spaced([*affine[:3, :3].ravel(), *affine[:3, 3]])}\n"
        "FixedParameters: 0 0 0\n"
    )
