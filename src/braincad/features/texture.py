"""Statistics of intensity and grey-level co-occurrence (GLCM), of the whole head or of a lesion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from braincad.features.extractor import Extractor, rows_from_images
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.resampling import resize
from braincad.preprocessing.views import MAX_SLICES
from braincad.segmentation.prompts import METHODS, Prompt
from braincad.segmentation.regions import as_slices, bounding_box, lengths, unit_range, widen

_HEAD_LEVELS, _LESION_LEVELS = 32, 8  # The grey levels for entropy and co-occurrence.
_BACKGROUND = 0.1  # On a standard slice, which runs from 0 to 1.
_WAVELET = "db4"
_HEAD_PIXELS = 192  # Along the head's longer side, so that texture does not tell the file's size.
_MARGIN_PIXELS = 8  # Kept around the lesion at that scale, for the wavelet's support.
_MAP_SIZE = 128


def texture_features(scan: PreprocessedScan) -> np.ndarray:
    """Describe each slice by its `head_statistics`."""
    return rows_from_images(scan.slices(128), head_statistics)


def head_statistics(image: np.ndarray) -> np.ndarray:
    """Compute 10 intensity, 30 texture and 8 shape features of the head in a standard slice."""
    from scipy.ndimage import binary_fill_holes

    tissue = image > _BACKGROUND
    if not tissue.any():
        tissue = ~tissue  # A blank slice is described whole.
    head = binary_fill_holes(tissue)
    levels = _quantise(image, _HEAD_LEVELS)
    intensity = _intensity_statistics(image[head].astype(float), levels[head])
    return np.concatenate(
        [intensity, _texture_statistics(levels, head), _shape_statistics(head, tissue)]
    )


def _intensity_statistics(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Compute the mean, SD, skewness, excess kurtosis, entropy and five percentiles."""
    z_scores = (values - values.mean()) / max(values.std(), 1e-6)
    squares = z_scores * z_scores
    moments = values.mean(), values.std(), np.mean(squares * z_scores), np.mean(squares**2) - 3
    return np.r_[moments, _entropy(levels), np.percentile(values, [5, 25, 50, 75, 95])]


def _texture_statistics(levels: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Compute each GLCM property's mean and range over four directions, at three distances."""
    from skimage.feature import graycoprops

    counts = _co_occurrence_counts(levels, head, _HEAD_LEVELS, distances=(1, 2, 4))
    names = "contrast", "correlation", "energy", "homogeneity", "entropy"
    values = np.array([graycoprops(counts, name) for name in names])
    return np.r_[values.mean(axis=2).ravel(), np.ptp(values, axis=2).ravel()]


def _shape_statistics(head: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Measure the head's form, its area and share of tissue, both perimeters, and its asymmetry."""
    from skimage.measure import perimeter, regionprops

    (region,) = regionprops(head.astype(np.uint8))
    perimeters = np.array([perimeter(head), perimeter(tissue)]) / region.area**0.5
    asymmetry = np.mean(region.image != region.image[:, ::-1])
    sizes = head.mean(), tissue.sum() / region.area
    return np.r_[region.eccentricity, region.solidity, region.extent, sizes, perimeters, asymmetry]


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
    from braincad.segmentation.lesions import segment_lesion

    prompt = Prompt.box(scan.box) if scan.box else None
    voxels = np.array(segment_lesion(scan.scan, prompt, method).voxels)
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
    """Compute the `region_statistics` of each Daubechies sub-band under `mask`, shaped (4, 13).

    The image is not blanked outside the mask, whose edge would swamp the details.
    """
    import pywt

    approximation, details = pywt.dwt2(image.astype(float), _WAVELET, "periodization")
    cover = pywt.dwt2(mask.astype(float), _WAVELET, "periodization")[0]
    inside = cover >= cover.max() / 2
    return np.array([region_statistics(band, inside) for band in (approximation, *details)])


def region_statistics(band: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Compute thirteen statistics of one band within a region.

    Entropy and co-occurrence use 8 grey levels across the region's range. Energy and homogeneity
    are defined as in MATLAB, and so differ from scikit-image's.
    """
    from skimage.feature import graycoprops

    values = band[inside]
    mean, variance = values.mean(), values.var()
    z_scores = (values - mean) / max(variance**0.5, 1e-9)
    levels = _quantise(unit_range(band, values), _LESION_LEVELS)
    by_direction = _co_occurrence_counts(levels, inside, _LESION_LEVELS, distances=[1])
    counts = by_direction.sum(3, keepdims=True)
    pairs = counts[..., 0, 0] / max(counts.sum(), 1)
    gaps = np.abs(np.subtract(*np.indices(pairs.shape)))
    return np.array(
        [
            mean,
            variance**0.5,
            _entropy(levels[inside]),
            np.sqrt(mean**2 + variance),  # Root mean square.
            variance,
            1 - 1 / (1 + variance),  # Smoothness.
            np.mean(z_scores**4),  # Kurtosis.
            np.mean(z_scores**3),  # Skewness.
            np.sum(pairs / (1 + gaps**2)),  # Inverse difference moment.
            np.sum(pairs * gaps**2),  # Contrast.
            graycoprops(counts, "correlation").item(),
            np.sum(pairs**2),  # Energy.
            np.sum(pairs / (1 + gaps)),  # Homogeneity.
        ]
    )


def _quantise(image: np.ndarray, n_levels: int) -> np.ndarray:
    """Round intensities from 0 to 1 down to `n_levels` grey levels."""
    return np.clip(image * n_levels, 0, n_levels - 1).astype(np.uint8)


def _entropy(levels: np.ndarray) -> float:
    """Compute the Shannon entropy, in bits, of the histogram of some grey levels."""
    shares = np.unique_counts(levels).counts / len(levels)
    return float(-shares @ np.log2(shares))


def _co_occurrence_counts(
    levels: np.ndarray, region: np.ndarray, n_levels: int, distances: Sequence[int]
) -> np.ndarray:
    """Count the pairs of grey levels that lie within a Boolean `region`.

    The result is symmetric, and shaped (n_levels, n_levels, distances, 4 directions).
    """
    from skimage.feature import graycomatrix

    marked = np.where(region, levels, n_levels)  # The outside gets a level, which is then dropped.
    angles = np.arange(4) * np.pi / 4
    return graycomatrix(marked, distances, angles, n_levels + 1, symmetric=True)[:-1, :-1]


@dataclass(frozen=True)
class _WithMethod:
    """A function bound to a segmentation method. Unlike a partial, it equals its pickled copy."""

    function: Callable[[PreprocessedScan, str], np.ndarray]
    method: str

    def __call__(self, scan: PreprocessedScan) -> np.ndarray:
        return self.function(scan, self.method)


TEXTURE = Extractor(
    name="texture",
    summary="statistics of the head's intensity, co-occurrence texture and shape",
    paper="pca-vs-svm",
    function=texture_features,
)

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
