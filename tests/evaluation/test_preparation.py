"""Scans are read once, and each fold gets its own rows of the features from that one pass."""

from collections import Counter

import numpy as np
import pytest
from cohorts import QUICK, easy_cohort, evaluate
from PIL import Image
from stand_in_methods import Watched

import braincad
from braincad.evaluation.cross_validation import Run, cross_validate
from braincad.evaluation.preparation import prepare
from braincad.evaluation.protocol import Protocol
from braincad.features.extractor import Extractor
from braincad.io.source import ScanSource
from braincad.models.catalogue import parse_method

N_SCANS = 96


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A cohort whose heads all lie in one place, as in an atlas, with nothing cached."""
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "cache"))
    return easy_cohort(tmp_path, N_SCANS // 3, slices=3)


@pytest.fixture
def calls(monkeypatch):
    """The numbers of scans that were decoded, and whose features were extracted."""
    counts = Counter()

    def counted(name, function):
        def wrapper(*arguments):
            counts[name] += 1
            return function(*arguments)

        return wrapper

    monkeypatch.setattr(ScanSource, "read", counted("decoded", ScanSource.read))
    monkeypatch.setattr(Extractor, "__call__", counted("extracted", Extractor.__call__))
    return counts


def shift(path):
    Image.fromarray(np.roll(Image.open(path), 8, axis=1)).save(path)


def test_a_cohort_in_an_atlas_frame_is_decoded_once_after_a_pilot(table, calls):
    result = evaluate(table, [QUICK, "pixels:size=16+none+nb", "texture+none+nb"], repeats=2)
    assert result.record.preprocessing == "native"
    assert calls == {"decoded": N_SCANS + 16, "extracted": 2 * N_SCANS}


def test_a_cache_that_cannot_be_written_changes_nothing_and_repeats_nothing(
    table, calls, monkeypatch
):
    expected, with_cache = evaluate(table, repeats=2), calls.copy()
    calls.clear()
    monkeypatch.setenv("BRAINCAD_CACHE", str(table))  # A file, so no folder can be made there.
    assert evaluate(table, repeats=2).predictions.equals(expected.predictions)
    assert calls == with_cache


@pytest.mark.parametrize("shifted", ["0-0.png", "0-1.png"], ids=["in the pilot", "not in it"])
def test_one_shifted_scan_changes_no_folds_frame(table, shifted, calls):
    method = parse_method(QUICK)

    def frames():
        study = prepare(braincad.load_cohort(table), [method], skip_bad=False, seed=0, jobs=1)
        run = Run(method, Protocol(repeats=1).plan(study), n_kept=5)
        [result] = cross_validate(study, [run], jobs=1)
        return [preprocessor.frame for preprocessor, _ in result.fitted.values()]

    before = frames()
    assert before[0] is not None
    shift(table.parent / shifted)
    calls.clear()
    assert frames() == before == [before[0]] * 5
    # The pilot's frame may hold that scan a little differently. That costs one pass, not five.
    assert calls["extracted"] <= 1 + N_SCANS


def test_a_wrong_guess_of_the_pilot_changes_no_result(table, tmp_path, monkeypatch):
    expected = evaluate(table, repeats=1).predictions
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr("braincad.qc.reading._PILOT_SCANS", 2)  # Too few to share a frame.
    assert evaluate(table, repeats=1).predictions.equals(expected)


def test_a_method_gets_the_rows_of_its_training_side_and_no_others(table):
    seen = []
    predictions = evaluate(table, Watched(seen.append), repeats=1).predictions
    features = braincad.extract_features(table, "pixels:size=16", jobs=1).filter(like="pixels_")
    assert len(seen) == 5
    for fold, training in enumerate(seen, start=1):
        expected = features[predictions["fold"] != str(fold)].to_numpy()
        assert sorted(training.features.values().tolist()) == sorted(expected.tolist())
