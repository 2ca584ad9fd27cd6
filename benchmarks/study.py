"""Measure regression, clinical columns and operating points on OASIS, beside plain scikit-learn.

python benchmarks/study.py DATA
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import braincad

CLINICAL = ["Age", "M/F", "Educ", "eTIV", "nWBV"]


def load(folder, **options):
    sheet = folder / "oasis_cross-sectional.csv"
    return braincad.load_cohort(sheet, images=folder / "slices", id="ID", **options)


def age(folder):
    cohort = load(folder, label="Age", covariates="M/F")
    people = cohort.table.drop_duplicates("patient")
    ages = np.random.default_rng(0).permutation(people["label"])
    shuffled = pd.Series(ages, people["patient"])[cohort["patient"]].tolist()
    for name, scans in (("Age", cohort), ("Shuffled ages", cohort.with_columns(label=shuffled))):
        result = braincad.evaluate(scans, pictures=False)
        for unit in ("per_patient", "per_scan"):
            scores = getattr(result.record.best, unit)
            print(
                f"{name} {unit}: error {scores.mae.value:.2f}, "
                f"{scores.mae.value / scores.constant_mae:.0%} of a constant's; "
                f"R2 {scores.r2.value:.2f}; coverage {scores.coverage.value:.1%}; "
                f"{result.verdict_level}"
            )


def dementia(folder):
    merge = ["control=0", "dementia=0.5,1,2"]
    cohort = load(folder, label="CDR", where="Age>=60", merge=merge, covariates=CLINICAL)
    result = braincad.evaluate(cohort, clinical=CLINICAL, sensitivity=0.9, pictures=False)
    columns = ["method", "patient_auc", "patient_sensitivity", "patient_specificity"]
    print(result.comparison[columns].round(3).to_string(index=False), result, sep="\n")

    people = cohort.covariates.set_index(cohort["patient"]).groupby(level=0).first()
    people["M/F"] = people["M/F"] == "M"
    aucs = []
    for _, ours in result.patients.query("method == 'clinical'").groupby("repeat"):
        rows, ill = people.loc[ours["patient"]].to_numpy(float), ours["label"] == "dementia"
        risks = np.empty(len(ours))
        for fold in ours["fold"].unique():
            tested = (ours["fold"] == fold).to_numpy()
            plain = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
            risks[tested] = plain.fit(rows[~tested], ill[~tested]).predict_proba(rows[tested])[:, 1]
        aucs.append(roc_auc_score(ill, risks))
    print(f"scikit-learn's logistic regression on the same folds: AUC {np.mean(aucs):.3f}")


if __name__ == "__main__":
    age(Path(sys.argv[1], "oasis"))
    dementia(Path(sys.argv[1], "oasis"))
