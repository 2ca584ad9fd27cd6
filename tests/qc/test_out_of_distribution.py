import numpy as np
import pytest
from heads import described, head, resized
from scipy.spatial.distance import cdist
from skimage import data

from braincad.qc.appearance import appearance_descriptor
from braincad.qc.out_of_distribution import OutOfDistributionDetector


def cohort(rng, patients, scans):
    """Scans lie far closer to their patient's than to anyone else's."""
    centres = np.repeat(rng.normal(size=(patients, 12)), scans, axis=0)
    return centres + rng.normal(0, 0.2, centres.shape), np.repeat(np.arange(patients), scans)


@pytest.fixture(scope="module")
def detector():
    heads = (image for seed in range(30) for image in head(seed, slices=4))
    rows = described(appearance_descriptor, heads)
    return OutOfDistributionDetector.fit(rows, np.repeat(np.arange(30), 4))


def share_flagged(detector, change):
    heads = (change(image) for seed in range(30, 40) for image in head(seed, slices=4))
    return np.mean(detector.distances(described(appearance_descriptor, heads)) > 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: resized(image, 150, 120),
        lambda image: np.pad(np.pad(image, 20), 1, constant_values=255),
    ],
    ids=["unchanged", "stretched", "frame"],
)
def test_new_heads_are_familiar_however_they_are_framed(detector, change):
    assert share_flagged(detector, change) <= 0.15


def test_another_contrast_of_the_same_heads_is_unfamiliar(detector):
    assert share_flagged(detector, lambda image: np.where(image > 25, 280.0 - image, image)) == 1


def test_noise_photographs_and_stripped_skulls_are_unfamiliar(detector):
    stripped = head(50)[4] * (np.hypot(*np.ogrid[-48:48, -48:48]) < 26)
    strange = [np.random.default_rng(0).random((96, 96)), data.camera(), data.coins(), stripped]
    assert (detector.distances(described(appearance_descriptor, strange)) > 1).all()


@pytest.mark.parametrize("patients", [2, 5, 30, 300])
def test_the_limit_holds_for_new_patients(patients):
    rng = np.random.default_rng(patients)
    flagged = [
        OutOfDistributionDetector.fit(*cohort(rng, patients, 5)).distances(cohort(rng, 200, 1)[0])
        for _ in range(8)
    ]
    assert np.mean(np.array(flagged) > 1) < 0.06


@pytest.mark.parametrize(("patients", "neighbours"), [(20, 1), (210, 3)])
def test_scores_are_mahalanobis_distances_to_the_nearest_scans(patients, neighbours):
    rng = np.random.default_rng(0)
    (rows, groups), others = cohort(rng, patients, 3), cohort(rng, 1100, 1)[0]
    covariance = np.cov(rows.T, bias=True) + 0.7 * np.diag(rows.var(axis=0) + 0.008**2)
    to_all = cdist(others, rows, "mahalanobis", VI=np.linalg.inv(covariance))
    detector = OutOfDistributionDetector.fit(rows, groups)
    nearest, distances = detector.nearest(others)
    np.testing.assert_array_equal(nearest, to_all.argmin(axis=1))
    np.testing.assert_allclose(distances, to_all.min(axis=1), rtol=1e-4)
    expected = np.sqrt(np.mean(np.sort(to_all)[:, :neighbours] ** 2, axis=1))
    np.testing.assert_allclose(detector.distances(others) * detector.limit, expected, rtol=1e-4)


def test_the_detector_stays_small():
    rows = np.random.default_rng(0).normal(size=(4000, 163)).astype(np.float32)
    assert OutOfDistributionDetector.fit(rows, np.arange(4000)).examples.nbytes < 1_100_000


@pytest.mark.parametrize("scans", [1, 2, 6])
def test_one_patient_is_familiar_to_itself(scans):
    rows, patients = cohort(np.random.default_rng(0), 1, scans)
    detector = OutOfDistributionDetector.fit(rows, patients)
    assert (detector.distances(rows) < 1).all()
    assert (detector.distances(rows + 50) > 1).all()
