"""Kernel machines. A search computes distances once, and each kernel once for every C."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings
from braincad.methods.stages.reducing import MOST_PAIRWISE_ROWS
from braincad.predictors.kernels import Kernel, KernelExpansion

Path = Iterator[tuple[np.ndarray, np.ndarray]]
Solver = Callable[[np.ndarray, Sample, Sequence[float]], Path]


def _solve_svm(gram: np.ndarray, sample: Sample, costs: Sequence[float]) -> Path:
    from braincad.estimators.solvers.smo import svm_path

    # A polynomial kernel's values run into the hundreds, which would make every C a hard margin.
    scale = float(gram.diagonal().mean()) or 1.0
    return svm_path(gram, sample.labels, sample.weights, [cost / scale for cost in costs])


def _solve_lssvm(gram: np.ndarray, sample: Sample, costs: Sequence[float]) -> Path:
    from braincad.estimators.solvers.least_squares import lssvm_path

    targets = 2 * np.eye(sample.classes)[sample.labels] - 1
    return lssvm_path(gram, targets, sample.weights, costs)


def _fit(solve: Solver, precision: type, sample: Sample, grid: Sequence[Settings]) -> list[Fitted]:
    rows: np.ndarray = sample.rows.astype(precision, copy=False)
    variance = float(np.mean(np.square(rows).sum(axis=1))) or 1.0
    wanted = [(_kernel(settings, variance), settings["C"]) for settings in grid]
    machines = {}
    for kernel in dict.fromkeys(kernel for kernel, _ in wanted):
        compared = sample.shared((kernel.name, precision), partial(kernel.compare, rows, rows))
        costs = sorted({cost for other, cost in wanted if other == kernel})
        path = solve(kernel.finish(compared), sample, costs)
        for cost, (weights, biases) in zip(costs, path, strict=True):
            machines[kernel, cost] = KernelExpansion(
                kernel, rows, weights.astype(precision), biases
            )
    return [Fitted(machines[key]) for key in wanted]


def _kernel(settings: Settings, variance: float) -> Kernel:
    gamma = settings.get("gamma", 1) / variance
    if settings["kernel"] == "quadratic":
        return Kernel("polynomial", gamma, 2)
    return Kernel(settings["kernel"], gamma, settings.get("degree", 3))


def _parameters(*kernels: str) -> dict[str, Parameter]:
    return {
        "kernel": Parameter("of the machine", ("rbf",), choices=kernels),
        "gamma": Parameter(
            "kernel scale, in units of 1 / total variance",
            (0.5, 1.0, 2.0),
            limits=(1e-6, 100),
            only_with=("kernel", kernels[1:]),
        ),
        "degree": Parameter(
            "of the polynomial", (3,), limits=(1, 6), only_with=("kernel", ("polynomial",))
        ),
        "C": Parameter("cost of a training error", (1.0, 10.0, 100.0), limits=(1e-6, 1e6)),
    }


SVM = Learner(
    name="svm",
    summary="support vector machine, one class against all",
    paper="pca-vs-svm",
    parameters=_parameters("linear", "quadratic", "polynomial", "rbf"),
    fit=partial(_fit, _solve_svm, np.float32),
    most_rows=2 * MOST_PAIRWISE_ROWS,
)

LSSVM = Learner(
    name="lssvm",
    summary="least-squares support vector machine",
    paper="dwt-pca-classifiers",
    parameters=_parameters("linear", "polynomial", "rbf"),
    fit=partial(_fit, _solve_lssvm, np.float64),
    most_rows=MOST_PAIRWISE_ROWS,
)
