import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from backbones import write_backbone

torch = pytest.importorskip("torch")

from braincad.deep.backbone import Device, deterministic, load_backbone  # noqa: E402
from braincad.deep.weights import find_weights  # noqa: E402
from braincad.errors import InputError  # noqa: E402
from braincad.runtime.cache import Cache  # noqa: E402

pytestmark = pytest.mark.usefixtures("tiny_backbone")

CPU = Device("cpu", torch.float32)


def test_a_token_lies_where_its_patch_does_and_comes_back_from_the_cache(tmp_path):
    backbone, blank = load_backbone(find_weights(), CPU), np.full((1, 112, 112), 80, np.uint8)
    spotted = blank.copy()
    spotted[0, 28:42, 70:84] = 255
    change = (backbone.tokens(spotted, None) - backbone.tokens(blank, None)).norm(dim=-1)
    assert np.unravel_index(int(change.argmax()), change.shape) == (2, 5)
    for image in (blank, spotted, blank, spotted):
        assert backbone.tokens(image, Cache(tmp_path)).equal(backbone.tokens(image, None))


@pytest.mark.parametrize("quarters", [3, 4])
def test_tokens_are_the_hidden_states_after_each_quarter(quarters, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path, num_hidden_layers=8)))
    whole = load_backbone(find_weights(), CPU)
    image = np.random.default_rng(0).integers(0, 256, (1, 28, 28), np.uint8)
    states = whole.model(whole._to_rgb(image / 255), output_hidden_states=True).hidden_states
    expected = [torch.layer_norm(state[0, 1:], [16]) for state in states[2::2][:quarters]]
    whole.tokens(image, Cache())  # This entry must not serve a shorter backbone.
    found = replace(whole, quarters=quarters).tokens(image, Cache())
    assert found.flatten(0, 1).allclose(torch.cat(expected, 1), atol=0.02)


def test_tokens_do_not_outgrow_the_caches_limit_during_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr("braincad.deep.backbone._IMAGES_PER_CACHE_CHECK", 1)
    backbone, cache = load_backbone(find_weights(), CPU), Cache(tmp_path)
    first, *others = np.random.default_rng(0).integers(0, 256, (8, 1, 28, 28), np.uint8)
    backbone.tokens(first, cache)
    one = cache.size()
    monkeypatch.setenv("BRAINCAD_CACHE_GB", str(3 * one / 1e9))
    for image in others:
        backbone.tokens(image, cache)
    assert cache.size() <= 4 * one


@pytest.mark.parametrize("contrasts", [2, 4])
def test_every_contrast_reaches_the_tokens(contrasts):
    backbone = load_backbone(find_weights(), CPU)
    image = np.random.default_rng(0).integers(0, 256, (contrasts, 28, 28), np.uint8)
    for contrast in range(contrasts):
        other = image.copy()
        other[contrast] = 0
        assert not backbone.tokens(other, None).allclose(backbone.tokens(image, None), atol=0.1)


def test_pickled_weights_are_not_opened(tmp_path, monkeypatch):
    shutil.copy(find_weights().folder / "config.json", tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(tmp_path))
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        find_weights()


@pytest.mark.parametrize("fault", ["cut short", "too few layers", "other patches"])
def test_unusable_weights_are_refused(fault, tmp_path, monkeypatch):
    whole = find_weights().folder
    if fault == "other patches":
        write_backbone(tmp_path, patch_size=16)
    else:
        write_backbone(tmp_path, num_hidden_layers=1)
        shutil.copy(whole / "config.json", tmp_path)
    if fault == "cut short":
        (tmp_path / "model.safetensors").write_bytes(
            (whole / "model.safetensors").read_bytes()[:99]
        )
    monkeypatch.setenv("BRAINCAD_BACKBONE", str(tmp_path))
    with pytest.raises(InputError, match="no usable DINOv2"):
        load_backbone(find_weights(), CPU)


def test_the_callers_threads_and_random_state_are_left_alone(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    state, draws = torch.get_rng_state(), []
    for _ in range(2):
        with deterministic(3):
            draws.append(torch.rand(4))
    assert draws[0].equal(draws[1])
    assert torch.get_num_threads() == 2
    assert torch.get_rng_state().equal(state)


def test_loading_leaves_the_callers_progress_bars_on(tmp_path, monkeypatch):
    from transformers.utils import logging

    monkeypatch.setenv("BRAINCAD_BACKBONE", str(write_backbone(tmp_path)))
    logging.enable_progress_bar()
    load_backbone(find_weights(), CPU)
    assert logging.is_progress_bar_enabled()
