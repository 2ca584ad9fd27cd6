import subprocess
import sys

import numpy as np
import pytest
from backbones import write_backbone
from cohorts import easy_cohort
from heads import head

import braincad
from braincad.errors import InputError
from braincad.features.catalogue import parse_extractor
from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan


@pytest.mark.usefixtures("tiny_backbone")
def test_resolving_pins_the_weights(tmp_path, monkeypatch):
    extractor = parse_extractor("dinov2")
    resolved = extractor.resolved()
    assert len(resolved.settings["weights"]) == 64
    assert resolved.resolved() == resolved
    scan = PreprocessedScan(Scan.from_picture(head(0)[4]))
    np.testing.assert_array_equal(extractor(scan), resolved(scan))

    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path / "other", seed=1)))
    assert extractor.resolved() != resolved
    with pytest.raises(InputError, match="BRAINCAD_BACKBONE"):
        resolved.resolved()


def test_the_features_are_those_of_transformers_own_model(tiny_backbone):
    import torch
    from transformers import AutoModel
    from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    scan = PreprocessedScan(Scan.from_picture(head(0, slices=8, side=64)[4]))
    colours = (scan.slices(224)[0, 0, ..., None] - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
    with torch.no_grad():
        given = torch.tensor(colours).permute(2, 0, 1)[None].float()
        output = AutoModel.from_pretrained(tiny_backbone)(given)
    expected = np.c_[output.pooler_output, output.last_hidden_state[:, 1:].mean(1)]
    np.testing.assert_allclose(parse_extractor("dinov2")(scan), expected, atol=1e-4)


@pytest.mark.usefixtures("tiny_backbone")
def test_a_saved_pipeline_keeps_to_its_backbone(tmp_path, monkeypatch):
    table = easy_cohort(tmp_path)
    braincad.train(table, "dinov2+pca:components=8+svm", jobs=1).save(tmp_path / "model")
    rows = braincad.load_model(tmp_path / "model").predict(table, jobs=1).predictions
    assert (rows["predicted"] == rows["label"]).all()

    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path / "other", seed=1)))
    with pytest.raises(InputError, match="BRAINCAD_BACKBONE"):
        braincad.load_model(tmp_path / "model")


@pytest.mark.parametrize(
    "code",
    [
        "from braincad.features.dinov2 import DINOV2; DINOV2.resolved()",
        "from braincad.models.lesion_guided import LesionGuided; LesionGuided().pretrained_hash()",
    ],
    ids=["dinov2", "lesion-guided"],
)
def test_without_torch_the_install_command_is_given(code):
    script = f"import sys; sys.modules['torch'] = None; {code}"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError" in run.stderr
    assert 'pip install ".[deep]"' in run.stderr
