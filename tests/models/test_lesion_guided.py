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
from braincad.estimators.catalogue import CLASSIFIERS
from braincad.features.table import FeatureTable
from braincad.io.source import MaskSource, ScanSource
from braincad.models.lesion_guided import LesionGuided
from braincad.models.method import TrainingSet
from braincad.models.serialisation import deserialise, serialise
from braincad.models.tasks import ClassificationTask, SegmentationTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.output import csv_text
from braincad.segmentation.metrics import dice

pytestmark = pytest.mark.usefixtures("tiny_backbone")

BRIEF = LesionGuided(epochs=0, min_steps=2)
TASK = ClassificationTask.of(["healthy", "ill"])


def patient(seed, *, ill):
    """A slice and its mask. The lesion is oblong and off-centre, so a transposed mask misses it."""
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


def sources(cohort):
    return FeatureTable.of_sources(tuple(cohort["source"]))


@pytest.fixture(scope="module")
def training(cohort):
    """The first scan has a label but no mask."""
    targets, masks = TASK.encode(cohort["label"]), (None, *cohort["mask"][1:])
    return TrainingSet(sources(cohort), targets, np.arange(len(cohort)), TASK, masks=masks)


@pytest.fixture(scope="module")
def fitted(training, tiny_backbone):  # noqa: F811
    return LesionGuided(min_steps=50).fit(training)[0]


def test_it_classifies_and_segments_new_lesions_and_leaves_healthy_scans_blank(fitted, unseen):
    output = fitted.predict(sources(unseen))
    assert list(output.values.argmax(axis=1)) == list(TASK.encode(unseen["label"]))
    for entry, mask in zip(unseen.entries, output.masks, strict=True):
        reference = entry.mask.read(entry.source.read())
        assert dice(mask.voxels, reference.voxels) > 0.75 if reference.count else not mask.count


def test_it_gives_the_same_results_after_serialisation(fitted, unseen):
    restored = deserialise(*serialise(fitted))
    before, after = (each.predict(sources(unseen)) for each in (fitted, restored))
    assert np.array_equal(before.values, after.values)
    pairs = zip(before.masks, after.masks, strict=True)
    assert all(np.array_equal(one.voxels, other.voxels) for one, other in pairs)


def test_it_agrees_and_probes_alike_in_another_precision(fitted, unseen, monkeypatch):
    import torch

    from braincad.deep.backbone import Device

    scan = PreprocessedScan(unseen["source"][1].read())
    before, probed = fitted.predict(sources(unseen)), fitted.probe(scan, {})
    other = torch.float32 if Device.fastest().dtype == torch.bfloat16 else torch.bfloat16
    monkeypatch.setattr(Device, "fastest", lambda: Device("cpu", other))
    np.testing.assert_allclose(fitted.predict(sources(unseen)).values, before.values, atol=0.03)
    for name, result in fitted.probe(scan, probed).items():
        np.testing.assert_allclose(result, probed[name], atol=1e-3)


def test_the_pretrained_hash_follows_the_backbone(fitted, tmp_path, monkeypatch):
    assert LesionGuided().pretrained_hash() == fitted.backbone
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path, seed=1)))
    assert LesionGuided().pretrained_hash() != fitted.backbone


def test_a_volume_is_segmented_on_its_own_grid_whatever_its_axes(fitted, tmp_path):
    slices = [patient(101, ill=level in (1, 2)) for level in range(5)]
    pixels, mask = (np.array(part).T for part in zip(*slices, strict=True))
    affine = np.diag([-3.0, -3, 5, 1])
    image, reference = (
        nibabel.Nifti1Image(part, affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
        for part in (pixels, mask.astype(np.uint8))
    )
    image.to_filename(tmp_path / "turned.nii")
    table = FeatureTable.of_sources((ScanSource((tmp_path / "turned.nii",)),))
    [found] = fitted.predict(table).masks
    assert dice(found.voxels, reference.get_fdata() > 0) > 0.75


def test_the_evidence_lies_on_the_lesion(fitted, unseen):
    entry = unseen.entries[1]
    scan = PreprocessedScan(entry.source.read())
    against, evidence = (scan.on_scan_grid(fitted.explain(scan, output)) for output in (0, 1))
    lesion = entry.mask.read(scan.scan).voxels
    assert lesion.flat[evidence.argmax()]
    assert against[lesion].mean() < 0 < evidence[lesion].mean()


def test_with_masks_alone_it_has_no_classifier(training, unseen):
    task = SegmentationTask()
    fitted, *_ = BRIEF.fit(replace(training, task=task, targets=task.encode(training.targets)))
    output = fitted.predict(sources(unseen))
    assert (output.values.shape, len(output.masks)) == ((len(unseen), 0), len(unseen))
    scan = PreprocessedScan(unseen["source"][1].read())
    assert "probabilities" not in fitted.probe(scan, {})
    assert fitted.explain(scan, 0).min() >= 0


def test_it_refuses_a_cohort_with_no_lesion_to_learn_from(training, cohort):
    with pytest.raises(InputError, match="no training scan has one"):
        BRIEF.fit(replace(training, masks=(None,) * len(cohort)))
    with pytest.raises(InputError, match="empty"):
        BRIEF.fit(replace(training, masks=(cohort["mask"][0],) * len(cohort)))


def test_too_many_scans_are_refused_before_any_training(training, monkeypatch):
    monkeypatch.setitem(CLASSIFIERS, "lssvm", replace(CLASSIFIERS["lssvm"], max_rows=15))
    monkeypatch.delattr("braincad.segmentation.training.train_networks")
    with pytest.raises(InputError, match=r"holds 15 training scans .* there are 16"):
        BRIEF.fit(training)


class TestThroughTheCommands:
    def test_a_model_file_holds_no_path_and_keeps_to_its_backbone(
        self, cohort, unseen, tmp_path, monkeypatch
    ):
        model, path = braincad.train(cohort, BRIEF, jobs=1), tmp_path / "lesions.braincad"
        model.save(path)
        loaded = braincad.load_model(path)
        before, after = (each.predict(unseen, jobs=1).predictions for each in (model, loaded))
        pd.testing.assert_frame_equal(before, after)
        assert tmp_path.parent.name.encode() not in path.read_bytes()
        monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path / "other", seed=1)))
        with pytest.raises(InputError, match="trained on a backbone with the SHA-256"):
            braincad.load_model(path)

    def test_a_test_scans_reference_mask_changes_no_prediction(self, cohort):
        wrong = MaskSource(cohort.entries[3].mask.files)
        swapped = changed(cohort, mask=lambda entry: wrong if entry.fold == "1" else entry.mask)
        before, after = (
            braincad.evaluate(each, BRIEF, jobs=1).predictions for each in (cohort, swapped)
        )
        tested = before["fold"].astype(str) == "1"
        assert np.array_equal(probabilities(before[tested]), probabilities(after[tested]))
        assert not np.array_equal(probabilities(before[~tested]), probabilities(after[~tested]))

    def test_it_trains_on_masks_alone(self, cohort, unseen, tmp_path):
        unlabelled = changed(cohort, label=lambda _: None)
        braincad.train(unlabelled, BRIEF, jobs=1).save(tmp_path / "model")
        found = braincad.segment(unseen, model=braincad.load_model(tmp_path / "model"), jobs=1)
        assert [mask.voxels.shape for mask in found.masks] == [(64, 64, 1)] * len(unseen)
