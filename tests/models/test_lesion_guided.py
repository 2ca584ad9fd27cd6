from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from backbones import write_backbone
from cohorts import changed, probabilities
from heads import head
from PIL import Image
from scipy.stats import norm
from sklearn.linear_model import LinearRegression

import braincad
from braincad.errors import InputError
from braincad.features.table import FeatureTable
from braincad.io.source import MaskSource, ScanSource
from braincad.models.lesion_guided import LesionGuided, _fit_classifier, lesion_threshold
from braincad.models.method import TrainingSet
from braincad.models.serialisation import deserialise, serialise
from braincad.models.tasks import ClassificationTask, SegmentationTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.cache import Cache
from braincad.runtime.output import csv_text
from braincad.segmentation.metrics import dice

pytestmark = pytest.mark.usefixtures("tiny_backbone")

BRIEF = LesionGuided(epochs=0, min_steps=2)
QUICK = LesionGuided(min_steps=40)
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
def fitted(training, tiny_backbone):
    return QUICK.fit(training)[0]


def test_it_classifies_and_segments_new_lesions_and_leaves_healthy_scans_blank(fitted, unseen):
    output = fitted.predict(sources(unseen))
    assert list(output.values.argmax(axis=1)) == list(TASK.encode(unseen["label"]))
    for entry, mask in zip(unseen.entries, output.masks, strict=True):
        reference = entry.mask.read(entry.source.read())
        assert dice(mask.voxels, reference.voxels) > 0.75 if reference.count else not mask.count


def test_a_healthy_class_remains_the_answer_and_an_ill_one_needs_a_lesion(fitted, unseen):
    assert fitted.lesion_classes == (1,)
    assert fitted.predict(sources(unseen)).no_lesion == (False,) * len(unseen)
    blind = replace(fitted, threshold=1e9).predict(sources(unseen))
    assert blind.no_lesion == tuple(unseen["label"] == "ill")
    assert not any(mask.count for mask in blind.masks)
    assert list(blind.values.argmax(axis=1)) == list(TASK.encode(unseen["label"]))


def test_from_masks_alone_and_no_healthy_scan_it_learns_to_find_none(training, unseen):
    ill = training.take(np.flatnonzero(training.targets))
    fitted, *_ = QUICK.fit(replace(ill, task=SegmentationTask()))
    output = fitted.predict(sources(unseen))
    assert fitted.can_find_none
    assert output.no_lesion == tuple(unseen["label"] == "healthy")
    assert output.no_lesion == tuple(not mask.count for mask in output.masks)
    assert output.values.shape == (len(unseen), 0)
    scan = PreprocessedScan(unseen["source"][1].read())
    assert "probabilities" not in fitted.probe(scan, {})
    assert fitted.explain(scan, 0).min() >= 0


def test_a_class_without_masks_needs_no_lesion(training):
    masks = tuple(
        mask if ill else None for mask, ill in zip(training.masks, training.targets, strict=True)
    )
    assert BRIEF.fit(replace(training, masks=masks)).fitted.lesion_classes == (1,)


def test_a_label_that_does_not_depend_on_a_lesion_is_always_the_answer(training, unseen):
    fitted, *_ = BRIEF.fit(replace(training, targets=np.arange(len(training.targets)) // 2 % 2))
    assert not fitted.can_find_none
    assert fitted.predict(sources(unseen)).no_lesion == ()


def test_one_patient_with_a_lesion_gives_no_threshold(training):
    fitted, *_ = BRIEF.fit(training.take(np.array([1, 2, 4])))
    assert fitted.threshold is None
    assert not fitted.can_find_none


def test_the_number_of_threads_changes_nothing(training, tmp_path):
    files = []
    for threads in (1, 3):
        with Cache(tmp_path / str(threads)).in_use():
            files.append(serialise(BRIEF.fit(replace(training, threads=threads)).fitted))
    np.testing.assert_equal(*files)


@pytest.mark.parametrize("n_patients", [4, 12, 40, 400])
def test_the_threshold_finds_nearly_all_new_lesions_however_few_the_patients(n_patients):
    rng, groups = np.random.default_rng(0), np.arange(n_patients)
    thresholds = [
        lesion_threshold(rng.normal(size=n_patients), groups, np.zeros(0)) for _ in range(500)
    ]
    assert 0.005 < norm.cdf(thresholds).mean() < 0.04


def test_the_threshold_lies_midway_in_a_gap_and_is_never_raised_by_decoys():
    scores, groups = np.full(50, 8.0), np.arange(50)
    assert lesion_threshold(scores, groups, np.full(9, -4.0)) == 2
    assert lesion_threshold(scores, groups, np.full(9, 20.0)) == 8


def test_the_classifier_is_a_ridge_regression_of_a_fixed_size_plus_the_votes():
    rng, task = np.random.default_rng(0), ClassificationTask.of(["a", "b", "c"])
    targets, n_scans = np.arange(12_000) % 3, 12_000  # A kernel would be refused.
    tokens = rng.normal(5, 2, (n_scans, 6)) + targets[:, np.newaxis] ** np.arange(6) / 9
    votes = rng.dirichlet(np.ones(3), n_scans)
    rows = np.c_[tokens, votes]
    training = TrainingSet(FeatureTable.of(rows), targets, np.arange(n_scans) // 60, task)
    scorer, _ = _fit_classifier(rows, training, [1, 2])
    assert scorer.weights.shape == (9, 3)
    expected = LinearRegression().fit(tokens, task.least_squares_targets(targets)).predict(tokens)
    expected[:, 1:] += votes[:, 1:] - votes[:, 1:].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(scorer(rows), expected, atol=0.03)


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


def test_it_refuses_a_cohort_with_no_lesion_to_learn_from(training, cohort):
    with pytest.raises(InputError, match="no training scan has one"):
        BRIEF.fit(replace(training, masks=(None,) * len(cohort)))
    with pytest.raises(InputError, match="empty"):
        BRIEF.fit(replace(training, masks=(cohort["mask"][0],) * len(cohort)))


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
