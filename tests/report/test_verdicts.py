import pandas as pd
import pytest
from cohorts import QUICK, changed, easy_cohort, evaluate, write_cohort

import braincad


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    return braincad.load_cohort(easy_cohort(tmp_path_factory.mktemp("easy"), 20))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """All but one of the ill are marked, and one of the healthy."""
    marked = [*range(1, 38, 2), 0]
    table = write_cohort(tmp_path_factory.mktemp("noisy"), ["healthy", "ill"] * 20, marked=marked)
    return braincad.load_cohort(table)


def test_no_prevalence_moves_the_auc_or_the_verdict(noisy):
    plain, rare = (evaluate(noisy, repeats=1, prevalence=each) for each in (None, {"ill": 0.01}))
    assert (rare.predictions["predicted"] == "healthy").all()
    assert rare.comparison["auc"][0] == pytest.approx(plain.comparison["auc"][0])
    assert rare.verdict_level == plain.verdict_level != "no evidence"


def test_the_level_and_the_place_of_measurement_are_stated(easy, tmp_path):
    inside = evaluate(easy, repeats=1)
    assert inside.metrics["verdict_level"] in ("supported", "doubtful")
    assert "at one source" in repr(inside).split(". ")[0]
    assert evaluate(easy, repeats=1, split_by="image").verdict_level == "invalid"
    outside = evaluate(easy, test=easy_cohort(tmp_path, first_seed=50))
    assert "on an external test set" in repr(outside).split(". ")[0]


def test_the_positive_class_is_stated_or_else_each_recall(noisy):
    def renamed(healthy, ill):
        return changed(noisy, label=lambda entry: ill if entry.label == "ill" else healthy)

    named = evaluate(renamed("CTRL", "AD"), repeats=1)
    row = named.comparison.iloc[0]
    assert (row["positive"], row["sensitivity"]) == ("AD", row["recall_of_AD"])
    assert "'AD' as the positive class" in repr(named)

    unnamed = evaluate(renamed("left", "right"), repeats=1)
    assert unnamed.metrics["design"]["positive"] is None
    assert "for 'left'" in repr(unnamed) and "sensitivity" not in repr(unnamed)


def test_ids_that_name_slices_are_counted_as_given_and_called_estimated(tmp_path):
    cohort = braincad.load_cohort(write_cohort(tmp_path / "data", ["a", "b"] * 12, slices=5))
    result = evaluate(changed(cohort, patient=lambda entry: entry.image), repeats=1)
    assert result.metrics["cohort"]["patients"] == 120
    assert result.metrics["cohort"]["fold_groups"] <= 30
    assert result.verdict_level == "no evidence"
    assert "may still be too high" in repr(result)
    assert "120 slices of 120 ids" in result.report()

    result.save(tmp_path / "out")
    scans = pd.read_csv(tmp_path / "out/scans.csv")
    assert scans["patient"].nunique() == 120
    assert scans["fold_group"].nunique() == result.metrics["cohort"]["fold_groups"]
    folds = result.predictions["fold"].groupby(scans["fold_group"]).nunique()
    assert (folds == 1).all()


def test_two_visits_of_a_published_id_share_a_fold_group(easy):
    def visit(entry):
        number = int(entry.patient[1:])
        return f"OAS1_{number // 4 * 4 + number % 2:04}_MR{number % 4 // 2 + 1}"

    cohort = evaluate(changed(easy, patient=visit), repeats=1).metrics["cohort"]
    assert (cohort["patients"], cohort["fold_groups"]) == (20, 10)


def test_a_saved_model_repeats_the_doubts_of_its_training(tmp_path):
    labels = ["healthy", "ill"] * 10
    ages = [20 + number + 40 * (number % 2) for number in range(20)]
    table = write_cohort(tmp_path, labels, marked=range(1, 20, 2), age=ages)
    braincad.train(table, QUICK, score=True, jobs=1).save(tmp_path / "model.braincad")
    description = repr(braincad.load_model(tmp_path / "model.braincad"))
    for words in ("positive class is 'ill'", "the column 'age'", "older", "evaluate --model"):
        assert words in description


def test_a_folder_is_read_afresh_though_results_were_saved_in_it(tmp_path):
    table = easy_cohort(tmp_path)
    sheet = table.rename(tmp_path / "diagnoses.csv")
    evaluate(braincad.load_cohort(sheet, where="patient!=p0"), repeats=1).save(tmp_path)
    assert (tmp_path / "scans.csv").exists()
    assert len(braincad.load_cohort(tmp_path)) == 24


def test_no_prevalence_changes_which_method_is_best(noisy):
    methods = ["pixels:size=8+pca:components=1+knn:k=1", QUICK]
    result = evaluate(noisy, methods, repeats=1, prevalence={"ill": 0.001})
    assert list(result.comparison["balanced_accuracy"]) == [0.5, 0.5]
    assert result.record.best.method == QUICK
