"""Thirteen statistics of each Daubechies sub-band of an outlined lesion."""

import numpy as np
import pywt
from skimage.feature import graycomatrix, graycoprops

from braincad.features.view import MOST_SLICES, View
from braincad.imaging.head import darken_backdrop, find_head
from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.likeness import unit_range
from braincad.imaging.outlining.outline import outline_lesion
from braincad.imaging.outlining.prompts import Prompt
from braincad.imaging.outlining.regions import as_slices
from braincad.imaging.windows import resize

STATISTICS = (
    *("mean", "standard deviation", "entropy", "RMS", "variance", "smoothness", "kurtosis"),
    *("skewness", "inverse difference moment", "contrast", "correlation", "energy", "homogeneity"),
)
_WAVELET = "db4"
_HEAD = 192  # pixels along the head's longer side, so that texture does not tell the file's size
_LEVELS = 8
_MAP = 128
_GAPS = np.abs(np.subtract.outer(np.arange(_LEVELS), np.arange(_LEVELS)))


def lesion_rows(view: View, method: str) -> np.ndarray:
    """A row for each of the lesion's largest slices: 4 x 13 features for each contrast.

    If no lesion is found, the middle slice of the whole head is described.
    """
    slices, pixel = view.scan.slices()
    mask = as_slices(_region(view, method), view.scan)
    areas = mask.sum((1, 2))
    chosen = np.argsort(-areas, kind="stable")[:MOST_SLICES]
    chosen = np.sort(chosen[areas[chosen] >= areas.max() / 2])
    zoom = _HEAD * np.array(pixel) / (boxes.lengths(view.head_box)[1:] * pixel).max()
    columns_of_contrasts = []
    for stack in map(darken_backdrop, slices.swapaxes(0, 1)):
        head = find_head(stack)
        pictures = (stack[chosen] - head.background) / (head.median - head.background or 1)
        columns_of_contrasts.append(
            [_describe(*pair, zoom) for pair in zip(pictures, mask[chosen], strict=True)]
        )
    return np.hstack(columns_of_contrasts, dtype=np.float32)


def described_region(view: View, method: str) -> np.ndarray:
    """The region that `lesion_rows` describes, as a map from 0 to 1 on the view's slices."""
    return view.from_scan_grid(_region(view, method).astype(np.float32), _MAP)


def _region(view: View, method: str) -> np.ndarray:
    voxels = outline_lesion(view.scan, Prompt.box(view.box) if view.box else None, method).voxels
    if not voxels.any():
        levels, rows, columns = view.head_box
        as_slices(voxels, view.scan)[(levels.start + levels.stop) // 2, rows, columns] = True
    return voxels


def _describe(picture: np.ndarray, mask: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    area = boxes.widen(boxes.bounding_box(mask), 8 / zoom, mask.shape)
    shape = np.ceil(boxes.lengths(area) * zoom).astype(int)
    return sub_band_features(resize(picture[area], shape), resize(mask[area], shape)).ravel()


def sub_band_features(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """STATISTICS of the coefficients under `mask`, shaped (4, 13): approximation, then details.

    The picture is not blanked outside the mask, whose edge would swamp the details.
    """
    approximation, details = pywt.dwt2(picture.astype(float), _WAVELET, "periodization")
    cover = pywt.dwt2(mask.astype(float), _WAVELET, "periodization")[0]
    inside = cover >= cover.max() / 2
    return np.array([region_statistics(band, inside) for band in (approximation, *details)])


def region_statistics(band: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """STATISTICS of one band. Entropy and co-occurrence use 8 levels across the region's range."""
    values = band[inside]
    mean, variance = values.mean(), values.var()
    standard = (values - mean) / max(variance**0.5, 1e-9)
    levels = np.clip(unit_range(band, values) * _LEVELS, 0, _LEVELS - 1).astype(np.uint8)
    shares = np.unique_counts(levels[inside]).counts / len(values)
    marked = np.where(inside, levels, _LEVELS)
    counts = graycomatrix(marked, [1], np.arange(4) * np.pi / 4, _LEVELS + 1, symmetric=True)
    pooled = counts[:-1, :-1].sum(3, keepdims=True)
    pairs = pooled[..., 0, 0] / max(pooled.sum(), 1)
    return np.array(
        [
            mean,
            variance**0.5,
            -shares @ np.log2(shares),
            np.sqrt(mean**2 + variance),
            variance,
            1 - 1 / (1 + variance),
            np.mean(standard**4),
            np.mean(standard**3),
            np.sum(pairs / (1 + _GAPS**2)),
            np.sum(pairs * _GAPS**2),
            graycoprops(pooled, "correlation").item(),
            np.sum(pairs**2),
            np.sum(pairs / (1 + _GAPS)),
        ]
    )
