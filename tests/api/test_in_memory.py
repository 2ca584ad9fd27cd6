"""Arrays, nibabel images and data frames give the same results as their files."""

from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, easy_cohort, evaluate, predict, probabilities
from phantoms import box_around, head_with_lesion
from PIL import Image
from scan_files import volume

import braincad
from braincad import InputError

both_ways = pytest.mark.parametrize("jobs", [1, 2])
# With this a phantom is too small to be a head, which spares even a worker a futile registration.
AFFINE = np.diag([-0.5, -0.5, 1, 1])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return easy_cohort(tmp_path_factory.mktemp("easy"), age=[50, 71, 63] * 4)


@pytest.fixture(scope="module")
def model(table):
    return braincad.train(table, QUICK, jobs=1)


@pytest.fixture
def paths(table):
    frame = pd.read_csv(table)
    return frame.assign(image=[table.parent / name for name in frame["image"]])


@pytest.fixture
def arrays(paths):
    return paths.assign(image=[np.asarray(Image.open(path)) for path in paths["image"]])


@pytest.fixture(autouse=True)
def _cold_cache_and_small_tasks(own_cache, monkeypatch):
    """Compute every result anew, and with two jobs send even these few scans to workers."""
    monkeypatch.setattr("braincad.features.extraction._BATCH_SCANS", 5)
    monkeypatch.setattr("braincad.api.segmentation._MIN_BYTES_FOR_WORKERS", 0)


@both_ways
def test_arrays_and_data_frames_are_predicted_like_files(model, table, paths, arrays, jobs):
    expected = predict(model, table).drop(columns="image")
    for frame in paths, arrays:
        assert predict(model, frame, jobs=jobs).drop(columns="image").equals(expected)
    listed = model.predict(list(arrays["image"]), maps=True, jobs=jobs)
    assert (probabilities(listed.predictions) == probabilities(expected)).all()
    assert list(listed.maps.values()) == list(model.predict(table, maps=True, jobs=1).maps.values())
    alone = predict(model, arrays["image"][3], jobs=jobs)
    assert probabilities(alone) == pytest.approx(probabilities(expected)[[3]], abs=1e-12)


@both_ways
def test_a_nibabel_image_is_predicted_and_mapped_like_its_file(model, tmp_path, jobs):
    model = replace(model, provenance=replace(model.provenance, volumes=True))  # Quicker to train.
    scan, _ = head_with_lesion(slices=12)
    path = volume(tmp_path / "head.nii.gz", scan.voxels[0], AFFINE)
    images = [nibabel.load(path), nibabel.Nifti1Image(scan.voxels[0], AFFINE)]
    expected, found = model.predict(path, jobs=1), model.predict(images, jobs=jobs)
    assert probabilities(found.predictions) == pytest.approx(
        probabilities(expected.predictions)[[0, 0]], abs=1e-12
    )
    expected.save(tmp_path / "file")
    found.save(tmp_path / "memory")
    maps = [nibabel.load(path) for path in tmp_path.glob("*/maps/*.nii.gz")]
    assert len(maps) == 3
    for each in maps:
        assert np.array_equal(each.affine, AFFINE)
        assert np.array_equal(each.get_fdata(), maps[0].get_fdata())


@both_ways
def test_a_data_frame_is_evaluated_like_its_table(table, paths, arrays, jobs):
    expected = evaluate(table, repeats=1)
    for frame in paths, arrays:
        found = braincad.evaluate(frame, QUICK, repeats=1, pictures=jobs > 1, jobs=jobs)
        assert found.predictions.drop(columns="image").equals(
            expected.predictions.drop(columns="image")
        )
        assert found.record.best.per_patient == expected.record.best.per_patient
        assert found.record.baselines[0] == expected.record.baselines[0]  # That of the ages.


def test_arrays_are_checked_and_train_the_same_model(model, table, arrays, tmp_path):
    trained = braincad.train(arrays, QUICK, jobs=1)
    assert predict(trained, table).equals(predict(model, table))
    checked = braincad.check(arrays, jobs=1)
    assert checked.record.cohort.patients == 12
    checked.save(tmp_path / "out")
    assert list(pd.read_csv(tmp_path / "out/scans.csv")["label"]) == list(arrays["label"])


@both_ways
@pytest.mark.parametrize("slices", [1, 30])
def test_images_in_memory_get_the_masks_and_scores_of_their_files(tmp_path, slices, jobs):
    scan, truth = head_with_lesion(slices=slices)
    box, voxels = box_around(truth).numbers, scan.voxels[0].astype(np.uint8)
    if slices == 1:
        images = [voxels[..., 0].T, truth[..., 0].T]
        files = [tmp_path / "scan.png", tmp_path / "truth.png"]
        for image, file in zip(images, files, strict=True):
            Image.fromarray(image).save(file)
    else:
        images = [nibabel.Nifti1Image(each.astype("u1"), AFFINE) for each in (voxels, truth)]
        files = [
            volume(tmp_path / f"{name}.nii", np.asarray(image.dataobj), AFFINE)
            for name, image in zip(("scan", "truth"), images, strict=True)
        ]
    frame = pd.DataFrame({"image": [files[0], images[0]], "mask": [files[1], images[1]]})
    both = braincad.segment(frame, box=box, method="otsu", jobs=jobs)
    alone = braincad.segment(images[0], box=box, method="otsu", jobs=jobs)
    for mask in both.masks[1], alone.masks[0]:
        assert np.array_equal(mask.voxels, both.masks[0].voxels)
    from_file, from_memory = both.table.drop(columns=["image", "mask"]).to_dict("records")
    assert from_memory == from_file
    assert from_file["dice"] > 0.9
    both.save(tmp_path / "out")
    assert len({(tmp_path / "out" / name).read_bytes() for name in both.table["mask"]}) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        None,
        3,
        b"a.png",
        object(),
        {"image": "a.png"},
        [],
        [None],
        [[1, 2], [3, 4]],
        np.zeros(9),
        np.zeros((2,) * 5),
        pd.DataFrame(),
        pd.DataFrame({"image": [{}]}),
    ],
    ids=lambda wrong: type(wrong).__name__,
)
def test_anything_else_is_an_input_error(model, wrong):
    for function in (
        braincad.check,
        braincad.evaluate,
        braincad.train,
        braincad.segment,
        braincad.estimate_patients,
        braincad.ScanFeatures().fit,
        model.predict,
        lambda scans: braincad.extract_features(scans, "dwt"),
    ):
        with pytest.raises(InputError):
            function(wrong)
