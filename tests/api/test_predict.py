from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, easy_cohort, predict, probabilities
from dicom_files import dicom_image, save_dicom
from heads import head
from PIL import Image
from scipy import ndimage

import braincad
from braincad.cohort.simulated import simulate_patient
from braincad.errors import InputError
from braincad.io.source import ScanSource


@pytest.fixture(scope="module")
def model(simulated):
    return braincad.train(simulated, "dwt+pca+svm", jobs=1)


def new_slice(label, seed):
    pixels, lesion = list(simulate_patient(label, 3, np.random.default_rng([99, seed])))[1]
    return pixels.astype(np.uint8), lesion


def saved(pixels, path):
    Image.fromarray(pixels).save(path)
    return path


def test_a_scan_gets_the_same_prediction_as_png_tiff_and_dicom(model, tmp_path):
    pixels = new_slice("tumour", 0)[0]
    deep = pixels.astype(np.uint16) * 200
    files = [saved(pixels, tmp_path / "a.png"), saved(deep, tmp_path / "a.tif")]
    files.append(save_dicom(dicom_image(deep // 20), tmp_path / "a.dcm"))
    found = probabilities(predict(model, files))
    assert found == pytest.approx(found[[0, 0, 0]], abs=1e-5)


@pytest.mark.usefixtures("unregistered")
def test_a_volume_is_one_scan_in_any_axis_order_and_gets_a_map_on_its_own_grid(model, tmp_path):
    model = replace(model, provenance=replace(model.provenance, volumes=True))  # Quicker to train.
    image = nibabel.Nifti1Image(head(0, slices=12).T, np.diag([2.0, 2, 6, 1]))
    turned = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    image.to_filename(tmp_path / "a.nii.gz")
    turned.to_filename(tmp_path / "b.nii.gz")
    result = model.predict([tmp_path / "a.nii.gz", tmp_path / "b.nii.gz"], jobs=1)
    first, second = probabilities(result.predictions)
    assert first == pytest.approx(second, abs=1e-6)
    result.save(tmp_path / "out")
    one, other = (nibabel.load(tmp_path / f"out/maps/{name}.nii.gz") for name in "ab")
    assert (other.shape, other.affine.tolist()) == (turned.shape, turned.affine.tolist())
    assert one.get_fdata().any()
    assert nibabel.as_closest_canonical(other).get_fdata() == pytest.approx(
        one.get_fdata(), abs=1e-5
    )


def test_unknown_columns_are_left_out_and_noise_is_unfamiliar(model, tmp_path):
    (tmp_path / "new").mkdir()
    saved(new_slice("healthy", 1)[0], tmp_path / "new/brain.png")
    saved(
        np.random.default_rng(0).integers(256, size=(99, 99), dtype="u1"),
        tmp_path / "new/noise.png",
    )
    page = (
        model.predict(tmp_path / "new", maps=True, jobs=1).save(tmp_path / "out").read_text("utf-8")
    )
    table = pd.read_csv(tmp_path / "out/predictions.csv")
    assert list(table) == [
        "method",
        "image",
        "predicted",
        "p_atrophy",
        "p_healthy",
        "p_tumour",
        "unfamiliar",
    ]
    assert dict(zip(table["image"], table["unfamiliar"], strict=True)) == {
        "brain.png": False,
        "noise.png": True,
    }
    assert "1 of 2 scans are unlike" in page
    assert sorted(path.name for path in (tmp_path / "out/maps").iterdir()) == [
        "brain.jpg",
        "noise.jpg",
    ]


def test_a_scan_is_predicted_alike_alone_in_a_batch_and_when_examined(model, simulated):
    batch = probabilities(predict(model, simulated))
    examined = model.examine(simulated.entries[7].source)
    assert list(examined.probabilities.values()) == pytest.approx(batch[7], abs=1e-12)


def test_other_contrasts_and_outlines_are_refused(model, tmp_path):
    Image.fromarray(np.dstack(head(0)[:3])).save(tmp_path / "three.tif")
    with pytest.raises(InputError, match=r"3 contrast.*model takes 1"):
        model.predict(tmp_path / "three.tif", jobs=1)
    with pytest.raises(InputError, match="lesion-guided"):
        braincad.segment(tmp_path / "three.tif", model=model)


@pytest.mark.parametrize("method", [QUICK, "texture+none+lssvm", "auto"])
def test_maps_peak_on_what_was_planted(tmp_path, method):
    trained = braincad.train(easy_cohort(tmp_path / "old", 20), method, jobs=1)
    easy_cohort(tmp_path / "new", 2, first_seed=70)
    examined = trained.examine(ScanSource((tmp_path / "new/71-0.png",)))
    x, y, _ = np.unravel_index(examined.map.argmax(), examined.map.shape)
    assert examined.predicted == "ill"
    assert 20 <= y < 36
    assert 22 <= x < 38


def test_maps_peak_on_simulated_tumours(model, tmp_path):
    hits = []
    for seed in range(20):
        pixels, lesion = new_slice("tumour", seed)
        examined = model.examine(ScanSource((saved(pixels, tmp_path / f"{seed}.png"),)))
        if examined.predicted == "tumour":
            near = ndimage.binary_dilation(lesion, iterations=3)
            hits.append(near.flat[examined.map[..., 0].T.argmax()])
    assert len(hits) >= 8
    assert np.mean(hits) > 0.6  # by chance, under 0.1


def test_maps_that_are_asked_for_are_drawn_without_the_other_pictures(model, tmp_path):
    scan = saved(new_slice("tumour", 0)[0], tmp_path / "a.png")
    assert list(model.predict(scan, maps=True, pictures=False, jobs=1).maps) == ["a"]
    assert not model.predict(scan, pictures=False, jobs=1).maps
