"""What `import braincad` offers, and that all of it is documented."""

import inspect
import re
from typing import is_typeddict

import pytest
from cohorts import QUICK, easy_cohort, evaluate

import braincad


def undocumented(function, docstring):
    is_dict = is_typeddict(function)
    names = function.__annotations__ if is_dict else inspect.signature(function).parameters
    return set(names) - {"self"} - set(re.findall(r"\w+", docstring))


def test_the_types_that_functions_return_are_exported(tmp_path):
    cohort = braincad.load_cohort(easy_cohort(tmp_path, 6))
    model = braincad.train(cohort, QUICK, jobs=1)
    segmentation = braincad.segment(tmp_path / "1-0.png", method="otsu", pictures=False)
    returned = {
        "Cohort": cohort,
        "Scan": cohort.entries[0].source.read(),
        "Method": braincad.make_method("dwt", "pca", "svm"),
        "Check": braincad.check(cohort, jobs=1),
        "Evaluation": evaluate(cohort, repeats=1),
        "Model": model,
        "Prediction": model.predict(cohort, pictures=False, jobs=1),
        "Segmentation": segmentation,
        "Mask": segmentation.masks[0],
    }
    for name, value in returned.items():
        assert name in braincad.__all__
        assert isinstance(value, getattr(braincad, name))


@pytest.mark.parametrize("name", braincad.__all__)
def test_the_docstring_names_each_parameter(name):
    public = getattr(braincad, name)
    assert public.__doc__
    assert not public.__doc__.startswith(f"{name}(")  # A dataclass makes one of its signature.
    if inspect.isfunction(public):
        assert not undocumented(public, public.__doc__)
    elif not issubclass(public, Exception):
        # A base class documents the fields that it brings.
        own = [base for base in public.__mro__ if base.__module__.startswith("braincad")]
        assert not undocumented(public, " ".join(base.__doc__ or "" for base in own))


@pytest.mark.parametrize(
    "method", [braincad.Model.predict, braincad.Model.save, braincad.Results.save]
)
def test_the_main_methods_name_each_parameter(method):
    assert not undocumented(method, method.__doc__)
