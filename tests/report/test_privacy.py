"""What is meant to be shared, a report or a model, does not say who the patients are."""

import zlib

import numpy as np
import pytest
from cohorts import QUICK, evaluate, said
from dicom_files import PATIENT_NAME, dicom_image, save_dicom
from heads import head
from scan_files import table

import braincad
from braincad.models.external_score import shortened

IDS = [f"MRN{4_000_000 + 7_919 * number}" for number in range(8)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two DICOM slices for each patient. The first patient's lie under both classes."""
    folder = tmp_path_factory.mktemp("hospital") / "scans"
    for number, patient in enumerate(IDS):
        for level, pixels in enumerate(head(number, slices=8, side=64)[2:4]):
            label = ("well", "ill")[(number or level) % 2]
            save_dicom(
                dicom_image(pixels, PatientID=patient), folder / label / f"{number}-{level}.dcm"
            )
    return folder


def assert_anonymous(*paths):
    for path in paths:
        content = path.read_bytes()
        assert b"MRN4" not in content and PATIENT_NAME.encode() not in content, path.name


def test_reports_and_models_hold_no_patient_id_though_tables_do(folder, tmp_path):
    checked = braincad.check(folder, jobs=1)
    assert said(checked, "several class folders")[0].items == ("well/0-0.dcm",)
    assert_anonymous(checked.save(tmp_path / "check"))
    understood = tmp_path / "check/scans.csv"
    assert IDS[0] in understood.read_text()

    scored = evaluate(understood, folds=2, repeats=1)
    assert said(scored, "more than one label")
    assert_anonymous(scored.save(tmp_path / "scored"), tmp_path / "scored/metrics.json")

    model = braincad.train(folder, QUICK, jobs=1)
    model.save(tmp_path / "model.braincad")
    predicted = model.predict(folder, pictures=False, jobs=1)
    assert "<th>ill/1-0.dcm</th>" in predicted.report()
    assert_anonymous(predicted.save(tmp_path / "predicted"), tmp_path / "model.braincad")
    assert set(predicted.patients["patient"]) == set(IDS)

    numbers = range(4_000_000, 4_100_000)
    tried = np.array([zlib.crc32(f"mrn{number}".encode()) for number in numbers], np.uint32)
    kept = model.provenance.patient_hashes
    fitting = np.compress(np.isin(shortened(tried, int(kept.max()).bit_length()), kept), numbers)
    assert set(IDS) <= {f"MRN{number}" for number in fitting}
    assert 10 * len(IDS) < len(fitting) < len(numbers) / 100


def test_a_refused_fold_column_names_a_scan(folder):
    rows = [
        f"{path},{path.parent.name},{at % 2}" for at, path in enumerate(sorted(folder.glob("*/*")))
    ]
    checked = braincad.check(
        table(folder.with_name("folds.csv"), "image,label,fold", *rows), jobs=1
    )
    assert "ill/1-0.dcm" in said(checked, "in different folds")[0].text
    assert "MRN4" not in checked.report()
