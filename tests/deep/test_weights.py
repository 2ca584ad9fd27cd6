"""The hub is never contacted: its cache is a temporary folder, and its downloads are replaced."""

import pytest

from braincad.deep import weights
from braincad.deep.weights import HUB_NAME, HUB_REVISION, find_weights
from braincad.errors import InputError

pytest.importorskip("torch")
pytest.importorskip("transformers")


class ProxyError(Exception):
    """Like the errors of the hub's HTTP library, this is no OSError."""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The backbone's folder in an empty hub cache, behind a proxy that refuses every download."""

    def refuse(*_, **__):
        raise ProxyError("407 Proxy Authentication Required")

    monkeypatch.delenv("BRAINCAD_BACKBONE", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    weights._hub_folder.cache_clear()
    yield tmp_path / f"models--{HUB_NAME.replace('/', '--')}"
    weights._hub_folder.cache_clear()


def write_snapshot(repository, revision):
    folder = repository / "snapshots" / revision
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        (folder / name).write_text(revision)
    return folder


def write_main_branch(repository):
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(40 * "a")
    return write_snapshot(repository, 40 * "a")


@pytest.mark.usefixtures("repository")
def test_a_proxy_error_is_reported_with_a_remedy():
    with pytest.raises(InputError, match=r"407 Proxy.*HTTPS_PROXY.*BRAINCAD_BACKBONE"):
        find_weights()


def test_the_pinned_revision_is_downloaded(repository, monkeypatch):
    def download(_, name, *, revision):
        return str(write_snapshot(repository, revision) / name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert find_weights().folder.name == HUB_REVISION


def test_a_copy_of_the_main_branch_needs_no_download(repository):
    main = write_main_branch(repository)
    assert find_weights().folder == main


def test_the_pinned_revision_is_preferred_to_the_main_branch(repository):
    write_main_branch(repository)
    pinned = write_snapshot(repository, HUB_REVISION)
    assert find_weights().folder == pinned
