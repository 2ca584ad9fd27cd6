import numpy as np
import pytest
from heads import head

from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.views import Frame

FRAME = Frame(208 / 176, 0.08, 0.1, 0.1)


def cohort(count=100, spread=0.005):
    """The shapes and margins of slices whose heads lie about `spread` from one place."""
    margins = np.random.default_rng(0).normal([0.08, 0.1, 0.1], spread, (count, 3))
    return np.tile([1, 1, 208, 176], (count, 1)), margins


def frames_of_folds(shapes, margins):
    folds = np.arange(len(shapes)) % 5
    return {Preprocessor.fit(shapes[folds != k], margins[folds != k]).frame for k in range(5)}


def test_heads_in_one_place_keep_their_frame():
    preprocessor = Preprocessor.fit(*cohort())
    assert (preprocessor.frame, preprocessor.space) == (FRAME, "native")


@pytest.mark.parametrize("outliers", [[0], [7], [0, 5, 10, 11]])
@pytest.mark.parametrize("fault", ["shifted", "resized", "volume"])
def test_a_few_outliers_decide_the_frame_in_no_fold(fault, outliers):
    shapes, margins = cohort()
    if fault == "shifted":
        margins[outliers] += 0.3
    else:
        shapes[outliers] = [1, 1, 256, 256] if fault == "resized" else [30, 1, 208, 176]
    assert frames_of_folds(shapes, margins) == {FRAME}


def test_other_cohorts_are_cropped():
    shapes, margins = cohort()
    of_two_sizes = shapes * np.where(np.arange(100)[:, np.newaxis] < 30, [1, 1, 2, 2], 1)
    in_two_places = margins + 0.2 * (np.arange(100)[:, np.newaxis] < 30)
    assert frames_of_folds(*cohort(spread=0.03)) == {None}
    assert frames_of_folds(of_two_sizes, margins) == {None}
    assert frames_of_folds(shapes, in_two_places) == {None}
    assert frames_of_folds(shapes * [20, 1, 1, 1], margins) == {None}
    assert Preprocessor.fit(*cohort(9)).space == "crop"


def test_a_padded_image_is_put_back_in_the_frame():
    image = head(0)[4]
    scan = PreprocessedScan(Scan.from_picture(image))
    preprocessor = Preprocessor(Frame(1, *scan.margins))
    padded = Scan.from_picture(np.pad(image, [(3, 40), (25, 0)]))
    expected = PreprocessedScan(scan.scan, preprocessor).slices(48)
    assert PreprocessedScan(padded, preprocessor).slices(48) == pytest.approx(expected, abs=0.02)


def test_preprocessors_agree_only_if_they_cut_every_scan_alike():
    shapes, margins = cohort()
    first, second = Preprocessor(FRAME), Preprocessor(Frame(208 / 176, 0.09, 0.11, 0.1))
    assert first.agrees_with(second, shapes, margins)
    assert Preprocessor().agrees_with(Preprocessor(), shapes, margins)
    assert not first.agrees_with(Preprocessor(), shapes, margins)
    assert not first.agrees_with(Preprocessor(FRAME, version=0), shapes, margins)
    margins[3] += 0.2
    assert first.agrees_with(first, shapes, margins)
    assert not first.agrees_with(second, shapes, margins)
