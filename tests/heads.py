"""Small made-up heads whose texture is their own, for the tests of who is who."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from braincad.io.scan import Scan
from braincad.preprocessing.head import grey_image


def head(seed, *, slices=8, side=96):
    """Bytes shaped (slices, rows, columns). Slices resemble their neighbours and no others."""
    rng = np.random.default_rng(seed)
    z, y, x = np.ogrid[-0.5 : 0.5 : slices * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j]
    radius = np.sqrt((x / 0.7) ** 2 + (y / 0.85) ** 2 + z**2)
    folds = gaussian_filter(rng.normal(size=radius.shape), (1, 2, 2))
    brain = 110 + 40 * np.tanh(folds / folds.std())
    tissue = np.select([radius < 0.8, radius < 0.88, radius < 1], [brain, 20, 220])
    return np.abs(gaussian_filter(tissue, (0, 0.8, 0.8)) + rng.normal(0, 2, radius.shape)).astype(
        np.uint8
    )


def volume(stack):
    return Scan(stack.T[np.newaxis].astype(np.float32), np.eye(4), in_mm=True)


def described(step, pictures):
    return np.array([step(Scan.from_picture(picture)) for picture in pictures])


def of_scan(step):
    """Adapt a step that takes a grey image so that it takes a scan."""
    return lambda scan: step(grey_image(scan))


def augmented(picture, rng):
    """Mirrored, turned by any angle, cropped, stretched, given a gamma and recompressed."""
    padded = np.pad(picture[:, :: rng.choice([-1, 1])], 12)
    image = Image.fromarray(padded).rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    near, far = rng.uniform(0, 0.1, (2, 2)) * image.size
    pixels = np.asarray(image.resize(image.size, box=(*near, *(image.size - far)))) / 255
    return recompressed((255 * pixels ** rng.uniform(0.75, 1.3)).astype(np.uint8))


def resized(picture, width, height):
    return np.asarray(Image.fromarray(picture).resize((width, height)))


def recompressed(picture):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))
