"""Segment the lesion, and describe it by thirteen statistics of each Daubechies sub-band."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.texture import co_occurrence_counts, entropy, quantise
from braincad.preprocessing.preprocessor import MAX_SLICES, PreprocessedScan
from braincad.preprocessing.resampling import resize
from braincad.segmentation.prompts import METHODS, Prompt
from braincad.segmentation.regions import as_slices, bounding_box, lengths, unit_range, widen

STATISTICS = (
    *("mean", "standard deviation", "entropy", "RMS", "variance", "smoothness", "kurtosis"),
    *("skewness", "inverse difference moment", "contrast", "correlation", "energy", "homogeneity"),
)
_WAVELET = "db4"
_HEAD_PIXELS = 192  # Along the head's longer side, so that texture does not tell the file's size.
_MARGIN_PIXELS = 8  # Kept around the lesion at that scale, for the wavelet's support.
_LEVELS = 8
_LEVEL_GAPS = np.abs(np.subtract.outer(np.arange(_LEVELS), np.arange(_LEVELS)))
_MAP_SIZE = 128


def lesion_features(scan: PreprocessedScan, method: str) -> np.ndarray:
    """Describe each of the lesion's largest slices by 4 x 13 features for each contrast.

    If `method` finds no lesion, the middle slice of the whole head is described.
    """
    pixel_size = scan.scan.slices()[1]
    mask = as_slices(_segment(scan, method), scan.scan)
    areas = mask.sum((1, 2))
    largest = np.argsort(-areas, kind="stable")[:MAX_SLICES]
    chosen = np.sort(largest[areas[largest] >= areas.max() / 2])
    zoom = _HEAD_PIXELS * np.array(pixel_size) / (lengths(scan.head_box)[1:] * pixel_size).max()
    contrasts = []
    for stack, head in scan.contrasts:
        images = (stack[chosen] - head.background) / (head.median - head.background or 1)
        pairs = zip(images, mask[chosen], strict=True)
        contrasts.append([_describe_slice(image, inside, zoom) for image, inside in pairs])
    return np.hstack(contrasts, dtype=np.float32)


def lesion_region(scan: PreprocessedScan, method: str) -> np.ndarray:
    """Map the region that `lesion_features` describes on the standard slices, from 0 to 1."""
    return scan.from_scan_grid(_segment(scan, method).astype(np.float32), _MAP_SIZE)


def _segment(scan: PreprocessedScan, method: str) -> np.ndarray:
    """Segment the lesion on the scan's grid, or else mark the head's middle slice."""
    from braincad.segmentation.lesions import outline_lesion

    prompt = Prompt.box(scan.box) if scan.box else None
    voxels = np.array(outline_lesion(scan.scan, prompt, method).voxels)
    if not voxels.any():
        levels, rows, columns = scan.head_box
        as_slices(voxels, scan.scan)[(levels.start + levels.stop) // 2, rows, columns] = True
    return voxels


def _describe_slice(image: np.ndarray, mask: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    """Crop a slice to its lesion, resize it to the standard scale, and describe its sub-bands."""
    area = widen(bounding_box(mask), _MARGIN_PIXELS / zoom, mask.shape)
    shape = np.ceil(lengths(area) * zoom).astype(int)
    return sub_band_features(resize(image[area], shape), resize(mask[area], shape)).ravel()


def sub_band_features(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute `STATISTICS` under `mask` in the approximation and the details, shaped (4, 13).

    The image is not blanked outside the mask, whose edge would swamp the details.
    """
    import pywt

    approximation, details = pywt.dwt2(image.astype(float), _WAVELET, "periodization")
    cover = pywt.dwt2(mask.astype(float), _WAVELET, "periodization")[0]
    inside = cover >= cover.max() / 2
    return np.array([region_statistics(band, inside) for band in (approximation, *details)])


def region_statistics(band: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Compute `STATISTICS` of one band within a region.

    Entropy and co-occurrence use 8 grey levels across the region's range. Energy and homogeneity
    are defined as in MATLAB, and so differ from scikit-image's.
    """
    from skimage.feature import graycoprops

    values = band[inside]
    mean, variance = values.mean(), values.var()
    z_scores = (values - mean) / max(variance**0.5, 1e-9)
    levels = quantise(unit_range(band, values), _LEVELS)
    counts = co_occurrence_counts(levels, inside, _LEVELS, distances=[1]).sum(3, keepdims=True)
    pairs = counts[..., 0, 0] / max(counts.sum(), 1)
    return np.array(
        [
            mean,
            variance**0.5,
            entropy(levels[inside]),
            np.sqrt(mean**2 + variance),
            variance,
            1 - 1 / (1 + variance),
            np.mean(z_scores**4),
            np.mean(z_scores**3),
            np.sum(pairs / (1 + _LEVEL_GAPS**2)),
            np.sum(pairs * _LEVEL_GAPS**2),
            graycoprops(counts, "correlation").item(),
            np.sum(pairs**2),
            np.sum(pairs / (1 + _LEVEL_GAPS)),
        ]
    )


@dataclass(frozen=True)
class _WithMethod:
    """A function bound to a segmentation method. Unlike a partial, it equals its pickled copy."""

    function: Callable[[PreprocessedScan, str], np.ndarray]
    method: str

    def __call__(self, scan: PreprocessedScan) -> np.ndarray:
        return self.function(scan, self.method)


LESION_TEXTURES = tuple(
    Extractor(
        name=f"{method}-texture",
        summary=f"thirteen statistics per wavelet sub-band, within an outline by {METHODS[method]}",
        paper="contour-ica-ksvm",
        function=_WithMethod(lesion_features, method),
        region=_WithMethod(lesion_region, method),
    )
    for method in ("lgdf", "otsu", "fcm")
)
