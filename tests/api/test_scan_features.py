import pickle

import nibabel
import numpy as np
import pandas as pd
import pytest
from cohorts import easy_cohort
from heads import head
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from braincad import InputError, ScanFeatures, extract_features

PIXELS = "pixels:size=8"


def read(paths):
    return [np.asarray(Image.open(path)) for path in paths]


CONTAINERS = {
    "list of paths": list,
    "list of text": lambda paths: list(map(str, paths)),
    "array of text": lambda paths: np.array(list(map(str, paths))),
    "column of text": lambda paths: np.array(list(map(str, paths)))[:, np.newaxis],
    "list of arrays": read,
    "3D array": lambda paths: np.stack(read(paths)),
    "Series": lambda paths: pd.Series(list(paths), index=range(len(paths), 0, -1)),
    "Series of arrays": lambda paths: pd.Series(read(paths)),
    "DataFrame": lambda paths: pd.DataFrame({"age": 60, "image": paths}),
    "DataFrame of one column": lambda paths: pd.DataFrame({"file": paths}),
}


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    table = easy_cohort(tmp_path_factory.mktemp("easy"))
    frame = pd.read_csv(table).sample(frac=1, random_state=0, ignore_index=True)
    return frame.assign(image=[table.parent / name for name in frame["image"]])


@pytest.fixture(scope="module")
def expected(frame):
    return extract_features(frame, PIXELS, jobs=1).filter(like="pixels_")


def classifier(features=PIXELS):
    return make_pipeline(ScanFeatures(features), LogisticRegression(C=100))


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_rows_of_extract_features_and_cross_validates(
    container, frame, expected
):
    X = CONTAINERS[container](frame["image"])
    assert np.array_equal(ScanFeatures(PIXELS).fit_transform(X), expected)
    assert np.array_equal(ScanFeatures(PIXELS).fit(X).transform(X), expected)
    options = {
        "y": frame["label"],
        "groups": frame["patient"],
        "cv": GroupKFold(3),
        "scoring": "neg_log_loss",
    }
    scores = cross_val_score(classifier(), X, **options, error_score="raise")
    assert scores == pytest.approx(
        cross_val_score(classifier()[-1], expected.to_numpy(), **options), rel=1e-3
    )


def test_a_grid_search_chooses_the_features_that_see_the_lesion(frame):
    grid = {"scanfeatures__features": [lambda image: image[:2, 0] * 0, PIXELS]}
    search = GridSearchCV(classifier("dwt"), grid, cv=GroupKFold(3), error_score="raise")
    search.fit(frame["image"], frame["label"], groups=frame["patient"])
    assert (search.best_params_, search.best_score_) == ({"scanfeatures__features": PIXELS}, 1)
    assert list(search.predict(frame["image"])) == list(frame["label"])


def test_a_clone_is_unfitted_and_a_pickle_keeps_the_frame(frame, expected):
    fitted = ScanFeatures(PIXELS, jobs=2).fit(frame["image"])
    assert clone(fitted).get_params() == {"features": PIXELS, "jobs": 2}
    with pytest.raises(NotFittedError):
        clone(fitted).transform(frame["image"])
    one = frame["image"][:1]
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).transform(one), expected[:1])
    assert not np.array_equal(clone(fitted).fit_transform(one), expected[:1])  # It is cropped.


def test_pandas_output_has_the_columns_of_extract_features_and_the_index_of_the_input(
    frame, expected
):
    transformer, X = ScanFeatures(PIXELS).set_output(transform="pandas"), frame["image"][::-1]
    for found in transformer.fit_transform(X), transformer.transform(X):
        pd.testing.assert_frame_equal(found, expected[::-1], check_column_type=False)
    assert transformer.transform(read(X)).equals(found.reset_index(drop=True))


@pytest.mark.parametrize("container", ["list of paths", "list of arrays", "Series", "DataFrame"])
def test_a_repeated_sample_gets_a_row_each_time(container, frame, expected):
    drawn = [3, 0, 3, 3, 7, 0]
    X = CONTAINERS[container](frame["image"][drawn])
    found = ScanFeatures(PIXELS).fit(frame["image"]).transform(X)
    assert np.array_equal(found, expected.iloc[drawn])


@pytest.mark.usefixtures("unregistered")
@pytest.mark.filterwarnings("ignore:.*could not be aligned")
@pytest.mark.filterwarnings("ignore:.*only part of the brain")
def test_a_volume_gives_the_mean_of_its_slices(tmp_path):
    volumes = [
        nibabel.Nifti1Image(head(n, slices=8 + 4 * n).T, np.diag([2.0, 2, 6, 1])) for n in (0, 1)
    ]
    volumes[0].to_filename(tmp_path / "a.nii")
    X = [volumes[1], tmp_path / "a.nii", head(2)[4]]
    means = [extract_features(scan, PIXELS, jobs=1).filter(like="pixels_").mean() for scan in X]
    assert ScanFeatures(PIXELS).fit_transform(X) == pytest.approx(np.array(means), abs=1e-6)


def test_a_warning_about_a_scan_is_passed_on():
    with pytest.warns(UserWarning, match="could not be aligned"):
        ScanFeatures(PIXELS).fit([nibabel.Nifti1Image(head(0, side=24).T, np.eye(4))])


def test_a_sample_that_cannot_be_used_is_refused_rather_than_dropped(frame, tmp_path):
    fitted = ScanFeatures(PIXELS).fit(frame["image"])
    Image.fromarray(np.dstack(head(0)[:3])).save(tmp_path / "three.tif")
    for wrong in None, tmp_path / "absent.png", tmp_path / "three.tif", np.zeros((64, 64)):
        with pytest.raises(InputError):
            fitted.transform([*frame["image"], wrong])
