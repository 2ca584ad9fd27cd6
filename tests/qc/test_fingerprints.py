import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from braincad.cohort.simulated import CLASSES, simulate_patient
from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.qc.fingerprints import make_fingerprints, match_views, views

CHANGES = {
    "as it is": lambda image: image,
    "re-windowed": lambda image: image.point(lambda level: 200 * (level / 255) ** 0.8),
    "cropped": lambda image: image.crop(image.point(lambda level: level > 40).getbbox()),
    "framed in white": lambda image: ImageOps.expand(image, (30, 10, 0, 25), 255),
    "mirrored and turned": lambda image: image.transpose(Image.Transpose.TRANSPOSE),
    "tilted": lambda image: image.rotate(20, Image.Resampling.BICUBIC, expand=True),
}


def views_of(images):
    scans = (Scan.from_picture(np.asarray(image, np.float32)) for image in images)
    return np.array([views(PreprocessedScan(scan, Preprocessor())) for scan in scans])


def resaved(image):
    image.resize((224, 224), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
    return Image.open(file)


@pytest.fixture(scope="module")
def people():
    """One slice each of 60 heads from one template, which look more alike than real ones."""
    stacks = (simulate_patient(CLASSES[n % 3], 1, np.random.default_rng(n)) for n in range(60))
    return [Image.fromarray(next(iter(each))[0].astype(np.uint8)) for each in stacks]


@pytest.fixture(scope="module")
def known(people):
    return make_fingerprints(views_of(people[:40])[:, 0])


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_known_and_strangers_are_not(people, known, change):
    found = match_views(views_of(resaved(CHANGES[change](each)) for each in people[20:]), known)
    assert found[:20].mean() >= 0.9
    assert not found[20:].any()


def test_they_are_small_and_the_same_alone_as_in_a_batch(people, known):
    assert known.nbytes <= 200 * len(known)
    alone = make_fingerprints(views_of(people[7:8])[:, 0])
    assert np.unpackbits(alone ^ known[7]).mean() < 0.01  # Rounding may tip a sign.


@pytest.mark.parametrize("count", [2, 5])
def test_a_tiny_training_set_is_known_too(people, known, count):
    assert list(match_views(views_of([people[1], people[50]]), known[:count])) == [True, False]


def test_featureless_pictures_match_nothing(known):
    pictures = [np.pad(np.ones((40, 40)), 20), 1 - np.pad(np.ones((4, 4)), 38), np.eye(8)]
    assert not match_views(views_of(pictures), known).any()
