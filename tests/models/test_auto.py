import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cohorts import easy_cohort, predict, probabilities
from heads import head
from PIL import Image

import braincad
from braincad.errors import InputError
from braincad.estimators.encoders import BlockMeans, MeanDescriptor, MirrorSum, SalientSampler
from braincad.features.local import MAPS, SIDE, standardised
from braincad.features.table import FeatureTable
from braincad.io.scan import Scan
from braincad.io.writing import encode_volume
from braincad.models import auto
from braincad.models.auto_augmentation import augment
from braincad.models.auto_discount import depth_profiles
from braincad.models.tasks import ClassificationTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.output import csv_text


def split(cohort, patients):
    in_training = np.isin(cohort["patient"], np.unique(cohort["patient"])[:patients])
    return cohort.take(in_training), cohort.take(~in_training)


def accuracy(model, cohort):
    return (predict(model, cohort)["predicted"] == cohort["label"]).mean()


@pytest.fixture(scope="module")
def trained(simulated):
    training, test = split(simulated, 33)
    return braincad.train(training, "auto", jobs=1), test


def test_it_tells_simulated_patients_apart(trained):
    assert accuracy(*trained) > 0.75


def test_landmarks_serve_nearly_as_well_as_all_rows(simulated, monkeypatch):
    monkeypatch.setattr(auto, "_MAX_LANDMARKS", 60)
    training, test = split(simulated, 33)
    model = braincad.train(training, "auto", jobs=1)
    assert len(model.fitted.scorer.learners[0].basis) == 60
    assert accuracy(model, test) > 0.7


def test_a_scan_gets_the_same_probabilities_alone_and_from_the_file(trained, tmp_path):
    model, test = trained
    together = probabilities(predict(model, test))
    model.save(tmp_path / "model")
    loaded = braincad.load_model(tmp_path / "model")
    for index in (0, 17, 35):
        alone = predict(loaded, test.take([index]))
        np.testing.assert_allclose(probabilities(alone)[0], together[index], atol=1e-9)


def test_predicting_needs_no_heavy_library(trained, tmp_path):
    model, test = trained
    model.save(tmp_path / "model")
    script = (
        "import sys, braincad; braincad.load_model(sys.argv[1]).predict(sys.argv[2]);"
        "print(sorted({'sklearn', 'numba', 'scipy.linalg'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, tmp_path / "model", test.entries[0].source.files[0]]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_confidence_falls_with_distance_but_the_class_stays(trained):
    model, test = trained
    images = [np.asarray(Image.open(entry.source.files[0]), float) for entry in test.entries[::3]]
    noise = np.random.default_rng(0).uniform(0, 255, images[0].shape)
    undiscounted = replace(model, fitted=replace(model.fitted, discount=None))
    kept = []
    for share in (0, 0.2, 0.8):
        # Noise in the air would make it all head, and then even a little is wholly unfamiliar.
        scans = [image + share * (image > 40) * (noise - image) for image in images]
        found, plain = (probabilities(predict(each, scans)) for each in (model, undiscounted))
        np.testing.assert_array_equal(found.argmax(axis=1), plain.argmax(axis=1))
        np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-6)
        kept.append(np.median(np.ptp(found, axis=1) / np.ptp(plain, axis=1)))
    assert kept[0] > 0.95 and kept[0] > kept[1] > kept[2] and kept[2] < 0.3


def test_a_volume_has_one_profile_whatever_its_batch():
    rows = np.random.default_rng(0).integers(0, 256, (70, 2 * len(MAPS) * SIDE**2), np.uint8)
    table = FeatureTable.of(rows, np.r_[0, 0, 0, 1:68])
    profiles = depth_profiles(table)
    assert len(profiles) == 68
    for scan in (0, 67):
        np.testing.assert_allclose(depth_profiles(table.take(np.array([scan])))[0], profiles[scan])


@pytest.mark.parametrize("contrasts", [1, 2])
def test_augmentation_enlarges_the_lesion_in_a_quarter_of_the_rows_and_leaves_the_rest(contrasts):
    maps = np.full((len(MAPS), contrasts, SIDE, SIDE), 85, np.uint8)
    maps[:13, -1, 9:12, 19:22] = 150
    rows = np.tile(maps.ravel(), (200, 1))
    result = augment(rows, np.random.default_rng(0)).reshape(200, *maps.shape)
    changed = result[(result != maps).any(axis=(1, 2, 3, 4))]
    assert (rows == maps.ravel()).all() and 30 < len(changed) < 70
    lesions = changed[:, 0, -1]
    assert (lesions > 85).sum(axis=(1, 2)).mean() > 18 and lesions[:, 10, 20].mean() > 170
    assert (lesions[:, 16:] == 85).all() and (changed[:, 13:] == 85).all()


def test_standardising_undoes_a_gamma_and_keeps_the_order_of_intensities():
    plain = PreprocessedScan(Scan.from_picture(head(0)[4])).slices(128)
    other = plain**1.5  # Before the crop, a gamma could move the crop too.
    gaps = [np.abs(standardised(plain, s) - standardised(other, s)).mean() for s in (0, 0.5, 1)]
    assert gaps[0] > gaps[1] > gaps[2] and gaps[2] < gaps[0] / 2
    assert (np.diff(standardised(plain, 0.5).ravel()[plain.argsort(axis=None)]) >= 0).all()
    assert not standardised(np.zeros_like(plain), 0.5).any()


def maps_of(trained, label):
    model, test = trained
    for entry in test.entries:
        if entry.label == label:
            scan = model.preprocessor.read(entry.source)
            yield entry, scan, model.fitted.explain(scan, model.classes.index(label))


def test_maps_peak_on_the_planted_tumour(trained):
    hits = []
    for entry, scan, evidence in maps_of(trained, "tumour"):
        tumour = np.asarray(Image.open(str(entry.source.files[0]).replace("images", "masks"))) > 0
        hits.append(tumour.T.ravel()[scan.on_scan_grid(evidence).argmax()])
    assert np.mean(hits) > 0.9


def test_the_mean_map_of_atrophy_peaks_by_the_ventricles(trained):
    mean = np.mean([evidence[0] for _, _, evidence in maps_of(trained, "atrophy")], axis=0)
    row, column = np.unravel_index(mean.argmax(), mean.shape)
    assert abs(row - 15.5) < 7 and abs(column - 15.5) < 4


def cohort_of(folder, scans):
    """Make a cohort from an image and a label for each patient."""
    rows = [
        {"image": image, "label": label, "patient": f"p{number:02}"}
        for number, (image, label) in enumerate(scans)
    ]
    (folder / "scans.csv").write_text(csv_text(rows), "utf-8")
    return braincad.load_cohort(folder / "scans.csv")


def test_a_label_about_left_and_right_is_learned(tmp_path):
    def scan(number):
        pixels = head(number)[4]
        row, column = np.random.default_rng(number).integers((35, 26), (52, 34))
        pixels[row : row + 12, column : column + 12] = 250
        Image.fromarray(pixels[:, ::-1] if number % 2 else pixels).save(tmp_path / f"{number}.png")
        return f"{number}.png", ("left", "right")[number % 2]

    training, test = split(cohort_of(tmp_path, map(scan, range(36))), 24)
    model = braincad.train(training, "auto", jobs=1)
    assert accuracy(model, test) == 1


@pytest.mark.usefixtures("unregistered")
def test_a_lesion_in_two_slices_of_a_second_contrast_is_found(tmp_path):
    def scan(number):
        voxels = head(number, slices=8, side=64).T.astype(np.float32)
        affine = np.diag([3.0, 3, 8, 1])
        (tmp_path / f"{number}a.nii.gz").write_bytes(encode_volume(voxels, affine))
        if number % 2:
            voxels[24:36, 26:38, 3:5] = 330
        (tmp_path / f"{number}b.nii.gz").write_bytes(encode_volume(voxels, affine))
        return f"{number}a.nii.gz|{number}b.nii.gz", ("well", "ill")[number % 2]

    training, test = split(cohort_of(tmp_path, map(scan, range(14))), 10)
    model = braincad.train(training, "auto", jobs=1)
    assert model.n_contrasts == 2
    assert accuracy(model, test) == 1
    _, _, evidence = next(iter(maps_of((model, test), "ill")))
    mapped = np.flatnonzero(evidence.any(axis=(1, 2)))
    assert len(mapped) == 3
    assert {3, 4} < set(mapped)


@pytest.mark.parametrize("slices", [1, 3])
def test_four_patients_are_enough_to_run(tmp_path, slices):
    result = braincad.evaluate(easy_cohort(tmp_path, 4, slices=slices), "auto", repeats=1, jobs=1)
    np.testing.assert_allclose(probabilities(result.predictions).sum(axis=1), 1, atol=1e-3)


def test_stacking_favours_the_informative_learner():
    rng = np.random.default_rng(0)
    labels, groups, task = np.arange(200) % 2, np.arange(200), ClassificationTask.of(["a", "b"])
    truth = np.eye(2)[labels]
    scores = [signal * truth + rng.normal(0, 0.3, truth.shape) for signal in (0, 1, -1)]
    weights = auto.stacking_weights(scores, labels, groups, task)
    assert weights.sum() == pytest.approx(1) and weights[1] > 0.85 and weights[2] == 0
    np.testing.assert_allclose(auto.stacking_weights([-truth] * 2, labels, groups, task), 0.5)


@pytest.mark.parametrize("length", [None, 400.0])
@pytest.mark.parametrize("gaussian", [False, True])
def test_a_map_adds_up_to_the_difference_from_the_score_of_the_mean_code(gaussian, length):
    side, channels = 8, np.arange(3)
    rows = np.random.default_rng(0).integers(0, 256, (20, 3 * side**2)).astype(float)
    blocks = BlockMeans(side, channels, 2)
    mean = MeanDescriptor(side, channels, SalientSampler(50.0, 6, channels[:1], 2, (10, 30), 20.0))
    quantisers = []
    for encoder in (blocks, MirrorSum(side, channels, blocks, channels), mean):
        vectors = encoder(rows)
        gain = np.full(vectors.shape[1], np.sqrt(auto.CODE_DISTANCE / 6 / vectors.var(0).sum()))
        quantisers.append(auto.Quantiser(encoder, vectors.mean(axis=0), gain, length))
    codes = auto.encode(quantisers, rows)
    weights = np.random.default_rng(1).normal(size=(len(rows) if gaussian else codes.shape[1], 2))
    learner = auto.BaseLearner(tuple(quantisers), codes if gaussian else None, weights)

    kernel_at_mean = np.exp(-(codes.astype(float) ** 2).sum(axis=1) / auto.CODE_DISTANCE)
    expected = (learner(rows) - (kernel_at_mean @ weights if gaussian else 0)) @ [1, -1]
    totals = learner.attribute(rows, np.array([1, -1])).sum(axis=(1, 2))
    np.testing.assert_allclose(totals, expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("method", ["hog+pca+lssvm", "tissue+pca+lssvm", "local+fisher+lssvm"])
def test_its_parts_serve_as_stages(method, tmp_path):
    training, test = split(braincad.load_cohort(easy_cohort(tmp_path, 22)), 16)
    braincad.train(training, method, jobs=1).save(tmp_path / "model")
    assert accuracy(braincad.load_model(tmp_path / "model"), test) > 0.8


def test_fisher_vectors_need_pictures(tmp_path):
    with pytest.raises(InputError, match="needs features that are pictures"):
        braincad.train(easy_cohort(tmp_path, 4), "texture+fisher+svm", jobs=1)
