"""Every reducer and classifier by name. An estimator's module is imported only when it is used."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from braincad.errors import InputError
from braincad.stages import Parameter, Settings, Stage

Layout = tuple[int, ...] | None  # (images, rows, columns), while a row is a stack of images.

_MAX_PAIRWISE_ROWS = 10_000  # A matrix of all pairs then takes 0.8 GB in double precision.
# Estimators have scikit-learn's names for these parameters, and the users' own for all others.
_KEYWORDS = {"components": "n_components", "features": "max_features", "leaf": "min_samples_leaf"}


@dataclass(frozen=True, kw_only=True)
class EstimatorStage(Stage):
    """A stage that is fitted in each fold: a scikit-learn transformer or classifier."""

    estimator: Any  # Its class, as ``module:Class`` within `braincad.estimators`.
    max_rows: float = math.inf  # The most training rows, if it holds a matrix of all pairs.
    tabu_parameters: tuple[str, ...] = ()  # If the grid is too large, a tabu search walks these.
    keeps_layout: bool = False  # Whether a stack of images is still one after this transformer.
    random_state: Callable[[int], Any] = int  # What turns a seed into the estimator's.
    exportable: bool = True  # Whether it has the `export` hook, so that a model file can hold it.
    # If it learns from classes, either its counterpart for a numeric target, as a class in
    # `regressors` and a summary, or the reason why there is none.
    regressor: tuple[str, str] | None = None
    needs_classes: str = ""

    def for_regression(self) -> Self:
        """Give the stage as it is fitted to a numeric target, or raise InputError."""
        if self.needs_classes:
            stages = CLASSIFIERS if self.name in CLASSIFIERS else REDUCERS
            others = ", ".join(name for name, each in stages.items() if not each.needs_classes)
            raise InputError(
                f"{self.name} cannot predict a number: it {self.needs_classes}. Use one of "
                f"{others}, or pass --task classification if the values are classes."
            )
        if self.regressor is None:
            return self
        return replace(self, estimator=f"regressors:{self.regressor[0]}", summary=self.regressor[1])

    def build(self, seed: int, layout: Layout) -> Any:
        """Make an unfitted estimator. It is given the seed and the layout, if it takes them."""
        estimator = pkgutil.resolve_name(f"braincad.estimators.{self.estimator}")()
        offered = {"random_state": self.random_state(seed), "layout": layout}
        known = estimator.get_params()
        return estimator.set_params(**{name: offered[name] for name in offered if name in known})

    def translate(self, settings: Settings, rows: np.ndarray) -> dict[str, Any]:
        """Turn settings as users spell them into the estimator's parameters for these rows."""
        return {_KEYWORDS.get(name, name): value for name, value in settings.items()}

    def fit_parameters(self, weights: np.ndarray, groups: np.ndarray) -> Mapping[str, Any]:
        """List the arguments that the estimator's `fit` is given, if it names them."""
        return {"sample_weight": weights, "target_weight": weights, "groups": groups}


@dataclass(frozen=True, kw_only=True)
class _KernelMachineStage(EstimatorStage):
    """A stage whose gamma is relative to the rows' total variance, so one grid suits any scale."""

    dtype: type  # The precision in which the machine computes.

    def translate(self, settings: Settings, rows: np.ndarray) -> dict[str, Any]:
        variance = float(np.square(rows, dtype=self.dtype).sum(axis=1).mean())  # Rows are centred.
        return {**settings, "gamma": settings.get("gamma", 1.0) / (variance or 1.0)}


@dataclass(frozen=True, kw_only=True)
class UserStage(EstimatorStage):
    """A user's own estimator as a stage. Here `estimator` is the instance, which is only cloned."""

    @classmethod
    def of(cls, estimator: Any, role: str) -> "UserStage":
        """Wrap an estimator for the `role` of "reducer" or "classifier", or raise InputError."""
        needed = "transform" if role == "reducer" else "predict"
        if not all(hasattr(estimator, name) for name in ("fit", "get_params", needed)):
            raise InputError(
                f"{estimator!r} cannot be the {role}. Give the name of one, or a scikit-learn "
                f"estimator with fit and {needed}."
            )
        return cls(
            name=type(estimator).__name__,
            summary=" ".join(repr(estimator).split()),
            estimator=estimator,
            exportable=hasattr(estimator, "export"),
        )

    def for_regression(self) -> Self:
        from sklearn.base import is_classifier

        if is_classifier(self.estimator):
            raise InputError(
                f"{self.name} is a classifier, and the label is a number. Give a regressor, or "
                'pass task="classification" if the values are classes.'
            )
        return self

    def build(self, seed: int, layout: Layout) -> Any:
        """Clone the estimator, and seed every part of it that the user has not."""
        from sklearn.base import clone

        estimator = clone(self.estimator)
        given = estimator.get_params()
        unseeded = [name for name in given if name.endswith("random_state") and given[name] is None]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def fit_parameters(self, weights: np.ndarray, groups: np.ndarray) -> Mapping[str, Any]:
        """Offer only the sample weights, and not to an estimator that weighs classes itself."""
        return {} if self.estimator.get_params().get("class_weight") else {"sample_weight": weights}


def _by_name(*stages: EstimatorStage) -> dict[str, EstimatorStage]:
    return {stage.name: stage for stage in stages}


def _count(summary: str, *candidates: int, limit: float = math.inf) -> Parameter:
    return Parameter(summary, candidates, limits=(1, limit))


def _components(*candidates: int) -> Parameter:
    return _count("number of components", *candidates)


def _p_value(summary: str, value: float) -> Parameter:
    return Parameter(summary, (value,), limits=(1e-300, 1))


def _projection_parameters(*sigmas: float) -> dict[str, Parameter]:
    """List the parameters of a reducer's kernel."""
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


def _machine_parameters(*nonlinear_kernels: str) -> dict[str, Parameter]:
    """List the parameters of a kernel classifier."""
    return {
        "kernel": Parameter("of the machine", ("rbf",), choices=("linear", *nonlinear_kernels)),
        "gamma": Parameter(
            "kernel scale, in units of 1 / total variance",
            (0.5, 1.0, 2.0),
            limits=(1e-6, 100),
            only_with=("kernel", nonlinear_kernels),
        ),
        "degree": Parameter(
            "of the polynomial", (3,), limits=(1, 6), only_with=("kernel", ("polynomial",))
        ),
        "C": Parameter("cost of a training error", (1.0, 10.0, 100.0), limits=(1e-6, 1e6)),
    }


_SIGNIFICANCE = _p_value("a feature must differ between the classes at this p-value", 0.1)
_WRAPPER_PARAMETERS = {
    "p": _SIGNIFICANCE,
    "pool": _count("how many of the most significant features it chooses among", 500, limit=4096),
    "features": _count("most features kept", 5, 15, 40),
}
_MULTILINEAR_PARAMETERS = {
    "components": _count("components along each side of the picture", 3, 6, 10)
}

STANDARDISATION = EstimatorStage(
    name="standardise",
    summary="standardisation",
    estimator="linear:Standardiser",
    keeps_layout=True,
)

REDUCERS = _by_name(
    EstimatorStage(
        name="pca",
        summary="principal component analysis",
        paper="dwt-pca-classifiers",
        parameters={"components": _count("number kept", 20, 50, 100)},
        estimator="linear:PCA",
    ),
    EstimatorStage(name="none", summary="no reduction", estimator="linear:Identity"),
    EstimatorStage(
        name="fisher",
        summary="Fisher vectors of patches",
        parameters={
            "words": _count("size of the dictionary", 32, limit=512),
            "window": _count("side of a patch, in cells", 3, limit=5),
        },
        estimator="comparators.projections:FisherEncoder",
    ),
    EstimatorStage(
        name="lda",
        summary="Fisher's linear discriminants of the leading principal components",
        paper="dr-kpls",
        parameters={
            "principal": _count("principal components that it starts from", 10, 20, 50),
            "components": _count("most discriminants; there is one fewer than classes", 100),
        },
        estimator="comparators.projections:LDA",
        needs_classes="finds the directions that part classes",
    ),
    EstimatorStage(
        name="pls",
        summary="partial least squares",
        paper="dr-kpls",
        parameters={"components": _components(2, 5, 10, 20)},
        estimator="linear:PLS",
        regressor=("NumericPLS", "partial least squares"),
    ),
    EstimatorStage(
        name="ica",
        summary="independent components, by FastICA",
        paper="contour-ica-ksvm",
        parameters={"components": _components(10, 20, 50)},
        estimator="comparators.projections:ICA",
    ),
    EstimatorStage(
        name="lsa",
        summary="latent semantic analysis: an uncentred SVD of the features, shifted to start at 0",
        paper="stepwise-lda",
        parameters={"components": _components(10, 20, 50)},
        estimator="comparators.projections:LSA",
    ),
    EstimatorStage(
        name="kpca",
        summary="kernel principal components",
        paper="dr-kpls",
        parameters={**_projection_parameters(1.0), "components": _components(10, 20, 50)},
        estimator="comparators.projections:KernelPCA",
        regressor=("NumericKernelPCA", "kernel principal components"),
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    EstimatorStage(
        name="kpls",
        summary="kernel partial least squares",
        paper="dr-kpls",
        parameters={**_projection_parameters(1.0, 0.5), "components": _components(5, 20)},
        estimator="kernel_pls:KernelPLS",
        regressor=("NumericKernelPLS", "kernel partial least squares"),
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    EstimatorStage(
        name="drkpls",
        summary="kernel partial least squares on a downsized set of scans, tuned by tabu search",
        paper="dr-kpls",
        parameters={  # The middle values come first, for a cohort that is too small to tune on.
            **_projection_parameters(*(2.0**power for power in sorted(range(-6, 7), key=abs))),
            "tol": Parameter(
                "a scan is kept if its squared distance from the span of those kept exceeds this",
                (0.2, 0.1, 0.4, 0.05, 0.6, 0.02, 0.8),
                limits=(0, math.nextafter(1, 0)),
            ),
            "max_kept": _count("most scans kept", 2000, limit=10_000),
            "fit_on": Parameter(
                "learn from all scans, or as in the paper from those kept",
                ("all",),
                choices=("all", "kept"),
            ),
            "components": _components(5, 20),
        },
        estimator="kernel_pls:DRKPLS",
        regressor=("NumericDRKPLS", "downsized kernel partial least squares, tuned by tabu search"),
        tabu_parameters=("sigma", "tol"),
        random_state=np.random.default_rng,
    ),
    EstimatorStage(
        name="isomap",
        summary="Isomap: scaling of path lengths through neighbours, measured to landmarks",
        paper="stepwise-lda",
        parameters={
            "neighbours": _count("neighbours of each scan", 20, limit=200),
            "landmarks": _count("number of landmarks", 200, limit=2000),
            "components": _components(5, 10, 20),
        },
        estimator="comparators.manifolds:Isomap",
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    EstimatorStage(
        name="lle",
        summary="locally linear embedding",
        paper="stepwise-lda",
        parameters={
            "neighbours": _count("neighbours of each scan", 30, limit=200),
            "components": _components(5, 10, 20),
        },
        estimator="comparators.manifolds:LocallyLinearEmbedding",
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    EstimatorStage(
        name="sde",
        summary="semidefinite embedding (maximum variance unfolding) of landmarks",
        paper="stepwise-lda",
        parameters={
            "neighbours": _count("neighbours of each landmark", 6, limit=12),
            "landmarks": _count("number of landmarks", 100, limit=400),
            "components": _components(2, 5, 10),
        },
        estimator="comparators.manifolds:SemidefiniteEmbedding",
    ),
    EstimatorStage(
        name="mpca",
        summary="multilinear principal components",
        paper="stepwise-lda",
        parameters=_MULTILINEAR_PARAMETERS,
        estimator="comparators.projections:MultilinearPCA",
        regressor=("NumericMultilinearPCA", "multilinear principal components"),
    ),
    EstimatorStage(
        name="mlda",
        summary="multilinear discriminant analysis",
        paper="stepwise-lda",
        parameters=_MULTILINEAR_PARAMETERS,
        estimator="comparators.projections:MultilinearLDA",
        needs_classes="finds the directions that part classes",
    ),
    EstimatorStage(
        name="mdr",
        summary=(
            "multifactor dimensionality reduction: the likeliest class in pairs of binned features"
        ),
        paper="stepwise-lda",
        parameters={"components": _count("number of pairs", 5, 20, 50)},
        estimator="comparators.selectors:MDR",
        needs_classes="gives the likeliest class in each cell of a table",
    ),
    EstimatorStage(
        name="swlda",
        summary="stepwise linear discriminant analysis",
        paper="stepwise-lda",
        parameters={
            "p_enter": _p_value("a feature enters below this p-value", 0.15),
            "p_remove": _p_value("a feature leaves above this p-value", 0.20),
            "features": _count("most features kept", 5, 15, 40, 100, limit=2000),
        },
        estimator="stepwise_lda:NonEmptyStepwiseLDA",
        needs_classes="selects features by how well they part classes",
    ),
    EstimatorStage(
        name="ttest",
        summary="the features that differ most by a t-test, or by ANOVA for more classes",
        paper="pca-vs-svm",
        parameters={"p": _SIGNIFICANCE, "features": _count("most features kept", 20, 100, 500)},
        estimator="comparators.selectors:AnovaSelector",
        regressor=("CorrelationSelector", "the features that correlate most with the target"),
    ),
    EstimatorStage(
        name="forward",
        summary="a t-test, then forward selection by the error on held-out patients",
        paper="pca-vs-svm",
        parameters=_WRAPPER_PARAMETERS,
        estimator="comparators.selectors:ForwardSelector",
        needs_classes="selects features by the error of a classifier",
    ),
    EstimatorStage(
        name="rfe",
        summary="a t-test, then recursive feature elimination by a linear SVM",
        paper="pca-vs-svm",
        parameters=_WRAPPER_PARAMETERS,
        estimator="comparators.selectors:RecursiveEliminator",
        needs_classes="ranks features by the weights of a classifier",
    ),
)

CLASSIFIERS = _by_name(
    _KernelMachineStage(
        name="svm",
        summary="support vector machine, one class against all",
        paper="pca-vs-svm",
        parameters=_machine_parameters("quadratic", "polynomial", "rbf"),
        estimator="svm:SVM",
        regressor=("SVR", "support vector regression on the absolute error"),
        dtype=np.float32,
        max_rows=2 * _MAX_PAIRWISE_ROWS,  # Its matrix is half the size, and is not copied.
    ),
    _KernelMachineStage(
        name="lssvm",
        summary="least-squares support vector machine",
        paper="dwt-pca-classifiers",
        parameters=_machine_parameters("polynomial", "rbf"),
        estimator="svm:LSSVM",
        regressor=("LSSVR", "least-squares support vector regression"),
        dtype=np.float64,
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    EstimatorStage(
        name="j48",
        summary="C4.5 decision tree, as in Weka's J48",
        paper="dwt-pca-classifiers",
        parameters={
            "confidence": Parameter("of pruning; lower prunes more", (0.25,), limits=(1e-6, 0.5)),
            "leaf": _count("fewest scans in a leaf", 2),
        },
        estimator="c45:C45",
        needs_classes="splits by the information that it gains about classes",
    ),
    EstimatorStage(
        name="knn",
        summary="k nearest neighbours",
        paper="dwt-pca-classifiers",
        parameters={"k": _count("neighbours that vote", 31, 15, 5, 1)},
        estimator="comparators.classifiers:WeightedNeighbours",
        regressor=("NeighboursRegressor", "the mean of the k nearest neighbours"),
    ),
    EstimatorStage(
        name="rf",
        summary="random forest",
        paper="dwt-pca-classifiers",
        parameters={
            "trees": _count("number of trees", 100, limit=10_000),
            "depth": Parameter("greatest depth, or 0 for no limit", (0,), limits=(0, math.inf)),
            "leaf": _count("fewest scans in a leaf", 1),
        },
        estimator="comparators.classifiers:RandomForest",
        regressor=("ForestRegressor", "random forest regression"),
    ),
    EstimatorStage(
        name="nb",
        summary="Gaussian naive Bayes",
        paper="pca-vs-svm",
        parameters={"smoothing": Parameter("share of the largest variance added to each", (1e-4,))},
        estimator="comparators.classifiers:GaussianNaiveBayes",
        needs_classes="fits a distribution to each class",
    ),
    EstimatorStage(
        name="gepsvm",
        summary="generalised eigenvalue proximal SVM: the class of the nearest plane",
        paper="dwt-pca-classifiers",
        parameters={
            "delta": Parameter(
                "Tikhonov regularisation", (1.0, 0.1, 0.01, 0.001), limits=(1e-9, 1e9)
            )
        },
        estimator="comparators.classifiers:GEPSVM",
        needs_classes="fits a plane to each class",
    ),
)
