import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, changed, easy_cohort, predict, said, write_cohort
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import braincad
from braincad.errors import InputError
from braincad.qc.patients import Resemblance


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return braincad.load_cohort(easy_cohort(tmp_path_factory.mktemp("training"), 20))


@pytest.fixture(scope="module")
def model(training, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.braincad"
    braincad.train(training, QUICK, score=True, jobs=1).save(path)
    return braincad.load_model(path)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A hospital at which the mark that the model learned has nothing to do with the label."""
    labels = ["healthy", "ill"] * 10
    table = write_cohort(tmp_path_factory.mktemp("other"), labels, marked=range(10), first_seed=100)
    return braincad.load_cohort(table)


def score(model, cohort, **options):
    return braincad.evaluate(cohort, model=model, pictures=False, jobs=1, **options)


def test_the_score_on_new_scans_leads_and_is_that_of_predict(model, elsewhere, tmp_path):
    result = braincad.evaluate(elsewhere, model=model, jobs=1)
    table = predict(model, elsewhere)
    expected = balanced_accuracy_score(table["label"], table["predicted"])
    assert expected < 0.7 < 0.9 < model.score.value
    assert result.comparison["balanced_accuracy"][0] == pytest.approx(expected)
    assert list(result.predictions["predicted"]) == list(table["predicted"])
    assert result.verdict_level == "no evidence"
    assert result.metrics["design"]["measured_on"] == "an external set"

    prediction = model.predict(elsewhere, pictures=False, jobs=1)
    assert f"{expected:.1%}" in prediction.verdict.headline
    assert repr(result).startswith(prediction.verdict.headline)
    page = prediction.report()
    assert page.index("On this external set") < page.index("cross-validated")
    assert result.save(tmp_path).exists()
    assert len(pd.read_csv(tmp_path / "scans.csv")) == len(elsewhere)


def test_labels_match_in_any_case_and_unknown_ones_are_counted_apart(model, elsewhere):
    def label(entry):
        return "stroke" if entry.patient == "p100" else entry.label.upper()

    result = score(model, changed(elsewhere, label=label))
    assert result.metrics["saved_model"]["unknown_labels"] == {"stroke": 2}
    assert set(result.predictions["label"]) == {"healthy", "ill"}
    assert len(result.predictions) == len(elsewhere) - 2
    assert "2 labelled 'stroke'" in repr(result)


def test_labels_that_match_no_class_name_the_remedy(model, elsewhere):
    renamed = changed(elsewhere, label=lambda entry: entry.label[0])
    with pytest.raises(InputError, match="--merge"):
        score(model, renamed)
    prediction = model.predict(renamed, pictures=False, jobs=1)
    assert prediction.verdict is None and said(prediction, "--merge")


def test_training_patients_are_never_scored(model, training, elsewhere):
    with pytest.raises(InputError, match="was trained on these patients"):
        score(model, training)
    assert model.predict(training, pictures=False, jobs=1).verdict is None

    rows = [
        (str(entry.source.files[0]), entry.label, entry.patient)
        for entry in (*training.entries[:6], *elsewhere.entries)
    ]
    mixed = score(model, pd.DataFrame(rows, columns=["image", "label", "patient"]))
    assert mixed.metrics["saved_model"]["trained_on"] == 6
    assert len(mixed.predictions) == len(elsewhere)


def test_copies_are_excluded_with_their_patients_and_counted(simulated, tmp_path):
    seen = simulated.take(np.arange(len(simulated)) % 3 == 0)  # One slice of each patient.
    model = braincad.train(seen.take(np.arange(30)), QUICK, jobs=1)
    rows = []
    for number, entry in enumerate(
        simulated.entries[84:96]
    ):  # Two of its patients, and two others.
        image = Image.open(entry.source.files[0]).resize((200, 200))
        image.transpose(Image.Transpose.ROTATE_90).save(path := tmp_path / f"{number}.jpg")
        rows.append({"image": str(path), "label": entry.label, "patient": f"new {number // 3}"})
    result = score(model, pd.DataFrame(rows))
    account = result.metrics["saved_model"]
    assert account["trained_on"] == 6 and 2 <= account["copies"] <= 6
    assert set(result.predictions["patient"]) == {"new 2", "new 3"}

    with pytest.raises(InputError, match=r"All 6 scans .* are excluded: \d training scan"):
        score(model, pd.DataFrame(rows[:6]))
    prediction = model.predict(pd.DataFrame(rows[:6]), pictures=False, jobs=1)
    assert prediction.verdict is None and said(prediction, "All 6 scans are excluded")


def test_a_stranger_is_not_excluded_for_a_loose_estimate_of_patients(
    model, training, elsewhere, monkeypatch
):
    monkeypatch.setattr(Resemblance, "estimate", lambda self, known, *_: np.zeros_like(known))
    entries = (*training.entries[:2], *elsewhere.entries)
    rows = [(str(entry.source.files[0]), entry.label) for entry in entries]
    mixed = score(model, pd.DataFrame(rows, columns=["image", "label"]))
    assert mixed.metrics["saved_model"]["trained_on"] == 2


def test_one_class_gives_its_recall_and_no_evidence(model, elsewhere):
    result = score(model, elsewhere.take(elsewhere["label"] == "ill"))
    recall = np.mean(result.predictions["predicted"] == "ill")
    assert f"recognised {recall:.1%} of 'ill'" in repr(result)
    assert result.verdict_level == "no evidence"
    assert "One class alone" in result.report()


def test_options_that_would_refit_are_refused(model, elsewhere):
    with pytest.raises(InputError, match="as it is"):
        score(model, elsewhere, folds=3)


def test_other_slices_of_training_patients_are_known_by_id_but_strangers_with_those_ids_are_not(
    model, elsewhere, tmp_path
):
    further = braincad.load_cohort(easy_cohort(tmp_path, 20, slices=3))
    further = changed(further.take(slice(2, None, 3)), patient=lambda entry: entry.patient.upper())
    with pytest.raises(InputError, match="was trained on these patients"):
        score(model, further)
    strangers = changed(elsewhere, patient=lambda entry: f"p{int(entry.patient[1:]) - 100}")
    assert score(model, strangers).metrics["saved_model"]["trained_on"] == 0
