import numpy as np
import pytest
import torch
import yaml

import espnet_geo
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.errors import InputError
from tests.helpers import noise, random_backbone, stock


@pytest.fixture
def folder(tmp_path):
    random_backbone().save(tmp_path / "exp" / "asr")
    return tmp_path / "exp" / "asr"


def edit_config(folder, **changes):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(config | changes))


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_weights_that_hold_code_are_refused_unrun(folder):
    torch.save({"x": MakesAFile(folder / "ran")}, folder / "model.pth")
    with pytest.raises(InputError, match="holds more than tensors"):
        load_backbone(folder)
    assert not (folder / "ran").exists()


def test_weights_with_no_matching_key_are_refused_naming_both_sides(folder):
    torch.save({"junk": torch.zeros(1)}, folder / "model.pth")
    with pytest.raises(InputError, match=r"model\.pth: does not fit .*config\.yaml.*junk"):
        load_backbone(folder)


def test_truncated_weights_are_refused(folder):
    (folder / "model.pth").write_bytes((folder / "model.pth").read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot be read as weights"):
        load_backbone(folder)


def test_the_older_name_of_the_subsampling_projection_loads(folder):
    state = torch.load(folder / "model.pth")
    torch.save(
        {k.replace("embed.out.", "embed.out.0."): v for k, v in state.items()}, folder / "model.pth"
    )
    assert load_backbone(folder).fingerprint == random_backbone().fingerprint


@pytest.mark.parametrize(
    "setting", [{"frontend": "s3prl"}, {"use_adapter": True}, {"decoder": "transducer"}]
)
def test_an_unsupported_model_is_refused_by_setting(folder, setting):
    edit_config(folder, **setting)
    with pytest.raises(InputError, match=f"{next(iter(setting))} is .*supported"):
        load_backbone(folder)


def test_global_statistics_are_found_from_the_recipes_folder_and_bundled(
    folder, tmp_path, monkeypatch
):
    stats = {"count": 1, "sum": np.full(20, -5.0), "sum_square": np.full(20, 29.0)}
    np.savez(tmp_path / "exp" / "stats.npz", **stats)
    edit_config(folder, normalize="global_mvn", normalize_conf={"stats_file": "exp/stats.npz"})
    buffers = {"normalize.mean": torch.full((20,), -5.0), "normalize.std": torch.full((20,), 2.0)}
    torch.save(torch.load(folder / "model.pth") | buffers, folder / "model.pth")
    Bundle.load(folder).save(tmp_path / "bundle")
    monkeypatch.chdir(tmp_path)
    expected = stock(folder, beam_size=3)(noise(1))[0][0]
    (tmp_path / "exp" / "stats.npz").unlink()
    assert espnet_geo.load("bundle", beam_size=3).transcribe(noise(1), 16000).text == expected
