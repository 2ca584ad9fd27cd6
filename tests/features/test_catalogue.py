import pickle
import subprocess
import sys
from functools import partial

import cloudpickle
import numpy as np
import pytest
from heads import head, volume

from braincad.errors import InputError
from braincad.features.catalogue import EXTRACTORS, parse_extractor
from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor


@pytest.fixture(scope="module")
def two_contrasts():
    return PreprocessedScan(Scan.from_picture(np.dstack([head(0)[4], head(1)[4]])))


def test_names_and_settings_are_parsed():
    assert parse_extractor("DWT") == EXTRACTORS["dwt"]
    assert parse_extractor(EXTRACTORS["hog"]) is EXTRACTORS["hog"]
    assert parse_extractor("dwt:level=2").settings == {"level": 2, "envelope": 5}


@pytest.mark.parametrize(
    ("spec", "message"),
    [("dwtt", "Did you mean dwt"), ("dwt:level=2/3", "not tuned"), (3, "cannot be the features")],
)
def test_bad_features_are_refused(spec, message):
    with pytest.raises(InputError, match=message):
        parse_extractor(spec)


@pytest.mark.parametrize("name", EXTRACTORS)
def test_an_extractor_equals_the_copy_that_a_worker_gets(name):
    assert pickle.loads(pickle.dumps(EXTRACTORS[name])) in {EXTRACTORS[name]}


@pytest.mark.parametrize("name", [name for name, each in EXTRACTORS.items() if each.image_side])
def test_rows_of_images_have_the_declared_side(name, two_contrasts):
    extractor = EXTRACTORS[name]
    side = extractor.image_side(extractor.settings)
    assert extractor(two_contrasts).shape[1] % (2 * side**2) == 0


def test_the_catalogue_is_light_to_import():
    code = "import sys, braincad.features.catalogue; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"sklearn", "torch", "numba", "SimpleITK", "scipy.ndimage", "pandas", "skimage", "pywt"}
    assert not heavy & set(run.stdout.split())


def test_a_function_gets_its_own_copy_of_each_contrast(two_contrasts):
    def brightness(image):
        assert (image.shape, image.dtype, image.flags.owndata) == ((256, 256), np.float32, True)
        result = [image.mean(), image.max()]
        image[:] = 0
        return result

    extractor = parse_extractor(brightness)
    first, second = two_contrasts.slices(256)[0]
    expected = [[first.mean(), first.max(), second.mean(), second.max()]]
    np.testing.assert_array_equal(extractor(two_contrasts), expected)
    assert (extractor.name, extractor.version, extractor.costly) == ("brightness", None, True)
    assert extractor in {parse_extractor(brightness)}


def test_a_closure_that_gives_a_scalar_describes_each_slice_in_a_worker():
    level = 0.3
    extractor = parse_extractor(lambda image: (image > level).sum())
    scan = PreprocessedScan(volume(head(0, slices=5)))
    rows = pickle.loads(cloudpickle.dumps(extractor))(scan)
    np.testing.assert_array_equal(rows, (scan.slices(256) > level).sum(axis=(2, 3)))
    assert (extractor.name, rows.dtype) == ("lambda", np.float32)
    assert parse_extractor(partial(np.percentile, q=[5, 95])).name == "percentile"


@pytest.mark.parametrize(
    "result",
    [None, "1", {"mean": 1}, [], [1j], [np.nan], [1e300], np.ones((2, 2)), [[1], [1, 2]]],
    ids=str,
)
def test_a_result_that_is_no_finite_vector_is_refused_by_name(result, two_contrasts):
    def my_features(image):
        return result

    with pytest.raises(InputError, match="my_features returned"):
        parse_extractor(my_features)(two_contrasts)


def test_vectors_of_several_lengths_are_refused(two_contrasts):
    lengths = iter([2, 3])
    with pytest.raises(InputError, match="of 2 and of 3 numbers"):
        parse_extractor(lambda image: np.ones(next(lengths)))(two_contrasts)


@pytest.mark.parametrize("name", ["texture", "dwpt", "ripplet"])
def test_a_row_describes_each_contrast_in_turn(name):
    image = np.pad(np.random.default_rng(0).uniform(50, 200, (40, 30)), 12)
    one, two = (
        EXTRACTORS[name](PreprocessedScan(Scan.from_picture(pixels), Preprocessor()))
        for pixels in (image, np.dstack([image, image]))
    )
    assert len(one) == 1
    assert np.isfinite(one).all()
    np.testing.assert_allclose(two, np.hstack([one, one]), rtol=1e-4, atol=1e-6)
