"""A tiny random DINOv2, so that no test downloads the real one."""

import pytest


def write_backbone(folder, *, seed=0, **settings):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1, "patch_size": 14}
    config = transformers.Dinov2Config(image_size=224, **(sizes | settings))
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.Dinov2Model(config).save_pretrained(folder)
    return folder
