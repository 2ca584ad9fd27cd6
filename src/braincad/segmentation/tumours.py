"""Find, outline and classify a tumour with the network of the ready-trained model `tumours`.

The network sees one slice at a time, and `training/tumours.py` makes it. A 2D image is seen whole
and then closer. A volume is seen in each plane in which it is sharp, and the planes must agree.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from braincad.io.scan import Scan
from braincad.segmentation.regions import from_slices, paste
from braincad.segmentation.windows import NormalisedSlices, Window

INPUT_SIZE = 160  # The side of the slices that the network takes.

_ZOOMS = (1.25, 1.55)  # Of the closer views of a 2D image.
_MASK_PROBABILITY = 0.35  # Below one half, since outlines that are unsure tend to be too small.
_SURE_PROBABILITY = 0.95  # A lesion besides the main one is outlined only if it reaches this.
_MAX_SLICES = 64  # In each plane of a volume. That is one in about every 3 mm.
_MIN_PIXELS = 60  # A plane is sharp if the head spans this many voxels along both of its sides.
_MIN_VOLUME_SHARE = 1e-4  # Of the head's bounding box, which makes about half a millilitre.
_MAX_LOGIT = 30


class Tumour(NamedTuple):
    """What the network makes of a scan. The arrays of voxels lie on the scan's own grid."""

    mask: np.ndarray  # Empty if no tumour was found.
    probabilities: np.ndarray  # That each voxel is tumour.
    scores: np.ndarray  # The logit of each class, for the most tumour-like place.


class View(NamedTuple):
    """The network's outputs for some images. Each array has an entry for each image."""

    logits: np.ndarray  # That a pixel is tumour, at half the input's resolution.
    presence: np.ndarray  # The logit that the image shows a tumour.
    scores: np.ndarray  # The logit of each class, averaged over the tumour.


@dataclass(frozen=True, eq=False)
class TumourNetwork:
    """A network in ONNX form, and the `View.presence` above which a slice has a tumour."""

    onnx: bytes
    threshold: float

    def find(self, scan: Scan) -> Tumour:
        """Apply the network to a 2D image or a volume with one contrast."""
        slices = NormalisedSlices.of(scan)
        if scan.is_picture:
            mask, probabilities, scores = self._in_image(slices)
        else:
            thickness = np.prod(scan.spacing) / np.prod(slices.spacing)
            spacing = np.array([thickness, *slices.spacing[::-1]])
            mask, probabilities, scores = self._in_volume(slices, spacing)
        return Tumour(from_slices(mask, scan), from_slices(probabilities, scan), scores)

    def view(self, images: np.ndarray) -> View:
        """Run the network on uint8 images shaped (images, `INPUT_SIZE`, `INPUT_SIZE`)."""
        logits, presence, cells = _session(self.onnx).run(
            None, {"slices": images / np.float32(255)}
        )
        side = cells.shape[-1]
        blocks = _sigmoid(logits).reshape(len(logits), side, -1, side, logits.shape[-1] // side)
        weights = blocks.mean(axis=(2, 4))[:, np.newaxis] ** 2 + 1e-12
        return View(logits, presence, (cells * weights).sum((2, 3)) / weights.sum((2, 3)))

    def survey(self, slices: NormalisedSlices) -> View:
        """Average the views of a 2D image: of the whole head, and closer about its likeliest place.

        Each is seen mirrored too. The logits that come back are those of the image's own pixels.
        """
        planes, whole = slices.pixels[0], slices.head_window()
        total, counts = np.zeros((2, *planes.shape[1:]), np.float32)
        views = []
        for zoom in (1, *_ZOOMS):
            window = _closer(whole, zoom, _sigmoid(_mean_logits(total, counts))) if views else whole
            [image] = window.crop(planes, INPUT_SIZE)
            views.append(view := self.view(np.stack([image, image[:, ::-1]])))
            total += window.paste((view.logits[0] + view.logits[1, :, ::-1]) / 2, total.shape)
            counts += window.paste(np.ones((1, 1), np.float32), total.shape)
        _, presence, scores = (np.concatenate(part) for part in zip(*views, strict=True))
        logits = _mean_logits(total, counts)
        return View(logits[np.newaxis], presence.mean(keepdims=True), scores.mean(0, keepdims=True))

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

        Of many thin slices only some are seen, and the others take the map of the nearest.
        """
        whole = tuple(slice(0, length) for length in planes.shape)
        window = NormalisedSlices(planes[:, np.newaxis], pixel_size, whole).head_window()
        seen = np.linspace(0, len(planes) - 1, min(len(planes), _MAX_SLICES)).round().astype(int)
        view = self.view(window.crop(planes[seen], INPUT_SIZE))
        maps = np.zeros((len(seen), *planes.shape[1:]), np.float32)
        for index in np.flatnonzero(view.presence > self.threshold):
            maps[index] = window.paste(_sigmoid(view.logits[index]), planes.shape[1:])
        nearest = np.abs(np.arange(len(planes))[:, np.newaxis] - seen).argmin(axis=1)
        return maps[nearest], view


@lru_cache(maxsize=1)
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


def _closer(whole: Window, zoom: float, probabilities: np.ndarray) -> Window:
    """Zoom in on the main lesion, without leaving the window of the `whole` head."""
    centre = np.argwhere(_lesions(probabilities, only_main=True)).mean(axis=0)[::-1]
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
    sure = [] if only_main else np.unique(labels[probabilities > _SURE_PROBABILITY])
    return np.isin(labels, [main, *sure])
