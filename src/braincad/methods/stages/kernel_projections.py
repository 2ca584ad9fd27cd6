"""Reducers in a kernel's feature space."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Scorer, Settings, Trial
from braincad.methods.stages.reducing import (
    MOST_PAIRWISE_ROWS,
    apart_from,
    components,
    count,
    largest,
    weighted_indicators,
)
from braincad.predictors.kernels import Kernel, KernelExpansion
from braincad.validation.tabu import Cost, Point, tabu_search

MOST_SHARED_ROWS = 4096  # past this, only the distances that are needed are computed

# From (sample, settings, most components) to an expansion, and the rows that are its basis.
Projector = Callable[[Sample, Settings, int], tuple[Fitted, np.ndarray | slice]]


def _kernel(sample: Sample, settings: Settings) -> Kernel:
    from braincad.estimators.solvers.widths import median_distance, scaled_kernel

    median = sample.shared("median distance", lambda: median_distance(sample.rows))
    width = settings.get("sigma", 1.0) * median
    return scaled_kernel(settings["kernel"], width, settings.get("degree", 1))


def _compared(sample: Sample, kernel: Kernel, rows: np.ndarray) -> np.ndarray:
    """`rows` against the sample's. They are kept too, so that no others come to have their id."""
    key = "compared", kernel.name, id(rows)
    return sample.shared(key, lambda: (kernel.compare(rows, sample.rows), rows))[0]


def _kpca(sample: Sample, settings: Settings, size: int) -> tuple[Fitted, slice]:
    from sklearn.decomposition import KernelPCA

    kernel = _kernel(sample, settings)
    gram = kernel.finish(_compared(sample, kernel, sample.rows)).astype(float)
    means = gram.mean(axis=0)
    solver = "randomized" if len(gram) > 10 * size else "dense"
    model = KernelPCA(size, kernel="precomputed", eigen_solver=solver, random_state=sample.seed)
    values = model.fit(gram).eigenvalues_
    rank = max(1, np.count_nonzero(values > 1e-5 * values[0]))
    weights = model.eigenvectors_[:, :rank] / np.sqrt(np.maximum(values[:rank], 1e-12))
    weights = (weights - weights.mean(axis=0)).astype(np.float32)
    return Fitted(KernelExpansion(kernel, sample.rows, weights, -means @ weights)), slice(None)


def _kpls(sample: Sample, settings: Settings, size: int) -> tuple[Fitted, slice]:
    from braincad.estimators.solvers.pls import kernel_pls

    kernel = _kernel(sample, settings)
    gram = kernel.finish(_compared(sample, kernel, sample.rows))
    predictor = kernel_pls(kernel, sample.rows, gram, weighted_indicators(sample), size)
    return Fitted(predictor), slice(None)


def _drkpls(sample: Sample, settings: Settings, size: int) -> tuple[Fitted, np.ndarray]:
    from braincad.estimators.solvers.downsizing import Gram, Span, downsized_pls

    kernel, total = _kernel(sample, settings), len(sample.rows)
    order = np.random.default_rng(sample.seed).permutation(total)
    rows = sample.shared("shuffled", lambda: sample.rows[order])
    compared = None
    if total <= MOST_SHARED_ROWS:
        whole = _compared(sample, kernel, sample.rows)
        compared = sample.shared(("shuffled", kernel.name), lambda: whole[np.ix_(order, order)])
    span = Span(Gram(kernel, rows, compared), tol=settings["tol"], max_kept=settings["max_kept"])
    targets, kept = weighted_indicators(sample)[order], len(span.kept)
    predictor = downsized_pls(span, targets, size, kept_only=settings["fit_on"] == "kept")
    return Fitted(predictor, kept / total, {"kept": kept, "rows": total}), order[span.kept]


def _fit_paths(project: Projector, sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    """Fit once for each run of settings that differ only in their number of components."""
    for _, run in itertools.groupby(grid, lambda settings: apart_from(settings, "components")):
        path = list(run)
        most = min(largest(path, "components"), len(sample.rows) - 1)
        fitted, basis = project(sample, path[0], most)
        whole = fitted.predictor
        assert isinstance(whole, KernelExpansion)
        for settings in path:
            size = settings["components"]
            leading = replace(whole, weights=whole.weights[:, :size], offset=whole.offset[:size])
            shared = len(sample.rows) <= MOST_SHARED_ROWS
            shortcut = functools.partial(_expand, sample, leading, basis) if shared else None
            yield replace(fitted, predictor=leading, shortcut=shortcut)


def _expand(
    sample: Sample, expansion: KernelExpansion, basis: np.ndarray | slice, rows: np.ndarray
) -> np.ndarray:
    compared = _compared(sample, expansion.kernel, rows)[:, basis]
    return expansion.kernel.finish(compared) @ expansion.weights + expansion.offset


def search_by_tabu(grid: Sequence[Settings], score: Scorer, seed: int) -> Trial:
    """Tabu search over sigma and tol, for least error and then fewest scans kept.

    A point is worth the best of the settings that share its sigma and tol.
    """
    widths = sorted({settings["sigma"] for settings in grid if "sigma" in settings})
    tolerances = sorted({settings["tol"] for settings in grid})
    trials: dict[Point, Trial] = {}

    def at(point: Point) -> list[Settings]:
        return [
            settings
            for settings in grid
            if settings["tol"] == tolerances[point[1]]
            and ("sigma" not in settings or settings["sigma"] == widths[point[0]])
        ]

    def costs(points: list[Point]) -> list[Cost]:
        paths = [at(point) for point in points]
        scored = iter(score([settings for path in paths for settings in path]))
        for point, path in zip(points, paths, strict=True):
            trials[point] = min(itertools.islice(scored, len(path)), key=_cost)
        return [_cost(trials[point]) for point in points]

    return trials[tabu_search((max(1, len(widths)), len(tolerances)), costs, seed=seed)]


def _cost(trial: Trial) -> Cost:
    return trial.error, trial.size


def _kernel_parameters(*sigmas: float) -> dict[str, Parameter]:
    return {
        "kernel": Parameter("the kernel", ("rbf",), choices=("rbf", "polynomial", "linear")),
        "sigma": Parameter(
            "the kernel's width, in median distances between scans",
            sigmas,
            limits=(2.0**-10, 2.0**6),
            only_with=("kernel", ("rbf", "polynomial")),
        ),
        "degree": Parameter(
            "of the polynomial", (3,), limits=(1, 10), only_with=("kernel", ("polynomial",))
        ),
    }


KPCA = Learner(
    name="kpca",
    summary="kernel principal components",
    paper="dr-kpls",
    parameters={**_kernel_parameters(1.0), "components": components(10, 20, 50)},
    fit=functools.partial(_fit_paths, _kpca),
    most_rows=MOST_PAIRWISE_ROWS,
)

KPLS = Learner(
    name="kpls",
    summary="kernel partial least squares",
    paper="dr-kpls",
    parameters={**_kernel_parameters(1.0, 0.5), "components": components(5, 20)},
    fit=functools.partial(_fit_paths, _kpls),
    most_rows=MOST_PAIRWISE_ROWS,
)

DRKPLS = Learner(
    name="drkpls",
    summary="kernel partial least squares on a downsized set of scans, tuned by tabu search",
    paper="dr-kpls",
    parameters={  # the middle values come first, for a cohort too small to tune on
        **_kernel_parameters(*(2.0**power for power in sorted(range(-6, 7), key=abs))),
        "tol": Parameter(
            "a scan is kept if its squared distance from the span of those kept exceeds this",
            (0.2, 0.1, 0.4, 0.05, 0.6, 0.02, 0.8),
            limits=(0, math.nextafter(1, 0)),
        ),
        "max_kept": count("most scans kept", 2000, most=10_000),
        "fit_on": Parameter(
            "learn from all scans, or as in the paper from those kept", ("all",), ("all", "kept")
        ),
        "components": components(5, 20),
    },
    fit=functools.partial(_fit_paths, _drkpls),
    search=search_by_tabu,
)
