import shutil

import pytest
import torch

from espnet_geo.errors import InputError
from espnet_geo.hub import model_folder
from tests.helpers import TINY, geo, random_bundle


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes a file, and one all tests that need the recipe's run, which is slow."""
    for item in items:
        group = "finished" if "finished" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A work folder, with a space in its name, after the whole recipe. Read only."""
    work = tmp_path_factory.mktemp("work folder")
    geo("run", "--config", TINY, "--work_dir", work, "--nj", 2)
    return work


@pytest.fixture
def work(finished, tmp_path):
    """The finished work folder, put back as it was after the test."""
    shutil.copytree(finished, tmp_path / "saved", symlinks=True)
    yield finished
    shutil.rmtree(finished)
    shutil.move(tmp_path / "saved", finished)


@pytest.fixture
def bundle():
    return random_bundle()


@pytest.fixture
def bundle_dir(bundle, tmp_path):
    bundle.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(scope="session")
def whisper_tiny():
    try:
        return model_folder("openai/whisper-tiny")
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def toy(whisper_tiny, tmp_path_factory):
    """Whisper's tokens on a random model that hears 4 s."""
    from transformers import (  # slow to import
        GenerationConfig,
        WhisperConfig,
        WhisperForConditionalGeneration,
        WhisperProcessor,
    )

    folder, config = tmp_path_factory.mktemp("toy"), WhisperConfig.from_pretrained(whisper_tiny)
    for part in ("encoder", "decoder"):
        config.update({f"{part}_layers": 2, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 32})
    config.update(
        {"d_model": 16, "max_source_positions": 200, "max_target_positions": 16, "init_std": 0.3}
    )
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(config)
    model.generation_config = GenerationConfig.from_pretrained(whisper_tiny, max_length=16)
    model.save_pretrained(folder, max_shard_size="2MB")
    WhisperProcessor.from_pretrained(whisper_tiny, chunk_length=4).save_pretrained(folder)
    return folder
