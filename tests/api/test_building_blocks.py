import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from cohorts import easy_cohort
from heads import head
from PIL import Image

import braincad
from braincad import InputError, Scan, estimate_patients, extract_features
from braincad.features.catalogue import parse_extractor
from braincad.preprocessing.preprocessor import PreprocessedScan

PIXELS = "pixels:size=8"


def values(table):
    return table.filter(regex=r"_\d+$").to_numpy()


def test_features_come_in_the_tables_order_beside_its_names(tmp_path):
    table = easy_cohort(tmp_path, 4)
    pd.read_csv(table).sample(frac=1, random_state=0).to_csv(table, index=False)
    found, names = extract_features(table, PIXELS, jobs=1), ["image", "patient", "label"]
    assert list(found) == [*names, *(f"pixels_{number}" for number in range(64))]
    assert found[names].to_dict("list") == pd.read_csv(table).to_dict("list")
    scans = [Scan.from_picture(np.asarray(Image.open(tmp_path / name))) for name in found["image"]]
    expected = [parse_extractor(PIXELS)(PreprocessedScan(scan))[0] for scan in scans]
    assert values(found).dtype == np.float32
    assert np.array_equal(values(found), expected)
    assert found.attrs == {"preprocessing": "crop", "findings": ()}


def test_ten_images_in_one_frame_keep_it(tmp_path):
    found = extract_features(easy_cohort(tmp_path), PIXELS, jobs=1)
    assert found.attrs["preprocessing"] == "native"
    cropped = extract_features(tmp_path / "0-0.png", PIXELS, jobs=1)
    assert values(found)[0].mean() < 0.9 * values(cropped).mean()  # The dark margins are kept.


@pytest.mark.usefixtures("unregistered")
def test_a_volume_gives_a_numbered_row_for_each_slice():
    volume = nibabel.Nifti1Image(head(0, slices=12).T, np.diag([2.0, 2, 6, 1]))
    found = extract_features([volume, head(1)[4]], PIXELS, jobs=1)
    count = len(found) - 1
    assert count > 1
    assert list(found)[:3] == ["image", "slice", "pixels_0"]
    assert list(found["image"]) == ["image-1"] * count + ["array-1"]
    assert list(found["slice"]) == [*range(count), 0]


def test_a_users_function_gets_the_preprocessed_image():
    image = head(0)[4]
    found = extract_features(image, lambda pixels: [*pixels.shape, pixels.mean()], jobs=1)
    expected = PreprocessedScan(Scan.from_picture(image)).slices(256).mean()
    assert list(found) == ["image", "lambda_0", "lambda_1", "lambda_2"]
    assert values(found)[0] == pytest.approx([256, 256, expected])


def test_a_function_whose_length_varies_between_scans_is_refused():
    with pytest.raises(InputError, match="same number for every scan"):
        extract_features([head(0)[4], head(1)[0]], lambda image: image[image > 0.5], jobs=1)


def test_a_bad_scan_is_refused_or_skipped_without_shifting_the_rows(tmp_path):
    table = easy_cohort(tmp_path, 4)
    expected = extract_features(table, PIXELS, jobs=1).query("image != '1-0.png'")
    (tmp_path / "1-0.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"1-0\.png"):
        extract_features(table, PIXELS, jobs=1)
    found = extract_features(table, PIXELS, skip_bad=True, jobs=1)
    assert found.equals(expected.reset_index(drop=True))
    assert "1-0.png" in found.attrs["findings"][0].items[0]


def partition(groups):
    return pd.factorize(np.asarray(groups))[0].tolist()


def test_patients_are_estimated_in_the_order_given_and_as_check_estimates_them(tmp_path):
    table = easy_cohort(tmp_path, 20, slices=3, patient=None)
    expected = braincad.check(table, jobs=1).cohort["patient"]
    assert partition(estimate_patients(table, jobs=1)) == partition(expected)
    truth = np.repeat(np.arange(20), 3)
    assert len(set(zip(truth, expected, strict=True))) <= 21  # At most one patient is parted.
    assert len(set(expected)) >= 10

    order = np.random.default_rng(0).permutation(60)
    files = [tmp_path / name for name in pd.read_csv(table)["image"][order]]
    arrays = [np.asarray(Image.open(file)) for file in files]
    for scans in files, arrays, np.stack(arrays), pd.Series(files, index=order):
        groups = estimate_patients(scans, jobs=1)
        assert partition(groups) == partition(expected[order])
        assert set(groups) == set(range(len(set(expected))))


def test_given_ids_are_respected_and_duplicates_joined(tmp_path):
    table = easy_cohort(tmp_path, 4)
    shutil.copy(tmp_path / "0-0.png", tmp_path / "2-1.png")
    assert partition(estimate_patients(table, jobs=1)) == [0, 0, 1, 1, 0, 0, 2, 2]


def test_a_repeated_path_gets_a_group_each_time(tmp_path):
    easy_cohort(tmp_path, 4)
    groups = estimate_patients([tmp_path / f"{number}-0.png" for number in (0, 1, 2, 0)], jobs=1)
    assert len(groups) == 4
    assert groups[0] == groups[3]
