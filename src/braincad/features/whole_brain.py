"""The extractors `regions` and `vbm`, which describe a whole T1 head by one row."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from braincad.errors import ScanError
from braincad.features.extraction import Measurement, process_scans
from braincad.features.extractor import Extractor, Parts
from braincad.io.source import ScanSource
from braincad.preprocessing.filters import local_mean
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.resampling import grid, resample
from braincad.runtime.cache import Arrays
from braincad.segmentation.anatomy import ANATOMY_VERSION, Structures, find_anatomy
from braincad.segmentation.anatomy_atlas import ATLAS_AFFINE, atlas
from braincad.segmentation.anatomy_structures import (
    KINDS,
    STRUCTURES,
    TOTALS,
    VOLUME_NAMES,
    kind_indices,
    label_of,
    log_volumes,
    title_of,
    with_totals,
)

# Densities are sampled at every third voxel of the atlas, in cells that mirror about the midline.
_CELLS = (slice(2, None, 3),) * 3
_CELLS_TO_MNI = ATLAS_AFFINE @ grid([3, 3, 3], [2, 2, 2])
_SIGMAS = np.full(3, 2.5)  # In voxels of 2 mm. That is 12 mm at half maximum, as is usual in VBM.
_MIN_GREY = 0.1  # A cell in which the atlas has less grey matter is left out.
_PATCH_CELLS = 4  # The side of the patches by which a row of `vbm` is explained.


def _structures(scan: PreprocessedScan) -> Structures:
    found = find_anatomy(scan)
    if found.structures is None:
        raise ScanError(
            f"its structures cannot be measured ({found.quality}). The features regions and vbm "
            "need whole T1 heads, so leave it out or use others."
        )
    return found.structures


def _region_row(found: Structures) -> np.ndarray:
    """Give the logs of the head's size, of each volume's share of it, and of each thickness.

    A structure's volume over its surface stands for its thickness, which in the cortex falls with
    age and disease more steadily than the volume does.
    """
    head_size, *logs = log_volumes(np.array(list(with_totals(found.volumes).values())))
    labels, length = found.candidates[..., 0], len(STRUCTURES) + 1
    faces = np.zeros(length)
    for axis in range(3):
        planes = np.moveaxis(labels, axis, 0)
        border = planes[1:] != planes[:-1]
        faces += np.bincount(np.append(planes[1:][border], planes[:-1][border]), minlength=length)
    # One more voxel, with its six faces, keeps an absent structure finite.
    thicknesses = (np.bincount(labels.ravel(), minlength=length) + 1) / (faces + 6)
    return np.hstack([head_size, logs - head_size, np.log(found.voxel_mm * thicknesses[1:])])


def _density_row(found: Structures) -> np.ndarray:
    """Sample the smoothed probability of grey matter in MNI space."""
    inside = _grey_cells()
    smooth = local_mean(found.grey / np.float32(255), _SIGMAS)
    return resample(smooth, np.linalg.solve(found.to_mni, _CELLS_TO_MNI), inside.shape)[inside]


@cache
def _grey_cells() -> np.ndarray:
    return local_mean(atlas().share_of(TOTALS["grey_matter"]), _SIGMAS)[_CELLS] > _MIN_GREY


@cache
def _cell_shares() -> np.ndarray:
    """Give the share of each cell that each kind fills, shaped (x, y, z, kinds)."""
    from scipy import ndimage

    return ndimage.uniform_filter(atlas().shares / np.float32(255), (3, 3, 3, 1))[_CELLS]


def _cell_sides() -> np.ndarray:
    """Tell which cells lie on the patient's right."""
    columns = np.indices(_grey_cells().shape)[0]
    return columns * _CELLS_TO_MNI[0, 0] + _CELLS_TO_MNI[0, 3] > 0


@cache
def _region_parts() -> Parts:
    """Make a part of each total, and of each structure's volume and thickness together."""
    shares, right = _cell_shares(), _cell_sides()
    sides = {"": 1, "left": ~right, "right": right}
    places = [shares[..., kind_indices(kinds)].sum(axis=-1) for kinds in TOTALS.values()]
    places += [shares[..., KINDS.index(each.kind)] * sides[each.side] for each in STRUCTURES]
    footprints = np.array([place / place.sum() for place in places])
    numbers = np.arange(len(VOLUME_NAMES))
    return Parts(
        np.append(numbers, numbers[len(TOTALS) :]),
        ["head size", *map(title_of, VOLUME_NAMES[1:])],
        lambda evidence: np.tensordot(evidence, footprints, axes=1),
        _CELLS_TO_MNI,
    )


@cache
def _density_parts() -> Parts:
    """Make a part of each piece of a structure that lies in one patch."""
    inside, grey = _grey_cells(), np.array(kind_indices(TOTALS["grey_matter"]))
    nearby = [local_mean(atlas().shares[..., kind], _SIGMAS / 2)[_CELLS][inside] for kind in grey]
    labels = label_of(grey[np.argmax(nearby, axis=0)], _cell_sides()[inside])
    keys = np.column_stack([labels, np.argwhere(inside) // _PATCH_CELLS])
    pieces, of_column, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)

    def paint(evidence: np.ndarray) -> np.ndarray:
        cells = np.zeros(inside.shape)
        cells[inside] = (evidence / sizes)[of_column]
        return cells

    names = [STRUCTURES[label - 1].title for label in pieces[:, 0]]
    return Parts(of_column, names, paint, _CELLS_TO_MNI)


def region_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe a head by the size and thickness of its structures."""
    return _region_row(_structures(scan))[np.newaxis]


def vbm_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe a head by its density of grey matter, as voxel-based morphometry does."""
    return _density_row(_structures(scan))[np.newaxis]


REGIONS = Extractor(
    name="regions",
    summary="the volumes of 38 brain structures as shares of the head, and their thicknesses",
    function=region_features,
    version=ANATOMY_VERSION,
    parts=_region_parts,
    columns=(*VOLUME_NAMES, *(f"{each.name}_thickness" for each in STRUCTURES)),
)
VBM = Extractor(
    name="vbm",
    summary="grey-matter density in MNI space, smoothed by 12 mm and sampled every 6 mm",
    function=vbm_features,
    version=ANATOMY_VERSION,
    parts=_density_parts,
)


def anatomy_row(scan: PreprocessedScan) -> np.ndarray:
    """Join the features of `regions` and of `vbm`. They are NaN if the scan is not measured."""
    if (found := find_anatomy(scan).structures) is None:
        return _blank_row()
    return np.concatenate([_region_row(found), _density_row(found)], dtype=np.float32)


def anatomy_rows(sources: Sequence[ScanSource], *, jobs: int | None) -> np.ndarray:
    """Give the `anatomy_row` of each scan."""
    results = process_scans(
        [(source, None) for source in sources],
        Preprocessor(),
        measurements=[Measurement("anatomy row", ANATOMY_VERSION, _measure_row)],
        jobs=jobs,
        title="Measuring structures",
    )
    return np.array(
        [_blank_row() if isinstance(r, ScanError) else r.measured["row"] for r in results]
    )


def _measure_row(scan: PreprocessedScan) -> Arrays:
    return {"row": anatomy_row(scan)}


def _blank_row() -> np.ndarray:
    return np.full(len(REGIONS.columns) + _grey_cells().sum(), np.nan, np.float32)
