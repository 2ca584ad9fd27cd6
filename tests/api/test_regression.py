import numpy as np
import pandas as pd
import pytest
from cohorts import QUICK, changed, evaluate, predict, said
from heads import head
from PIL import Image
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.errors import InputError
from braincad.estimators.catalogue import CLASSIFIERS, REDUCERS


def write_ages(folder, count, first_seed=0):
    """Write two slices for each patient, with a central spot whose area grows with age."""
    folder.mkdir(exist_ok=True)
    rng, rows = np.random.default_rng(first_seed), []
    y, x = np.ogrid[-32:32, -32:32]
    for number in range(first_seed, first_seed + count):
        age = int(rng.integers(20, 90))
        for level, pixels in enumerate(head(number, slices=8, side=64)[3:5]):
            spot = x**2 + y**2 < 1.5 * age + rng.normal(0, 4)
            pixels[spot] = pixels[spot] // 2
            Image.fromarray(pixels).save(folder / f"{number}-{level}.png")
            rows.append((f"{number}-{level}.png", f"p{number}", age, "FM"[number % 2]))
    pd.DataFrame(rows, columns=["image", "patient", "Age", "sex"]).to_csv(
        folder / "scans.csv", index=False
    )
    return folder / "scans.csv"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_ages(tmp_path_factory.mktemp("ages"), 40)


@pytest.fixture(scope="module")
def ages(table):
    return braincad.load_cohort(table, label="age")


def test_a_numeric_label_is_a_regression_from_the_command_line(table, tmp_path):
    options = ["--label", "age", "--repeats", "1", "--jobs", "1"]
    run = CliRunner().invoke(app, ["evaluate", str(table), *options, "--out", str(tmp_path)])
    assert "this is a regression" in run.stderr and "mean absolute error of" in run.stdout
    patients, comparison = (pd.read_csv(tmp_path / f"{n}.csv") for n in ("patients", "comparison"))
    error = mean_absolute_error(patients["label"], patients["predicted"])
    assert comparison["patient_mae"][0] == pytest.approx(error)
    assert error < 0.5 * np.abs(patients["label"] - patients["label"].median()).mean()
    assert patients["label"].between(patients["lower"], patients["upper"]).mean() >= 0.8
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"scatter", "errors"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The column &#39;sex&#39; alone" in page and "The best constant" in page
    assert "Orange raises the predicted Age" in page


def test_shuffled_numbers_give_no_evidence(ages):
    shuffled = dict(zip(ages["patient"][::2], np.roll(ages["label"][::2], 7), strict=True))
    result = evaluate(changed(ages, label=lambda entry: shuffled[entry.patient]), permutations=4)
    scores = result.record.best.per_patient
    assert result.verdict_level == "no evidence"
    assert scores.mae.value > 0.95 * scores.constant_mae


def test_a_saved_model_gives_intervals_and_is_scored_on_a_column_of_its_target(ages, tmp_path):
    trained = braincad.train(ages, QUICK, score=True, jobs=1)
    trained.save(tmp_path / "model.braincad")
    model = braincad.load_model(tmp_path / "model.braincad")
    assert model.target == "Age" and "mean absolute error" in repr(model)

    new = write_ages(tmp_path / "new", 14, first_seed=100)
    result = model.predict(new, jobs=1)
    table = result.predictions
    assert list(table["predicted"]) == list(predict(trained, new)["predicted"])
    assert (table["lower"] < table["predicted"]).all() and "90% interval" in result.report()
    error = mean_absolute_error(pd.read_csv(new)["Age"], table["predicted"])
    scored = braincad.evaluate(new, model=model, pictures=False, jobs=1)
    assert scored.comparison["mae"][0] == pytest.approx(error)
    assert result.verdict.headline == repr(scored).split(" On ")[0]

    diagnoses = pd.read_csv(new).drop(columns="Age").assign(label=[0, 0, 1, 1] * 7)
    diagnoses.to_csv(new, index=False)
    assert model.predict(new, pictures=False, jobs=1).verdict is None
    examined = model.examine(ages["source"][0]).estimate.value
    assert examined == pytest.approx(predict(model, ages)["predicted"][0])


@pytest.mark.parametrize("name", [*REDUCERS, *CLASSIFIERS])
def test_every_stage_learns_a_number_or_says_why_not(name, ages):
    stage = (REDUCERS | CLASSIFIERS)[name]
    stages = f"{name}+lssvm:gamma=1,C=10" if name in REDUCERS else f"pls:components=5+{name}"
    method = f"pixels:size=16+{stages}".replace("sde", "sde:landmarks=12")
    if stage.needs_classes:
        with pytest.raises(InputError, match=f"{name} cannot predict a number: it "):
            braincad.train(ages, method, jobs=1)
    else:
        table = predict(braincad.train(ages, method, jobs=1), ages)
        assert np.corrcoef(table["label"], table["predicted"])[0, 1] > 0.5


def test_an_own_regressor_is_taken_and_an_own_classifier_refused(ages):
    result = evaluate(ages, braincad.make_method("pixels:size=16", "none", Ridge(100)), repeats=1)
    assert result.record.best.per_patient.r2.value > 0.5
    with pytest.raises(InputError, match="is a classifier"):
        evaluate(ages, braincad.make_method("pixels", "none", LogisticRegression()))


def test_a_patient_who_is_scanned_at_two_ages_is_counted_once(ages, tmp_path):
    model = braincad.train(ages, QUICK, jobs=1)
    new = write_ages(tmp_path, 5, first_seed=100)
    table = pd.read_csv(new)
    table.assign(Age=table["Age"] + [0, 2] * 5).to_csv(new, index=False)
    assert "On 10 scans of 5 patients" in str(model.predict(new, jobs=1).verdict)
    assert "On 10 scans of 5 patients" in repr(braincad.evaluate(new, model=model, jobs=1))


def test_the_task_can_be_declared_and_options_for_classes_are_refused(ages):
    decades = changed(ages, label=lambda entry: str(int(entry.label) // 30))
    assert evaluate(decades, repeats=1).record.classes == ["0", "1", "2"]
    assert evaluate(decades, task="regression", repeats=1).record.design.task == "regression"
    with pytest.raises(InputError, match="--task regression"):
        evaluate(ages, task="classification")
    with pytest.raises(InputError, match="--sensitivity needs classes"):
        evaluate(ages, sensitivity=0.9)
    with pytest.raises(InputError, match="Write plain numbers"):
        evaluate(changed(ages, label=lambda entry: f"0{entry.label}Y"))
    with pytest.raises(InputError, match=r"holds '90\+'"):
        evaluate(changed(ages, label=lambda entry: "90+" if entry.patient == "p0" else entry.label))


def test_thousands_in_a_label_are_read_or_refused_but_never_taken_for_decimals(table):
    frame = pd.read_csv(table).assign(image=lambda rows: f"{table.parent}/" + rows["image"])
    volumes = 900.5 + 10 * frame["Age"]
    cohort = braincad.load_cohort(frame.assign(label=volumes.map("{:,}".format)))
    assert list(map(float, cohort["label"])) == list(volumes)
    with pytest.raises(InputError, match="could be thousands"):
        braincad.load_cohort(frame.assign(label=volumes.map("{:,.0f}".format)))


def test_check_and_an_external_set_take_numbers(ages, tmp_path):
    checked = braincad.check(ages, jobs=1)
    assert ("Task", "regression") in [each[:2] for each in checked.inferred]
    assert said(checked, "this is a regression") and "Age up to" in checked.report()
    test = write_ages(tmp_path, 8, first_seed=200)
    pd.read_csv(test).assign(label=[0, 0, 1, 1] * 4).to_csv(test, index=False)
    result = evaluate(ages, test=test)
    assert result.record.best.per_patient.count == 8 and "External test set" in result.report()
    assert result.predictions["label"].min() >= 20
