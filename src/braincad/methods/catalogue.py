"""Every stage by name, and how a method is spelt."""

import math
import re
from collections.abc import Mapping
from typing import Any

from braincad.errors import InputError, look_up
from braincad.methods.auto import Auto
from braincad.methods.lesion_guided import LesionGuided
from braincad.methods.method import Method
from braincad.methods.pipeline import Pipeline
from braincad.methods.stage import AnyStage, Choice, Parameter
from braincad.methods.stages.backbone import DINOV2
from braincad.methods.stages.basic import DWT, NONE, PCA, PIXELS
from braincad.methods.stages.descriptors import DWPT, RIPPLET, TEXTURE
from braincad.methods.stages.gepsvm import GEPSVM
from braincad.methods.stages.kernel_projections import DRKPLS, KPCA, KPLS
from braincad.methods.stages.lesion import LESION_TEXTURES
from braincad.methods.stages.local_maps import FISHER, HOG, LOCAL, TISSUE
from braincad.methods.stages.machines import LSSVM, SVM
from braincad.methods.stages.manifolds import ISOMAP, LLE, SDE
from braincad.methods.stages.mdr import MDR
from braincad.methods.stages.multilinear import MLDA, MPCA
from braincad.methods.stages.own import own_stage
from braincad.methods.stages.projections import ICA, LDA, LSA, PLS
from braincad.methods.stages.selectors import FORWARD, RFE, SWLDA, TTEST
from braincad.methods.stages.simple_classifiers import KNN, NB
from braincad.methods.stages.trees import J48, RF

DEFAULT_METHOD = "auto"


def _by_name(*stages: AnyStage) -> dict[str, AnyStage]:
    return {stage.name: stage for stage in stages}


FEATURES = _by_name(
    DWT, PIXELS, HOG, TISSUE, LOCAL, TEXTURE, DWPT, RIPPLET, *LESION_TEXTURES, DINOV2
)
REDUCERS = _by_name(
    *(PCA, NONE, FISHER, LDA, PLS, ICA, LSA, KPCA, KPLS, DRKPLS),
    *(ISOMAP, LLE, SDE, MPCA, MLDA, MDR, SWLDA, TTEST, FORWARD, RFE),
)
CLASSIFIERS = _by_name(SVM, LSSVM, J48, KNN, RF, NB, GEPSVM)
NAMED: dict[str, Method] = {"auto": Auto(), "lesion-guided": LesionGuided()}


def make_method(features: str, reducer: Any, classifier: Any, *, name: str = "") -> Pipeline:
    """A method from three stages, each spelt as on the command line (`"pca:components=20"`).

    The reducer and the classifier may be scikit-learn estimators instead. These are cloned and
    fitted inside each fold, on standardised features.
    """
    parts = (features, reducer, classifier)
    learners = [
        _choose(part, stages, role) if isinstance(part, str) else Choice(own_stage(part, role))
        for part, stages, role in (
            (reducer, REDUCERS, "reducer"),
            (classifier, CLASSIFIERS, "classifier"),
        )
    ]
    chosen = _choose(features, FEATURES, "features")
    if len(chosen.grid) > 1:
        raise InputError(f"'{features}': features are not tuned. Give one value a parameter.")
    spelt = [part.strip() if isinstance(part, str) else type(part).__name__ for part in parts]
    return Pipeline(name or "+".join(spelt), chosen, *learners)


def parse_method(method: str | Method) -> Method:
    """`FEATURES+REDUCER+CLASSIFIER`, each stage perhaps followed by `:name=value,name=a/b`."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method.strip().lower() in NAMED:
        return NAMED[method.strip().lower()]
    parts = re.split(r"\+(?!\d)", method) if isinstance(method, str) else []  # but not in 1e+3
    if len(parts) != 3:
        raise InputError(
            f"{method!r} is not a method. Write {', '.join(NAMED)}, or "
            "FEATURES+REDUCER+CLASSIFIER, such as dwt+pca+svm; `braincad methods` lists the stages."
        )
    return make_method(*parts)


def _choose(text: str, stages: Mapping[str, AnyStage], role: str) -> Choice[AnyStage]:
    name, _, rest = text.partition(":")
    stage = stages[look_up(name, stages, role)]
    fixed = {}
    for assignment in filter(str.strip, rest.split(",")):
        given, _, values = assignment.partition("=")
        key = look_up(given, stage.parameters, f"parameter of {stage.name}")
        where = f"{stage.name}:{key}"
        fixed[key] = tuple(_value(v, stage.parameters[key], where) for v in values.split("/"))
    choice = Choice(stage, fixed)
    for key in fixed:
        if not any(key in settings for settings in choice.grid):
            other, needed = stage.parameters[key].only_with or ("", ())
            raise InputError(
                f"{stage.name}:{key} has no effect unless {other} is "
                f"{' or '.join(map(str, needed))}. Set that too, or leave {key} out."
            )
    return choice


def _value(text: str, parameter: Parameter, where: str) -> Any:
    if parameter.choices:
        return look_up(text, parameter.choices, f"value of {where}")
    kind = int if all(isinstance(value, int) for value in parameter.candidates) else float
    low, high = parameter.limits
    try:
        value = kind(text)
    except ValueError:
        value = math.nan
    if not parameter.allows(value):
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        noun = "a whole number" if kind is int else "a number"
        raise InputError(f"{where} is '{text}'. Give {noun} {span}.")
    return value
