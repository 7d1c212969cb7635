"""A model that stock ESPnet trained and packed, on a machine that is gone."""

import shutil
import zipfile
from contextlib import chdir

import pytest
import yaml
from espnet2.bin import pack
from espnet2.bin.asr_inference import Speech2Text
from espnet2.tasks.asr import ASRTask

import espnet_geo
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.corpus.speech import waveforms
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi
from tests.helpers import TINY, geo

SIZES = {"attention_heads": 2, "linear_units": 32, "num_blocks": 1}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def published(finished, tmp_path_factory):
    """The recipe's folder after it has moved, and stock ESPnet's text for each test utterance."""
    recipe = tmp_path_factory.mktemp("egs") / "asr1"
    (recipe / "data").mkdir(parents=True)
    shutil.copy(finished / "exp/demo/backbone/bpe.model", recipe / "data")
    turns = kaldi.read_directory(finished / "data/demo/standard", with_places=False)[:8]
    kaldi.write_table(recipe / "text", {u.recording: u.text for u in turns})
    kaldi.write_table(recipe / "wav.scp", {u.recording: u.audio for u in turns})
    inputs = [["wav.scp", "speech", "sound"], ["text", "text", "text"]]
    settings = {
        "token_list": load_backbone(finished / "exp/demo/backbone").config["token_list"],
        "bpemodel": str(recipe / "data/bpe.model"),
        "encoder": "conformer",  # with ESPnet's default, rel_pos_type: legacy
        "encoder_conf": SIZES | {"output_size": 16},
        "decoder": "transformer",
        "decoder_conf": SIZES,
        "model_conf": {"report_cer": False, "report_wer": False},  # which need editdistance
        **{f"{mode}_data_path_and_name_and_type": inputs for mode in ("train", "valid")},
        **{f"{mode}_shape_file": ["text"] for mode in ("train", "valid")},
        "best_model_criterion": [["valid", "acc", "max"]],
        **{"batch_type": "unsorted", "max_epoch": 2, "num_workers": 0},
        **{"use_tensorboard": False, "use_matplotlib": False},
    }
    (recipe / "c.yaml").write_text(yaml.safe_dump(settings))
    files = [
        "--asr_train_config",
        "exp/asr/config.yaml",
        "--asr_model_file",
        "exp/asr/valid.acc.ave.pth",
    ]
    with chdir(recipe):
        ASRTask.main(cmd=["--config", "c.yaml", "--output_dir", "stats", "--collect_stats", "true"])
        normalise = [
            "--normalize",
            "global_mvn",
            "--normalize_conf",
            "stats_file=stats/train/feats_stats.npz",
        ]
        ASRTask.main(cmd=["--config", "c.yaml", "--output_dir", "exp/asr", *normalise])
        options = ["--option", "data/bpe.model", "--option", "stats/train/feats_stats.npz"]
        pack.main(["asr", *files, *options, "--outpath", "packed.zip"])
        stock = Speech2Text(*files[1::2], beam_size=4, ctc_weight=0.7, ctc_window_margin=0)
        speech = waveforms(kaldi.read_directory(finished / "data/demo/test")[:6], 16000)
        texts = {u.id: stock(samples)[0][0].replace("<sos/eos>", "") for u, samples in speech}
    return recipe.rename(recipe.with_name("moved")), texts


@pytest.mark.slow
def test_the_archive_decodes_as_in_stock_espnet_and_goes_through_every_stage(
    published, finished, tmp_path
):
    recipe, expected = published
    flags = ["--corpus", finished / "data/demo/all", "--backbone", recipe / "packed.zip"]
    geo("run", "--config", TINY, "--work_dir", tmp_path, *flags)
    ours = kaldi.read_texts(tmp_path / "exp/demo/decode/pretrained/1best_recog/text")
    assert {key: ours[key] for key in expected} == {
        k: " ".join(t.split()) for k, t in expected.items()
    }
    page = (tmp_path / "exp/demo/RESULTS.md").read_text()
    assert "Backbone: packed.zip" in page
    assert "Not run" not in page


def test_every_published_form_is_the_same_model(published, tmp_path):
    recipe, _ = published
    with zipfile.ZipFile(recipe / "packed.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    shutil.make_archive(tmp_path / "model", "gztar", tmp_path / "unpacked")
    # Only the training folder and the tokens' model: the weights hold the statistics.
    bare = shutil.copytree(recipe / "exp/asr", tmp_path / "x/y/bare", symlinks=True)
    with pytest.raises(InputError, match=r"bpemodel names .*bpe\.model, which is missing"):
        espnet_geo.load(bare)
    shutil.copy(recipe / "data/bpe.model", bare)
    espnet_geo.load(bare).bundle.save(tmp_path / "saved")
    forms = [recipe / "packed.zip", recipe / "exp/asr", recipe / "exp", bare]
    forms += [tmp_path / name for name in ("unpacked", "model.tar.gz", "saved")]
    assert len({espnet_geo.load(form).bundle.backbone.fingerprint for form in forms}) == 1


def test_what_is_no_model_is_refused_with_what_is_supported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exp").mkdir()
    (tmp_path / "notes.zip").write_text("no archive")
    for name, message in (
        ("exp", "supported are .*Whisper"),
        ("exp/typo", "no such folder"),
        ("notes.zip", "no packed model"),
    ):
        with pytest.raises(InputError, match=message):
            espnet_geo.load(name)
