"""Rules for pooling a volume's slices, on simulated volumes: python benchmarks/pooling.py"""

import numpy as np
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from braincad.features.table import FeatureTable
from braincad.io.scan import Scan
from braincad.models.catalogue import parse_method
from braincad.models.method import TrainingSet
from braincad.models.tasks import ClassificationTask
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.registration import (
    Registration,
    RegistrationStatus,
    bias_field,
    template,
)
from braincad.preprocessing.resampling import grid

EACH, FOLDS = 60, 3
METHODS = {name: parse_method(name) for name in ("auto", "dwt+pca+svm")}


def simulate(kind: str, rng: np.random.Generator) -> PreprocessedScan:
    """A brain in MNI space, with a lesion 12 to 16 mm across or with thinner grey matter."""
    atlas = template()
    knots = rng.normal(0, 0.6, (3, 6, 6, 6)).astype(np.float32)
    for length in atlas.grey.shape:
        spline = ndimage.zoom(np.eye(6, dtype=np.float32), (1, length / 6))
        knots = np.tensordot(knots, spline, axes=(1, 0))
    places = np.indices(atlas.grey.shape, np.float32)
    wasting = rng.normal(0.1 if kind == "atrophy" else 0, 0.05)
    tissue = rng.normal(0.6, 0.01) * atlas.grey ** (1 + wasting) + 0.85 * atlas.white
    voxels = ndimage.map_coordinates(tissue, places + knots, order=1)
    if kind == "lesion":
        centre = rng.choice(np.argwhere(atlas.white > 0.9)).reshape(3, 1, 1, 1)
        voxels[np.linalg.norm(places - centre, axis=0) < rng.uniform(3, 4)] = 1.3
    voxels = np.abs(voxels + 0.03 * rng.standard_normal(voxels.shape, np.float32))
    upright = grid([-1, -1, 1], [*np.subtract(voxels.shape[:2], 1), 0])
    # The search is skipped to save time; these brains lie in place by construction.
    inverse = np.linalg.inv(atlas.affine)
    bias = bias_field(voxels / 0.7, inverse)[None]
    known = Registration(RegistrationStatus.IN_PLACE, upright @ inverse, bias=bias)
    return PreprocessedScan(Scan(voxels[None], atlas.affine, in_mm=True), known_registration=known)


def features(kind: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """For each method, rows shaped (volumes, slices, features)."""
    rows: dict[str, list[np.ndarray]] = {name: [] for name in METHODS}
    for _ in range(EACH):
        scan = simulate(kind, rng)
        for name, method in METHODS.items():
            rows[name].append(method.extractor(scan))
    return {name: np.array(each) for name, each in rows.items()}


def areas(name: str, rows: np.ndarray) -> np.ndarray:
    """The mean AUC over the folds, by the mean of the slices and by braincad's rule."""
    method, volumes, labels = METHODS[name], np.arange(len(rows)), np.repeat([0, 1], EACH)
    table = FeatureTable.of(np.concatenate(rows), np.repeat(volumes, rows.shape[1]))
    task = ClassificationTask.of(["healthy", "ill"])
    training, results = TrainingSet(table, labels, volumes, task), []
    for fold in range(FOLDS):
        tested = volumes[fold::FOLDS]
        fitted, *_ = method.fit(training.take(np.setdiff1d(volumes, tested)))
        held = table.take(tested)
        scores = fitted.scores(held.values())
        pooled = scores.reshape(len(tested), -1, 2).mean(axis=1), held.pool(scores)
        results.append([roc_auc_score(labels[tested], each @ [-1, 1]) for each in pooled])
    return np.mean(results, axis=0)


def main() -> None:
    rng = np.random.default_rng(0)
    healthy = features("healthy", rng)
    print("| Healthy against | Method | AUC by the mean | by the best slices |\n|---|---|---|---|")
    for kind in "lesion", "atrophy":
        for name, rows in features(kind, rng).items():
            mean, best = areas(name, np.concatenate([healthy[name], rows]))
            print(f"| {kind} | `{name}` | {mean:.2f} | {best:.2f} |")


if __name__ == "__main__":
    main()
