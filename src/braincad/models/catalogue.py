"""Methods by name, how users spell a method of three stages, and each paper's suite of them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.estimators.catalogue import (
    CLASSIFIERS,
    REDUCERS,
    STANDARDISATION,
    EstimatorStage,
    UserStage,
)
from braincad.features.catalogue import parse_extractor
from braincad.models.auto import Auto
from braincad.models.lesion_guided import LesionGuided
from braincad.models.method import Method
from braincad.models.pipeline import Pipeline
from braincad.report.records import Suite
from braincad.stages import parse_stage

DEFAULT_METHOD = "auto"
NAMED: dict[str, Method] = {"auto": Auto(), "lesion-guided": LesionGuided()}

_STAGE_SEPARATOR = re.compile(r"\+(?!\d)")  # A plus sign, but not the one in 1e+3.


def make_method(
    features: str | Callable[[np.ndarray], Any], reducer: Any, classifier: Any, *, name: str = ""
) -> Pipeline:
    """Make a method from three stages, for `evaluate` or `train`.

    The features are standardised, reduced and classified, and the scores are calibrated. All of
    that is fitted and tuned inside each fold. ``braincad methods`` lists the stages.

    Parameters
    ----------
    features : str or callable
        An extractor as on the command line, such as ``"dwt"`` or ``"pixels:size=32"``. Or your own
        function, from a preprocessed 2D array to a vector of fixed length.
    reducer : str or scikit-learn transformer
        A reducer, such as ``"pca"``, ``"pca:components=20"`` or ``"none"``. A parameter with
        several values, as in ``"pca:components=10/20"``, is tuned.
    classifier : str or scikit-learn classifier
        A classifier, such as ``"svm"`` or ``"svm:kernel=linear,C=0.1/1"``.
    name : str, optional
        What the results call the method. By default, its three stages joined by ``+``.

    Returns
    -------
    Method
        The unfitted method. With your own function or estimator it can be evaluated, but a model
        file cannot hold it.

    Raises
    ------
    InputError
        If a stage or a parameter is unknown, a value is out of range, or an estimator lacks
        ``transform`` or ``predict``.

    Notes
    -----
    Your own estimator is cloned for each fit, and is not tuned. Any ``random_state`` that is None
    is set to the run's seed. It is given weights that balance the classes, if its ``fit`` takes
    ``sample_weight`` and it has no ``class_weight`` of its own.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> make_method("dwt", "pca:components=30", LogisticRegression()).name
    'dwt+pca:components=30+LogisticRegression'
    """
    reducer_stage = _make_stage(reducer, REDUCERS, "reducer")
    estimator = _make_stage(classifier, CLASSIFIERS, "classifier")
    extractor = parse_extractor(features)
    parts = (features, extractor), (reducer, reducer_stage), (classifier, estimator)
    spelt = [given.strip() if isinstance(given, str) else stage.name for given, stage in parts]
    return Pipeline(name or "+".join(spelt), extractor, (STANDARDISATION, reducer_stage), estimator)


def parse_method(method: str | Method) -> Method:
    """Read a method's name, or FEATURES+REDUCER+CLASSIFIER. A `Method` is returned as it is."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method.strip().lower() in NAMED:
        return NAMED[method.strip().lower()]
    parts = _STAGE_SEPARATOR.split(method) if isinstance(method, str) else []
    if len(parts) != 3:
        raise InputError(
            f"{method!r} is not a method. Write {', '.join(NAMED)}, or "
            "FEATURES+REDUCER+CLASSIFIER, such as dwt+pca+svm; `braincad methods` lists the stages."
        )
    return make_method(*parts)


def _make_stage(given: Any, catalogue: Mapping[str, EstimatorStage], role: str) -> EstimatorStage:
    if isinstance(given, str):
        return parse_stage(given, catalogue, role)
    return UserStage.of(given, role)


def _between_pixels_and_svm(*reducers: str) -> dict[tuple[str, str], str]:
    return {(reducer, ""): f"pixels+{reducer}+svm" for reducer in reducers}


_FIVE_CLASSIFIERS = {
    "J48": "j48",
    "kNN": "knn",
    "Random forest": "rf",
    "LS-SVM (polynomial)": "lssvm:kernel=polynomial",
    "LS-SVM (RBF)": "lssvm",
}
_SEGMENTERS_AND_REDUCERS = {
    "Contour + ICA": "lgdf-texture+ica",
    "Fuzzy c-means + ICA": "fcm-texture+ica",
    "Otsu + PCA": "otsu-texture+pca",
}

SUITES = {
    "dwt-pca-classifiers": Suite(
        "five classifiers by number of principal components, and the paper's comparators",
        {
            (row, str(count)): f"dwt:envelope=0+pca:components={count}+{classifier}"
            for row, classifier in _FIVE_CLASSIFIERS.items()
            for count in (5, 10, 15, 20)
        }
        | {
            ("Ripplet + LS-SVM", "20"): "ripplet+pca:components=20+lssvm",
            ("Wavelet packets + GEPSVM", "20"): "dwpt+pca:components=20+gepsvm",
        },
        varies="Principal components",
    ),
    "dr-kpls": Suite(
        "downsized kernel PLS against five other reducers",
        _between_pixels_and_svm("lda", "pls", "pca", "kpca", "kpls", "drkpls"),
        folds=10,
    ),
    "stepwise-lda": Suite(
        "stepwise LDA against ten other reducers",
        _between_pixels_and_svm(
            "swlda", "ica", "isomap", "kpca", "lsa", "pls", "mdr", "lle", "mpca", "mlda", "sde"
        ),
    ),
    "pca-vs-svm": Suite(
        "eigenbrains against linear and RBF SVMs, with and without feature selection",
        {
            ("Eigenbrains, nearest neighbour", ""): "pixels+pca+knn:k=1",
            ("Pixels, linear SVM", ""): "pixels+none+svm:kernel=linear",
            ("Pixels, RBF SVM", ""): "pixels+none+svm",
            ("Texture, linear SVM", ""): "texture+none+svm:kernel=linear",
            ("Texture, RBF SVM", ""): "texture+none+svm",
            ("Texture, t-test, RBF SVM", ""): "texture+ttest+svm",
            ("Texture, forward selection, RBF SVM", ""): "texture+forward+svm",
            ("Texture, recursive elimination, RBF SVM", ""): "texture+rfe+svm",
            ("Eigenbrains, naive Bayes", ""): "pixels+pca+nb",
        },
    ),
    "contour-ica-ksvm": Suite(
        "three ways to outline and describe a tumour, by four SVM kernels",
        {
            (row, kernel): f"{stages}+svm:kernel={kernel}"
            for row, stages in _SEGMENTERS_AND_REDUCERS.items()
            for kernel in ("linear", "quadratic", "polynomial", "rbf")
        },
        varies="SVM kernel",
    ),
}
