from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from backbones import tiny_backbone, write_backbone  # noqa: F401
from cohorts import changed, probabilities
from heads import head
from PIL import Image

import braincad
from braincad.errors import InputError
from braincad.features.view import View
from braincad.methods.lesion_guided import LesionGuided
from braincad.methods.stages.machines import LSSVM
from braincad.runtime.output import csv_text
from braincad.io.source import MaskSource
from braincad.study.checkpoints import method_key
from braincad.validation.overlap import dice

pytestmark = pytest.mark.usefixtures("tiny_backbone")

BRIEF = LesionGuided(epochs=0, least_steps=2)


def patient(seed, *, ill):
    """A slice and its mask. The lesion is oblong and off-centre, so a turned outline misses it."""
    pixels, mask = head(seed, slices=8, side=64)[4] // 2, np.zeros((64, 64), bool)
    top, left = np.random.default_rng(seed).integers(16, 34, 2)
    mask[top : top + 9, left : left + 15] = ill
    return np.where(mask, 255, pixels).astype(np.uint8), mask


def write_patients(folder, seeds):
    rows = []
    for seed in seeds:
        pixels, mask = patient(seed, ill=seed % 2)
        Image.fromarray(pixels).save(folder / f"{seed}.png")
        Image.fromarray(mask).save(folder / f"{seed}-mask.png")
        label, fold = ["healthy", "ill"][seed % 2], 1 + seed // 2 % 2
        files = {"image": f"{seed}.png", "mask": f"{seed}-mask.png"}
        rows.append(files | {"label": label, "patient": seed, "fold": fold})
    (folder / "scans.csv").write_text(csv_text(rows), "utf-8")
    return braincad.load_cohort(folder / "scans.csv")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("training"), range(16))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("unseen"), range(100, 106))


@pytest.fixture(scope="module")
def model(cohort, tiny_backbone):  # noqa: F811
    first, *others = cohort.entries
    gappy = cohort.with_entries([replace(first, mask=None), *others])
    return braincad.train(gappy, LesionGuided(least_steps=50), jobs=1)


@pytest.fixture(scope="module")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "lesions.braincad"
    model.save(path)
    return path


def outlines(model, scans):
    return list(braincad.segment(scans, model=model, jobs=1).masks)


def test_it_names_and_outlines_new_lesions_and_leaves_healthy_scans_blank(model, unseen):
    predicted = model.predict(unseen, jobs=1).predictions["predicted"]
    assert list(predicted) == [entry.label for entry in unseen.entries]
    for entry, drawn in zip(unseen.entries, outlines(model, unseen), strict=True):
        reference = entry.mask.read(entry.source.read()).voxels
        assert dice(drawn.voxels, reference) > 0.75 if reference.any() else not drawn.voxels.any()


def test_a_saved_model_gives_the_same_results_and_holds_no_path(model, model_file, unseen):
    loaded = braincad.load_model(model_file)
    before, after = (each.predict(unseen, jobs=1).predictions for each in (model, loaded))
    pd.testing.assert_frame_equal(before, after)
    pairs = zip(outlines(model, unseen), outlines(loaded, unseen), strict=True)
    assert all(np.array_equal(one.voxels, other.voxels) for one, other in pairs)
    assert model_file.parent.parent.name.encode() not in model_file.read_bytes()


def test_a_model_opens_and_agrees_in_another_precision(model, model_file, unseen, monkeypatch):
    import torch

    from braincad.deep.device import Device

    before = probabilities(model.predict(unseen, jobs=1).predictions)
    other = torch.float32 if Device.fastest().dtype == torch.bfloat16 else torch.bfloat16
    monkeypatch.setattr(Device, "fastest", lambda: Device("cpu", other))
    after = braincad.load_model(model_file).predict(unseen, jobs=1).predictions
    np.testing.assert_allclose(probabilities(after), before, atol=0.03)


def test_another_backbone_is_refused(model_file, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path, seed=1)))
    with pytest.raises(InputError, match="trained on a backbone with the SHA-256"):
        braincad.load_model(model_file)


def test_finished_folds_are_not_reused_with_another_backbone(tmp_path, monkeypatch):
    before = method_key(LesionGuided())
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path, seed=1)))
    assert method_key(LesionGuided()) != before


def test_a_volume_is_outlined_on_its_own_grid_whatever_its_axes(model, tmp_path):
    slices = [patient(101, ill=level in (1, 2)) for level in range(5)]
    pixels, mask = (np.array(part).T for part in zip(*slices, strict=True))
    affine = np.diag([-3.0, -3, 5, 1])
    image, reference = (
        nibabel.Nifti1Image(part, affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
        for part in (pixels, mask.astype(np.uint8))
    )
    image.to_filename(tmp_path / "turned.nii")
    [drawn] = outlines(model, tmp_path / "turned.nii")
    assert dice(drawn.voxels, reference.get_fdata() > 0) > 0.75


def test_the_evidence_lies_on_the_lesion(model, unseen):
    entry = unseen.entries[1]
    view = View(entry.source.read())
    against, evidence = (
        view.on_scan_grid(model.record.fitted.explain(view, label)) for label in (0, 1)
    )
    lesion = entry.mask.read(view.scan).voxels
    assert lesion.flat[evidence.argmax()]
    assert against[lesion].mean() < 0 < evidence[lesion].mean()


def test_a_test_scans_reference_mask_changes_no_prediction(cohort):
    wrong = MaskSource(cohort.entries[3].mask.files)
    swapped = changed(cohort, mask=lambda entry: wrong if entry.fold == "1" else entry.mask)
    before, after = (
        braincad.evaluate(each, BRIEF, jobs=1).predictions for each in (cohort, swapped)
    )
    tested = before["fold"].astype(str) == "1"
    assert np.array_equal(probabilities(before[tested]), probabilities(after[tested]))
    assert not np.array_equal(probabilities(before[~tested]), probabilities(after[~tested]))


def test_it_trains_on_masks_alone(cohort, unseen, tmp_path):
    braincad.train(changed(cohort, label=lambda _: None), BRIEF, jobs=1).save(tmp_path / "model")
    drawn = outlines(braincad.load_model(tmp_path / "model"), unseen)
    assert [mask.voxels.shape for mask in drawn] == [(64, 64, 1)] * len(unseen)


def test_it_refuses_a_cohort_with_no_lesion_to_learn_from(cohort):
    with pytest.raises(InputError, match="mask"):
        braincad.train(changed(cohort, mask=lambda _: None), BRIEF, jobs=1)
    with pytest.raises(InputError, match="empty"):
        braincad.train(changed(cohort, mask=lambda _: cohort.entries[0].mask), BRIEF, jobs=1)


def test_too_many_scans_are_refused_before_any_training(cohort, monkeypatch):
    monkeypatch.setattr("braincad.methods.lesion_guided.LSSVM", replace(LSSVM, most_rows=15))
    monkeypatch.delattr("braincad.deep.learning.fit_decoder")
    with pytest.raises(InputError, match=r"holds 15 training scans .* there are 16"):
        braincad.train(cohort, BRIEF, jobs=1)
