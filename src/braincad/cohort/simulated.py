"""A cohort simulated from the MNI152 2009a template, which nilearn bundles.

Each patient is the template's tissue maps, warped by a smooth field, given a scalp and their own
contrast, bias field and noise. Atrophy and tumours vary from faint to obvious, and healthy brains
vary in the same ways by less, so the classes overlap.
"""

import io
from collections.abc import Iterator
from functools import cache

import numpy as np
from PIL import Image
from scipy import ndimage

from braincad.errors import InputError
from braincad.runtime.output import Content, csv_text

CLASSES = ("healthy", "atrophy", "tumour")
_SIZE, _PIXEL_MM = 144, 1.6
_LEVELS = range(80, 104)  # These axial slices of the template cut the lateral ventricles.
_CENTRE = np.array([116.0, 98.0])  # Row and column of the template's middle, in mm.
_GRID = (np.indices((_SIZE, _SIZE)) - (_SIZE - 1) / 2) * _PIXEL_MM


def simulated_files(
    *, patients: int = 90, slices: int = 4, seed: int = 0
) -> Iterator[tuple[str, Content]]:
    """Yield the name and content of each scan and mask, and then of scans.csv."""
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give 0 or more.")
    rows = []
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        patient, label = f"simulated-{number + 1:03}", CLASSES[number % len(CLASSES)]
        age = int(rng.integers(55, 86))
        for index, (pixels, lesion) in enumerate(simulate_patient(label, slices, rng), 1):
            image, mask = (f"{folder}/{patient}_{index}.png" for folder in ("images", "masks"))
            yield image, _png(pixels)
            yield mask, _png(lesion * 255)
            rows.append(
                {"image": image, "mask": mask, "label": label, "patient": patient, "age": age}
            )
    yield "scans.csv", csv_text(rows)


def simulate_patient(
    label: str, slices: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a patient's axial slices, with values from 0 to 255, each with its tumour's mask."""
    atrophy = rng.uniform(0.25, 1) if label == "atrophy" else rng.uniform(0, 0.3)
    coordinates = _deformation(rng)
    # Sampling nearer the centre than a point lies enlarges the ventricles.
    swollen = coordinates * (
        1 - 0.3 * atrophy * np.exp(-(coordinates**2).sum(axis=0) / (2 * 30**2))
    )
    distance, brightness = _tumour(coordinates, rng)
    grey_level, bias = rng.normal(0.6, 0.03), np.exp(0.08 * _smooth_noise(rng, 3))
    gain, noise = rng.uniform(120, 160), rng.uniform(0.02, 0.05)

    levels = np.linspace(0, len(_LEVELS) - 7, slices).astype(int) + rng.integers(7)
    for level, height in zip(levels, np.linspace(-0.6, 0.6, slices), strict=True):
        grey, white, outside = (
            ndimage.map_coordinates(
                plane, swollen + _CENTRE[:, None, None], order=1, mode="nearest"
            )
            for plane in _template()[:, level]
        )
        tissue = grey_level * grey ** (1 + 0.8 * atrophy) + 0.85 * white
        pixels = np.maximum(tissue, 0.15 * (outside < 1)) + 0.9 * np.exp(-((outside - 9) ** 2) / 10)
        depth = np.sqrt(1 - height**2) - distance if label == "tumour" else np.full_like(grey, -9)
        lesion = (depth > 0) & (outside < 1)
        oedema = 1 - 0.25 * np.exp(-((depth / 0.5) ** 2))
        pixels = np.where(lesion, brightness, pixels * oedema) * bias
        real, imaginary = rng.normal(0, noise, (2, _SIZE, _SIZE))  # Magnitude noise is Rician.
        yield (gain * np.hypot(pixels + real, imaginary)).clip(0, 255), lesion


def _deformation(rng: np.random.Generator) -> np.ndarray:
    """Draw where each pixel lies in the template, in mm from its centre: (2, size, size)."""
    linear = np.eye(2) + rng.normal(0, 0.035, (2, 2))
    bent = np.tensordot(linear, _GRID + rng.normal(0, 3, (2, 1, 1)), axes=1)
    return bent + np.stack([1.5 * _smooth_noise(rng, 9) for _ in range(2)])


def _tumour(coordinates: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw a lumpy tumour: each pixel's distance from its centre, in radii, and brightness."""
    centre = np.array([rng.uniform(-40, 40), rng.choice([-1, 1]) * rng.uniform(22, 38)])
    distance = np.linalg.norm(coordinates - centre[:, None, None], axis=0) / rng.uniform(11, 24)
    brightness = rng.uniform(1.0, 1.5) + 0.08 * _smooth_noise(rng, 30)
    return distance * np.exp(0.12 * _smooth_noise(rng, 14)), brightness


def _smooth_noise(rng: np.random.Generator, knots: int) -> np.ndarray:
    """Draw a smooth random field by interpolating a grid of `knots` by `knots` values."""
    coarse = Image.fromarray(rng.standard_normal((knots, knots), np.float32))
    return np.asarray(coarse.resize((_SIZE, _SIZE), Image.Resampling.BICUBIC))


@cache
def _template() -> np.ndarray:
    """Load grey matter, white matter and mm outside the brain: (3, levels, rows, columns)."""
    from nilearn import datasets

    grey, white = (
        np.asarray(load().dataobj)[:, ::-1, _LEVELS].T
        for load in (datasets.load_mni152_gm_template, datasets.load_mni152_wm_template)
    )
    brains = [ndimage.binary_closing(plane > 0.3, iterations=6) for plane in grey + white]
    outside = [ndimage.distance_transform_edt(~ndimage.binary_fill_holes(b)) for b in brains]
    return np.array([grey, white, outside]).clip(0)


def _png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
    return file.getvalue()
