"""DWT + PCA + SVM as one would write it with PyWavelets and scikit-learn alone.

python benchmarks/peers/plain_sklearn.py evaluate TABLE | train TABLE MODEL | predict MODEL PLACE
"""

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pywt
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

GRID = {
    "pca__n_components": [20, 50, 100],
    "svc__C": [1, 10, 100],
    "svc__gamma": ["scale", 0.001, 0.003],
}


def features(path):
    picture = np.asarray(Image.open(path).convert("L").resize((256, 256)), dtype=float) / 255
    return pywt.wavedec2(picture, "haar", level=3)[0].ravel()


def load(path):
    table = pd.read_csv(path)
    rows = np.array([features(path.parent / image) for image in table["image"]])
    return table, rows, table["label"].to_numpy(), table["patient"].to_numpy()


def fit(rows, labels, patients):
    pipeline = make_pipeline(StandardScaler(), PCA(random_state=0), SVC())
    search = GridSearchCV(pipeline, GRID, cv=StratifiedGroupKFold(3), n_jobs=-1)
    return search.fit(rows, labels, groups=patients)


def evaluate(path):
    table, rows, labels, patients = load(path)
    predicted = np.empty_like(labels)
    for fold in table["fold"].unique():
        test = (table["fold"] == fold).to_numpy()
        predicted[test] = fit(rows[~test], labels[~test], patients[~test]).predict(rows[test])
    print(f"{np.mean(predicted == labels):.4f}")


def train(path, model):
    joblib.dump(fit(*load(path)[1:]), model)


def predict(model, place):
    files = sorted(place.iterdir()) if place.is_dir() else [place]
    print(*joblib.load(model).predict(np.array([features(file) for file in files])))


if __name__ == "__main__":
    command = {"evaluate": evaluate, "train": train, "predict": predict}[sys.argv[1]]
    command(*map(Path, sys.argv[2:]))
