"""Every reducer and classifier by name. An estimator's module is imported only when it is used."""

import math
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.stages import Parameter, Settings, Stage

_MAX_PAIRWISE_ROWS = 10_000  # A matrix of all pairs then takes 0.8 GB in double precision.


@dataclass(frozen=True, kw_only=True)
class EstimatorStage(Stage):
    """A stage that is fitted in each fold: a scikit-learn transformer or classifier.

    Attributes
    ----------
    estimator
        Its class, as ``module:Class`` within `braincad.estimators`.
    renamed
        The estimator's name for each parameter that users spell otherwise.
    fixed
        Parameters of the estimator that differ from its defaults, unless a setting replaces them.
    max_rows
        The most training rows that it may be given, if it holds a matrix of all pairs.
    tabu_parameters
        If the grid is too large to try in full, the parameters that a tabu search walks over.
    keeps_layout
        Whether a row that is a stack of images is still one after this transformer.
    """

    estimator: Any
    renamed: Mapping[str, str] = field(default_factory=dict, hash=False)
    fixed: Settings = field(default_factory=dict, hash=False)
    max_rows: float = math.inf
    tabu_parameters: tuple[str, ...] = ()
    keeps_layout: bool = False

    @property
    def exportable(self) -> bool:
        """Whether the estimator has the `export` hook, so that a model file can hold it."""
        return True

    def build(self, seed: int, layout: tuple[int, ...] | None) -> Any:
        """Make an unfitted estimator. It is given the seed and the layout, if it takes them."""
        estimator = pkgutil.resolve_name(f"braincad.estimators.{self.estimator}")(**self.fixed)
        known, offered = estimator.get_params(), {"random_state": seed, "layout": layout}
        return estimator.set_params(**{name: offered[name] for name in offered if name in known})

    def translate(self, settings: Settings) -> dict[str, Any]:
        """Turn settings as users spell them into parameters of the estimator."""
        return {self.renamed.get(name, name): value for name, value in settings.items()}

    def fit_parameters(self, estimator: Any, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Pick those of the `offered` arguments that the estimator's `fit` takes."""
        from sklearn.utils.validation import has_fit_parameter

        return {name: offered[name] for name in offered if has_fit_parameter(estimator, name)}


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
        summary = " ".join(repr(estimator).split())
        return cls(name=type(estimator).__name__, summary=summary, estimator=estimator)

    @property
    def exportable(self) -> bool:
        return hasattr(self.estimator, "export")

    def build(self, seed: int, layout: tuple[int, ...] | None) -> Any:
        """Clone the estimator, and seed every part of it that the user has not."""
        from sklearn.base import clone

        estimator = clone(self.estimator)
        given = estimator.get_params()
        unseeded = [name for name in given if name.endswith("random_state") and given[name] is None]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def fit_parameters(self, estimator: Any, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Pass on only the sample weights, and not to an estimator that weighs classes itself."""
        if estimator.get_params().get("class_weight"):
            return {}
        return super().fit_parameters(estimator, {"sample_weight": offered["sample_weight"]})


@dataclass(frozen=True, kw_only=True)
class _GeneratorSeededStage(EstimatorStage):
    """A stage that draws from NumPy's Generator, where a bare seed would mean a RandomState."""

    def build(self, seed: int, layout: tuple[int, ...] | None) -> Any:
        return super().build(seed, layout).set_params(random_state=np.random.default_rng(seed))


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


_COMPONENTS = {"components": "n_components"}
_MANIFOLD_NAMES = {**_COMPONENTS, "neighbours": "n_neighbours", "landmarks": "n_landmarks"}
_SELECTOR_NAMES = {"features": "max_features", "p": "alpha", "pool": "n_candidates"}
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
    estimator="scaling:Standardiser",
    keeps_layout=True,
)

REDUCERS = _by_name(
    EstimatorStage(
        name="pca",
        summary="principal component analysis",
        paper="dwt-pca-classifiers",
        parameters={"components": _count("number kept", 20, 50, 100)},
        estimator="pca:PCA",
        renamed=_COMPONENTS,
    ),
    EstimatorStage(name="none", summary="no reduction", estimator="scaling:Identity"),
    EstimatorStage(
        name="fisher",
        summary="Fisher vectors of patches",
        parameters={
            "words": _count("size of the dictionary", 32, limit=512),
            "window": _count("side of a patch, in cells", 3, limit=5),
        },
        estimator="fisher:FisherEncoder",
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
        renamed={**_COMPONENTS, "principal": "n_principal"},
    ),
    EstimatorStage(
        name="pls",
        summary="partial least squares",
        paper="dr-kpls",
        parameters={"components": _components(2, 5, 10, 20)},
        estimator="pls:PLS",
        renamed=_COMPONENTS,
    ),
    EstimatorStage(
        name="ica",
        summary="independent components, by FastICA",
        paper="contour-ica-ksvm",
        parameters={"components": _components(10, 20, 50)},
        estimator="comparators.projections:ICA",
        renamed=_COMPONENTS,
    ),
    EstimatorStage(
        name="lsa",
        summary="latent semantic analysis: an uncentred SVD of the features, shifted to start at 0",
        paper="stepwise-lda",
        parameters={"components": _components(10, 20, 50)},
        estimator="comparators.projections:LSA",
        renamed=_COMPONENTS,
    ),
    EstimatorStage(
        name="kpca",
        summary="kernel principal components",
        paper="dr-kpls",
        parameters={**_projection_parameters(1.0), "components": _components(10, 20, 50)},
        estimator="comparators.projections:KernelPCA",
        renamed=_COMPONENTS,
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    EstimatorStage(
        name="kpls",
        summary="kernel partial least squares",
        paper="dr-kpls",
        parameters={**_projection_parameters(1.0, 0.5), "components": _components(5, 20)},
        estimator="kernel_pls:KernelPLS",
        renamed=_COMPONENTS,
        max_rows=_MAX_PAIRWISE_ROWS,
    ),
    _GeneratorSeededStage(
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
        estimator="drkpls:DRKPLS",
        renamed=_COMPONENTS,
        tabu_parameters=("sigma", "tol"),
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
        renamed=_MANIFOLD_NAMES,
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
        renamed=_MANIFOLD_NAMES,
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
        renamed=_MANIFOLD_NAMES,
    ),
    EstimatorStage(
        name="mpca",
        summary="multilinear principal components",
        paper="stepwise-lda",
        parameters=_MULTILINEAR_PARAMETERS,
        estimator="comparators.projections:MultilinearPCA",
        renamed=_COMPONENTS,
    ),
    EstimatorStage(
        name="mlda",
        summary="multilinear discriminant analysis",
        paper="stepwise-lda",
        parameters=_MULTILINEAR_PARAMETERS,
        estimator="comparators.projections:MultilinearLDA",
        renamed=_COMPONENTS,
    ),
    EstimatorStage(
        name="mdr",
        summary=(
            "multifactor dimensionality reduction: the likeliest class in pairs of binned features"
        ),
        paper="stepwise-lda",
        parameters={"components": _count("number of pairs", 5, 20, 50)},
        estimator="comparators.selectors:MDR",
        renamed=_COMPONENTS,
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
        estimator="stepwise_lda:StepwiseLDA",
        renamed=_SELECTOR_NAMES,
        fixed={"allow_empty": False},
    ),
    EstimatorStage(
        name="ttest",
        summary="the features that differ most by a t-test, or by ANOVA for more classes",
        paper="pca-vs-svm",
        parameters={"p": _SIGNIFICANCE, "features": _count("most features kept", 20, 100, 500)},
        estimator="comparators.selectors:AnovaSelector",
        renamed=_SELECTOR_NAMES,
    ),
    EstimatorStage(
        name="forward",
        summary="a t-test, then forward selection by the error on held-out patients",
        paper="pca-vs-svm",
        parameters=_WRAPPER_PARAMETERS,
        estimator="comparators.selectors:ForwardSelector",
        renamed=_SELECTOR_NAMES,
    ),
    EstimatorStage(
        name="rfe",
        summary="a t-test, then recursive feature elimination by a linear SVM",
        paper="pca-vs-svm",
        parameters=_WRAPPER_PARAMETERS,
        estimator="comparators.selectors:RecursiveEliminator",
        renamed=_SELECTOR_NAMES,
    ),
)

CLASSIFIERS = _by_name(
    EstimatorStage(
        name="svm",
        summary="support vector machine, one class against all",
        paper="pca-vs-svm",
        parameters=_machine_parameters("quadratic", "polynomial", "rbf"),
        estimator="svm:SVM",
        renamed={"gamma": "relative_gamma"},
        fixed={"relative_gamma": 1.0},
        max_rows=2 * _MAX_PAIRWISE_ROWS,  # Its matrix is in single precision, and is not copied.
    ),
    EstimatorStage(
        name="lssvm",
        summary="least-squares support vector machine",
        paper="dwt-pca-classifiers",
        parameters=_machine_parameters("polynomial", "rbf"),
        estimator="lssvm:LSSVM",
        renamed={"gamma": "relative_gamma"},
        fixed={"relative_gamma": 1.0},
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
        renamed={"leaf": "min_samples_leaf"},
    ),
    EstimatorStage(
        name="knn",
        summary="k nearest neighbours",
        paper="dwt-pca-classifiers",
        parameters={"k": _count("neighbours that vote", 31, 15, 5, 1)},
        estimator="comparators.classifiers:WeightedNeighbours",
        renamed={"k": "n_neighbours"},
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
        estimator="comparators.forest:RandomForest",
        renamed={"trees": "n_estimators", "depth": "max_depth", "leaf": "min_samples_leaf"},
    ),
    EstimatorStage(
        name="nb",
        summary="Gaussian naive Bayes",
        paper="pca-vs-svm",
        parameters={"smoothing": Parameter("share of the largest variance added to each", (1e-4,))},
        estimator="comparators.classifiers:GaussianNaiveBayes",
        renamed={"smoothing": "var_smoothing"},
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
    ),
)
