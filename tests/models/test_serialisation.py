import inspect
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from braincad.errors import InputError
from braincad.estimators.predictors import Affine, Chain
from braincad.features.catalogue import parse_extractor
from braincad.io.scan import Mask, Scan
from braincad.models import serialisation
from braincad.models.method import Output
from braincad.models.serialisation import KINDS, Kind, deserialise, serialise
from braincad.stats.diagnostics import Diagnostics, Trial

# No model file holds these.
FOLD_KINDS = {"output", "mask", "grid", "stored-axes", "diagnostics", "trial"}


def test_the_names_of_format_2_stay_as_they_are():
    """A new kind may be added to the list. Any other change needs a new format and a migration."""
    lines = [
        " ".join([f"{name}:", *kind.attributes])
        for name, kind in KINDS.items()
        if name not in FOLD_KINDS
    ]
    assert lines == Path(__file__).with_name("format-2.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_stores_all_that_its_object_is_built_from(name):
    kind = KINDS[name]
    assert set(kind.attributes.values()) == set(inspect.signature(kind.build).parameters)


def test_a_class_and_its_attributes_can_be_renamed(monkeypatch):
    @dataclass
    class Linear:
        weights: np.ndarray
        bias: np.ndarray

    text, arrays = serialise(Affine(np.eye(2), np.ones(2)))
    monkeypatch.setitem(KINDS, "affine", Kind(Linear, "weights offset", offset="bias"))
    monkeypatch.setitem(serialisation._KIND_NAMES, Linear, "affine")
    renamed = deserialise(text, arrays)
    assert renamed.bias.tolist() == [1, 1]
    assert serialise(renamed)[0] == text


def test_the_results_of_a_fold_come_back():
    grid = Scan.from_picture(np.zeros((5, 6))).grid
    labels = np.zeros(grid.shape, int)
    labels[2:4, 1:3] = 2
    output = Output(np.eye(2), (Mask.of(labels, grid), Mask.of(0 * labels, grid)))
    trial = Trial({"components": 8}, {"C": np.float64(0.1)}, 0.25, 8)
    diagnostics = Diagnostics({"svm:C": 0.1}, (trial,), {"layout": (1, 4, 4)})

    found, found_diagnostics = deserialise(*serialise((output, diagnostics)))
    assert found_diagnostics == diagnostics
    np.testing.assert_array_equal(found.values, output.values)
    for mask, expected in zip(found.masks, output.masks, strict=True):
        np.testing.assert_array_equal(mask.labels, expected.labels)
        np.testing.assert_array_equal(mask.affine, expected.affine)


def test_an_extractor_keeps_its_settings():
    extractor = parse_extractor("dwt:level=4")
    assert deserialise(*serialise(extractor)) == extractor


def test_a_users_function_is_refused_even_under_a_known_name():
    own = parse_extractor(np.ravel)
    for extractor in (own, replace(own, name="pixels")):
        with pytest.raises(InputError, match="own function can be evaluated but not saved"):
            serialise(extractor)


def test_a_subclass_is_not_saved_as_its_parent():
    class Own(Chain):
        pass

    with pytest.raises(InputError, match="own estimator can be evaluated but not saved"):
        serialise(Chain((Own(),)))
