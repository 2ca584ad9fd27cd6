"""The training slices of `tumours`: figshare and IXI, varied to look like other hospitals' scans.

Every figshare slice has a tumour and no IXI slice has one, so a network could pass by telling the
two sources apart. To prevent that, tumours are also erased from figshare and pasted into IXI, and
both sources go through the same changes of resolution and display.

Intensities are in tissue units: air is 0 and the head's median is 1.
"""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import nibabel
import numpy as np
import torch
from PIL import Image, ImageFilter
from scipy import ndimage
from torch.nn import functional

from braincad.io.scan import Scan
from braincad.preprocessing.head import find_head, scaled
from braincad.segmentation.regions import as_slices, bounding_box
from braincad.segmentation.tumours import INPUT_SIZE, ROI_SIZE, main_lesion, run
from braincad.segmentation.windows import NormalisedSlices

CLASSES = ("glioma", "meningioma", "pituitary")
GLIOMA, MENINGIOMA, PITUITARY, NO_TUMOUR = 0, 1, 2, -1
SIZE = 192  # Of the stored slices. The network takes smaller ones, so zooming in shows more.
VENTRICLES, WHITE_MATTER = (2, 3, 7, 8, 9, 10), (5, 27, 28)  # Values in IXI's label maps.

# The share of the examples that are figshare as it is, figshare with the tumour erased, IXI as it
# is, and IXI with a tumour pasted in.
SHARES = (0.66, 0.045, 0.195, 0.10)
CLASS_SHARES = (0.56, 0.21, 0.23)  # Gliomas are the most varied, and the hardest to outline.
PASTED_SHARES = (0.72, 0.28, 0)  # A pituitary tumour can lie in one place only.

# Fluid, grey matter and white matter in IXI's T1, and their ranges in other contrasts.
T1_LEVELS = (0.3, 0.8, 1.15)
LEVELS = {
    "t2": ((1.6, 3.2), (1.0, 1.35), (0.7, 0.95)),
    "flair": ((0.05, 0.4), (1.05, 1.25), (0.8, 1.0)),
    "ct": ((0.1, 0.6), (1.0, 1.1), (0.8, 1.0)),
}
CONTRAST_SHARES = {"t1": 0.35, "t2": 0.27, "flair": 0.26, "ct": 0.12}


def _grid(size: int) -> np.ndarray:
    """Give the y and x of each pixel's centre, in units in which a slice runs from -1 to 1."""
    return (2 * np.indices((size, size), np.float32) + 1) / size - 1


_Y, _X = _grid(SIZE)


@dataclass(frozen=True)
class Slice:
    """A square around a head, the share of each pixel that is tumour, and the tumour's class."""

    image: np.ndarray
    mask: np.ndarray
    label: int

    @classmethod
    def read(cls, image: Path, mask: Path, label: str) -> Self:
        """Read a figshare slice."""
        slices = NormalisedSlices.of(Scan.from_picture(np.asarray(Image.open(image))))
        planes = np.stack([slices.pixels[0, 0], np.asarray(Image.open(mask)) > 0])
        pixels, shares = slices.head_window().crop(planes, SIZE) / np.float32(255)
        return cls(3 * pixels, shares, CLASSES.index(label))


@dataclass(frozen=True)
class Head:
    """A healthy T1 head and its label map, in axial slices from the bottom up."""

    voxels: np.ndarray
    labels: np.ndarray

    @classmethod
    def read(cls, image: Path, structures: Path) -> Self:
        """Read an IXI head, and crop it."""
        volume = nibabel.load(image)
        scan = Scan(volume.get_fdata(dtype=np.float32)[np.newaxis], volume.affine, in_mm=True)
        voxels = as_slices(scan.voxels[0], scan)
        labels = as_slices(np.asarray(nibabel.load(structures).dataobj, np.uint8), scan)
        box = bounding_box(voxels > 0)
        return cls(voxels[box] / np.median(voxels[labels > 0]), labels[box])

    def cut(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give the image and the labels of a random slice, in any of the three planes."""
        axis = rng.choice(3, p=[0.6, 0.18, 0.22])
        length = self.voxels.shape[axis]
        while True:
            # Published slices are mostly central, whereas a volume is read from end to end.
            place = rng.normal(0.5, 0.025 if axis == 2 else 0.15)
            index = int(length * np.clip(place if rng.random() < 0.5 else rng.random(), 0, 0.99))
            planes = [each.take(index, axis) for each in (self.voxels, self.labels)]
            image, labels = planes if axis == 0 else (plane[::-1] for plane in planes)
            if np.count_nonzero(image > 0.3) > 300:
                break
        rows, columns = bounding_box(image > 0.3)
        side = max(rows.stop - rows.start, columns.stop - columns.start)
        if rng.random() < 0.3:
            side = max(image.shape)
        left, top = ((each.start + each.stop - side) // 2 for each in (columns, rows))

        def square(plane: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
            window = Image.fromarray(plane).crop((left, top, left + side, top + side))
            return np.asarray(window.resize((SIZE, SIZE), resampling))

        return (
            square(image, Image.Resampling.BICUBIC).clip(0),
            square(labels, Image.Resampling.NEAREST),
        )


def random_slice(
    tumours: list[list[Slice]], heads: list[Head], size: int, rng: np.random.Generator
) -> Slice:
    """Draw one example, scaled as the network takes it. `tumours` has a list for each class."""
    source = rng.choice(len(SHARES), p=SHARES)
    of_class = tumours[rng.choice(len(CLASSES), p=PASTED_SHARES if source == 3 else CLASS_SHARES)]
    tumour = of_class[rng.integers(len(of_class))]
    if source == 0:
        drawn = _vary_tumour(_patch_from_mirror(tumour, rng, erase=False), rng)
    elif source == 1:
        drawn = _patch_from_mirror(tumour, rng, erase=True)
    else:
        pasted = _vary_tumour(tumour, rng) if source == 3 else None
        drawn = _from_head(heads[rng.integers(len(heads))], pasted, rng)
    drawn = _warp(drawn, size, rng)
    as_scanned = source < 2 and rng.random() < 0.35
    shown = drawn.image if as_scanned else _display(drawn.image, rng, may_coarsen=source < 2)
    levels = find_head(shown)
    image = scaled(shown, levels.background, levels.median * rng.lognormal(0, 0.08))
    return replace(drawn, image=image, label=drawn.label if drawn.mask.sum() > 8 else NO_TUMOUR)


def random_rois(drawn: Slice, detector: bytes, rng: np.random.Generator) -> list[Slice]:
    """Frame a slice's tumour loosely, twice. Without one, frame what misleads the `detector`."""
    whole = tuple(slice(0, length) for length in (1, *drawn.image.shape))
    slices = NormalisedSlices(drawn.image[np.newaxis, np.newaxis], np.ones(2), whole)
    place = drawn.mask > 0.3
    if drawn.label == NO_TUMOUR or not place.any():
        window = slices.head_window()
        [logits] = run(detector, window.crop(slices.pixels[0], INPUT_SIZE)).logits
        place = main_lesion(window.paste(logits, place.shape))
    planes, region = np.stack([drawn.image, drawn.mask]), bounding_box(place)
    crops = (slices.roi_window(region, rng).crop(planes, ROI_SIZE) for _ in range(2))
    return [Slice(*crop / np.float32(255), drawn.label) for crop in crops]


def _blur(image: np.ndarray, radius: float) -> np.ndarray:
    """Blur a map that runs from 0 to 1."""
    levels = Image.fromarray((255 * image.astype(np.float32)).astype(np.uint8))
    return np.asarray(levels.filter(ImageFilter.GaussianBlur(radius))) / np.float32(255)


def _noise(cells: int, rng: np.random.Generator, size: int = SIZE) -> np.ndarray:
    """Draw a smooth field with about unit variance, which varies over `cells` cells a side."""
    coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def _mix(base: np.ndarray, other: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    return base + share * (other - base)


def _centre_and_radius(mask: np.ndarray) -> tuple[float, float, float]:
    """Give a mask's x, y and radius, in units in which the slice runs from -1 to 1."""
    area = mask.sum()
    radius = 2 / SIZE * np.sqrt(area / np.pi)
    return float((mask * _X).sum() / area), float((mask * _Y).sum() / area), float(radius)


def _patch_from_mirror(tumour: Slice, rng: np.random.Generator, *, erase: bool) -> Slice:
    """Cover the tumour with the other side of the head, unless that side holds tumour too.

    Without `erase`, it sometimes covers another place, so that a seam does not mean "no tumour".
    """
    if not erase and rng.random() > 0.15:
        return tumour
    cover = (3 * _blur(tumour.mask, 5)).clip(0, 1)
    if not erase:
        cover = np.roll(cover, rng.integers(-60, 60, 2), (0, 1))
    reach = tumour.mask[:, ::-1] if erase else tumour.mask + tumour.mask[:, ::-1]
    if (cover * reach).max() > 0.2:
        return tumour
    cover = _blur(cover, 1.5)
    image = _mix(tumour.image, tumour.image[:, ::-1], cover)
    return Slice(image, 0 * tumour.mask, NO_TUMOUR) if erase else replace(tumour, image=image)


def _vary_tumour(tumour: Slice, rng: np.random.Generator) -> Slice:
    """Change how strongly the tumour enhances, which varies with the dose and the sequence."""
    if rng.random() < 0.5:
        return tumour
    gain = np.float32(rng.lognormal(0.15, 0.4) - 1)
    enhancement = (tumour.image - 0.9).clip(0) * _blur(tumour.mask, 1)
    return replace(tumour, image=tumour.image + gain * enhancement)


def _from_head(head: Head, tumour: Slice | None, rng: np.random.Generator) -> Slice:
    """Cut a slice from a healthy head, show it in some contrast, and paste in any `tumour`."""
    t1, labels = head.cut(rng)
    contrast = rng.choice(list(CONTRAST_SHARES), p=list(CONTRAST_SHARES.values()))
    cranium = (2 * _blur(labels > 0, 1.5) - 0.5).clip(0, 1)
    if rng.random() < 0.25:  # Old age and hydrocephalus widen the ventricles.
        widened = 8 * _blur(np.isin(labels, VENTRICLES), rng.uniform(2, 8)) - 0.8
        t1 = _mix(t1, T1_LEVELS[0], widened.clip(0, 1) * cranium)
    brain, scalp = t1, t1 * np.float32(rng.uniform(0.6, 1.6))
    if contrast != "t1":
        knots = np.array(T1_LEVELS) + rng.uniform(-0.05, 0.2) * np.array([1.5, 0.6, 0.2])
        brain = np.interp(t1, knots, [rng.uniform(*each) for each in LEVELS[contrast]])
        brain = brain.astype(np.float32)
        scalp *= np.float32(rng.uniform(0.4, 1.2))
    if contrast in ("t2", "flair") and rng.random() < 0.6:
        brain = _mix(brain, rng.uniform(1.3, 2.1), _white_matter_disease(labels, rng))
    if contrast != "t1" and rng.random() < 0.5:  # Real scans have blotches that a table lacks.
        brain = brain * (1 + rng.uniform(0, 0.1) * _noise(rng.integers(12, 60), rng))
    if contrast == "ct":
        bone = (8 * _blur(labels > 0, rng.uniform(3, 7)) - 0.7).clip(0, 1)
        scalp = _mix(scalp.clip(0, 0.9), rng.uniform(1.8, 3.5), bone)
    if rng.random() < 0.08:  # Skull-stripped.
        scalp = 0 * scalp
    healthy = Slice(_mix(scalp, brain, cranium), np.zeros_like(t1), NO_TUMOUR)
    return _paste(tumour, healthy, labels, contrast, rng) if tumour else healthy


def _white_matter_disease(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the scattered spots and the caps on the ventricles that small-vessel disease causes."""
    near_ventricles = _blur(np.isin(labels, VENTRICLES), rng.uniform(3, 9))
    field = _noise(rng.integers(25, 60), rng) + rng.uniform(0, 12) * near_ventricles
    return (2 * (field - rng.uniform(1.3, 2.4))).clip(0, 1) * _blur(
        np.isin(labels, WHITE_MATTER), 1
    )


def _paste(
    tumour: Slice, healthy: Slice, labels: np.ndarray, contrast: str, rng: np.random.Generator
) -> Slice:
    """Put a glioma inside the brain, or a meningioma against the skull, if there is room."""
    x, y, radius = _centre_and_radius(tumour.mask)
    zoom = rng.uniform(0.9, 1.5)
    pixels = zoom * radius * SIZE / 2
    inside = ndimage.binary_fill_holes(labels[::4, ::4] > 0)
    depth = 4 * ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    if tumour.label == GLIOMA:
        places = np.argwhere(depth > 0.85 * pixels + 2)
    else:
        places = np.argwhere((depth > 0.45 * pixels) & (depth < 0.9 * pixels + 2))
    if not len(places) or inside.sum() < 400:
        return healthy
    row, column = 4 * places[rng.integers(len(places))]
    across, down = _rotate(_X - _X[row, column], _Y - _Y[row, column], rng.uniform(-np.pi, np.pi))
    moved = _resample(tumour, x + across / zoom, y + down / zoom)
    cranium = _blur(inside.repeat(4, 0).repeat(4, 1), 2)
    mask, image, texture = moved.mask * (cranium > 0.5), healthy.image, moved.image

    bright_fluid = contrast in ("t2", "flair")
    if rng.random() < 0.6:  # Oedema.
        halo = 6 * _blur(mask, rng.uniform(4, 12)) + 0.4 * _noise(20, rng) - 0.9
        tissue = _blur(labels > 10, 1) * (_blur(mask, 12) > 0)
        level = rng.uniform(1.4, 2.0) if bright_fluid else rng.uniform(0.6, 0.85)
        image = _mix(image, level, halo.clip(0, 1) * tissue)
    edge = rng.uniform(0.6, 1.5)
    if bright_fluid and tumour.label == GLIOMA:  # It is bright and ill-defined, with no rim.
        contrast_gain = rng.uniform(-0.7, 0.3)
        mean = (texture * moved.mask).sum() / moved.mask.sum()
        texture = rng.uniform(1.4, 2.3) + np.float32(contrast_gain) * (texture - mean)
        edge = rng.uniform(1, 3.5)
    elif bright_fluid:  # A meningioma is only a little brighter than the cortex.
        texture = 1 + (texture - 1) * np.float32(rng.uniform(0.3, 0.7))
    elif np.quantile(texture[moved.mask > 0.5], 0.9) < 1.35:
        return healthy  # Without its mass effect, a tumour that does not enhance is a mere blotch.
    share = _blur(mask, edge)
    return Slice(_mix(image, texture, share).astype(np.float32), mask, tumour.label)


def _rotate(x: np.ndarray, y: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    cosine, sine = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    return cosine * x - sine * y, sine * x + cosine * y


def _resample(source: Slice, x: np.ndarray, y: np.ndarray) -> Slice:
    """Read a slice at the coordinates `x` and `y`, which run from -1 to 1 across it."""
    planes = torch.from_numpy(np.stack([source.image, source.mask], dtype=np.float32))
    grid = torch.from_numpy(np.stack([x, y], -1, dtype=np.float32))
    image, mask = functional.grid_sample(planes[None], grid[None], align_corners=False)[0].numpy()
    return Slice(image, mask, source.label)


def _warp(source: Slice, size: int, rng: np.random.Generator) -> Slice:
    """Mirror, turn, zoom and bend a slice, and often enlarge its tumour or its ventricles."""
    zoom = rng.uniform(1.1, 1.7) if rng.random() < 0.22 else rng.lognormal(-0.01, 0.08)
    stretch = rng.lognormal(0, 0.06)
    y, x = _grid(size)
    x, y = _rotate(x * rng.choice([-1, 1]).item(), y, rng.normal(0, 0.13))
    shift = rng.normal(0, 0.04 + 0.4 * max(0, 1 - 1 / zoom), 2).tolist()
    x = x * (stretch / zoom) + shift[0] + 0.025 * _noise(5, rng, size)
    y = y / (stretch * zoom) + shift[1] + 0.025 * _noise(5, rng, size)
    if rng.random() < 0.45:
        has_tumour = source.mask.sum() > 8
        at_x, at_y, radius = _centre_and_radius(source.mask) if has_tumour else (0.0, 0.0, 0.2)
        width = min(0.4, 0.08 + 1.6 * radius)
        nearness = np.exp(-((x - at_x) ** 2 + (y - at_y) ** 2) / (2 * width**2))
        scale = 1 - rng.uniform(-0.15, 0.55) * nearness
        x, y = at_x + (x - at_x) * scale, at_y + (y - at_y) * scale
    return _resample(source, x, y)


def _display(image: np.ndarray, rng: np.random.Generator, *, may_coarsen: bool) -> np.ndarray:
    """Shade a slice, add noise, window it into 8 bits, and blur, sharpen and compress it."""
    image = image * np.exp(rng.uniform(0, 0.15) * _noise(3, rng, len(image)))
    if rng.random() < 0.6:
        image = np.abs(
            image + rng.uniform(0, 0.06) * _noise(rng.integers(96, 160), rng, len(image))
        )
    low, high, gamma = 0.0, 3.0, rng.lognormal(0, 0.1)
    if rng.random() < 0.7:  # Published pictures have a narrow window, which saturates tumours.
        low, high, gamma = rng.uniform(0, 0.6) ** 2, rng.uniform(1.4, 3), rng.lognormal(0, 0.25)
    levels = 255 * ((image - low) / (high - low)).clip(0, 1) ** gamma
    picture = Image.fromarray(levels.astype(np.uint8))
    if may_coarsen and rng.random() < 0.2:  # To the resolution of IXI.
        side = rng.integers(80, 140).item()
        picture = picture.resize((side, side), Image.Resampling.BILINEAR)
        picture = picture.resize(image.shape, Image.Resampling.BICUBIC)
    if rng.random() < 0.5:
        radius, percent = rng.uniform(0.7, 3), rng.integers(30, 150).item()
        picture = picture.filter(ImageFilter.UnsharpMask(radius, percent, 0))
    if rng.random() < 0.3:
        picture.save(file := io.BytesIO(), "JPEG", quality=rng.integers(40, 95).item())
        picture = Image.open(file)
    return np.asarray(picture, np.float32)
