import subprocess
import sys

import numpy as np
import pytest
from backbones import tiny_backbone, write_backbone  # noqa: F401
from cohorts import easy_cohort
from heads import head

import braincad
from braincad.errors import InputError
from braincad.features.view import View
from braincad.methods.catalogue import parse_method
from braincad.io.scan import Scan


def dinov2_step():
    [step] = parse_method("dinov2+none+knn").steps(None)
    return step


def test_the_features_are_those_of_transformers_own_model(tiny_backbone):  # noqa: F811
    import torch
    from transformers import AutoModel
    from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    view = View(Scan.from_picture(head(0, slices=8, side=64)[4]))
    step = dinov2_step()
    colours = (view.slices(224)[0, 0, ..., None] - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
    with torch.no_grad():
        given = torch.tensor(colours).permute(2, 0, 1)[None].float()
        output = AutoModel.from_pretrained(tiny_backbone)(given)
    expected = np.c_[output.pooler_output, output.last_hidden_state[:, 1:].mean(1)]
    np.testing.assert_allclose(step.compute(view, **dict(step.settings)), expected, atol=1e-4)


@pytest.mark.usefixtures("tiny_backbone")
def test_a_saved_pipeline_keeps_to_its_backbone(tmp_path, monkeypatch):
    table = easy_cohort(tmp_path)
    braincad.train(table, "dinov2+pca:components=8+svm", jobs=1).save(tmp_path / "model")
    rows = braincad.load_model(tmp_path / "model").predict(table, jobs=1).predictions
    assert (rows["predicted"] == rows["label"]).all()

    step = dinov2_step()
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path / "other", seed=1)))
    assert dinov2_step().settings != step.settings  # and so has its own cache entries
    with pytest.raises(InputError, match="BRAINCAD_BACKBONE"):
        braincad.load_model(tmp_path / "model")


@pytest.mark.parametrize("method", ["dinov2+pca+svm", "lesion-guided"])
def test_without_torch_the_install_command_is_given(method):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from braincad.methods.catalogue import parse_method\n"
        f"parse_method('{method}').steps(None)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError" in run.stderr
    assert 'pip install ".[deep]"' in run.stderr
