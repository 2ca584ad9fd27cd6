"""Find, outline and classify a tumour with the networks of the ready-trained model `tumours`.

They see one slice at a time, and `training/tumours.py` makes them. The detector searches a 2D
image, and the segmenter then looks at the likeliest place from close up. A volume is left to the
detector, which sees it in each plane in which it is sharp. The planes must agree.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from braincad.io.scan import Scan
from braincad.segmentation.regions import bounding_box, from_slices, paste
from braincad.segmentation.windows import NormalisedSlices, Window

INPUT_SIZE = 160  # The side of the slices that the detector takes.
ROI_SIZE = 96  # The side of the ROI crops that the segmenter takes.

_ZOOMS = (1.25, 1.55)  # Of the detector's closer views of a 2D image.
_ROI_VIEWS = 2  # Each is framed on the outline that the views before it gave.
_ROI_WEIGHT = 2  # Of each of the segmenter's views, against each of the detector's.
_MASK_PROBABILITY = 0.35  # Below one half, since outlines that are unsure tend to be too small.
_SURE_PROBABILITY = 0.95  # A lesion besides the main one is outlined only if it reaches this.
_MAX_SLICES = 64  # In each plane of a volume. That is one in about every 3 mm.
_MIN_PIXELS = 60  # A plane is sharp if the head spans this many voxels along both of its sides.
_MIN_VOLUME_SHARE = 1e-4  # Of the head's bounding box, which makes about half a millilitre.
_MAX_LOGIT = 30


class Tumour(NamedTuple):
    """What the networks make of a scan. The arrays of voxels lie on the scan's own grid."""

    mask: np.ndarray  # Empty if no tumour was found.
    probabilities: np.ndarray  # That each voxel is tumour.
    scores: np.ndarray  # The logit of each class, for the most tumour-like place.


class View(NamedTuple):
    """A network's outputs for some images. Each array has an entry for each image."""

    logits: np.ndarray  # That a pixel is tumour, at half the input's resolution.
    presence: np.ndarray  # The logit that the image shows a tumour.
    scores: np.ndarray  # The logit of each class, averaged over the tumour.


@dataclass(frozen=True, eq=False)
class TumourNetworks:
    """Two networks in ONNX form, and the `View.presence` above which a slice has a tumour."""

    detector: bytes
    segmenter: bytes
    threshold: float

    def find(self, scan: Scan) -> Tumour:
        """Apply the networks to a 2D image or a volume with one contrast."""
        slices = NormalisedSlices.of(scan)
        if scan.is_picture:
            mask, probabilities, scores = self._in_image(slices)
        else:
            thickness = np.prod(scan.spacing) / np.prod(slices.spacing)
            spacing = np.array([thickness, *slices.spacing[::-1]])
            mask, probabilities, scores = self._in_volume(slices, spacing)
        return Tumour(from_slices(mask, scan), from_slices(probabilities, scan), scores)

    def survey(self, slices: NormalisedSlices) -> View:
        """Average views of a 2D image: of the whole head, and ever closer to its likeliest place.

        Each is seen mirrored too. The logits that come back are those of the image's own pixels.
        """
        planes, whole = slices.pixels[0], slices.head_window()
        total, counts = np.zeros((2, *planes.shape[1:]), np.float32)
        views, weights = [], []

        def look(network: bytes, window: Window, size: int, weight: float) -> np.ndarray:
            """Add a view, and mask the likeliest place in all the views so far."""
            [image] = window.crop(planes, size)
            view = run(network, np.stack([image, image[:, ::-1]]))
            views.append(view)
            weights.extend([weight, weight])
            logits = (view.logits[0] + view.logits[1, :, ::-1]) / 2
            total[:] += window.paste(weight * logits, total.shape)
            counts[:] += window.paste(np.full((1, 1), weight, np.float32), total.shape)
            return main_lesion(_mean_logits(total, counts))

        lesion = look(self.detector, whole, INPUT_SIZE, 1)
        for zoom in _ZOOMS:
            lesion = look(self.detector, _closer(whole, zoom, lesion), INPUT_SIZE, 1)
        for _ in range(_ROI_VIEWS):
            roi = slices.roi_window(bounding_box(lesion))
            lesion = look(self.segmenter, roi, ROI_SIZE, _ROI_WEIGHT)
        presence = np.concatenate([view.presence for view in views])
        scores = np.concatenate([view.scores for view in views])
        return View(
            _mean_logits(total, counts)[np.newaxis],
            np.average(presence, weights=weights, keepdims=True),
            np.average(scores, axis=0, weights=weights, keepdims=True),
        )

    def _in_image(self, slices: NormalisedSlices) -> Tumour:
        logits, [presence], [scores] = self.survey(slices)
        probabilities = _sigmoid(logits)
        mask = _lesions(probabilities) & (presence > self.threshold)
        return Tumour(mask, probabilities, scores)

    def _in_volume(self, slices: NormalisedSlices, spacing: np.ndarray) -> Tumour:
        """Average the probabilities from each plane, and keep the lesions that are large enough."""
        from scipy import ndimage

        stack = slices.pixels[:, 0]
        head = stack[slices.head]
        # The shorter side of the head's slices across each axis, in voxels.
        sharpness = np.array([np.delete(head.shape, axis).min() for axis in range(3)])
        axes = np.flatnonzero(sharpness >= min(_MIN_PIXELS, sharpness.max())).tolist()
        probabilities, views = np.zeros_like(head), []
        for axis in axes:
            maps, view = self._in_plane(_planes(head, axis), np.delete(spacing, axis)[::-1])
            _planes(probabilities, axis)[...] += maps / len(axes)
            views.append(view)

        labels, count = ndimage.label(probabilities > _MASK_PROBABILITY)
        sizes = np.bincount(labels[probabilities > 0.5], minlength=count + 1)
        mask = (sizes > _MIN_VOLUME_SHARE * head.size)[labels]
        logits, presence, scores = (np.concatenate(part) for part in zip(*views, strict=True))
        areas = _sigmoid(logits).sum(axis=(1, 2)) * _sigmoid(presence - self.threshold) + 1e-12
        return Tumour(
            paste(mask, slices.head, stack.shape),
            paste(probabilities, slices.head, stack.shape),
            np.average(scores, axis=0, weights=areas),
        )

    def _in_plane(self, planes: np.ndarray, pixel_size: np.ndarray) -> tuple[np.ndarray, View]:
        """Map the probability of tumour through parallel slices, with 0 in those that show none.

        Of many thin slices only some are seen, and the others take the map of the nearest. The maps
        are then smoothed across slices, since each was judged alone, which would leave stripes.
        """
        from scipy import ndimage

        whole = tuple(slice(0, length) for length in planes.shape)
        window = NormalisedSlices(planes[:, np.newaxis], pixel_size, whole).head_window()
        seen = np.linspace(0, len(planes) - 1, min(len(planes), _MAX_SLICES)).round().astype(int)
        view = run(self.detector, window.crop(planes[seen], INPUT_SIZE))
        maps = np.zeros((len(seen), *planes.shape[1:]), np.float32)
        for index in np.flatnonzero(view.presence > self.threshold):
            maps[index] = window.paste(_sigmoid(view.logits[index]), planes.shape[1:])
        nearest = np.abs(np.arange(len(planes))[:, np.newaxis] - seen).argmin(axis=1)
        return ndimage.gaussian_filter1d(maps[nearest], len(planes) / _MAX_SLICES, axis=0), view


def run(network: bytes, images: np.ndarray) -> View:
    """Run a network on square uint8 images of the size that it takes."""
    logits, presence, cells = _session(network).run(None, {"slices": images / np.float32(255)})
    side = cells.shape[-1]
    blocks = _sigmoid(logits).reshape(len(logits), side, -1, side, logits.shape[-1] // side)
    weights = blocks.mean(axis=(2, 4))[:, np.newaxis] ** 2 + 1e-12
    return View(logits, presence, (cells * weights).sum((2, 3)) / weights.sum((2, 3)))


def main_lesion(logits: np.ndarray) -> np.ndarray:
    """Mask the likeliest place in a map of logits, however unlikely it is."""
    return _lesions(_sigmoid(logits), only_main=True)


@lru_cache(maxsize=2)
def _session(onnx: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Worker processes already fill the cores.
    return onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-_MAX_LOGIT, _MAX_LOGIT)))


def _mean_logits(total: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Average the logits of the views that cover each pixel. One that none covers is no tumour."""
    return np.where(counts > 0, total / counts.clip(min=1), np.float32(-_MAX_LOGIT))


def _planes(stack: np.ndarray, axis: int) -> np.ndarray:
    """View a stack of axial slices as slices across `axis`, with the top of the head up."""
    return np.moveaxis(stack, axis, 0)[:, ::-1] if axis else stack


def _closer(whole: Window, zoom: float, lesion: np.ndarray) -> Window:
    """Zoom in on a lesion, without leaving the window of the `whole` head."""
    centre = np.argwhere(lesion).mean(axis=0)[::-1]
    near, far = np.reshape(whole, (2, 2))
    extent = np.ceil((far - near) / zoom)
    corner = np.round(centre - extent / 2).clip(near, far - extent)
    return Window(*np.r_[corner, corner + extent].astype(int).tolist())


def _lesions(probabilities: np.ndarray, *, only_main: bool = False) -> np.ndarray:
    """Mask the component that holds the most probability, and any others that are sure."""
    from scipy import ndimage

    likely = probabilities >= min(_MASK_PROBABILITY, probabilities.max() / 2)
    labels, _ = ndimage.label(likely)
    main = np.bincount(labels[likely], probabilities[likely]).argmax()
    if only_main:
        return labels == main
    return np.isin(labels, [main, *np.unique(labels[probabilities > _SURE_PROBABILITY])])
