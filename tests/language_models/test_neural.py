"""Stock `Speech2Text` with the same language model is the reference."""

import zipfile
from contextlib import chdir

import pytest
import torch
import yaml
from espnet2.bin import pack
from espnet2.tasks.lm import LMTask

import espnet_geo
from espnet_geo.errors import InputError
from tests.helpers import WAVES, assert_equals_stock, random_backbone, stock

TRANSFORMER = {"embed_unit": 8, "att_unit": 16, "head": 2, "unit": 24, "layer": 2}


def save_lm(folder, backbone, kind="transformer", settings=TRANSFORMER):
    """As ESPnet's training leaves it. Returns the flags that name it."""
    args = LMTask.get_parser().parse_args(["--lm", kind])
    args.token_list, args.lm_conf = backbone.config["token_list"], settings
    torch.manual_seed(1)
    model = LMTask.build_model(args)
    model.lm.decoder.weight.data *= 4
    folder.mkdir()
    torch.save(model.state_dict(), folder / "valid.loss.ave.pth")
    names = ("lm", "lm_conf", "token_list", "init", "model", "model_conf")
    (folder / "config.yaml").write_text(yaml.safe_dump({n: getattr(args, n) for n in names}))
    return {"lm_train_config": folder / "config.yaml", "lm_file": folder / "valid.loss.ave.pth"}


@pytest.mark.parametrize(
    ("kind", "settings", "ctc_weight"),
    [
        ("transformer", TRANSFORMER, 0.3),
        ("transformer", TRANSFORMER | {"pos_enc": "sinusoidal"}, 1.0),
        ("seq_rnn", {"unit": 12, "nlayers": 2, "tie_weights": True}, 0.3),
        ("seq_rnn", {"unit": 12, "nhid": 10, "nlayers": 1, "rnn_type": "gru"}, 1.0),
    ],
)
def test_hypotheses_are_stocks_and_a_bundle_keeps_the_lm(tmp_path, kind, settings, ctc_weight):
    (backbone := random_backbone()).save(tmp_path)
    files = save_lm(tmp_path / "lm", backbone, kind, settings)
    search = {"beam_size": 4, "nbest": 2, "ctc_weight": ctc_weight, "lm_weight": 0.4}
    espnet_geo.load(tmp_path, **files).bundle.save(tmp_path / "saved")
    bundle = espnet_geo.load(tmp_path / "saved").bundle
    assert_equals_stock(bundle, stock(tmp_path, **files, **search), WAVES, search)


def test_a_packed_models_lm_is_used_at_stocks_weight(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (backbone := random_backbone()).save(tmp_path / "asr")
    files = save_lm(tmp_path / "lm", backbone)
    flags = "--asr_train_config asr/config.yaml --asr_model_file asr/model.pth --outpath all.zip"
    with chdir(tmp_path):
        own = (f"--{name}={path.relative_to(tmp_path)}" for name, path in files.items())
        pack.main(["asr", *flags.split(), *own])
    assert "lm/config.yaml" in zipfile.ZipFile(tmp_path / "all.zip").namelist()
    bundle, search = espnet_geo.load(tmp_path / "all.zip").bundle, {"beam_size": 3}
    assert_equals_stock(bundle, stock(tmp_path / "asr", **files, **search), WAVES, search)
    assert_equals_stock(bundle, stock(tmp_path / "asr", **search), WAVES, search | {"lm_weight": 0})
    assert bundle.fingerprint != espnet_geo.load(tmp_path / "asr").bundle.fingerprint


def test_an_lm_over_other_tokens_is_refused(tmp_path):
    random_backbone().save(tmp_path)
    files = save_lm(tmp_path / "lm", random_backbone(words=39))
    with pytest.raises(InputError, match="has other tokens"):
        espnet_geo.load(tmp_path, lm_file=files["lm_file"])
