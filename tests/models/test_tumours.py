"""The ready-trained model `tumours` as it ships, on simulated scans that it has never seen."""

import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from labelled_heads import POINTS, painted_head
from PIL import Image

import braincad
from braincad.cohort.simulated import simulate_patient
from braincad.models.ready import READY

NONE = "no lesion found"


@pytest.fixture(scope="module")
def model():
    return braincad.load_model("tumours")


def slices(label, count):
    """Give the middle slice of each of some simulated patients, with its mask."""
    rng = np.random.default_rng(0)
    return [list(simulate_patient(label, 3, rng))[1] for _ in range(count)]


def predict(model, scans):
    return model.predict(scans, pictures=False, jobs=1)


def test_it_is_small_and_knows_all_its_training_scans(model):
    assert READY["tumours"].file.stat().st_size < 10e6
    assert tuple(model.classes) == ("glioma", "meningioma", "pituitary")
    assert len(model.provenance.fingerprints) == model.provenance.scans == 3064 + 96


def test_it_outlines_tumours_and_clears_slices_without_one(model):
    ill, well = slices("tumour", 10), slices("healthy", 10)
    result = predict(model, [pixels for pixels, _ in ill + well])
    found = (result.predictions["predicted"] != NONE).to_numpy()
    assert found[:10].sum() >= 8 and found[10:].sum() <= 1

    drawn = [each.voxels.squeeze().T > 0 for each in result.masks]
    assert [mask.any() for mask in drawn] == found.tolist()
    dice = [2 * (a & b).sum() / (a.sum() + b.sum()) for a, (_, b) in zip(drawn, ill, strict=False)]
    assert np.median(dice) > 0.7


def test_mirroring_margins_and_the_range_of_values_change_little(model):
    [(pixels, _)] = slices("tumour", 1)
    scans = [pixels, np.fliplr(pixels), np.pad(pixels, ((40, 0), (10, 70))), 16 * pixels]
    table = predict(model, scans).predictions
    assert table["predicted"].nunique() == 1
    assert np.ptp(table.filter(like="p_").to_numpy(), axis=0).max() < 0.1


def test_it_clears_a_whole_head_and_finds_an_enhancing_ring_in_it(model):
    head = painted_head()
    radii = np.linalg.norm(POINTS - (30, 10, 25), axis=-1)
    ring = np.select([radii < 11, radii < 18], [180, 800], head.voxels[0]).astype(np.float32)
    scans = [head, replace(head, voxels=ring[np.newaxis])]
    result = predict(model, [nibabel.Nifti1Image(each.voxels[0], each.affine) for each in scans])
    assert result.predictions["predicted"].tolist() == [NONE, "glioma"]
    mask, lesion = result.masks[1].voxels > 0, radii < 18
    assert 2 * (mask & lesion).sum() / (mask.sum() + lesion.sum()) > 0.7


def test_the_command_needs_no_torch(tmp_path):
    [(pixels, _)] = slices("tumour", 1)
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "slice.png")
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'onnx']));"
        "from braincad.cli import main; main()"
    )
    arguments = ["predict", "tumours", "slice.png", "--out", "out"]
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, check=True)
    assert len(list((tmp_path / "out/masks").iterdir())) == 1
