"""Evidence maps, which show what drove a prediction: for one scan, and on average for a class."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from braincad.io.scan import Box, Grid
from braincad.io.source import ScanSource
from braincad.models.method import FittedMethod
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc.lettering import jpeg
from braincad.qc.pictures import THUMBNAIL_SIZE, for_display
from braincad.results.base import VolumeMap
from braincad.runtime.workers import map_if_slow

COSTLY_MAPS = 4  # Where maps take seconds each, a report shows this many of each kind.

_COLOUR_FOR, _COLOUR_AGAINST = np.array([255, 140, 0]), np.array([40, 140, 255])
_MIN_STRENGTH = 0.3  # Evidence below this share of the strongest is not drawn.
_MAX_NAMED = 3  # Structures, for the output and against it.


class MapRequest(NamedTuple):
    """A request to map what speaks for one output of a fitted method in one scan."""

    preprocessor: Preprocessor
    fitted: FittedMethod
    source: ScanSource
    box: Box | None
    output: int


@dataclass(frozen=True, eq=False)
class EvidenceMap:
    """Evidence for an output, positive or negative, with the standard slices that it lies on."""

    pixels: np.ndarray  # The first contrast, shaped (slices, size, size) at the thumbnails' size.
    evidence: np.ndarray  # The map, in the same shape.
    to_mni: np.ndarray | None = None  # From (column, row, slice), for a whole registered brain.
    on_scan: VolumeMap | None = None  # The map as it is saved beside a volume.
    structures: Mapping[str, float] = field(default_factory=dict)  # The evidence in each.

    @classmethod
    def mean(cls, maps: Sequence["EvidenceMap"]) -> "EvidenceMap":
        """Average the maps in MNI space if there are any, and else each scan's peak slice."""
        in_mni = [each for each in maps if each.to_mni is not None]
        averaged = in_mni or [each.peak_slice() for each in maps]
        structures: dict[str, float] = defaultdict(float)
        for each in maps:
            for name, value in each.structures.items():
                structures[name] += value / len(maps)
        return cls(
            np.mean([each.pixels for each in averaged], axis=0),
            np.mean([each.evidence for each in averaged], axis=0),
            averaged[0].to_mni,
            structures=dict(structures),
        )

    def named_structures(self) -> tuple[list[str], list[str]]:
        """Name the structures that speak most for the output, and those that speak against it."""
        values = self.structures
        limit = _MIN_STRENGTH * max(map(abs, values.values()), default=0)
        ranked = sorted(values, key=lambda name: -abs(values[name]))
        raising = [name for name in ranked if values[name] > limit]
        return raising[:_MAX_NAMED], [name for name in ranked if values[name] < -limit][:_MAX_NAMED]

    def peak_slice(self) -> "EvidenceMap":
        """Keep the slice with the strongest evidence, or the middle one if there is none."""
        # The structures of a young head, for one, only lower a predicted age.
        lowers = sum(self.structures.values()) < 0
        peaks = (-self.evidence if lowers else self.evidence).max(axis=(1, 2))
        index = int(peaks.argmax()) if peaks.any() else len(peaks) // 2
        return EvidenceMap(self.pixels[[index]], self.evidence[[index]])

    def in_mni(self) -> VolumeMap | None:
        """Give the map as a volume in MNI space, if it lies there."""
        if self.to_mni is None:
            return None
        grid = Grid(self.evidence.T.shape, self.to_mni, in_mm=True, in_mni=True)
        return VolumeMap(self.evidence.T, grid)

    def heatmap(self) -> bytes:
        """Draw the peak slice as a JPEG, with orange for the output and blue against it."""
        peak = self.peak_slice()
        grey, evidence = for_display(peak.pixels[0, ..., None]), peak.evidence[0, ..., None]
        strength = np.abs(evidence) / (np.abs(evidence).max() or 1)
        opacity = 0.65 * ((strength - _MIN_STRENGTH) / (1 - _MIN_STRENGTH)).clip(0, 1)
        colour = np.where(evidence > 0, _COLOUR_FOR, _COLOUR_AGAINST)
        return jpeg(grey + opacity * (colour - grey))


def evidence_maps(requests: Sequence[MapRequest], *, jobs: int | None) -> Iterator[EvidenceMap]:
    """Yield the map for each request in turn."""
    # Networks and users' own functions, which are costly or have no extractor, keep to one thread.
    safe = all(each.fitted.extractor and not each.fitted.costly for each in requests)
    return map_if_slow(_evidence_map, requests, jobs=jobs, title="Drawing maps", thread_safe=safe)


def _evidence_map(request: MapRequest) -> EvidenceMap:
    scan = request.preprocessor.read(request.source, request.box)
    evidence = request.fitted.explain(scan, request.output)
    resized = [
        Image.fromarray(plane).resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR)
        for plane in evidence.astype(np.float32)
    ]
    on_scan = None
    if not scan.scan.is_picture:
        on_scan = VolumeMap(evidence.T, scan.scan.grid, scan.to_scan(evidence.shape[-1]))
    pixels = scan.slices(THUMBNAIL_SIZE)[:, 0]
    to_mni = scan.standard_affine(THUMBNAIL_SIZE)
    structures: dict[str, float] = defaultdict(float)
    for name, value in request.fitted.core.explain_structures(scan, request.output).items():
        structures[name if scan.scan.tells_sides else re.sub("^(left|right) ", "", name)] += value
    return EvidenceMap(pixels, np.array(resized), to_mni, on_scan, dict(structures))
