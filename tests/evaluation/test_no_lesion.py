"""The answer "no lesion found", from a fit through to every table, score and page."""

import numpy as np
import pandas as pd
import pytest
from cohorts import changed, evaluate, said
from spot_finder import FittedSpotFinder, SpotFinder, allow_saving, plain_patients, spotted_cohort

import braincad
from braincad.errors import InputError
from braincad.io.source import ScanSource

NONE = "no lesion found"
# Of 12 lesions, 9 are found and 8 of those classed rightly. None is found in 4 of 5 other slices.
ELSEWHERE = [
    ("glioma", "glioma", "glioma"),
    ("glioma", "glioma", None),
    ("glioma", "glioma", "meningioma"),
    ("meningioma", "meningioma", "meningioma"),
    ("meningioma", None, None),
    ("meningioma", "meningioma", "meningioma"),
    ("no tumour", None, None),
    ("no tumour", None, None),
    ("no tumour", "glioma"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table = spotted_cohort(tmp_path_factory.mktemp("training"), plain_patients(8))
    return braincad.train(table, SpotFinder(), jobs=1)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    table = spotted_cohort(tmp_path_factory.mktemp("other"), ELSEWHERE, first_seed=100)
    return braincad.load_cohort(table)


def score(model, cohort, pictures=False):
    return braincad.evaluate(cohort, model=model, pictures=pictures, jobs=1)


def shares(result, method=0):
    found = result.metrics["methods"][method]["detection"]
    return [found[name] and found[name]["value"] for name in ("found", "right_overall", "cleared")]


def test_predictions_say_it_and_a_patient_is_judged_by_the_scans_with_a_lesion(model, elsewhere):
    result = model.predict(elsewhere, maps=True, jobs=1)
    spots = [spot or NONE for _, *own in ELSEWHERE for spot in own]
    assert list(result.predictions["predicted"]) == spots
    assert result.predictions["p_glioma"][3] == 0.6
    patients = result.patients.set_index("patient").loc[["p101", "p104", "p106"]]
    assert list(patients["predicted"]) == ["glioma", NONE, NONE]
    assert list(patients["p_glioma"]) == pytest.approx([0.9, 0.6, 0.6])
    assert len(result.maps) == len(spots) - spots.count(NONE)


def test_such_a_scan_is_shown_with_the_caveat_and_without_a_class_or_a_map(model, elsewhere):
    source = elsewhere["source"][3]
    result = model.predict(source.files[0], jobs=1)
    for text in (repr(result), result.report(), repr(braincad.segment(source.files, model=model))):
        assert "does not rule out disease" in text
        assert "60%" not in text.split("</style>")[-1] and "glioma (" not in text
    examined = model.examine(ScanSource(source.files))
    assert (examined.predicted, examined.map.any(), examined.mask.count) == (NONE, False, 0)


def test_scans_without_a_lesion_are_scored_beside_the_classes(model, elsewhere, tmp_path):
    result = score(model, elsewhere, pictures=True)
    assert shares(result) == pytest.approx([9 / 12, 8 / 12, 4 / 5])
    # The probabilities of a missed lesion name glioma.
    assert result.comparison["balanced_accuracy"][0] == pytest.approx((5 / 6 + 4 / 6) / 2)
    assert result.comparison["cleared"][0] == pytest.approx(4 / 5)
    assert len(result.predictions) == len(result.masks) == len(elsewhere)
    assert said(result, "no lesion: 5 scans labelled 'no tumour'")
    assert not result.metrics["saved_model"]["unknown_labels"]
    headline = model.predict(elsewhere, pictures=False, jobs=1).verdict.headline
    assert repr(result).startswith(headline)
    for words in ("75.0% for the class", "lesion in 75.0% (", "overall in 66.7% (", "in 80.0% ("):
        assert words in headline
    assert "Right overall" in result.save(tmp_path).read_text("utf-8")


@pytest.mark.parametrize("name", ["notumor", "No_Tumor", "Healthy", "normal", "none", NONE])
def test_kaggles_spellings_match_and_are_declared(model, elsewhere, name):
    def label(entry):
        return name if entry.label == "no tumour" else f"{entry.label}_tumor"

    result = score(model, changed(elsewhere, label=label))
    assert shares(result) == pytest.approx([9 / 12, 8 / 12, 4 / 5])
    assert said(result, "'glioma_tumor' as glioma") and said(result, f"labelled '{name}'")


def test_any_label_can_be_merged_into_it_and_others_stay_unknown(model, tmp_path):
    patients = [*ELSEWHERE[:6], ("other", None), ("non-enhancing", None), ("benign", None)]
    table = spotted_cohort(tmp_path, patients, first_seed=100)
    result = score(model, braincad.load_cohort(table, merge=f"{NONE}=other"))
    assert result.metrics["methods"][0]["detection"]["without_lesion"] == 1
    assert result.metrics["saved_model"]["unknown_labels"] == {"benign": 1, "non-enhancing": 1}


def test_a_mask_tells_before_the_label(model, tmp_path):
    patients = [*ELSEWHERE[:4], ("metastasis", "glioma"), ("stroke", None)]
    result = score(model, spotted_cohort(tmp_path, patients, first_seed=100, masks=True))
    assert shares(result) == pytest.approx([1, 6 / 7, 1])
    assert result.record.best.per_scan.count == 7
    assert said(result, "2 scans with an empty mask") and said(result, "labelled 'metastasis'")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"no", "yes"}, [9 / 12, None, 4 / 5]),
        ({"no"}, [None, None, 4 / 5]),
        ({"yes"}, [9 / 12, None, None]),
    ],
)
def test_sets_without_its_classes_score_what_they_can(model, elsewhere, tmp_path, labels, expected):
    cohort = changed(elsewhere, label=lambda entry: "no" if entry.label == "no tumour" else "yes")
    cohort = cohort.take(np.isin(cohort["label"], list(labels)))
    result = score(model, cohort, pictures=True)
    assert shares(result) == pytest.approx(expected)
    assert "balanced accuracy" not in repr(result) and "untested" in repr(result)
    assert repr(result).startswith(model.predict(cohort, pictures=False, jobs=1).verdict.headline)
    result.save(tmp_path)
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert set(table["label"]) == labels and "p_glioma" in table


def test_a_lone_folder_is_labelled_by_its_name_if_that_is_an_answer(model, tmp_path):
    spotted_cohort(tmp_path / "no_tumor", ELSEWHERE[6:], first_seed=100).unlink()
    assert shares(score(model, tmp_path)) == pytest.approx([None, None, 4 / 5])
    with pytest.raises(InputError, match="no labels"):
        score(model, (tmp_path / "no_tumor").rename(tmp_path / "scans"))


def test_numbers_are_not_guessed_at(model, elsewhere):
    with pytest.raises(InputError, match=f"--merge '{NONE}=LABEL'"):
        score(model, changed(elsewhere, label=lambda entry: str(int(entry.label != "no tumour"))))


@pytest.fixture(scope="module")
def partly_missed(tmp_path_factory):
    """Of 24 slices, 3 hide their lesion and 1 shows the other class's."""
    patients = [*plain_patients(6), *ELSEWHERE[:6]]
    return braincad.load_cohort(spotted_cohort(tmp_path_factory.mktemp("missed"), patients))


@pytest.mark.parametrize("options", [{}, {"regress": "age"}, {"clinical": "age"}])
def test_cross_validation_carries_it(partly_missed, options):
    result = evaluate(partly_missed, SpotFinder(), folds=3, pictures=not options, **options)
    last = result.predictions[result.predictions["method"] == result.record.methods[-1].method]
    assert sum(last["predicted"] == NONE) == 3
    assert shares(result, -1)[0] == pytest.approx(21 / 24)
    [sentence] = [each for each in repr(result).split(". ") if "balanced accuracy" in each]
    assert "found a lesion in 87.5% (" in sentence and "right overall in" in sentence
    assert "does not rule out disease" in result.report()


@pytest.mark.usefixtures("own_cache")
def test_a_fold_from_the_cache_carries_it(partly_missed, monkeypatch):
    allow_saving(monkeypatch)
    monkeypatch.setattr("braincad.evaluation.cross_validation._run_key", lambda *_: "spots")
    first = evaluate(partly_missed, SpotFinder(), folds=2)
    monkeypatch.delattr(FittedSpotFinder, "predict")
    assert shares(evaluate(partly_missed, SpotFinder(), folds=2)) == shares(first)
    assert shares(first)[0] == pytest.approx(21 / 24)


def test_a_test_set_and_a_models_own_score_carry_it(partly_missed, tmp_path):
    test = spotted_cohort(tmp_path, ELSEWHERE[:6], first_seed=100)
    assert shares(evaluate(partly_missed, SpotFinder(), test=test))[:2] == pytest.approx(
        [9 / 12, 8 / 12]
    )
    trained = braincad.train(partly_missed, SpotFinder(), score=True, clinical="age", jobs=1)
    assert trained.can_find_none
    assert "found a lesion in 87.5% (" in repr(trained)


def test_skip_bad_leaves_out_a_scan_whose_mask_cannot_be_read(model, tmp_path):
    table = spotted_cohort(tmp_path, plain_patients(6), first_seed=100, masks=True)
    (tmp_path / "mask-101-0.png").write_bytes(b"no picture")
    options = {"skip_bad": True, "pictures": False, "jobs": 1}
    for result in (
        model.predict(table, **options),
        braincad.segment(table, model=model, **options),
        braincad.evaluate(table, model=model, **options),
        braincad.evaluate(table, SpotFinder(), **options),
    ):
        images = [each.image for each in result.measured_masks]
        assert len(images) == 11 and "101-0.png" not in images
        assert "mask-101-0.png" in said(result, "Left out 1 scan")[0].items[0]
    with pytest.raises(InputError, match=r"mask-101-0\.png"):
        model.predict(table, jobs=1)
