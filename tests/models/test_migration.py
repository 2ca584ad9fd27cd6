import inspect
import json
from pathlib import Path

import pytest
import safetensors

from braincad.models.migration import migrate
from braincad.models.model_file import read_model, write_model
from braincad.models.serialisation import KINDS, serialise
from braincad.models.tasks import ClassificationTask, SegmentationTask

RELEASE = Path(__file__).parent / "0.2.0"
FILES = sorted(RELEASE.glob("*.braincad"))


def header(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["braincad"])


def objects(node):
    """Yield every object of a recipe that has a kind."""
    if isinstance(node, dict) and "kind" in node:
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from objects(child)


def test_the_released_models_give_every_kind_of_theirs_with_all_its_required_fields():
    seen = set()
    for path in FILES:
        for node in objects(json.loads(migrate(header(path)["recipe"]))):
            kind = KINDS[node["kind"]]
            inspect.signature(kind.build).bind(**{kind.attributes[f]: 0 for f in node["fields"]})
            seen.add(node["kind"])
    assert set(KINDS) - seen == {
        "detection",
        *("regression", "thresholded", "harmonised", "combat"),
        *("with-clinical", "linear-model", "covariate", "auto-with-anatomy"),
        *("discount", "tumours"),
        "segmentation",
        "output",
        "mask",
        "grid",
        "stored-axes",
        "diagnostics",
        "trial",
    }


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_migrated_model_is_saved_as_format_2(path, tmp_path, monkeypatch):
    if "dinov2" in path.stem or path.stem == "lesion-guided":
        pytest.importorskip("torch")
        pytest.importorskip("transformers")
        monkeypatch.setenv("BRAINCAD_BACKBONE", str(RELEASE / "backbone"))
    migrated = read_model(path)
    write_model(migrated, tmp_path / "model")
    assert (header(path)["format"], header(tmp_path / "model")["format"]) == (1, 2)
    assert serialise(read_model(tmp_path / "model"))[0] == serialise(migrated)[0]


@pytest.mark.parametrize(
    ("name", "space"),
    [("atlas-auto", "native"), ("hog-ttest-knn", "crop"), ("boxes-fcm-drkpls-rf", "crop")],
)
def test_the_frame_moves_into_a_preprocessor_with_the_versions_of_the_release(name, space):
    preprocessor = read_model(RELEASE / f"{name}.braincad").preprocessor
    assert preprocessor.space == space
    assert (preprocessor.version, preprocessor.registration_version) == (3, 7)


def test_the_classes_and_priors_become_the_task():
    task = read_model(RELEASE / "atlas-auto.braincad").task
    assert task == ClassificationTask(("atrophy", "healthy"), (0.5, 0.5), positive="atrophy")


def test_a_model_without_classes_has_a_segmentation_task_and_no_classifier():
    recipe = json.loads(header(RELEASE / "lesion-guided.braincad")["recipe"])
    recipe["fields"]["classes"] = []
    model = json.loads(migrate(json.dumps(recipe)))["fields"]["model"]["fields"]
    assert KINDS[model["task"]["kind"]].build is SegmentationTask
    assert model["fitted"]["fields"]["scorer"] is model["fitted"]["fields"]["calibration"] is None
