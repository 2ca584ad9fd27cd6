"""The crops that the decoders are trained on: whole slices, and ROIs with and without a lesion."""

import tempfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from scipy import ndimage

from braincad.deep.backbone import PATCH_SIZE
from braincad.runtime.output import writing_to
from braincad.segmentation import networks
from braincad.segmentation.regions import bounding_box, widen
from braincad.segmentation.windows import NormalisedSlices, Window

_MAX_SLICES = 24  # Of a volume with a lesion, and as many without. Neighbours add little.
_DECOY_SHARE = 0.5  # Of the slices with a lesion, those that also give an ROI without it.
_DECOY_MARGIN = 0.08  # A decoy lies this share of the head's width from any lesion.
# A random tone curve is straight between these intensities. Typical tissue, at 1/3, stays there.
_TONES = np.array([0, 0.08, 0.18, 0.27, 1 / 3, 0.4, 0.5, 0.7, 1])


class Crop(NamedTuple):
    """A network's input in uint8, and its target, which is 255 in the lesion."""

    image: np.ndarray  # (contrasts, size, size)
    mask: np.ndarray  # (1, size, size), at the size of the network's output

    @classmethod
    def of(cls, window: Window, planes: np.ndarray, mask: np.ndarray, n_patches: int) -> "Crop":
        """Cut a window from one slice's contrasts and its mask, and mirror half of all crops."""
        image = window.crop(planes, PATCH_SIZE * n_patches)
        target = window.crop(mask[np.newaxis], networks.PIXELS_PER_PATCH * n_patches)
        step = -1 if networks.is_trained_mirrored(image) else 1
        return cls(image[..., ::step], target[..., ::step])


class CropStore:
    """Crops, kept in a file to bound memory. Several threads may read them."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self.scans: list[int] = []  # The training scan that each crop is from.
        self.has_lesion: list[bool] = []

    def add(self, crop: Crop, scan: int) -> None:
        """Append a crop, which must have the shapes of all the others."""
        self._record = np.dtype(
            [(name, np.uint8, part.shape) for name, part in crop._asdict().items()]
        )
        with self._lock, writing_to(Path(tempfile.gettempdir())):
            self._file.seek(len(self.scans) * self._record.itemsize)
            self._file.write(np.array(tuple(crop), self._record).tobytes())
        self.scans.append(scan)
        self.has_lesion.append(bool(crop.mask.any()))

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Read the images and the masks of some crops."""
        content = bytearray()
        with self._lock:
            for index in indices.tolist():
                self._file.seek(index * self._record.itemsize)
                content += self._file.read(self._record.itemsize)
        records = np.frombuffer(content, self._record)
        return records["image"].copy(), records["mask"].copy()


def whole_slices(slices: NormalisedSlices, mask: np.ndarray) -> list[Crop]:
    """Crop a scan's training slices to the head, for the detector."""
    window = slices.head_window()
    return [
        Crop.of(window, slices.pixels[index], mask[index], networks.DETECTOR_PATCHES)
        for index in _training_slices(slices, mask)
    ]


def rois(
    slices: NormalisedSlices,
    mask: np.ndarray,
    detected: np.ndarray,
    proposals: np.ndarray,
    *,
    single_lesion: bool,
) -> Iterator[Crop]:
    """Yield a scan's ROIs for the segmenter, given the output of a detector that has not seen it.

    Each lesion is cropped once as the detector proposes it, and once loosely around its mask. A
    *decoy* is the likeliest place away from any lesion. Decoys teach the segmenter to reject false
    positives, even if no scan is healthy. They are real tissue, so no edit can give them away, and
    they are restyled as often as lesions are.
    """
    for index in _training_slices(slices, mask):
        planes, lesion = slices.pixels[index], mask[index]
        # The slice is the seed, so that every fold crops the same windows and shares their tokens.
        rng = np.random.default_rng(zlib.crc32(planes.tobytes()))
        regions = networks.roi_regions(lesion, single_lesion=single_lesion)
        windows = [(slices.roi_window(region, rng), True) for region in regions]
        if regions:
            found = networks.proposed_windows(slices, proposals[index], single_lesion=single_lesion)
            windows += [(window, False) for window in found[: len(regions)]]
        is_wanted, is_restyled = rng.random(2) < (_DECOY_SHARE, 0.5)
        if is_wanted or not regions:
            windows += [(each, is_restyled) for each in _decoy(slices, lesion, detected[index])]
        for window, restyled in windows:
            crop = Crop.of(window, planes, lesion, networks.SEGMENTER_PATCHES)
            yield crop._replace(image=restyle(crop.image, rng)) if restyled else crop


def restyle(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate another scanner by a random tone curve, blur, sharpening and noise, in uint8."""
    planes = []
    for plane in image:
        slopes = rng.lognormal(0, 0.5, len(_TONES) - 1)
        slopes[3:5] *= rng.uniform(1, 2.5)  # This parts grey matter from white.
        curve = np.r_[0, np.cumsum(slopes * np.diff(_TONES))]
        toned = np.interp(plane / 255, _TONES, curve * _TONES[4] / curve[4])
        blurred = ndimage.gaussian_filter(toned, rng.uniform(0, 1.2))
        detail = blurred - ndimage.gaussian_filter(blurred, rng.uniform(1, 6))
        noise = rng.normal(0, rng.uniform(0, 0.012), plane.shape)
        planes.append(blurred + rng.uniform(0, 1.5) * detail + noise)
    return np.rint(255 * np.clip(planes, 0, 1)).astype(np.uint8)


def _decoy(slices: NormalisedSlices, lesion: np.ndarray, detected: np.ndarray) -> list[Window]:
    """Find the ROI that the detector would propose in a slice if it missed the lesion, if any."""
    elsewhere = detected.copy()
    if lesion.any():
        head = slices.head_window()
        margin = _DECOY_MARGIN * (head.right - head.left)
        near = widen(bounding_box(lesion), margin, lesion.shape)
        elsewhere[near] *= ndimage.distance_transform_edt(~lesion[near]) > margin
    # A slice without a lesion gives one only where the detector errs, as volumes have so many.
    always = bool(lesion.any())
    [proposal] = networks.propose(elsewhere[np.newaxis], single_lesion=True, always=always)
    return networks.proposed_windows(slices, proposal, single_lesion=True)


def _training_slices(slices: NormalisedSlices, mask: np.ndarray) -> Iterator[int]:
    """Yield evenly spaced indices of the slices with a lesion, and then of those without."""
    with_lesion = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    without = [index for index in slices.head_slices if index not in with_lesion]
    for indices in (with_lesion, without):
        count = min(len(indices), _MAX_SLICES)
        for step in range(count):
            yield indices[(2 * step + 1) * len(indices) // (2 * count)]
