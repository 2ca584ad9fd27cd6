"""Clinical columns, operating points, held-out sites and harmonisation, from end to end."""

import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, evaluate, predict, said, write_cohort
from PIL import Image
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stand_in_methods import Watched

import braincad
from braincad.errors import InputError
from braincad.models.tasks import ClassificationTask

COUNT = 60
ILL = np.arange(COUNT) % 2 == 1
LABELS = np.where(ILL, "ill", "healthy").tolist()


def frame_of(table):
    return pd.read_csv(table).assign(image=lambda rows: f"{table.parent}/" + rows["image"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The scans show the disease, and so, less well, does age."""
    rng = np.random.default_rng(0)
    ages = (70 + 5 * ILL + rng.normal(0, 6, COUNT)).round()
    ages[::9] = np.nan
    columns = {"age": ages, "sex": rng.choice(["F", "M"], COUNT), "site": np.arange(COUNT) // 20}
    folder = tmp_path_factory.mktemp("study")
    return frame_of(write_cohort(folder, LABELS, marked=np.flatnonzero(ILL), **columns))


@pytest.fixture(scope="module")
def only_sites(tmp_path_factory):
    """Four sites differ in where they are dark, and in how many are ill. No disease shows."""
    sites = np.arange(80) // 20
    ill = np.arange(80) % 20 < np.where(sites % 2, 16, 4)
    folder = tmp_path_factory.mktemp("sites")
    frame = frame_of(write_cohort(folder, np.where(ill, "ill", "healthy"), slices=1, site=sites))
    for path, site in zip(frame["image"], sites, strict=True):
        pixels = np.array(Image.open(path))
        pixels[20:44, 16 + 8 * site : 22 + 8 * site] //= 4
        Image.fromarray(pixels).save(path)
    return frame


def test_the_clinical_model_is_a_plain_logistic_regression_and_the_scans_add_to_it(study):
    result = evaluate(study, clinical="age,sex", repeats=1)
    assert list(result.comparison["method"]) == [QUICK, "clinical", f"{QUICK}+clinical"]
    assert "So the scans add to them." in repr(result)
    assert not any(each["optimistic"] for each in result.metrics["methods"])

    ours = result.patients.query("method == 'clinical'")
    people = study.drop_duplicates("patient").set_index("patient").loc[ours["patient"]]
    rows, ill = np.c_[people["age"], people["sex"] == "M"], (people["label"] == "ill").to_numpy()
    expected = np.empty(COUNT)
    for fold in ours["fold"].unique():
        tested = (ours["fold"] == fold).to_numpy()
        plain = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
        logits = plain.fit(rows[~tested], ill[~tested]).decision_function(rows[tested])
        risks = ours["p_ill"][tested]
        assert np.corrcoef(logits, np.log(risks / (1 - risks)))[0, 1] > 0.9999
        expected[tested] = logits
    assert result.comparison["patient_auc"][1] == pytest.approx(
        roc_auc_score(ill, expected), abs=0.03
    )
    gain = result.record.difference(f"{QUICK}+clinical", "clinical").patient_auc
    assert gain.value == pytest.approx(np.diff(result.comparison["patient_auc"][1:])[0])
    assert "Decision curve" in result.report()


def test_scans_that_show_nothing_add_nothing(only_sites):
    rng = np.random.default_rng(0)
    ill = rng.permutation(80) < 40
    frame = only_sites.assign(label=np.where(ill, "ill", "healthy"), age=ill + rng.normal(size=80))
    assert "no evidence that the scans add" in repr(evaluate(frame, clinical="age", repeats=1))


def test_a_joint_model_is_saved_and_asks_for_its_columns(study, tmp_path):
    trained = braincad.train(study, QUICK, clinical=["age", "sex"], jobs=1)
    trained.save(tmp_path / "model.braincad")
    model = braincad.load_model(tmp_path / "model.braincad")
    assert model.columns == ("age", "sex") and "column(s) age and sex" in repr(model)
    new = study[2:8].drop(columns="label")
    expected = predict(trained, new)["p_ill"]
    respelt = new.rename(columns={"age": "Age"}).assign(sex=new["sex"].str.lower())
    assert list(predict(model, respelt)["p_ill"]) == pytest.approx(list(expected))
    assert (predict(model, new.assign(age=new["age"] + 20))["p_ill"] > expected).all()
    assert said(model.predict(new.assign(age=np.nan), pictures=False, jobs=1), "training mean")

    for scans, message in (
        (new["image"][2], r"needs the column\(s\) age, sex"),
        (new.assign(sex="male"), "knows 'sex' as f, m"),
        (new.assign(age="old"), "takes 'age' as a number"),
    ):
        with pytest.raises(InputError, match=message):
            predict(model, scans)


@pytest.mark.parametrize("option", ["sensitivity", "specificity"])
def test_a_threshold_meets_its_target_on_average_in_new_patients(option):
    rng, reached = np.random.default_rng(0), []
    task = ClassificationTask.of(["healthy", "ill"], **{option: 0.9})
    for _ in range(60):
        targets = np.arange(2060) % 2
        scores = np.c_[np.zeros(2060), targets + rng.normal(size=2060)]
        outputs = task.calibrate(targets[:60], scores[:60], np.arange(60))(scores[60:])
        side = int(option == "sensitivity")
        reached.append(recall_score(targets[60:], task.decide(outputs), pos_label=side))
    assert np.mean(reached) == pytest.approx(0.9, abs=0.02)


def test_results_and_a_saved_model_follow_the_threshold(only_sites, tmp_path):
    result = evaluate(only_sites, sensitivity=0.95, repeats=1)
    patients = result.patients
    assert ((patients["p_ill"] >= patients["threshold"]) == (patients["predicted"] == "ill")).all()
    assert patients["threshold"].max() < 0.45
    reached = recall_score(patients["label"], patients["predicted"], pos_label="ill")
    assert result.comparison["patient_sensitivity"][0] == pytest.approx(reached)
    assert f"sensitivity is {reached:.1%}" in repr(result)
    assert result.comparison["auc"][0] == evaluate(only_sites, repeats=1).comparison["auc"][0]

    braincad.train(only_sites, QUICK, sensitivity=0.95, jobs=1).save(tmp_path / "model.braincad")
    model = braincad.load_model(tmp_path / "model.braincad")
    table = predict(model, only_sites)
    assert ((table["p_ill"] >= model.provenance.threshold) == (table["predicted"] == "ill")).all()
    assert "a sensitivity of 95%" in repr(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 90}, "between 0 and 1"),
        ({"sensitivity": 0.9, "specificity": 0.9}, "Give one"),
        ({"clinical": "agee"}, "Did you mean age"),
        ({"harmonise": "age"}, "share their 'age' with no other"),
        ({"hold_out_by": "site", "folds": 3}, "Choose one"),
        ({"hold_out_by": "age"}, "'age' is blank"),
    ],
)
def test_options_that_do_not_fit_are_refused(study, options, message):
    frame = study.assign(age=study["age"] + study.index // 2 / 100)
    with pytest.raises(InputError, match=message):
        evaluate(frame, **options)


def test_where_only_the_site_shows_held_out_sites_give_no_evidence(only_sites):
    assert evaluate(only_sites, repeats=1).comparison["auc"][0] > 0.62
    result = evaluate(only_sites, hold_out_by="site")
    assert result.verdict_level == "no evidence" and "at held-out sites" in repr(result)
    sites = result.record.best.sites
    assert [(each.name, each.patients) for each in sites] == [(name, 20) for name in "0123"]
    assert np.mean([each.per_scan.auc.value for each in sites]) == pytest.approx(0.5, abs=0.15)
    assert "At each held-out site" in result.report()


def test_a_real_signal_holds_at_held_out_sites_and_a_patient_of_two_is_never_trained_on(study):
    frame = study.copy()
    frame.loc[0, "site"] = 2
    sizes = []
    result = evaluate(
        frame, Watched(lambda seen: sizes.append(len(seen.targets))), hold_out_by="site"
    )
    assert sizes == [80, 80, 78]
    assert result.verdict_level != "no evidence" and result.record.best.within_sites.low > 0.5


def test_harmonising_removes_a_site_and_leaves_an_unseen_one_as_it_is(only_sites, tmp_path):
    linear = "pixels:size=16+pca:components=8+lssvm:kernel=linear,C=1"
    assert evaluate(only_sites, linear, repeats=1).comparison["auc"][0] > 0.7
    assert evaluate(only_sites, linear, harmonise="site", repeats=1).comparison["auc"][0] < 0.6
    held_out = evaluate(only_sites, linear, harmonise="site", hold_out_by="site")
    assert said(held_out, "80 scans were tested without harmonisation")

    trained = braincad.train(only_sites, harmonise="site", jobs=1)
    trained.save(tmp_path / "model.braincad")
    model, new = braincad.load_model(tmp_path / "model.braincad"), only_sites[:4]
    assert list(predict(model, new)["p_ill"]) == list(predict(trained, new)["p_ill"])
    unseen = model.predict(new.assign(site="elsewhere"), pictures=False, jobs=1)
    assert said(unseen, "not harmonised")
    assert list(unseen.predictions["p_ill"]) != list(predict(model, new)["p_ill"])


def test_the_report_gives_the_flow_the_inclusion_rule_and_the_outcome(study):
    frame = study.assign(label=np.where(study["label"] == "ill", "1", "0"))
    frame.loc[:1, "label"] = ""
    options = {"where": "site<2", "merge": ["control=0", "dementia=1"]}
    result = evaluate(braincad.load_cohort(frame, **options), repeats=1)
    assert list(result.metrics["flow"].values()) == [120, 80, 78, 78, 78, 78, 39]
    page = result.report()
    assert "the rows that met site&lt;2" in page and "control meant 0 and dementia meant 1" in page
    assert "78 slices of 39 patients" in page and "Brier score" in page


def test_a_test_set_must_have_usable_clinical_columns(study):
    training, test = study[:80], study[80:]
    result = evaluate(training, test=test.rename(columns={"age": "AGE"}), clinical="age,sex")
    assert result.comparison["patient_auc"][1] > 0.5
    for changes, message in (({"sex": "male"}, "knows 'sex' as"), ({"age": np.nan}, "throughout")):
        with pytest.raises(InputError, match=message):
            evaluate(training, test=test.assign(**changes), clinical="age,sex")
    with pytest.raises(InputError, match="both a predictor and removed"):
        evaluate(study, clinical="age", regress="age")


def test_a_joint_model_that_rests_on_its_columns_says_just_that(only_sites):
    rng = np.random.default_rng(0)
    ill = rng.permutation(80) < 40
    frame = only_sites.assign(label=np.where(ill, "ill", "ok"), tau=4 * ill + rng.normal(size=80))
    description = repr(braincad.train(frame, QUICK, clinical="tau", score=True, jobs=1))
    assert "no evidence that the scans add" in description
    assert "do not use it" not in description and "'tau' alone" not in description
