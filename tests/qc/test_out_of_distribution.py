import numpy as np
import pytest
from heads import described, head
from scipy.spatial.distance import cdist
from skimage import data

from braincad.qc.out_of_distribution import OutOfDistributionDetector, appearance_descriptor


def cohort(rng, patients, scans):
    """Scans lie far closer to their patient's than to anyone else's."""
    centres = np.repeat(rng.normal(size=(patients, 12)), scans, axis=0)
    return centres + rng.normal(0, 0.2, centres.shape), np.repeat(np.arange(patients), scans)


def test_flags_noise_photographs_and_stripped_skulls_but_not_new_heads():
    heads = described(
        appearance_descriptor, (p for seed in range(40) for p in head(seed, slices=4))
    )
    detector = OutOfDistributionDetector.fit(heads[:120], np.repeat(np.arange(30), 4))
    stripped = head(50)[4] * (np.hypot(*np.ogrid[-48:48, -48:48]) < 26)
    strange = [np.random.default_rng(0).random((96, 96)), data.camera(), data.coins(), stripped]
    assert (detector.distances(described(appearance_descriptor, strange)) > 1).all()
    assert np.mean(detector.distances(heads[120:]) > 1) <= 0.1


@pytest.mark.parametrize("patients", [2, 5, 30, 300])
def test_the_limit_holds_for_new_patients(patients):
    rng = np.random.default_rng(patients)
    flagged = [
        OutOfDistributionDetector.fit(*cohort(rng, patients, 5)).distances(cohort(rng, 200, 1)[0])
        for _ in range(8)
    ]
    assert np.mean(np.array(flagged) > 1) < 0.06


def test_scores_are_mahalanobis_distances_to_the_nearest_scan():
    rng = np.random.default_rng(0)
    (rows, patients), others = cohort(rng, 20, 3), cohort(rng, 1100, 1)[0]
    covariance = np.cov(rows.T, bias=True) + 0.2 * np.diag(rows.var(axis=0) + 0.02**2)
    expected = cdist(others, rows, "mahalanobis", VI=np.linalg.inv(covariance)).min(axis=1)
    detector = OutOfDistributionDetector.fit(rows, patients)
    np.testing.assert_allclose(detector.distances(others) * detector.limit, expected, rtol=1e-4)


def test_the_detector_stays_small():
    rows = np.random.default_rng(0).normal(size=(4000, 128)).astype(np.float32)
    assert OutOfDistributionDetector.fit(rows, np.arange(4000)).examples.nbytes < 900_000


@pytest.mark.parametrize("scans", [1, 2, 6])
def test_one_patient_is_familiar_to_itself(scans):
    rows, patients = cohort(np.random.default_rng(0), 1, scans)
    detector = OutOfDistributionDetector.fit(rows, patients)
    assert (detector.distances(rows) < 1).all()
    assert (detector.distances(rows + 50) > 1).all()
