import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from cohorts import (
    QUICK,
    balanced_accuracy,
    changed,
    easy_cohort,
    evaluate,
    probabilities,
    said,
    write_cohort,
)
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import braincad
from braincad.errors import InputError
from braincad.evaluation import comparison
from braincad.evaluation.protocol import Protocol


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    return braincad.load_cohort(easy_cohort(tmp_path_factory.mktemp("easy"), 20))


def test_the_outputs_keep_the_contract_and_agree_with_each_other(simulated, tmp_path):
    result = evaluate(simulated, [QUICK, "pixels:size=16+pca+nb"], repeats=2, pictures=True)
    result.save(tmp_path)
    scans, patients, comparison = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("predictions", "patients", "comparison")
    )
    contract = "method repeat image patient fold label predicted p_atrophy p_healthy p_tumour"
    assert list(scans)[:10] == contract.split()
    assert list(scans["image"]) == [entry.image for entry in simulated.entries] * 4
    assert (np.array(simulated.classes)[probabilities(scans).argmax(1)] == scans["predicted"]).all()
    assert (scans.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    means = scans.groupby(["method", "repeat", "patient"], sort=False)[list(scans)[7:10]].mean()
    assert probabilities(patients) == pytest.approx(means.to_numpy(), abs=1e-6)

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics == result.metrics
    for row, method in zip(comparison.itertuples(), metrics["methods"], strict=True):
        for table, level in ((scans, "per_scan"), (patients, "per_patient")):
            own = table[table["method"] == row.method]
            expected = balanced_accuracy_score(own["label"], own["predicted"])
            assert method[level]["balanced_accuracy"]["value"] == pytest.approx(expected)
        assert row.patient_balanced_accuracy == pytest.approx(expected)
    [gap] = metrics["differences"]
    assert gap["per_scan"]["value"] == pytest.approx(-np.diff(comparison["balanced_accuracy"])[0])
    assert sum(method["optimistic"] for method in metrics["methods"]) == 1


@pytest.mark.parametrize(
    ("options", "folds", "repeats", "tested"),
    [
        ({}, 5, 5, 20),
        ({"folds": 4, "repeats": 1}, 4, 1, 20),
        ({"holdout": 0.3, "repeats": 2}, 1, 2, 6),
        ({"leave_one_out": True}, 20, 1, 20),
    ],
)
def test_ways_to_split(easy, options, folds, repeats, tested):
    result = evaluate(easy, pictures=True, **options)
    assert (result.record.design.folds, result.record.design.repeats) == (folds, repeats)
    assert len(result.patients) == tested * repeats
    assert balanced_accuracy(result).value > 0.9
    assert "<h2>Methods, for a paper" in result.report()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "2 or more"),
        ({"folds": 21}, "only 20 patients"),
        ({"holdout": 30}, "a fraction"),
        ({"folds": 3, "holdout": 0.3}, "Choose one"),
        ({"split_by": "slice"}, "patient or image"),
        ({"suite": "dr-kpl"}, "Did you mean dr-kpls"),
        ({"positive": "sick"}, "healthy, ill"),
        ({"prevalence": {"ill": 30}}, "between 0 and 1"),
        ({"regress": "age"}, "Unknown covariate"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(easy, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(easy, **options)


@pytest.mark.parametrize("method", ["auto", "dwt+pca+svm"])
def test_the_smallest_cohort_runs(tmp_path, method):
    result = evaluate(easy_cohort(tmp_path, 4, slices=1), method, pictures=True)
    assert balanced_accuracy(result).high - balanced_accuracy(result).low > 0.5
    assert result.save(tmp_path / "out").exists()


def test_a_patient_whose_label_changes_has_a_row_for_each(easy):
    cohort = changed(easy, label=lambda entry: "ill" if entry.image == "0-1.png" else entry.label)
    rows = evaluate(cohort, repeats=1).patients.query("patient == 'p0'")
    assert sorted(rows["label"]) == ["healthy", "ill"]
    assert rows["fold"].nunique() == 1


def test_shuffles_keep_every_class_testable_when_labels_change(tmp_path):
    cohort = braincad.load_cohort(write_cohort(tmp_path, list("aaacc")))
    cohort = changed(cohort, label=lambda e: "b" if e.label + e.image[-5] == "a1" else e.label)
    assert evaluate(cohort, repeats=1, permutations=30).record.best.permutation_p > 0


def test_more_folds_of_images_than_patients_still_give_the_score_by_patient(easy):
    result = evaluate(easy, split_by="image", folds=25, repeats=1)
    assert result.record.best.other_splits[0].split_by == "patient"


def test_an_external_set_unlike_the_training_set(tmp_path):
    training = write_cohort(tmp_path / "old", list("abc") * 4, age=range(12), blank=[""] * 12)

    def against(labels, **columns):
        test = write_cohort(tmp_path / "new", labels, first_seed=50, **columns)
        return evaluate(training, test=test, pictures=True)

    result = against(list("ab") * 4, patient=None)
    assert said(result, "no scan of 'c'")
    assert "On estimated patients" in repr(result)
    assert "patients estimated" in result.comparison["note"][0]
    with pytest.raises(InputError, match="one alone gives no score"):
        against(list("aaa"))
    with pytest.raises(InputError, match="'age' holds numbers in one set and text"):
        against(list("abc"), age=["old", "young", "old"])


def test_own_estimators_are_cloned_seeded_and_fitted_in_each_fold(easy):
    forest = ExtraTreesClassifier(10)
    methods = [
        braincad.make_method("pixels:size=16", PCA(4), LogisticRegression()),
        braincad.make_method("pixels:size=16", "none", forest, name="mine"),
    ]
    result = evaluate(easy, methods, repeats=1, pictures=True)
    assert list(result.comparison["method"]) == ["pixels:size=16+PCA+LogisticRegression", "mine"]
    assert (result.comparison["accuracy"] > 0.9).all()
    assert not hasattr(forest, "estimators_")
    assert result.predictions.equals(evaluate(easy, methods, repeats=1).predictions)


@pytest.mark.parametrize(
    ("suite", "figures"),
    [
        ("dwt-pca-classifiers", ["suite"]),
        ("dr-kpls", ["6-pixels-drkpls-svm-search"]),
        ("stepwise-lda", ["1-pixels-swlda-svm-selection"]),
        ("pca-vs-svm", []),
        ("contour-ica-ksvm", ["suite"]),
    ],
)
def test_a_suite_gives_its_table_and_charts(easy, tmp_path, suite, figures):
    result = evaluate(easy, (), suite=suite, holdout=0.4, repeats=1, pictures=True)
    assert "best of several: optimistic" in result.save(tmp_path).read_text("utf-8")
    assert result.comparison["accuracy"].max() > 0.9
    for name in ["comparison", *figures]:
        assert ElementTree.parse(tmp_path / f"figures/{name}.svg").getroot().tag.endswith("svg")


def test_users_text_stays_text_and_pages_need_no_network(tmp_path):
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag != "script"
            assert all(
                value.startswith("data:") for name, value in attributes if name in ("src", "href")
            )
            assert not any(name.startswith("on") for name, _ in attributes)

    nasty = '"><script>$a_$ 脑'
    columns = {"patient": [f"{nasty}{n}" for n in range(12)], nasty: [nasty, "x", "x"] * 4}
    table = write_cohort(tmp_path, [nasty, "=1+1"] * 6, **columns)
    model = braincad.train(table, QUICK, jobs=1)
    evaluation = evaluate(table, pictures=True)
    for result in (evaluation, braincad.check(table, jobs=1), model.predict(table, jobs=1)):
        folder = tmp_path / result.command
        page = result.save(folder).read_text("utf-8")
        Tags().feed(page)
        assert "&lt;script&gt;$a_$ 脑" in page
        assert "<script" not in result._repr_html_()
        for path in folder.glob("*.csv"):
            assert not re.search(r"(^|,)=1", path.read_text("utf-8"), re.MULTILINE)
        for path in folder.glob("figures/*"):
            assert not ElementTree.parse(path).findall(".//{*}script")


def test_regressing_out_a_site_removes_its_score_and_spares_a_real_one(tmp_path):
    # The bright spot marks the site, and most of the ill were scanned there.
    sites = ["north", "south"] * 30
    labels = ["ill" if (n % 2 == 1) == (n >= 12) else "healthy" for n in range(60)]
    table = write_cohort(tmp_path / "a", labels, marked=range(1, 60, 2), site=sites)
    fooled = evaluate(table, repeats=2)
    assert fooled.record.best.per_scan.above_chance
    assert "may not come from the disease" in repr(fooled)
    within = fooled.record.best.subgroups
    assert [(each.name, each.patients) for each in within] == [("north", 30), ("south", 30)]
    assert not any(each.per_scan.above_chance for each in within)
    adjusted = evaluate(table, repeats=2, regress="site", pictures=True)
    assert balanced_accuracy(adjusted).value < 0.6
    assert "'site' regressed out" in repr(adjusted)
    assert "regressed site out" in adjusted.report()

    real = easy_cohort(
        tmp_path / "b", 40, age=np.random.default_rng(0).integers(50, 90, 40).tolist()
    )
    assert balanced_accuracy(evaluate(real, repeats=1, regress=["Age"])).value > 0.85


def test_a_column_that_restates_the_label_is_named_and_left_out(tmp_path):
    table = easy_cohort(tmp_path, 20, grade=[0, 1, 0, 2] * 5, scanner=["A", "B"] * 10)
    result = evaluate(table)
    assert said(result, "'grade' restates the label")
    assert [b.name for b in result.record.baselines if b.kind == "covariate"] == ["scanner"]
    assert "The column 'scanner' alone reaches 100.0%" in repr(result)


def test_a_test_set_is_merged_as_the_training_set_was(tmp_path):
    training = braincad.load_cohort(easy_cohort(tmp_path / "old"), merge=["sick=ill"])
    result = evaluate(training, test=easy_cohort(tmp_path / "new", 4, first_seed=50))
    assert result.patients["label"].tolist() == ["healthy", "sick"] * 2


def test_a_test_set_may_spell_its_classes_in_another_case(easy, tmp_path):
    test = braincad.load_cohort(easy_cohort(tmp_path, 4, first_seed=50))
    result = evaluate(easy, test=test.with_columns(label=[each.upper() for each in test["label"]]))
    assert result.patients["label"].tolist() == ["healthy", "ill"] * 2


def test_regress_names_the_column_that_the_test_set_lacks(tmp_path):
    table = pd.read_csv(path := easy_cohort(tmp_path / "old"))
    table.assign(weight=table.index % 7).to_csv(path, index=False)
    with pytest.raises(InputError, match="test set lacks the column 'weight'"):
        evaluate(path, test=easy_cohort(tmp_path / "new", 4, first_seed=50), regress="weight")


def test_shuffles_use_the_fewer_folds_of_merged_groups(easy, monkeypatch):
    def plans(self, study):
        return {"merged": replace(self, folds=10).plan(study, study.groups // 2)}

    monkeypatch.setattr(Protocol, "stricter_plans", plans)
    merits = iter([1, 0])  # The merged groups score lower, and so give the headline.
    monkeypatch.setattr(comparison, "_merit", lambda *_: next(merits, 0))
    result = evaluate(easy, folds=20, repeats=1, permutations=1)
    assert result.record.design.folds == 10 and result.record.best.permutation_p == 1
