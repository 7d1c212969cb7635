"""Whisper's folders as people publish them, and as a cut download leaves them."""

import json
import shutil
from fnmatch import fnmatch

import huggingface_hub
import pytest
import torch
from transformers import WhisperForConditionalGeneration

import espnet_geo
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.errors import InputError
from espnet_geo.hub import model_folder
from tests.backbones.test_whisper import generate
from tests.helpers import noise

DUTCH = [[1, 50271], [2, 50359], [3, 50363]]


@pytest.fixture
def folder(toy, tmp_path):
    return shutil.copytree(toy, tmp_path / "whisper")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def fetch(folder, tmp_path, monkeypatch):
    """A stand-in for the hub, which offers `folder`. Returns a function that fetches it."""
    cache = tmp_path / "snapshot"
    cache.mkdir()

    def download(name, allow_patterns):
        for path in folder.iterdir():
            if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, cache)
        return str(cache)

    def cached(name, file):
        return str(cache / file) if (cache / file).exists() else None

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    return lambda: model_folder("some/whisper")


def test_a_folder_with_no_tokenizer_or_a_missing_shard_is_refused(folder):
    (folder / "tokenizer.json").rename(folder / "away")
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        espnet_geo.load(folder)
    (folder / "away").rename(folder / "tokenizer.json")
    max(folder.glob("model-*.safetensors")).unlink()
    with pytest.raises(InputError, match="lacks model-0000"):
        espnet_geo.load(folder)


def test_a_cached_copy_that_lacks_a_shard_is_completed(toy, fetch):
    max(fetch().glob("model-*.safetensors")).unlink()
    assert load_backbone(fetch()).fingerprint == load_backbone(toy).fingerprint


def test_a_name_is_fetched_beside_a_folder_called_as_its_owner(toy, fetch, tmp_path, monkeypatch):
    (tmp_path / "some").mkdir()
    monkeypatch.chdir(tmp_path)
    assert load_backbone(fetch()).fingerprint == load_backbone(toy).fingerprint


def test_a_download_that_drops_in_the_weights_is_one_line_and_goes_on(toy, fetch, monkeypatch):
    whole = huggingface_hub.snapshot_download

    def dropping(name, allow_patterns):
        if any("safetensors" in pattern for pattern in allow_patterns):
            raise RuntimeError("peer closed the connection\nand more")
        return whole(name, allow_patterns)

    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub, "snapshot_download", dropping)
        with pytest.raises(InputError, match=r"^some/whisper: .*peer closed the connection$"):
            fetch()
    assert load_backbone(fetch()).fingerprint == load_backbone(toy).fingerprint


def test_pickled_weights_are_fetched_only_where_there_are_no_others(toy, folder, fetch):
    state = WhisperForConditionalGeneration.from_pretrained(toy).state_dict()
    torch.save(state, folder / "pytorch_model.bin")
    assert not (fetch() / "pytorch_model.bin").exists()
    for path in (*folder.glob("model*"), *fetch().glob("model*")):
        path.unlink()
    assert load_backbone(fetch()).fingerprint == load_backbone(toy).fingerprint


def test_a_forced_language_is_used_as_in_transformers(toy, folder):
    edit(folder / "generation_config.json", forced_decoder_ids=DUTCH)
    assert load_backbone(folder).choice == "nl"
    assert load_backbone(folder, {"language": "de"}).choice == "de"
    text = espnet_geo.load(folder).transcribe(noise(1), 16000).text
    assert text == generate(folder, noise(1), force_unique_generate_call=True)
    assert text != espnet_geo.load(toy).transcribe(noise(1), 16000).text


def test_without_generation_settings_those_in_the_configuration_count(toy, folder):
    generation = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").unlink()
    bans = {name: generation[name] for name in ("suppress_tokens", "begin_suppress_tokens")}
    edit(folder / "config.json", forced_decoder_ids=DUTCH, **bans)
    text = espnet_geo.load(folder).transcribe(noise(1), 16000).text
    assert text == generate(toy, noise(1), language="nl", force_unique_generate_call=True)
